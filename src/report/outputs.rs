//! The report's translations side by side, under their source and reference.
//! They are found through the stages that score them, whether or not those have run yet.

use indexmap::IndexMap;
use serde::Serialize;
use torna_text::Reader;

use super::InstanceView;
use super::differences::{SystemDifferences, find_differences};
use super::scored_outputs::{ScoredOutput, list_scored_outputs};
use super::text::{mark_differences, truncate};
use super::view::{InputView, strip_seed};

const MAX_LINE_COUNT: usize = 100;
const MAX_SYSTEM_COUNT: usize = 16;
pub const MAX_LINE_WIDTH: usize = 1000;
const MAX_LABEL_WIDTH: usize = 44;

#[derive(Serialize)]
pub struct TestSet {
    title: String,
    /// For each line, a row for the source, the reference and each system.
    lines: Vec<Vec<SampleRow>>,
    differences: Vec<SystemDifferences>,
}

#[derive(Serialize)]
pub struct SampleRow {
    line_number: usize,
    role: &'static str,
    label: String,
    /// The line's sentence score, formatted.
    pub score: Option<String>,
    /// The pieces of the line, each with whether it is highlighted.
    spans: Vec<(String, bool)>,
}

impl SampleRow {
    pub fn from_output(line_index: usize, label: &str, spans: Vec<(String, bool)>) -> Self {
        let label = truncate(label, MAX_LABEL_WIDTH);
        Self { line_number: line_index + 1, role: "output", label, score: None, spans }
    }

    /// The rows of a line's source, if it is known, and of its reference.
    pub fn list_context(line_index: usize, source: Option<&str>, reference: &str) -> Vec<Self> {
        let lines = [("source", source), ("reference", Some(reference))];
        let rows = lines.into_iter().filter_map(|(role, line)| {
            let spans = vec![(truncate(line?, MAX_LINE_WIDTH), false)];
            Some(Self { role, ..Self::from_output(line_index, role, spans) })
        });
        rows.collect()
    }
}

/// The translations of one reference, by their names without the seed.
type OutputsByLabel<'a> = IndexMap<String, ScoredOutput<'a>>;

pub fn build_test_sets(views: &[InstanceView]) -> Vec<TestSet> {
    let mut outputs_by_reference: IndexMap<&str, OutputsByLabel> = IndexMap::new();
    for scored in views.iter().flat_map(list_scored_outputs) {
        if scored.output.producer.is_finished() {
            let outputs = outputs_by_reference.entry(scored.references[0].get_name()).or_default();
            let (source, baseline) = (scored.source, scored.baseline);
            let first = outputs.entry(strip_seed(scored.output.get_name())).or_insert(scored);
            (first.source, first.baseline) = (first.source.or(source), first.baseline.or(baseline));
        }
    }
    outputs_by_reference.values().filter_map(build_test_set).collect()
}

/// Returns `None` for a missing or unreadable text; the stage that scores it reports why.
fn read_first_lines(text: &InputView) -> Option<Vec<String>> {
    let lines = Reader::open(text.get_path()?).ok()?.lines().take(MAX_LINE_COUNT);
    lines.map(|line| Some(truncate(&line.ok()?, MAX_LINE_WIDTH))).collect()
}

fn build_test_set(outputs: &OutputsByLabel) -> Option<TestSet> {
    let (first, shown) = (&outputs[0], outputs.iter().take(MAX_SYSTEM_COUNT));
    let reference_lines = read_first_lines(&first.references[0])?;
    let source = outputs.values().find_map(|scored| scored.source);
    let source_lines = source.as_ref().and_then(read_first_lines).unwrap_or_default();
    let output_lines: Vec<_> = (shown.clone())
        .filter_map(|(label, scored)| Some((label, read_first_lines(&scored.output)?)))
        .collect();
    let lines = reference_lines.iter().enumerate().map(|(index, reference)| {
        let source = source_lines.get(index).map(String::as_str);
        let mut rows = SampleRow::list_context(index, source, reference);
        rows.extend(output_lines.iter().filter_map(|(label, lines)| {
            let spans = mark_differences(lines.get(index)?, reference);
            Some(SampleRow::from_output(index, label, spans))
        }));
        rows
    });
    let differences = shown.filter_map(|(label, scored)| {
        let baseline = scored.baseline.unwrap_or(first.output);
        (*label != strip_seed(baseline.get_name()))
            .then(|| find_differences(scored, baseline, scored.source.or(source)))?
    });
    let mut title = format!("against {}", first.references[0].get_name());
    if outputs.len() > MAX_SYSTEM_COUNT {
        title += &format!(" (the first {MAX_SYSTEM_COUNT} of {} systems)", outputs.len());
    }
    Some(TestSet { title, lines: lines.collect(), differences: differences.collect() })
}
