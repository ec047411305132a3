//! BLEU: the geometric mean of clipped 1- to 4-gram precisions, times a brevity penalty.
//! A row is the hypothesis length, the closest reference length, four match counts and four totals.

use std::path::Path;

use anyhow::Result;

use crate::metric::{Metric, Scratch, score_pairs};
use crate::pairwise::PairwiseMatches;
use crate::settings::format_value;
use crate::signature::{format_case, format_flag};
use crate::{Mecab, Settings, Smoothing, Tokenization, ngrams, tokenize};
use torna_sentencepiece::SentencePiece;

const MAX_ORDER: usize = 4;

pub struct Bleu {
    settings: Settings,
    spm: Option<SentencePiece>,
    tokenizer_signature: String,
}

impl Bleu {
    /// With `mecab`, the caller passes lines that are already tokenised.
    pub fn new(
        settings: &Settings,
        spm_model: Option<&Path>,
        mecab: Option<&Mecab>,
    ) -> Result<Self> {
        let spm = spm_model.map(SentencePiece::load).transpose()?;
        let tokenizer_signature = match (&spm, mecab) {
            (Some(model), _) => model.format_signature(),
            (_, Some(mecab)) => mecab.format_signature(),
            _ => format_value(&settings.tokenize),
        };
        Ok(Self { settings: settings.clone(), spm, tokenizer_signature })
    }

    fn tokenize_line(&self, line: &str) -> String {
        let line = tokenize::lowercase_if(
            self.settings.lowercase,
            line.trim_end_matches(tokenize::is_space),
        );
        match (&self.spm, self.settings.tokenize) {
            (Some(model), _) => model.tokenize_line(&line),
            (None, Tokenization::Mteval13a) => tokenize::tokenize_13a(&line),
            (None, Tokenization::Intl) => tokenize::tokenize_international(&line),
            (None, Tokenization::Char) => tokenize::tokenize_characters(&line),
            (None, Tokenization::Zh) => tokenize::tokenize_chinese(&line),
            (None, Tokenization::None | Tokenization::JaMecab | Tokenization::KoMecab) => {
                line.into_owned()
            }
            (None, Tokenization::Auto | Tokenization::Spm) => {
                unreachable!("the settings are resolved")
            }
        }
    }

    fn get_smoothing_value(&self) -> Option<f64> {
        match self.settings.smooth_method {
            Smoothing::Floor => Some(self.settings.smooth_value.unwrap_or(0.1)),
            Smoothing::AddK => Some(self.settings.smooth_value.unwrap_or(1.0)),
            Smoothing::Exp | Smoothing::None => None,
        }
    }

    /// The smoothed precisions in percent, and the number of orders in their geometric mean.
    fn compute_precisions(&self, totals: &[u32]) -> ([f64; MAX_ORDER], usize) {
        let (matches, ngram_counts) = totals[2..].split_at(MAX_ORDER);
        let (method, constant) =
            (self.settings.smooth_method, self.get_smoothing_value().unwrap_or(0.0));
        let mut precisions = [0.0; MAX_ORDER];
        if matches[0] == 0 {
            return (precisions, MAX_ORDER);
        }
        let mut exp_smoothed_count = 1.0;
        for order in 0..MAX_ORDER {
            let added = if method == Smoothing::AddK && order > 0 { constant } else { 0.0 };
            let (matched, total) =
                (f64::from(matches[order]) + added, f64::from(ngram_counts[order]) + added);
            if total == 0.0 {
                return (precisions, if self.settings.effective_order { order } else { MAX_ORDER });
            }
            let smoothed_count = match method {
                Smoothing::Exp if matched == 0.0 => {
                    exp_smoothed_count /= 2.0;
                    exp_smoothed_count
                }
                Smoothing::Floor if matched == 0.0 => constant,
                _ => matched,
            };
            precisions[order] = 100.0 * smoothed_count / total;
        }
        (precisions, MAX_ORDER)
    }
}

fn compute_brevity_penalty(totals: &[u32]) -> f64 {
    if totals[0] < totals[1] {
        (1.0 - f64::from(totals[1]) / f64::from(totals[0])).exp()
    } else {
        1.0
    }
}

impl Metric for Bleu {
    fn format_name(&self) -> String {
        if self.spm.is_some() { "spBLEU" } else { "BLEU" }.into()
    }

    fn format_signature(&self) -> String {
        format!(
            "case:{}|eff:{}|tok:{}|smooth:{}{}",
            format_case(self.settings.lowercase),
            format_flag(self.settings.effective_order),
            self.tokenizer_signature,
            format_value(&self.settings.smooth_method),
            self.get_smoothing_value().map_or(String::new(), |constant| format!("[{constant:.2}]")),
        )
    }

    fn get_column_count(&self) -> usize {
        2 + 2 * MAX_ORDER
    }

    fn compute_row(
        &self,
        hypothesis: &str,
        references: &[&str],
        scratch: &mut Scratch,
        row: &mut [u32],
    ) {
        let lines: Vec<String> =
            [hypothesis].iter().chain(references).map(|line| self.tokenize_line(line)).collect();
        let token_ids =
            ngrams::intern_tokens(lines.iter().map(|line| tokenize::split_tokens(line)));
        let (hypothesis, references) = (&token_ids[0], &token_ids[1..]);
        let closest_length = references
            .iter()
            .map(Vec::len)
            .min_by_key(|&length| (length.abs_diff(hypothesis.len()), length));
        row[0] = hypothesis.len() as u32;
        row[1] = closest_length.unwrap_or(0) as u32;
        let (matches, totals) = row[2..].split_at_mut(MAX_ORDER);
        scratch.ngram_matcher.count_matches(hypothesis, references, matches);
        for (total, order) in totals.iter_mut().zip(1..) {
            *total = ngrams::count_ngrams(hypothesis, order);
        }
    }

    fn compute_pairwise_scores(&self, lines: &[&str]) -> Vec<f64> {
        let lines: Vec<String> = lines.iter().map(|line| self.tokenize_line(line)).collect();
        let token_ids =
            ngrams::intern_tokens(lines.iter().map(|line| tokenize::split_tokens(line)));
        let pairwise_matches = PairwiseMatches::count(&token_ids, MAX_ORDER);
        score_pairs(self, lines.len(), |hypothesis, reference, row| {
            row[0] = token_ids[hypothesis].len() as u32;
            row[1] = token_ids[reference].len() as u32;
            let (matches, totals) = row[2..].split_at_mut(MAX_ORDER);
            matches.copy_from_slice(pairwise_matches.get_counts(hypothesis, reference));
            totals.copy_from_slice(pairwise_matches.get_counts(hypothesis, hypothesis));
        })
    }

    fn compute_score(&self, totals: &[u32]) -> f64 {
        let (precisions, order_count) = self.compute_precisions(totals);
        compute_brevity_penalty(totals)
            * precisions[..order_count].iter().product::<f64>().powf(1.0 / order_count as f64)
    }

    fn format_breakdown(&self, totals: &[u32]) -> Option<String> {
        let precisions =
            self.compute_precisions(totals).0.map(|precision| format!("{precision:.1}")).join("/");
        let (length, reference, penalty) = (totals[0], totals[1], compute_brevity_penalty(totals));
        let ratio = if reference == 0 { 0.0 } else { f64::from(length) / f64::from(reference) };
        Some(format!(
            "{precisions} (BP = {penalty:.3} ratio = {ratio:.3} hyp_len = {length} ref_len = {reference})"
        ))
    }
}
