//! The typed graph of stage instances that a spec expands to.
//! It is built and validated before any work, and its nodes are numbered in topological order.

mod bind;
mod expand;
mod input_roles;
mod order;
mod per_input;
mod selection;
mod unused;
mod variant;

use std::path::{Path, PathBuf};
use std::rc::Rc;

use petgraph::Direction;
use petgraph::graph::DiGraph;
use serde_json::{Value as Json, json};
use torna_stage::{DynStage, Kind, Link, OutputSchema, ValidationError};

pub use petgraph::graph::NodeIndex;
pub use selection::Selection;
pub use variant::Variant;

use crate::spec::{Cell, Count, Node, Reference, Spec, SpecError, SpecErrors};
use expand::Expansion;

pub struct Graph {
    pub spec: Spec,
    pub dag: DiGraph<Instance, ()>,
    pub targets: Vec<NodeIndex>,
    /// For each stage of the spec, its instances.
    stages: Vec<bind::StageInstances>,
    selection: Selection,
}

/// One stage in one cell of the grid.
pub struct Instance {
    pub id: String,
    pub cell: Cell,
    pub variant: Rc<Variant>,
    /// For each slot of the variant, what it reads.
    pub inputs: Vec<Vec<Edge>>,
    pub shape: OutputSchema,
    /// Whether `--only` removed a member of a gather here or upstream, so that the result is not that of the full grid.
    pub is_narrowed: bool,
    /// The texts that it or an ancestor selects on.
    selection_data: Vec<torna_stage::SelectionData>,
    /// The stage's struct, whose inputs have schemas but no files.
    pub stage: Box<dyn DynStage>,
}

/// A result, or a part of one, that an instance reads.
#[derive(Clone)]
pub struct Edge {
    pub from: NodeIndex,
    /// Its path within the result's directory.
    pub within: PathBuf,
    /// The instance and part, as a reference.
    pub name: String,
    /// The schema that the consumer reads it as.
    pub shape: OutputSchema,
    /// Whether it is untyped and read as lines, so that it must first be checked as a user's file is.
    pub needs_import: bool,
    pub label: Option<String>,
    /// The name and label of each gathered axis.
    pub axes: Vec<(String, String)>,
}

impl Graph {
    /// Loads and expands the spec at `path`, with each `NAME=VALUE` of `overrides` applied.
    /// `references` replace its targets, and each `AXIS=VALUE` of `only` narrows them.
    pub fn load(
        path: &Path,
        overrides: &[String],
        references: &[String],
        only: &[String],
    ) -> Result<Self, SpecErrors> {
        Self::build(Spec::load(path, overrides)?, references, only)
    }

    /// As [`load`](Self::load), for a spec that is loaded already.
    pub fn build(spec: Spec, references: &[String], only: &[String]) -> Result<Self, SpecErrors> {
        let selection = Selection::parse(&spec, only)?;
        let named_targets = selection::parse_targets(&spec, references)?;
        let expansion = Expansion::build(&spec, &named_targets)?;
        unused::check_unused_names(&spec, &expansion)?;
        let mut written_grids = per_input::WrittenGrids::new(spec.files.clone());
        let mut graph =
            Self { dag: DiGraph::new(), targets: Vec::new(), stages: Vec::new(), selection, spec };
        graph.bind_stages(&expansion, &mut written_grids)?;
        let targets = if named_targets.is_empty() {
            let is_unread = |node: &NodeIndex| graph.iterate_consumers(*node).next().is_none();
            expansion.list_unreferenced_stages(&graph.spec, |stage| {
                graph.stages[stage].nodes.values().any(is_unread)
            })
        } else {
            named_targets
        };
        graph.targets = graph.select_nodes(&targets)?;
        Ok(graph)
    }

    /// Every instance, in topological order.
    pub fn iterate_nodes(&self) -> impl DoubleEndedIterator<Item = NodeIndex> + use<> {
        self.dag.node_indices()
    }

    pub fn iterate_inputs(&self, node: NodeIndex) -> impl Iterator<Item = NodeIndex> {
        self.dag.neighbors_directed(node, Direction::Incoming)
    }

