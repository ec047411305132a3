//! Decides which results a bundle holds by default, given that corpora often may not be published.

use std::collections::HashSet;

use anyhow::Result;
use torna_stage::{OutputSchema, ReportSection, ResourceClass, Type};

use super::quotations::find_quoting_results;
use crate::fingerprint::experiment::Experiment;
use crate::graph::{Graph, NodeIndex};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// A model, vocabulary, table or list of numbers that the experiment computed.
    TextFree,
    /// A translation or a command's output, which is held unless it quotes a corpus.
    Output,
    /// What came from outside, and the corpora that were made from it.
    Data,
}

/// Whether a result of this type holds no line of a corpus.
pub fn is_free_of_text(ty: Type) -> bool {
    use Type::{LanguageModel, Model, Scores, Table, Vocab, Weights};
    matches!(ty, Model | LanguageModel | Vocab | Weights | Table | Scores)
}

/// Those of `needed`, which are all stored, that disclose no corpus or test set.
pub fn select_results(experiment: &Experiment, needed: &[NodeIndex]) -> Result<HashSet<NodeIndex>> {
    let graph = &experiment.graph;
    let corpora = find_corpora(graph, needed);
    let list_class = |class| -> Vec<_> {
        needed
            .iter()
            .copied()
            .filter(|&node| classify_result(graph, node, &corpora) == class)
            .collect()
    };
    let (outputs, mut originals) = (list_class(Class::Output), list_class(Class::Data));
    // What a filter returns is in its input already.
    originals.retain(|&node| {
        let mut edges = graph[node].inputs.iter().flatten();
        !is_free_of_text(graph[node].shape.ty)
            && !edges.any(|edge| matches!(graph[edge.from].shape.ty, Type::Text | Type::Parallel))
    });
    let quoting = find_quoting_results(experiment, &outputs, &originals)?;
    let outputs = outputs.into_iter().filter(|node| !quoting.contains(node));
    Ok(outputs.chain(list_class(Class::TextFree)).collect())
}

fn classify_result(graph: &Graph, node: NodeIndex, corpora: &HashSet<NodeIndex>) -> Class {
    fn has_no_text(schema: &OutputSchema) -> bool {
        is_free_of_text(schema.ty)
            || (schema.ty == Type::Group && schema.parts.values().all(has_no_text))
    }
    let (instance, kind) = (&graph[node], graph[node].kind());
    let has_inputs = graph.iterate_inputs(node).next().is_some();
    let is_translation = matches!(
        kind.report_section,
        Some(ReportSection::Translation { .. } | ReportSection::Reranking { .. })
    );
    let is_external_program = kind.resource_class == ResourceClass::External;
    if has_inputs && has_no_text(&instance.shape) {
        Class::TextFree
    } else if (is_translation || is_external_program) && !corpora.contains(&node) {
        Class::Output
    } else {
        Class::Data
    }
}

/// The instances whose result is used as a corpus or a test set: as lines that a model is trained
/// on, or as an untyped input that a built-in stage reads other than to score it.
fn find_corpora(graph: &Graph, needed: &[NodeIndex]) -> HashSet<NodeIndex> {
    let (mut corpora, mut training_data) = (HashSet::new(), HashSet::new());
    for &node in needed.iter().rev() {
        let (instance, kind) = (&graph[node], graph[node].kind());
        let is_model = matches!(instance.shape.ty, Type::Model | Type::LanguageModel);
        for (slot, edges) in instance.variant.slots.iter().zip(&instance.inputs) {
            let is_scored = matches!(
                (kind.report_section, &*slot.field),
                (Some(ReportSection::Scores), "input")
                    | (Some(ReportSection::Comparison | ReportSection::Analysis), "systems")
            );
            for edge in edges.iter().filter(|edge| !is_free_of_text(edge.shape.ty)) {
                if is_model || training_data.contains(&node) {
                    training_data.insert(edge.from);
                }
                let is_imported = edge.needs_import || edge.shape.ty == Type::Untyped;
                if is_imported && !is_scored && kind.resource_class != ResourceClass::External {
                    corpora.insert(edge.from);
                }
            }
        }
    }
    &corpora | &training_data
}
