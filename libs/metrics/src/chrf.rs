//! chrF and chrF++: an F-score over character n-grams and, for the latter, word n-grams.
//! A row has three counts an order (hypothesis, reference, matched), against the line's best reference.

use std::slice;

use crate::metric::{Metric, Scratch, score_pairs};
use crate::pairwise::PairwiseMatches;
use crate::signature::{format_case, format_flag};
use crate::{Settings, ngrams, tokenize};

/// Stands for a zero precision, recall or F-score under `chrf_eps_smoothing`.
const EPSILON: f64 = 1e-16;

pub struct Chrf {
    char_order: usize,
    word_order: usize,
    beta: u8,
    whitespace: bool,
    lowercase: bool,
    eps_smoothing: bool,
}

impl Chrf {
    pub fn new(settings: &Settings, word_order: u8) -> Self {
        Self {
            char_order: settings.chrf_char_order.into(),
            word_order: word_order.into(),
            beta: settings.chrf_beta,
            whitespace: settings.chrf_whitespace,
            lowercase: settings.chrf_lowercase,
            eps_smoothing: settings.chrf_eps_smoothing,
        }
    }

    fn compute_f_score(&self, precision: f64, recall: f64) -> f64 {
        let weight = f64::from(self.beta).powi(2);
        let denominator = weight * precision + recall;
        if denominator > 0.0 { (1.0 + weight) * precision * recall / denominator } else { EPSILON }
    }

    /// The mean of each order's F-score.
    fn compute_smoothed_score(&self, totals: &[u32]) -> f64 {
        let divide = |matches, total| {
            if total > 0 { f64::from(matches) / f64::from(total) } else { EPSILON }
        };
        let scores =
            totals.as_chunks().0.iter().map(|&[hypothesis_count, reference_count, match_count]| {
                self.compute_f_score(
                    divide(match_count, hypothesis_count),
                    divide(match_count, reference_count),
                )
            });
        100.0 * scores.sum::<f64>() / (self.char_order + self.word_order) as f64
    }

    /// The code points of each of `lines`, and their word ids, which are empty without word n-grams.
    fn tokenize_lines<'a>(&self, lines: impl Iterator<Item = &'a str>) -> [Vec<Vec<u32>>; 2] {
        let lines: Vec<_> = lines
            .map(|line| {
                tokenize::lowercase_if(self.lowercase, line.trim_end_matches(tokenize::is_space))
            })
            .collect();
        let characters = lines.iter().map(|line| self.collect_code_points(line)).collect();
        let words = (self.word_order > 0).then(|| {
            ngrams::intern_tokens(lines.iter().map(|line| split_words_and_punctuation(line)))
        });
        [characters, words.unwrap_or_default()]
    }

    fn collect_code_points(&self, line: &str) -> Vec<u32> {
        let mut code_points = Vec::with_capacity(line.len());
        code_points.extend(
            line.chars().filter(|&c| self.whitespace || !tokenize::is_space(c)).map(u32::from),
        );
        code_points
    }
}

/// Splits one ASCII punctuation character off the end of each word or, failing that, off its start.
fn split_words_and_punctuation(line: &str) -> impl Iterator<Item = &str> {
    let is_punctuation = |c: char| c.is_ascii_punctuation();
    let parts = tokenize::split_tokens(line).flat_map(move |word| {
        let split_offset = if word.ends_with(is_punctuation) {
            word.len() - 1
        } else {
            usize::from(word.starts_with(is_punctuation))
        };
        <[&str; 2]>::from(word.split_at(split_offset))
    });
    parts.filter(|part| !part.is_empty())
}

/// Appends the counts of `order_count` orders, for the first of `lines` against line `reference_index`.
fn append_counts(
    lines: &[Vec<u32>],
    reference_index: usize,
    order_count: usize,
    scratch: &mut Scratch,
    row: &mut Vec<u32>,
) {
    let mut matches = vec![0; order_count];
    scratch.ngram_matcher.count_matches(
        &lines[0],
        slice::from_ref(&lines[reference_index]),
        &mut matches,
    );
    for (match_count, order) in matches.into_iter().zip(1..) {
        let reference_count = ngrams::count_ngrams(&lines[reference_index], order);
        let hypothesis_count =
            if reference_count == 0 { 0 } else { ngrams::count_ngrams(&lines[0], order) };
        row.extend([hypothesis_count, reference_count, match_count]);
    }
}

impl Metric for Chrf {
    fn format_name(&self) -> String {
        format!("chrF{}{}", self.beta, "+".repeat(self.word_order))
    }

    fn format_signature(&self) -> String {
        let (case, space) = (format_case(self.lowercase), format_flag(self.whitespace));
        let effective_order = format_flag(!self.eps_smoothing);
        format!(
            "case:{case}|eff:{effective_order}|nc:{}|nw:{}|space:{space}",
            self.char_order, self.word_order
        )
    }

    fn get_column_count(&self) -> usize {
        3 * (self.char_order + self.word_order)
    }

    fn compute_row(
        &self,
        hypothesis: &str,
        references: &[&str],
        scratch: &mut Scratch,
        row: &mut [u32],
    ) {
        let [characters, words] =
            self.tokenize_lines(std::iter::once(hypothesis).chain(references.iter().copied()));

        let mut best_score = f64::NEG_INFINITY;
        let mut counts = Vec::with_capacity(row.len());
        for reference_index in 1..characters.len() {
            counts.clear();
            append_counts(&characters, reference_index, self.char_order, scratch, &mut counts);
            if self.word_order > 0 {
                append_counts(&words, reference_index, self.word_order, scratch, &mut counts);
            }
            let score = self.compute_score(&counts);
            if score > best_score {
                best_score = score;
                row.copy_from_slice(&counts);
            }
        }
    }

    fn compute_pairwise_scores(&self, lines: &[&str]) -> Vec<f64> {
        let [characters, words] = self.tokenize_lines(lines.iter().copied());
        let pairwise_matches = [(characters, self.char_order), (words, self.word_order)]
            .map(|(token_ids, order_count)| PairwiseMatches::count(&token_ids, order_count));
        score_pairs(self, lines.len(), |hypothesis, reference, row| {
            let mut orders = row.as_chunks_mut().0.iter_mut();
            for matches in &pairwise_matches {
                // A line matches all of its own n-grams.
                let hypothesis_counts = matches.get_counts(hypothesis, hypothesis);
                let reference_counts = matches.get_counts(reference, reference);
                let match_counts = matches.get_counts(hypothesis, reference).iter().enumerate();
                for ((index, &match_count), counts) in match_counts.zip(&mut orders) {
                    let reference_count = reference_counts[index];
                    let hypothesis_count =
                        if reference_count == 0 { 0 } else { hypothesis_counts[index] };
                    *counts = [hypothesis_count, reference_count, match_count];
                }
            }
        })
    }

    fn compute_score(&self, totals: &[u32]) -> f64 {
        if self.eps_smoothing {
            return self.compute_smoothed_score(totals);
        }
        let (mut precision, mut recall, mut order_count) = (0.0, 0.0, 0.0);
        for &[hypothesis_count, reference_count, match_count] in totals.as_chunks().0 {
            if hypothesis_count > 0 && reference_count > 0 {
                precision += f64::from(match_count) / f64::from(hypothesis_count);
                recall += f64::from(match_count) / f64::from(reference_count);
                order_count += 1.0;
            }
        }
        if recall == 0.0 {
            return 0.0;
        }
        100.0 * self.compute_f_score(precision / order_count, recall / order_count)
    }
}
