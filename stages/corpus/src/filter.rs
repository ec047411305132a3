//! What every filtering stage shares: each row is measured, given a decision, and copied or counted.
//! Rows are measured in parallel but decided in order, so the thread count can't change the result.

use anyhow::Result;
use rayon::prelude::*;
use torna_stage::dropped::DroppedWriter;
use torna_stage::filter_stats::FilterStats;
use torna_stage::lineage::{Channel, LineageWriter};
use torna_stage::rows::{self, Row, RowStream, SideBlocks};
use torna_stage::{Context, Input};
use torna_text::Writer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterDecision {
    /// The row goes to the part with this index.
    Keep(usize),
    /// The rule with this name drops the row.
    Drop(&'static str),
}

impl FilterDecision {
    pub const KEEP: Self = Self::Keep(0);

    /// Drops a row for the first of `rules` whose entry in `violations` is true.
    pub fn from_violations<const N: usize>(
        rules: [&'static str; N],
        violations: [bool; N],
    ) -> Self {
        let rule_index = violations.iter().position(|&is_violated| is_violated);
        rule_index.map_or(Self::KEEP, |index| Self::Drop(rules[index]))
    }
}

/// Writes the rows of `input` that `decide` keeps as the stage's result, and reports the rest.
pub fn filter_rows<T>(
    cx: &Context,
    input: &Input<T>,
    rules: &[&'static str],
    decide: impl Fn(Row) -> FilterDecision + Sync,
) -> Result<()> {
    partition_rows(cx, input, &[""], rules, decide, |decision| decision)?.report_nonempty(cx)
}

/// Sends each row of `input` to one of the result's `parts`, or drops it by one of `rules`.
/// `input` is the stage's parameter of that name, which is how the rows' lineage refers to it.
/// `decide` receives the results of `measure` in row order, so it may keep state.
pub fn partition_rows<T, M: Send>(
    cx: &Context,
    input: &Input<T>,
    parts: &[&str],
    rules: &[&'static str],
    measure: impl Fn(Row) -> M + Sync,
    mut decide: impl FnMut(M) -> FilterDecision + Send,
) -> Result<FilterStats> {
    let outputs = parts.iter().map(|part| rows::create_writers(cx, part));
    let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
    let mut stats = FilterStats::new(rules);
    let (mut dropped, mut lineage) = (DroppedWriter::create(cx)?, LineageWriter::create(cx)?);
    let mut add_channel =
        |part, rule| lineage.add_channel(Channel { part, rule, ..Channel::from_input("input", 0) });
    let part_channels: Vec<_> =
        parts.iter().map(|&part| add_channel(Some(part.into()), None)).collect();
    let rule_channels: Vec<_> =
        rules.iter().map(|&rule| add_channel(dropped.get_part(), Some(rule.into()))).collect();
    let mut row_counts = vec![0; parts.len()];
    RowStream::open(cx, input)?.for_each_batch(|batch| {
        let measurements = rows::measure_rows(batch, &measure).into_iter();
        let decisions: Vec<Vec<FilterDecision>> =
            measurements.map(|block| block.into_iter().map(&mut decide).collect()).collect();
        let record_decisions = || -> Result<()> {
            for (sides, decisions) in batch.iter().zip(&decisions) {
                for (row, decision) in Row::iterate(sides).zip(decisions) {
                    let (channel, output_index) = match *decision {
                        FilterDecision::Keep(part_index) => {
                            stats.record_kept();
                            row_counts[part_index] += 1;
                            (part_channels[part_index], row_counts[part_index] - 1)
                        }
                        FilterDecision::Drop(rule) => {
                            let rule_index =
                                stats.record_dropped(rule, row.get_index() + 1, row.lines());
                            (rule_channels[rule_index], dropped.write_row(rule, row.lines())?)
                        }
                    };
                    lineage.record_row(channel, output_index, row.get_index() as u64)?;
                }
            }
            Ok(())
        };
        let copy_kept_rows = || {
            let mut outputs = outputs.iter_mut().enumerate();
            outputs.try_for_each(|(part_index, writers)| {
                copy_rows(batch, &decisions, part_index, writers)
            })
        };
        let (recorded, copied) = rayon::join(record_decisions, copy_kept_rows);
        recorded.and(copied)
    })?;
    for writers in outputs {
        rows::finish_writers(writers)?;
    }
    dropped.finish()?;
    lineage.finish(cx)?;
    Ok(stats)
}

/// Copies the rows that go to `part_index`, a run of them at a time and each side on its own thread.
fn copy_rows(
    batch: &[SideBlocks],
    decisions: &[Vec<FilterDecision>],
    part_index: usize,
    writers: &mut [Writer],
) -> Result<()> {
    writers.par_iter_mut().enumerate().try_for_each(|(side_index, writer)| {
        for (sides, decisions) in batch.iter().zip(decisions) {
            let mut start = 0;
            for run in decisions.split(|&decision| decision != FilterDecision::Keep(part_index)) {
                writer.write_rows(&sides[side_index], start..start + run.len())?;
                start += run.len() + 1;
            }
        }
        Ok(())
    })
}
