//! What both directions share: positions of rows in results, and the stored row mappings.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use torna_stage::lineage::RowMap;
use torna_stage::{Dependency, OutputSchema, RowMapping, Type};
use torna_text::Reader;

use super::step::Step;
use crate::fingerprint::experiment::Experiment;
use crate::graph::{Edge, Graph, NodeIndex};

pub const SIDE_NAMES: [&str; 2] = ["source", "target"];
pub const UNRECORDED_NOTE: &str = "stored without its lineage";

/// One row of a result.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Position {
    pub node: NodeIndex,
    /// The dotted route to the part that has the row, without a side. Empty for the result itself.
    pub part: String,
    /// One side of a parallel corpus, or `None` for the whole row.
    pub side: Option<usize>,
    pub row_index: u64,
}

impl Position {
    pub fn from_route(graph: &Graph, node: NodeIndex, route: &[&str], row_index: u64) -> Self {
        let shape = &graph[node].shape;
        let is_parallel =
            |route| shape.locate_part(route).is_some_and(|(part, _)| part.ty == Type::Parallel);
        let (parent, name) = route.split_at(route.len().saturating_sub(1));
        let side = SIDE_NAMES.iter().position(|side| name == [*side] && is_parallel(parent));
        let part = if side.is_some() { parent } else { route }.join(".");
        Self { node, part, side, row_index }
    }

    /// The row `row_index` of what `edge` reads. `side` applies if that is a parallel corpus.
    pub fn from_edge(graph: &Graph, edge: &Edge, side: Option<usize>, row_index: u64) -> Self {
        let reference = edge.name.split('@').next().unwrap_or_default();
        let route: Vec<_> = reference.split('.').skip(1).collect();
        Self::from_route(graph, edge.from, &route, row_index).with_side(graph, side)
    }

    /// Narrows a whole row of a parallel corpus to `side`.
    pub fn with_side(self, graph: &Graph, side: Option<usize>) -> Self {
        let is_parallel = self.get_schema(graph).ty == Type::Parallel;
        Self { side: self.side.or(side).filter(|_| is_parallel), ..self }
    }

    pub fn get_route(&self) -> Vec<&str> {
        self.part.split_terminator('.').collect()
    }

    fn get_schema<'a>(&self, graph: &'a Graph) -> &'a OutputSchema {
        graph[self.node].shape.locate_part(&self.get_route()).expect("a position's part exists").0
    }

    /// The mapping that applies to this row, and the part that declares it. Parts below that one
    /// have the same rows.
    pub fn find_mapping<'a>(&self, graph: &'a Graph) -> (String, &'a RowMapping) {
        let route = self.get_route();
        let declared = (0..=route.len()).rev().find_map(|depth| {
            let mapping = &graph[self.node].shape.locate_part(&route[..depth])?.0.row_mapping;
            let is_declared = !matches!(mapping, RowMapping::Undeclared);
            is_declared.then(|| (route[..depth].join("."), mapping))
        });
        declared.unwrap_or_else(|| (self.part.clone(), &RowMapping::Undeclared))
    }

    /// Whether the row includes `side`, where `None` is any side.
    pub fn has_side(&self, side: Option<usize>) -> bool {
        self.side.zip(side).is_none_or(|(own, other)| own == other)
    }

    pub fn create_step(&self, graph: &Graph) -> Step {
        let id = &graph[self.node].id;
        let (stage, cell) = id.split_at(id.find('@').unwrap_or(id.len()));
        let side = self.side.map(|side| SIDE_NAMES[side]);
        let names: Vec<_> = [stage].into_iter().chain(self.get_route()).chain(side).collect();
        Step::new(names.join(".") + cell, graph[self.node].kind().name, Some(self.row_index + 1))
    }
}

/// One input of an instance.
pub struct InputEdge<'a> {
    pub field: &'a str,
    /// Its index among the inputs of `field`.
    pub index: usize,
    pub edge: &'a Edge,
}

struct StoredResult {
    /// The path of each external dependency that is a file.
    dependency_paths: Vec<Option<PathBuf>>,
    row_map: OnceCell<Option<RowMap>>,
}

