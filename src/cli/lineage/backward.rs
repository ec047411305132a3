//! Traces a row back through each stage to the files that it was read from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use torna_stage::RowMapping;
use torna_stage::lineage::{Channel, RowSource};

use super::step::Step;
use super::tracer::{Position, Tracer, UNRECORDED_NOTE};
use crate::fingerprint::experiment::get_entry_path;
use crate::graph::Edge;
use crate::terminal::format::format_short_path;

pub fn trace_row(tracer: &Tracer, position: &Position) -> Result<Step> {
    let graph = &tracer.experiment.graph;
    let Position { node, side, row_index, .. } = *position;
    let mut step = Step { text: tracer.read_row(position)?, ..position.create_step(graph) };
    let mut parents = Vec::new();
    match position.find_mapping(graph) {
        (_, RowMapping::Undeclared) if graph[node].inputs.iter().all(Vec::is_empty) => {}
        (_, RowMapping::Undeclared) => {
            step.note = Some("this kind does not map its lines to those of its inputs".into());
        }
        (_, RowMapping::CopiedDependency) => {
            let path = tracer.get_dependency_path(node, 0);
            step.locations.extend(path.map(|path| format_location(&path, row_index)));
        }
        (_, RowMapping::Aligned(inputs)) => {
            for aligned in inputs.iter().filter(|aligned| position.has_side(aligned.side)) {
                let input = tracer.list_inputs(node).find(|input| input.edge.name == aligned.name);
                let edge = input.context("a kind aligned its rows with no input of its own")?.edge;
                parents.push(Position::from_edge(graph, edge, side, row_index));
            }
        }
        (part, RowMapping::Recorded) => {
            let Some(row_map) = tracer.load_row_map(node)? else {
                return Ok(Step { note: Some(UNRECORDED_NOTE.into()), ..step });
            };
            let is_selected = |channel: &Channel| {
                channel.part.as_ref() == Some(&part) && position.has_side(channel.side)
            };
            let find_edge = |field: &str, index| {
                let mut inputs = tracer.list_inputs(node);
                let input = inputs.find(|input| input.field == field && input.index == index);
                input.map(|input| input.edge).context("a lineage record names an unknown input")
            };
            for (channel, input_index) in row_map.find_input_rows(row_index, is_selected)? {
                step.rule.clone_from(&channel.rule);
                let path = match &channel.source {
                    RowSource::Input { field, index } => {
                        let edge = find_edge(field, *index)?;
                        parents.push(Position::from_edge(graph, edge, side, input_index));
                        None
                    }
                    RowSource::Dependency(index) => tracer.get_dependency_path(node, *index),
                    RowSource::InputFile { field, path } => {
                        let directory = locate_input(tracer, find_edge(field, 0)?);
                        directory.map(|directory| directory.join(path).components().collect())
                    }
                };
                step.locations.extend(path.map(|path| format_location(&path, input_index)));
            }
        }
    }
    step.locations.dedup();
    step.steps = parents.iter().map(|parent| trace_row(tracer, parent)).try_collect()?;
    Ok(step)
}

/// The user's own file or directory if `edge` reads a copy of one, and else its path in the cache.
fn locate_input(tracer: &Tracer, edge: &Edge) -> Option<PathBuf> {
    match tracer.experiment.graph[edge.from].shape.row_mapping {
        RowMapping::CopiedDependency => tracer.get_dependency_path(edge.from, 0),
        _ => {
            let entry = tracer.experiment.get_cache_status(edge.from).entry()?;
            Some(get_entry_path(entry, &edge.within))
        }
    }
}

fn format_location(path: &Path, row_index: u64) -> String {
    format!("{}:{}", format_short_path(path), row_index + 1)
}
