//! The interface that each metric implements.

use crate::{ngrams, ter};

/// Buffers that one thread reuses from line to line.
#[derive(Default)]
pub struct Scratch {
    pub ngram_matcher: ngrams::Matcher,
    pub shift_search: ter::ShiftSearch,
}

pub trait Metric: Send + Sync {
    /// The name that papers use, such as `chrF2++`.
    fn format_name(&self) -> String;
    /// The `key:value` pairs that the metric contributes to its signature.
    fn format_signature(&self) -> String;
    /// The number of statistics in a row.
    fn get_column_count(&self) -> usize;
    /// Fills `row` with the statistics of one line.
    fn compute_row(
        &self,
        hypothesis: &str,
        references: &[&str],
        scratch: &mut Scratch,
        row: &mut [u32],
    );
    fn compute_score(&self, totals: &[u32]) -> f64;
    /// The score of each of `lines` against each as its one reference, in row-major order.
    fn compute_pairwise_scores(&self, lines: &[&str]) -> Vec<f64> {
        let mut scratch = Scratch::default();
        score_pairs(self, lines.len(), |hypothesis, reference, row| {
            self.compute_row(lines[hypothesis], &[lines[reference]], &mut scratch, row);
        })
    }
    /// sacreBLEU's `verbose_score`.
    fn format_breakdown(&self, _totals: &[u32]) -> Option<String> {
        None
    }
}

/// The row-major matrix of scores, where `fill_row` gives the statistics of a hypothesis and a reference index.
pub fn score_pairs(
    metric: &(impl Metric + ?Sized),
    line_count: usize,
    mut fill_row: impl FnMut(usize, usize, &mut [u32]),
) -> Vec<f64> {
    let mut row = vec![0; metric.get_column_count()];
    let mut scores = Vec::with_capacity(line_count * line_count);
    for hypothesis in 0..line_count {
        for reference in 0..line_count {
            fill_row(hypothesis, reference, &mut row);
            scores.push(metric.compute_score(&row));
        }
    }
    scores
}