pub struct Tracer<'a> {
    pub experiment: &'a Experiment,
    /// The instances that were looked up, in topological order.
    pub nodes: &'a [NodeIndex],
    results: BTreeMap<NodeIndex, StoredResult>,
}

impl<'a> Tracer<'a> {
    pub fn new(experiment: &'a mut Experiment, nodes: &'a [NodeIndex]) -> Result<Self> {
        let mut results = BTreeMap::new();
        for &node in nodes {
            if experiment.is_stored(node) {
                let dependency_paths = (experiment.get_dependencies(node)?.iter())
                    .map(|resolved| match &resolved.dependency {
                        Dependency::Content(path) => Some(path.clone()),
                        Dependency::Value(_) => None,
                    })
                    .collect();
                results.insert(node, StoredResult { dependency_paths, row_map: OnceCell::new() });
            }
        }
        Ok(Self { experiment, nodes, results })
    }

    /// The recorded mapping of a stored instance, or `None` if it was stored without one.
    pub fn load_row_map(&self, node: NodeIndex) -> Result<Option<&RowMap>> {
        let cell = &self.results[&node].row_map;
        if cell.get().is_none() {
            let entry = self.experiment.get_cache_status(node).entry().expect("it is stored");
            let _ = cell.set(RowMap::read(entry)?);
        }
        Ok(cell.get().and_then(Option::as_ref))
    }

    /// The instances whose mapping a trace needed and did not find.
    pub fn list_unrecorded_ids(&self) -> Vec<&str> {
        let unrecorded =
            self.results.iter().filter(|(_, result)| matches!(result.row_map.get(), Some(None)));
        unrecorded.map(|(&node, _)| self.experiment.graph[node].id.as_str()).collect()
    }

    pub fn get_dependency_path(&self, node: NodeIndex, index: usize) -> Option<PathBuf> {
        self.results.get(&node)?.dependency_paths.get(index)?.clone()
    }

    pub fn list_inputs(&self, node: NodeIndex) -> impl Iterator<Item = InputEdge<'a>> + use<'a> {
        let experiment: &'a Experiment = self.experiment;
        let instance = &experiment.graph[node];
        instance.variant.slots.iter().zip(&instance.inputs).flat_map(|(slot, edges)| {
            let edges = edges.iter().enumerate();
            edges.map(|(index, edge)| InputEdge { field: &slot.field, index, edge })
        })
    }

    /// The stored files that hold the row at `position`. Empty if its part is not made of lines.
    pub fn list_side_paths(&self, position: &Position) -> Vec<PathBuf> {
        let schema = position.get_schema(&self.experiment.graph);
        let leaves = match schema.ty {
            Type::Parallel => {
                let sides = (0..SIDE_NAMES.len()).filter(|&side| position.has_side(Some(side)));
                sides.map(|side| Some(SIDE_NAMES[side])).collect()
            }
            Type::Text | Type::Scores | Type::Nbest | Type::Rescored | Type::Untyped => vec![None],
            // Such a group has a value for each row in each of its parts.
            Type::Group if matches!(schema.row_mapping, RowMapping::Aligned(_)) => {
                schema.parts.keys().map(|name| Some(name.as_str())).collect()
            }
            _ => Vec::new(),
        };
        let get_path = |leaf: Option<&str>| {
            let route: Vec<_> = position.get_route().into_iter().chain(leaf).collect();
            self.experiment.get_result_path(position.node, &route).filter(|path| path.is_file())
        };
        leaves.into_iter().filter_map(get_path).collect()
    }

    /// The sides of the row at `position`. Empty if there is no such row.
    pub fn read_row(&self, position: &Position) -> Result<Vec<String>> {
        let mut sides = Vec::new();
        for path in self.list_side_paths(position) {
            let mut reader = Reader::open(path)?;
            while let Some(block) = reader.next_block()? {
                let index = (position.row_index - block.offset()) as usize;
                if index < block.len() {
                    sides.push(block.line(index).into());
                    break;
                }
            }
        }
        Ok(sides)
    }
}
