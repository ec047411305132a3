//! Finds the rows that hold a text, and traces each to where it went or to the rule that dropped it.

use std::collections::HashSet;

use anyhow::Result;
use itertools::Itertools;
use torna_stage::lineage::{Channel, RowSource};
use torna_stage::{RowMapping, Type};
use torna_text::Reader;
use torna_text::normalize::to_nfc;

use super::backward;
use super::step::Step;
use super::tracer::{InputEdge, Position, Tracer, UNRECORDED_NOTE};
use crate::graph::NodeIndex;

/// Returns a trace from each row where `text` first appears, and whether there are more than `limit`.
pub fn trace_text(tracer: &Tracer, text: &str, limit: usize) -> Result<(Vec<Step>, bool)> {
    let graph = &tracer.experiment.graph;
    let (text, mut traces) = (to_nfc(text), Vec::new());
    let mut traversal = Traversal { tracer, visited: HashSet::new(), reached: HashSet::new() };
    for &node in tracer.nodes {
        let shape = &graph[node].shape;
        for route in shape.list_part_routes() {
            let corpus = Position::from_route(graph, node, &route, 0);
            let ty = shape.locate_part(&route).map(|(schema, _)| schema.ty);
            if corpus.side.is_some() || !matches!(ty, Some(Type::Text | Type::Parallel)) {
                continue;
            }
            for position in traversal.find_new_rows(&corpus, &text, limit + 1 - traces.len())? {
                if traces.len() == limit {
                    return Ok((traces, true));
                }
                let origin = backward::trace_row(tracer, &position)?;
                traversal.visited.clear();
                traces.push(Step {
                    text: tracer.read_row(&Position { side: None, ..position.clone() })?,
                    locations: origin.collect_locations().into_iter().unique().collect(),
                    rule: origin.rule,
                    ..traversal.trace_row(position)?
                });
            }
        }
    }
    Ok((traces, false))
}

struct Traversal<'a> {
    tracer: &'a Tracer<'a>,
    /// The positions of the current trace, each of which is expanded once.
    visited: HashSet<Position>,
    /// The whole rows of all traces, from which no further trace starts.
    reached: HashSet<Position>,
}

impl Traversal<'_> {
    /// The first `limit` rows of `corpus` that hold `text` and that no trace has reached.
    fn find_new_rows(&self, corpus: &Position, text: &str, limit: usize) -> Result<Vec<Position>> {
        let mut matches = Vec::new();
        for (side, path) in self.tracer.list_side_paths(corpus).into_iter().enumerate() {
            let (mut reader, max_length) = (Reader::open(path)?, matches.len() + limit);
            while matches.len() < max_length
                && let Some(block) = reader.next_block()?
            {
                let lines = to_nfc(block.as_str());
                if lines.contains(text) {
                    let rows = (block.offset()..).zip(lines.split_terminator('\n'));
                    let rows = rows.filter(|(_, line)| line.contains(text));
                    let rows = rows.map(|(row_index, _)| Position { row_index, ..corpus.clone() });
                    let new_rows = rows.filter(|row| !self.reached.contains(row));
                    matches.extend(new_rows.map(|row| (row.row_index, side)));
                }
            }
        }
        matches.sort();
        let rows = matches.chunk_by(|left, right| left.0 == right.0).take(limit);
        let create_position = |sides: &[(u64, usize)]| {
            let (row_index, side) = sides[0];
            Position { row_index, ..corpus.clone() }
                .with_side(&self.tracer.experiment.graph, (sides.len() == 1).then_some(side))
        };
        Ok(rows.map(create_position).collect())
    }

    fn trace_row(&mut self, position: Position) -> Result<Step> {
        let tracer = self.tracer;
        let graph = &tracer.experiment.graph;
        let mut step = position.create_step(graph);
        self.reached.insert(Position { side: None, ..position.clone() });
        if !self.visited.insert(position.clone()) {
            return Ok(Step { note: Some("see above".into()), ..step });
        }
        let part = position.find_mapping(graph).0;
        let consumers = graph.iterate_consumers(position.node).sorted();
        for consumer in consumers.filter(|node| tracer.nodes.binary_search(node).is_ok()) {
            for input in tracer.list_inputs(consumer) {
                let read = Position::from_edge(graph, input.edge, None, 0);
                if read.node == position.node
                    && read.find_mapping(graph).0 == part
                    && position.has_side(read.side)
                {
                    // A side that is read alone is a text to its consumer.
                    let side = position.side.filter(|_| read.side.is_none());
                    step.steps.extend(self.trace_input(
                        consumer,
                        &input,
                        side,
                        position.row_index,
                    )?);
                }
            }
        }
        Ok(step)
    }

    /// What the instance `node` made of the row `row_index` of `input`.
    fn trace_input(
        &mut self,
        node: NodeIndex,
        input: &InputEdge,
        side: Option<usize>,
        row_index: u64,
    ) -> Result<Vec<Step>> {
        let tracer = self.tracer;
        let graph = &tracer.experiment.graph;
        let instance = &graph[node];
        let create_end = || Step::new(instance.id.clone(), instance.kind().name, None);
        let create_note = |note: &str| vec![Step { note: Some(note.into()), ..create_end() }];
        if !tracer.experiment.is_stored(node) {
            return Ok(create_note("has no current result"));
        }
        let create_position = |part: &str, own_side: Option<usize>, row_index| {
            Position { node, part: part.into(), side: own_side, row_index }.with_side(graph, side)
        };
        let (mut steps, mut is_recorded) = (Vec::new(), false);
        for route in instance.shape.list_part_routes() {
            match &instance.shape.locate_part(&route).expect("it was listed").0.row_mapping {
                RowMapping::Aligned(inputs) => {
                    for aligned in inputs.iter().filter(|aligned| aligned.name == input.edge.name) {
                        let position = create_position(&route.join("."), aligned.side, row_index);
                        steps.push(self.trace_row(position)?);
                    }
                }
                RowMapping::Recorded => is_recorded = true,
                RowMapping::Undeclared | RowMapping::CopiedDependency => {}
            }
        }
        if is_recorded {
            let Some(row_map) = tracer.load_row_map(node)? else {
                return Ok(create_note(UNRECORDED_NOTE));
            };
            let source = RowSource::Input { field: input.field.into(), index: input.index };
            let is_selected = |channel: &Channel| channel.source == source;
            for (channel, output_index) in row_map.find_output_rows(row_index, is_selected)? {
                let step = match &channel.part {
                    Some(part) => {
                        self.trace_row(create_position(part, channel.side, output_index))?
                    }
                    None => create_end(),
                };
                steps.push(Step { rule: channel.rule.clone(), ..step });
            }
            if steps.is_empty() && row_map.has_source(&source) {
                return Ok(create_note("has no line made from it"));
            }
        }
        if steps.is_empty() {
            return Ok(create_note(&format!("reads it as `{}`", input.field)));
        }
        Ok(steps)
    }
}
