//! The lines on which a system differs most from its baseline, with the differing words marked.

use itertools::Itertools;
use serde::Serialize;
use similar::{Algorithm, DiffTag, capture_diff_slices};
use torna_metrics::{MetricName, Scorer, Segments, Settings};

use super::outputs::{MAX_LINE_WIDTH, SampleRow};
use super::scored_outputs::{ScoredOutput, read_segments};
use super::text::{find_tokens, mark_ranges, truncate};
use super::view::{InputView, strip_seed};

const MAX_LINE_COUNT: usize = 10;

#[derive(Serialize)]
pub struct SystemDifferences {
    system: String,
    baseline: String,
    line_count: usize,
    different_count: usize,
    lines: Vec<Vec<SampleRow>>,
}

/// Ranks the lines that differ by the absolute difference of their sentence chrF, which suits every script.
/// Returns `None` if a text is missing or misaligned; the stage that scores it reports why.
pub fn find_differences(
    scored: &ScoredOutput,
    baseline: InputView,
    source: Option<InputView>,
) -> Option<SystemDifferences> {
    let references: Vec<_> = scored.references.iter().map(read_segments).collect::<Option<_>>()?;
    let scorer = Scorer::new(&[MetricName::Chrf], &Settings::default(), None, &references).ok()?;
    let references = scorer.prepare_references(references).ok()?;
    let compute_scores = |text: &Segments| -> Option<Vec<f64>> {
        let statistics = scorer.compute_statistics(text, &references).ok()?;
        Some(statistics.iter_rows().flat_map(|row| scorer.compute_values(row)).collect())
    };
    let texts = [read_segments(&baseline)?, read_segments(&scored.output)?];
    let scores = [compute_scores(&texts[0])?, compute_scores(&texts[1])?];
    let labels = [baseline, scored.output].map(|text| strip_seed(text.get_name()));
    let line_count = texts[0].get_line_count();
    let source = source.as_ref().and_then(read_segments);
    let source = source.filter(|source| source.get_line_count() == line_count);

    let get_gap = |index: usize| (scores[0][index] - scores[1][index]).abs();
    let different_indices = (0..line_count)
        .filter(|&index| texts[0].get_line(index) != texts[1].get_line(index))
        .sorted_by(|&a, &b| get_gap(b).total_cmp(&get_gap(a)));
    let different_count = different_indices.len();
    let lines = different_indices.take(MAX_LINE_COUNT).map(|index| {
        let source = source.as_ref().map(|source| source.get_line(index));
        let reference = references.get_texts()[0].get_line(index);
        let mut rows = SampleRow::list_context(index, source, reference);
        let lines = texts.each_ref().map(|text| truncate(text.get_line(index), MAX_LINE_WIDTH));
        for (side, spans) in mark_edits(&lines).into_iter().enumerate() {
            let mut row = SampleRow::from_output(index, &labels[side], spans);
            row.score = Some(format!("{:.1}", scores[side][index]));
            rows.push(row);
        }
        rows
    });
    let lines = lines.collect();
    let [baseline, system] = labels;
    Some(SystemDifferences { system, baseline, line_count, different_count, lines })
}

/// Splits both `lines` into spans, each with whether it lies outside their longest common subsequence of tokens.
fn mark_edits(lines: &[String; 2]) -> [Vec<(String, bool)>; 2] {
    let ranges = lines.each_ref().map(|line| find_tokens(line).collect_vec());
    let [old_tokens, new_tokens] =
        [0, 1].map(|side| ranges[side].iter().map(|&range| &lines[side][range]).collect_vec());
    let operations = capture_diff_slices(Algorithm::Myers, &old_tokens, &new_tokens);
    [0, 1].map(|side| {
        let edits = operations.iter().filter(|operation| operation.tag() != DiffTag::Equal);
        let spans = edits.filter_map(|edit| {
            let tokens = &ranges[side][if side == 0 { edit.old_range() } else { edit.new_range() }];
            Some((tokens.first()?.start..tokens.last()?.end).into())
        });
        mark_ranges(&lines[side], spans)
    })
}
