//! TER: word edits plus block shifts, over the reference length. Shifts are found greedily, within
//! Tercom's limits. A row is the minimum edit count times the number of references, and their summed lengths.

use std::cmp::Reverse;

use crate::edit_distance::{Alignment, BandedMatrix, BitParallelPattern};
use crate::metric::{Metric, Scratch};
use crate::settings::format_value;
use crate::signature::{format_case, format_flag};
use crate::{Settings, TerTokenization, ngrams, tokenize};

const MAX_SHIFT_SIZE: usize = 10;
const MAX_SHIFT_DISTANCE: usize = 50;
/// Once a line's search has listed this many shifts, it ends without applying the current iteration's best.
const MAX_SHIFT_CANDIDATES: usize = 1000;

pub struct Ter {
    tokenization: TerTokenization,
    lowercase: bool,
    normalized: bool,
    no_punct: bool,
    asian_support: bool,
}

impl Ter {
    pub fn new(settings: &Settings) -> Self {
        Self {
            tokenization: settings.ter_tokenize,
            lowercase: !settings.ter_case_sensitive,
            normalized: settings.ter_normalized,
            no_punct: settings.ter_no_punct,
            asian_support: settings.ter_asian_support,
        }
    }

    fn tokenize_line(&self, line: &str) -> String {
        let mut line =
            tokenize::lowercase_if(self.lowercase, line.trim_end_matches(tokenize::is_space))
                .into_owned();
        if self.normalized {
            line = tokenize::normalize_tercom(&line);
            if self.asian_support {
                line = tokenize::normalize_asian(&line);
            }
            line = tokenize::split_tokens(&line).collect::<Vec<_>>().join(" ");
        }
        if self.no_punct {
            let is_asian_punctuation = |c| self.asian_support && tokenize::is_asian_punctuation(c);
            line.retain(|c| !".,?:;!\"()".contains(c) && !is_asian_punctuation(c));
        }
        if self.tokenization == TerTokenization::Char {
            tokenize::tokenize_characters(&line)
        } else {
            line
        }
    }
}

impl Metric for Ter {
    fn format_name(&self) -> String {
        "TER".into()
    }

    fn format_signature(&self) -> String {
        let (case, tokenization) = (format_case(self.lowercase), format_value(&self.tokenization));
        let [norm, punct, asian] =
            [self.normalized, !self.no_punct, self.asian_support].map(format_flag);
        format!("case:{case}|tok:{tokenization}|norm:{norm}|punct:{punct}|asian:{asian}")
    }

    fn get_column_count(&self) -> usize {
        2
    }

    fn compute_row(
        &self,
        hypothesis: &str,
        references: &[&str],
        scratch: &mut Scratch,
        row: &mut [u32],
    ) {
        // sacreBLEU normalises references twice, and the second pass can split more.
        let renormalize = |line: String| {
            if self.normalized { self.tokenize_line(&line) } else { line }
        };
        let references = references.iter().map(|line| renormalize(self.tokenize_line(line)));
        let lines: Vec<String> =
            std::iter::once(self.tokenize_line(hypothesis)).chain(references).collect();
        let token_ids =
            ngrams::intern_tokens(lines.iter().map(|line| tokenize::split_tokens(line)));
        let (hypothesis, references) = (&token_ids[0], &token_ids[1..]);
        let min_edit_count = references
            .iter()
            .map(|reference| scratch.shift_search.count_edits(hypothesis, reference))
            .min();
        row[0] = min_edit_count.unwrap_or(0) * references.len() as u32;
        row[1] = references.iter().map(|reference| reference.len() as u32).sum();
    }

    fn compute_score(&self, totals: &[u32]) -> f64 {
        match (totals[0], totals[1]) {
            (0, _) => 0.0,
            (_, 0) => 100.0,
            (edits, length) => 100.0 * (f64::from(edits) / f64::from(length)),
        }
    }
}

/// A shift of a block of words. The derived order ranks shifts, with the best as the minimum.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Shift {
    /// The edit distance after the shift, or a lower bound on it.
    distance: u32,
    length: Reverse<usize>,
    start: usize,
    target: usize,
}

impl Shift {
    fn apply(&self, words: &[u32], shifted_words: &mut Vec<u32>) {
        let Self { length: Reverse(length), start, target, .. } = *self;
        words.clone_into(shifted_words);
        if target < start {
            shifted_words[target..start + length].rotate_right(length);
        } else if target > start + length {
            shifted_words[start..target].rotate_left(length);
        } else {
            shifted_words[start..words.len().min(target + length)].rotate_left(length);
        }
    }
}