    pub fn iterate_consumers(&self, node: NodeIndex) -> impl Iterator<Item = NodeIndex> {
        self.dag.neighbors_directed(node, Direction::Outgoing)
    }

    /// `nodes` and all that they depend on, in topological order.
    pub fn list_with_ancestors(
        &self,
        nodes: impl IntoIterator<Item = NodeIndex>,
    ) -> Vec<NodeIndex> {
        let mut is_included = vec![false; self.dag.node_count()];
        nodes.into_iter().for_each(|node| is_included[node.index()] = true);
        for node in self.iterate_nodes().rev() {
            if is_included[node.index()] {
                self.iterate_inputs(node).for_each(|input| is_included[input.index()] = true);
            }
        }
        self.iterate_nodes().filter(|node| is_included[node.index()]).collect()
    }

    /// The instances that the targets need, in topological order.
    pub fn needed(&self) -> Vec<NodeIndex> {
        self.list_with_ancestors(self.targets.iter().copied())
    }

    /// Parses a reference from the command line.
    pub fn parse_reference(&self, text: &str) -> Result<Reference, SpecError> {
        selection::parse_argument(&self.spec, text)
    }

    /// Locates an instance's `error` at the field that it names.
    pub fn locate_error(&self, node: NodeIndex, error: &ValidationError) -> SpecError {
        self.dag[node].variant.locate_error(&self.spec, &self.dag[node].id, error)
    }

    /// The name of an instance's result: its id, followed by the selection if `--only` narrows it,
    /// as in `table~only@seed=1`.
    pub fn get_result_name(&self, node: NodeIndex) -> String {
        let Instance { id, is_narrowed, .. } = &self[node];
        if *is_narrowed { format!("{id}{}", self.format_selection()) } else { id.clone() }
    }

    /// A suffix that names the values that `--only` selects. It is empty without that flag.
    pub fn format_selection(&self) -> String {
        self.selection.format_suffix(&self.spec)
    }
}

impl std::ops::Index<NodeIndex> for Graph {
    type Output = Instance;

    fn index(&self, node: NodeIndex) -> &Instance {
        &self.dag[node]
    }
}

impl Instance {
    /// Its id without its axes.
    pub fn get_stage_name(&self) -> &str {
        self.id.split('@').next().unwrap_or_default()
    }

    pub fn kind(&self) -> &'static Kind {
        &self.variant.kind.kind
    }
}

/// The JSON that a stage's struct is built from, given each slot's edges and where their files are.
pub fn stage_json(
    variant: &Variant,
    inputs: &[Vec<Edge>],
    mut get_path: impl FnMut(&Edge) -> PathBuf,
) -> Json {
    variant.params.to_json(&mut |slot| {
        let mut link = |edge: &Edge| {
            json!(Link { name: edge.name.clone(), shape: edge.shape.clone(), path: get_path(edge) })
        };
        match variant.slots[slot].count {
            Count::One => link(&inputs[slot][0]),
            Count::List { .. } | Count::Set => inputs[slot].iter().map(link).collect(),
            Count::Labelled => (inputs[slot].iter())
                .map(|edge| {
                    let axes: Json = edge.axes.iter().cloned().collect();
                    json!({"label": edge.label, "axes": axes, "input": link(edge)})
                })
                .collect(),
        }
    })
}

/// The error that the result `name`, whose schema is `shape`, lacks one of `parts`.
fn create_missing_part_error(
    shape: &OutputSchema,
    name: &str,
    parts: &[String],
    location: &Node,
) -> SpecError {
    let depth =
        (0..parts.len()).rfind(|&depth| shape.locate_part(&parts[..depth]).is_some()).unwrap_or(0);
    let owner = [name]
        .into_iter()
        .chain(parts[..depth].iter().map(String::as_str))
        .collect::<Vec<_>>()
        .join(".");
    let known =
        shape.locate_part(&parts[..depth]).into_iter().flat_map(|(shape, _)| shape.parts.keys());
    location
        .error(format!("`{owner}` has no part `{}`", parts[depth]))
        .suggest(&parts[depth], known)
}
