//! The `threshold` stage: keeps the rows whose score lies in a band, or is among the highest.

use std::cmp::Ordering;

use anyhow::{Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::{
    Context, Input, OutputSchema, ReportSection, Stage, ValidationError,
    artifact::{Corpus, Scores},
};
use torna_text as text;

use crate::filter::{FilterDecision, filter_rows};
use torna_stage::parameters;
use torna_stage::rows::RowStream;

const BAND_RULES: [&str; 2] = ["min", "max"];

/// Keep the lines whose score is within a band, or among the highest.
///
/// The limits are part of the band. `top_fraction` or `top_count` then takes the highest scores within
/// it, and of equal scores the earlier line. Lines keep their order. A new limit costs no new scoring.
#[derive(Deserialize, JsonSchema)]
pub struct Threshold {
    /// A text or a parallel corpus.
    input: Input<Corpus>,
    /// One number for each line of `input`, from `similarity` or a `command`.
    scores: Input<Scores>,
    /// The lowest score to keep.
    min: Option<f64>,
    /// The highest score to keep.
    max: Option<f64>,
    /// The fraction of the input's lines to keep at most. It is rounded to the nearest line, and is at least one.
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    top_fraction: Option<f64>,
    /// The number of lines to keep at most.
    #[schemars(range(min = 1))]
    top_count: Option<usize>,
}

impl Stage for Threshold {
    const KIND: &str = "threshold";
    const VERSION: u32 = 1;
    const REPORT_SECTION: Option<ReportSection> = Some(ReportSection::Threshold);

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_recorded_rows().with_dropped_part()
    }

    fn validate(&self) -> Result<(), ValidationError> {
        ValidationError::check_aligned("scores", &self.input, &self.scores)?;
        if self.top_fraction.is_some() && self.top_count.is_some() {
            let message = "`top_fraction` and `top_count` both say how many lines to keep";
            return Err(ValidationError::new("top_count", message).with_help("keep one of them"));
        }
        let (min, max) = self.get_bounds();
        parameters::check_order(("min", min), ("max", max))
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let scores = self.read_scores(cx)?;
        let line_count = text::count_lines(&self.input.get_side_paths()[0])?;
        ensure!(
            line_count == scores.len() as u64,
            "the line counts differ: `{}` has {line_count} and `{}` has {}. Each line needs one score",
            self.input.get_name(),
            self.scores.get_name(),
            scores.len()
        );
        let quota = self.compute_quota(scores.len());
        let cutoff =
            quota.and_then(|(rule, count)| Some((rule, self.find_cutoff(&scores, count)?)));
        let rules: Vec<_> = BAND_RULES.into_iter().chain(quota.map(|(rule, _)| rule)).collect();
        filter_rows(cx, &self.input, &rules, |row| {
            let index = row.get_index();
            match (self.check_band(scores[index]), cutoff) {
                (FilterDecision::KEEP, Some((rule, cutoff)))
                    if compare_ranks(&scores, index, cutoff).is_gt() =>
                {
                    FilterDecision::Drop(rule)
                }
                (decision, _) => decision,
            }
        })?;
        if let Some((_, cutoff)) = cutoff {
            cx.record_metric("min_kept_score", scores[cutoff]);
        }
        Ok(())
    }
}

/// Orders two rows by descending score, and then by index.
fn compare_ranks(scores: &[f64], left: usize, right: usize) -> Ordering {
    let order = scores[right].partial_cmp(&scores[left]).expect("no score is NaN");
    order.then(left.cmp(&right))
}

impl Threshold {
    fn check_band(&self, score: f64) -> FilterDecision {
        let (min, max) = self.get_bounds();
        FilterDecision::from_violations(BAND_RULES, [score < min, score > max])
    }

    /// The parameter that limits the number of lines, and that number.
    fn compute_quota(&self, line_count: usize) -> Option<(&'static str, usize)> {
        let count_fraction =
            |fraction: f64| (fraction * line_count as f64).round().max(1.0) as usize;
        let fraction = self.top_fraction.map(|value: f64| ("top_fraction", count_fraction(value)));
        fraction.or(self.top_count.map(|count| ("top_count", count)))
    }

    /// The index of the last-ranked row among the `count` best in the band, unless the band is empty.
    fn find_cutoff(&self, scores: &[f64], count: usize) -> Option<usize> {
        let is_in_band = |&index: &usize| self.check_band(scores[index]) == FilterDecision::KEEP;
        let mut indices: Vec<_> = (0..scores.len()).filter(is_in_band).collect();
        let rank = count.min(indices.len()).checked_sub(1)?;
        Some(*indices.select_nth_unstable_by(rank, |&a, &b| compare_ranks(scores, a, b)).1)
    }

    fn get_bounds(&self) -> (f64, f64) {
        (self.min.unwrap_or(f64::NEG_INFINITY), self.max.unwrap_or(f64::INFINITY))
    }

    fn read_scores(&self, cx: &Context) -> Result<Vec<f64>> {
        let mut scores = Vec::new();
        RowStream::open(cx, &self.scores)?.for_each_row(|row| {
            let score = row.source().trim().parse().ok().filter(|score: &f64| !score.is_nan());
            scores.push(score.ok_or_else(|| {
                anyhow!(
                    "`{}`, line {}: `{:.40}` is not a number. Each line needs one, such as 0.85",
                    self.scores.get_name(),
                    row.get_index() + 1,
                    row.source()
                )
            })?);
            Ok(())
        })?;
        Ok(scores)
    }
}