#[derive(Default)]
pub struct ShiftSearch {
    matrix: BandedMatrix,
    alignment: Alignment,
    candidates: Vec<Shift>,
    words: Vec<u32>,
    shifted_words: Vec<u32>,
}

impl ShiftSearch {
    fn count_edits(&mut self, hypothesis: &[u32], reference: &[u32]) -> u32 {
        if hypothesis.is_empty() || reference.is_empty() {
            return hypothesis.len().max(reference.len()) as u32;
        }
        let pattern = BitParallelPattern::new(reference);
        hypothesis.clone_into(&mut self.words);
        let mut distance = self.matrix.compute_distance(hypothesis, reference);
        let (mut shifts, mut candidate_budget) = (0, MAX_SHIFT_CANDIDATES);
        loop {
            self.matrix.align(&self.words, reference, &mut self.alignment);
            self.find_candidates(reference, candidate_budget);
            if self.candidates.len() >= candidate_budget {
                break;
            }
            candidate_budget -= self.candidates.len();
            let Some(new_distance) = self.apply_best_shift(reference, pattern.as_ref(), distance)
            else {
                break;
            };
            (distance, shifts) = (new_distance, shifts + 1);
        }
        distance + shifts
    }

    /// Lists the shifts of each block that the reference has at another index, if both spans contain an error.
    fn find_candidates(&mut self, reference: &[u32], candidate_budget: usize) {
        let Alignment { hypothesis_errors, reference_errors, hypothesis_offsets } = &self.alignment;
        self.candidates.clear();
        for (start, &first_word) in self.words.iter().enumerate() {
            let window = reference
                .iter()
                .enumerate()
                .take(start + MAX_SHIFT_DISTANCE + 1)
                .skip(start.saturating_sub(MAX_SHIFT_DISTANCE));
            for (reference_start, _) in
                window.filter(|&(_, &reference_word)| reference_word == first_word)
            {
                let word_pairs = self.words[start..]
                    .iter()
                    .zip(&reference[reference_start..])
                    .take(MAX_SHIFT_SIZE);
                for length in 1..=word_pairs
                    .take_while(|(word, reference_word)| word == reference_word)
                    .count()
                {
                    let is_aligned = (start + 1..=start + length)
                        .contains(&hypothesis_offsets[reference_start + 1]);
                    if is_aligned
                        || !hypothesis_errors[start..start + length].contains(&true)
                        || !reference_errors[reference_start..reference_start + length]
                            .contains(&true)
                    {
                        continue;
                    }
                    let targets = hypothesis_offsets[reference_start..=reference_start + length]
                        .chunk_by(|a, b| a == b);
                    let shifts = targets.map(|equal| Shift {
                        distance: 0,
                        length: Reverse(length),
                        start,
                        target: equal[0],
                    });
                    self.candidates.extend(shifts);
                }
            }
            if self.candidates.len() >= candidate_budget {
                return;
            }
        }
    }

    /// Applies the best shift if it lowers `distance`, and leaves its costs in `matrix` for `align`.
    /// Candidates are ranked by their lower bounds, so the matrix is usually computed for one of them only.
    fn apply_best_shift(
        &mut self,
        reference: &[u32],
        pattern: Option<&BitParallelPattern>,
        distance: u32,
    ) -> Option<u32> {
        if let Some(pattern) = pattern {
            for shift in &mut self.candidates {
                shift.apply(&self.words, &mut self.shifted_words);
                shift.distance = pattern.compute_distance(&self.shifted_words);
            }
        }
        loop {
            let best = self.candidates.iter_mut().min().filter(|best| best.distance < distance)?;
            best.apply(&self.words, &mut self.shifted_words);
            let exact_distance = self.matrix.compute_distance(&self.shifted_words, reference);
            if exact_distance == best.distance {
                std::mem::swap(&mut self.words, &mut self.shifted_words);
                return Some(exact_distance);
            }
            best.distance = exact_distance;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shifted_block_is_one_edit() {
        let mut search = ShiftSearch::default();
        assert_eq!(search.count_edits(&[4, 5, 6, 1, 2, 3], &[1, 2, 3, 4, 5, 6]), 1);
        assert_eq!(search.count_edits(&[4, 5, 6, 1, 2, 9], &[1, 2, 3, 4, 5, 6]), 2);
        assert_eq!(search.count_edits(&[], &[1, 2]), 2);
    }
}
