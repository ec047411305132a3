//! Finds the translations that a stage scores, each with its references, source and baseline.

use indexmap::IndexMap;
use torna_metrics::Segments;
use torna_stage::ReportSection;
use torna_text::Reader;

use super::InstanceView;
use super::view::InputView;

pub struct ScoredOutput<'a> {
    /// Its row in the stage's table, which the runs of one system share.
    pub row_index: usize,
    pub output: InputView<'a>,
    /// At least one.
    pub references: Vec<InputView<'a>>,
    pub source: Option<InputView<'a>>,
    pub baseline: Option<InputView<'a>>,
}

pub fn list_scored_outputs<'a>(view: &InstanceView<'a>) -> Vec<ScoredOutput<'a>> {
    let mut outputs = match view.get_section() {
        Some(ReportSection::Scores) => {
            let references: Vec<_> = view.find_inputs("reference").collect();
            let output = view.find_input("input").filter(|_| !references.is_empty());
            Vec::from_iter(output.map(|output| ScoredOutput {
                row_index: 0,
                output,
                references,
                source: None,
                baseline: None,
            }))
        }
        Some(ReportSection::Comparison) => {
            let inputs: IndexMap<&str, InputView> =
                view.list_inputs().map(|input| (input.get_name(), input)).collect();
            let find_input = |name: String| inputs[&*name];
            (torna_eval::pairings(&view.get_fields()).into_iter())
                .map(|pairing| ScoredOutput {
                    row_index: pairing.row_index,
                    output: find_input(pairing.output),
                    references: pairing.references.into_iter().map(find_input).collect(),
                    source: pairing.source.map(find_input),
                    baseline: pairing.baseline.map(find_input),
                })
                .collect()
        }
        _ => Vec::new(),
    };
    for scored in &mut outputs {
        scored.source = scored.source.or_else(|| find_source(scored.output.producer));
    }
    outputs
}

/// The text that an instance translated, if its kind declares it.
fn find_source(view: InstanceView) -> Option<InputView> {
    match view.get_section()? {
        ReportSection::Translation { source_field } => view.find_input(source_field),
        ReportSection::Reranking { nbest_field } => {
            find_source(view.find_input(nbest_field)?.producer)
        }
        _ => None,
    }
}

/// All of `text` without its tags; `None` if it is missing or unreadable.
pub fn read_segments(text: &InputView) -> Option<Segments> {
    Segments::read(Reader::open(text.get_path()?).ok()?, &text.get_schema().tags).ok()
}
