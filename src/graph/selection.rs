//! The instances that a command applies to: the targets, as narrowed by `--only`.
//! In a target, an axis that is not pinned takes all its values.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Graph, NodeIndex, create_missing_part_error};
use crate::spec::{Cell, Node, Reference, Scope, SourceLocation, Spec, SpecError, SpecResult};

/// The values that `--only` allows, for each axis that it names.
#[derive(Default)]
pub struct Selection(BTreeMap<usize, BTreeSet<usize>>);

impl Selection {
    pub fn parse(spec: &Spec, only: &[String]) -> SpecResult<Self> {
        let mut selection = Self::default();
        for text in only {
            let node = Node::literal(text, true, SourceLocation::argument("--only", text));
            let (name, labels) =
                text.split_once('=').ok_or_else(|| node.error("--only takes AXIS=VALUE"))?;
            let axis = spec.grid.axis(name, &node)?;
            let is_one_label = spec.grid.axes[axis].values.contains_key(labels);
            for label in labels.split(|c| c == ',' && !is_one_label) {
                selection.0.entry(axis).or_default().insert(spec.grid.value(axis, label, &node)?);
            }
        }
        Ok(selection)
    }

    pub fn allows_cell(&self, axis: usize, cell: &Cell) -> bool {
        self.0.get(&axis).zip(cell[axis]).is_none_or(|(allowed, value)| allowed.contains(&value))
    }

    /// Such as `~only@seed=1,2`, or an empty string if nothing is narrowed.
    pub fn format_suffix(&self, spec: &Spec) -> String {
        let format_axis = |(&axis, values): (&usize, &BTreeSet<usize>)| {
            let labels = values.iter().map(|&value| spec.grid.label(axis, value)).join(",");
            format!("@{}={labels}", spec.grid.name(axis))
        };
        let axes: String = self.0.iter().map(format_axis).collect();
        if axes.is_empty() { axes } else { format!("~only{axes}") }
    }

    /// The selected cells that `target` means, of a stage with `axes`.
    pub fn list_target_cells(
        &self,
        spec: &Spec,
        axes: &[usize],
        target: &Reference,
    ) -> SpecResult<Vec<Cell>> {
        let mut base = spec.grid.empty_cell();
        axes.iter().for_each(|&axis| base[axis] = target.pin(axis));
        let free_axes: Vec<_> = axes.iter().copied().filter(|&axis| base[axis].is_none()).collect();
        let change_count = spec.grid.changes(&base);
        let mut cells = spec.grid.span(base, &free_axes, change_count, &target.node.location)?;
        cells.retain(|cell| axes.iter().all(|&axis| self.allows_cell(axis, cell)));
        Ok(cells)
    }
}

pub fn parse_argument(spec: &Spec, text: &str) -> SpecResult<Reference> {
    Reference::parse(&Node::literal(text, true, SourceLocation::argument("", text)), spec)
}

/// The references on the command line, or else the spec's `targets`. The spec's are checked either way.
pub fn parse_targets(spec: &Spec, references: &[String]) -> SpecResult<Vec<Reference>> {
    let mut written = Vec::new();
    if let Some(targets) = &spec.targets {
        let cell = spec.grid.empty_cell();
        let mut scope = Scope::new(spec, &cell);
        for item in scope.resolve(targets)?.items() {
            for target in scope.resolve(item)?.items() {
                written.push(Reference::parse(&scope.resolve(target)?, spec)?);
            }
        }
        if let Some(&axis) = scope.unassigned.first() {
            return Err(targets
                .error(format!("`targets` can't depend on the axis `{}`", spec.grid.name(axis))));
        }
    }
    if references.is_empty() {
        Ok(written)
    } else {
        references.iter().map(|text| parse_argument(spec, text)).collect()
    }
}

impl Graph {
    /// The instances that the references of `--force` mean, and all that they and the targets need.
    pub fn select_forced(
        &self,
        references: &[String],
    ) -> SpecResult<(Vec<NodeIndex>, Vec<NodeIndex>)> {
        let references: Vec<_> =
            references.iter().map(|text| self.parse_reference(text)).try_collect()?;
        let forced =
            if references.is_empty() { Vec::new() } else { self.select_nodes(&references)? };
        let needed = self.list_with_ancestors(forced.iter().chain(&self.targets).copied());
        Ok((forced, needed))
    }

    /// The instances that `references` mean as targets.
    pub fn select_nodes(&self, references: &[Reference]) -> SpecResult<Vec<NodeIndex>> {
        let mut nodes = Vec::new();
        for reference in references {
            let stage = &self.stages[reference.stage];
            let cells = self.selection.list_target_cells(&self.spec, &stage.axes, reference)?;
            for &node in cells.iter().filter_map(|cell| stage.nodes.get(cell)) {
                if self[node].shape.locate_part(&reference.parts).is_none() {
                    return Err(create_missing_part_error(
                        &self[node].shape,
                        &self[node].id,
                        &reference.parts,
                        &reference.node,
                    ));
                }
                nodes.push(node);
            }
        }
        if nodes.is_empty() {
            return Err(SpecError::usage("no instance of the targets matches every --only")
                .help("`torna plan SPEC` lists the instances"));
        }
        Ok(nodes.into_iter().unique().collect())
    }
}
