//! Reading a stream shard by shard, and counting the lines that have some property.

use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use torna_stage::{CompletedShards, Context};
use torna_text::Writer;

/// Reads ascending ranges of a stream, skipping the shards that a resumed run has already completed.
pub struct RangeReader<I> {
    items: I,
    next_index: usize,
}

impl<T, I: Iterator<Item = Result<T>>> RangeReader<I> {
    pub fn new(items: I) -> Self {
        Self { items, next_index: 0 }
    }

    pub fn take(&mut self, range: &Range<usize>) -> Result<Vec<T>> {
        let skipped_count = range.start - std::mem::replace(&mut self.next_index, range.end);
        self.items.by_ref().skip(skipped_count).take(range.len()).collect()
    }
}

/// A number of lines, with the first of them for messages.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LineCounter {
    pub count: usize,
    first_line_number: Option<usize>,
}

impl LineCounter {
    /// `line_index` counts from zero.
    pub fn add(&mut self, line_index: usize) {
        self.merge(Self { count: 1, first_line_number: Some(line_index + 1) });
    }

    /// Adds a count of later lines.
    pub fn merge(&mut self, later: Self) {
        self.count += later.count;
        self.first_line_number = self.first_line_number.or(later.first_line_number);
    }

    /// `line 4 was`, or `line 4 and 2 more were`, followed by `predicate`; `None` for no lines.
    pub fn format_message(&self, predicate: &str) -> Option<String> {
        let first = self.first_line_number?;
        Some(match self.count - 1 {
            0 => format!("line {first} was {predicate}"),
            others => format!("line {first} and {others} more were {predicate}"),
        })
    }

    /// Records these as the lines that a model read only the first `max_tokens` tokens of.
    pub fn report(&self, cx: &Context, max_tokens: usize) {
        cx.record_metric("cut_lines", self.count);
        let predicate = format!("cut to the model's limit of {max_tokens} tokens");
        self.format_message(&predicate).inspect(|message| cx.record_warning(message));
    }
}

/// Writes the part `scores` from shards of JSON, which have each line's score and whether it was cut
/// to `max_tokens`. Returns the mean score.
pub fn write_line_scores(cx: &Context, shards: &CompletedShards, max_tokens: usize) -> Result<f64> {
    let mut writer = Writer::create(cx.get_part_path("scores"))?;
    let (mut truncations, mut line_count, mut total) = (LineCounter::default(), 0, 0.0);
    for path in &shards.paths {
        let scored: Vec<(f64, bool)> = serde_json::from_slice(&std::fs::read(path)?)?;
        for (score, is_truncated) in scored {
            writer.write_line(&format!("{score:.5}"))?;
            if is_truncated {
                truncations.add(line_count);
            }
            (line_count, total) = (line_count + 1, total + score);
        }
    }
    truncations.report(cx, max_tokens);
    cx.record_metric("lines", writer.finish()?);
    Ok(total / line_count.max(1) as f64)
}
