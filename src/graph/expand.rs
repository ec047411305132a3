//! Computes each stage's axes and the cells in which it has an instance.
//! A stage has the axes that it uses itself, and those of its ancestors that it doesn't pin or gather.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use itertools::Itertools;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, Walker};

use super::{Selection, Variant};
use crate::spec::{
    Cell, Count, MAX_INSTANCE_COUNT, Node, Reference, Scope, Spec, SpecErrors, SpecResult,
    create_grid_size_error,
};

pub struct Expansion {
    pub stages: Vec<ExpandedStage>,
    /// The stages' indices, in topological order apart from `cyclic_stages`.
    pub order: Vec<usize>,
    /// The stages that read each other, or themselves, in some cells.
    pub cyclic_stages: Vec<usize>,
    pub vars_read: BTreeSet<usize>,
}

#[derive(Default)]
pub struct ExpandedStage {
    /// The axes that its own fields read.
    pub own_axes: BTreeSet<usize>,
    pub variants: BTreeMap<Cell, Rc<Variant>>,
    pub axes: Vec<usize>,
    pub cells: BTreeSet<Cell>,
}

impl ExpandedStage {
    pub fn get_variant(&self, cell: &Cell) -> Option<&Rc<Variant>> {
        self.variants.get(&self.project_cell(cell))
    }

    fn project_cell(&self, cell: &Cell) -> Cell {
        cell.iter()
            .enumerate()
            .map(|(axis, value)| value.filter(|_| self.own_axes.contains(&axis)))
            .collect()
    }

    fn iterate_references(&self) -> impl Iterator<Item = &Reference> {
        self.variants.values().flat_map(|variant| variant.iterate_references())
    }
}

impl Expansion {
    pub fn build(spec: &Spec, targets: &[Reference]) -> Result<Self, SpecErrors> {
        let stages = spec.stages.iter().map(|_| ExpandedStage::default()).collect();
        let mut expansion = Self {
            stages,
            order: Vec::new(),
            cyclic_stages: Vec::new(),
            vars_read: BTreeSet::new(),
        };
        let (mut errors, mut variant_count) = (SpecErrors::default(), 0);
        for (stage, (location, _)) in spec.stages.values().enumerate() {
            errors.note(expansion.read_variants(spec, stage));
            variant_count += expansion.stages[stage].variants.len();
            if variant_count > MAX_INSTANCE_COUNT {
                return Err(create_grid_size_error(location).into());
            }
            if errors.is_full() {
                break;
            }
        }
        errors.finish()?;
        // With `one_at_a_time`, a pin can require a cell with two changes, which may read new axes or stages.
        loop {
            expansion.sort_stages();
            expansion.inherit_axes();
            expansion.span_cells(spec)?;
            if !spec.grid.one_at_a_time || expansion.add_all_pinned_cells(spec, targets)? {
                return Ok(expansion);
            }
        }
    }

    /// References to the stages that nothing refers to, and to the cyclic ones for which
    /// `has_unread_instance` holds, such as the student of the last round.
    pub fn list_unreferenced_stages(
        &self,
        spec: &Spec,
        has_unread_instance: impl Fn(usize) -> bool,
    ) -> Vec<Reference> {
        let variants = self.stages.iter().flat_map(|stage| stage.variants.values());
        let referenced: BTreeSet<_> = variants
            .flat_map(|v| v.iterate_references().map(|r| r.stage).chain(v.dropped_root))
            .collect();
        let create_reference = |(stage, (name, (location, _))): (
            usize,
            (&String, &(crate::spec::SourceLocation, Node)),
        )| Reference {
            stage,
            parts: Vec::new(),
            pins: Vec::new(),
            gathers: Vec::new(),
            node: Node::literal(name, true, location.clone()),
        };
        spec.stages
            .iter()
            .enumerate()
            .filter(|(stage, _)| {
                !referenced.contains(stage)
                    || (self.cyclic_stages.contains(stage) && has_unread_instance(*stage))
            })
            .map(create_reference)
            .collect()
    }

    /// Reads a stage in every cell of its own axes, which are discovered while it is read.
    fn read_variants(&mut self, spec: &Spec, stage: usize) -> SpecResult<()> {
        'restart: loop {
            self.stages[stage].variants.clear();
            let own: Vec<_> = self.stages[stage].own_axes.iter().copied().collect();
            for cell in spec.grid.span(spec.grid.empty_cell(), &own, 0, &spec.stages[stage].0)? {
                if !self.read_variant(spec, stage, cell)? {
                    continue 'restart;
                }
            }
            return Ok(());
        }
    }

    /// Adds the variant for `cell`, or else adds the axes that it turned out to read and returns false.
    fn read_variant(&mut self, spec: &Spec, stage: usize, cell: Cell) -> SpecResult<bool> {
        let mut scope = Scope::new(spec, &cell);
        let variant = Variant::read(stage, &cell, &mut scope);
        let Scope { unassigned, vars_read, .. } = scope;
        self.vars_read.extend(vars_read);
        if !unassigned.is_empty() {
            self.stages[stage].own_axes.extend(unassigned);
            return Ok(false);
        }
        self.stages[stage].variants.insert(cell, Rc::new(variant?));
        Ok(true)
    }

    /// Orders the stages topologically as far as cycles allow, and otherwise as written.
    fn sort_stages(&mut self) {
        let mut reads = DiGraph::<(), ()>::new();
        let nodes: Vec<_> = self.stages.iter().map(|_| reads.add_node(())).collect();
        for (consumer, stage) in self.stages.iter().enumerate() {
            for input in
                stage.iterate_references().map(|reference| reference.stage).sorted().dedup()
            {
                reads.add_edge(nodes[consumer], nodes[input], ());
            }
        }
        let mut walk = DfsPostOrder::empty(&reads);
        self.order.clear();
        for &start in &nodes {
            walk.move_to(start);
            self.order.extend((&mut walk).iter(&reads).map(NodeIndex::index));
        }
        let components = petgraph::algo::kosaraju_scc(&reads).into_iter();
        let cycles = components
            .filter(|stages| stages.len() > 1 || reads.contains_edge(stages[0], stages[0]));
        self.cyclic_stages = cycles.flatten().map(NodeIndex::index).sorted().collect();
    }

    /// Gives each stage its own axes and those that it inherits, repeating until a cycle adds none.
    fn inherit_axes(&mut self) {
        self.stages.iter_mut().for_each(|stage| stage.axes.clear());
        loop {
            let mut has_grown = false;
            for &stage in &self.order {
                let mut axes = self.stages[stage].own_axes.clone();
                for reference in self.stages[stage].iterate_references() {
                    let inherited = &self.stages[reference.stage].axes;
                    axes.extend(inherited.iter().filter(|&&axis| !reference.fixes(axis)));
                }
                has_grown |= axes.len() > self.stages[stage].axes.len();
                self.stages[stage].axes = axes.into_iter().collect();
            }
            if !has_grown || self.cyclic_stages.is_empty() {
                return;
            }
        }
    }

    fn span_cells(&mut self, spec: &Spec) -> SpecResult<()> {
        let mut instance_count = 0;
        for &stage in &self.order {
            for reference in self.stages[stage].iterate_references() {
                let inherited = &self.stages[reference.stage].axes;
                if let Some(&axis) = reference.gathers.iter().find(|axis| !inherited.contains(axis))
                {
                    let (name, axis) = (
                        spec.stages.get_index(reference.stage).map_or("", |(name, _)| name),
                        spec.grid.name(axis),
                    );
                    return Err(reference
                        .node
                        .error(format!(
                            "`{name}` does not vary with `{axis}`, so there is nothing to gather"
                        ))
                        .help(format!("remove `@{axis}=*`, or use ${{{axis}}} in `{name}`")));
                }
            }
            let (expanded, location) = (&mut self.stages[stage], &spec.stages[stage].0);
            expanded.cells = spec
                .grid
                .span(spec.grid.empty_cell(), &expanded.axes, 0, location)?
                .into_iter()
                .collect();
            instance_count += expanded.cells.len();
            if instance_count > MAX_INSTANCE_COUNT {
                return Err(create_grid_size_error(location));
            }
        }
        Ok(())
    }

    /// Repeats [`Self::add_pinned_cells`] while a cycle of stages carries new cells back.
    fn add_all_pinned_cells(&mut self, spec: &Spec, targets: &[Reference]) -> SpecResult<bool> {
        let count_cells =
            |stages: &[ExpandedStage]| stages.iter().map(|stage| stage.cells.len()).sum::<usize>();
        loop {
            let cell_count = count_cells(&self.stages);
            let is_complete = self.add_pinned_cells(spec, targets)?;
            if !is_complete
                || self.cyclic_stages.is_empty()
                || count_cells(&self.stages) == cell_count
            {
                return Ok(is_complete);
            }
        }
    }

    /// Adds the cells that references ask for beyond the design. Returns false if that meant reading a new variant.
    fn add_pinned_cells(&mut self, spec: &Spec, targets: &[Reference]) -> SpecResult<bool> {
        for target in targets {
            let cells = Selection::default().list_target_cells(
                spec,
                &self.stages[target.stage].axes,
                target,
            )?;
            self.stages[target.stage].cells.extend(cells);
        }
        let (mut is_complete, mut instance_count) = (true, 0);
        for stage in self.order.clone().into_iter().rev() {
            instance_count += self.stages[stage].cells.len();
            if instance_count > MAX_INSTANCE_COUNT {
                return Err(create_grid_size_error(&spec.stages[stage].0));
            }
            for cell in self.stages[stage].cells.clone() {
                let Some(variant) = self.stages[stage].get_variant(&cell).cloned() else {
                    is_complete = false;
                    if self.read_variant(spec, stage, self.stages[stage].project_cell(&cell))? {
                        continue;
                    }
                    self.read_variants(spec, stage)?;
                    return Ok(false);
                };
                for slot in variant.slots.iter() {
                    for (_, reference) in &slot.references {
                        let cells = list_referenced_cells(
                            spec,
                            &self.stages[reference.stage].axes,
                            reference,
                            slot.count,
                            &cell,
                        )?;
                        self.stages[reference.stage].cells.extend(cells);
                    }
                }
            }
        }
        Ok(is_complete)
    }
}

/// The cells, of a stage with `axes`, that `reference` means in an instance at `from`.
pub fn list_referenced_cells(
    spec: &Spec,
    axes: &[usize],
    reference: &Reference,
    count: Count,
    from: &Cell,
) -> SpecResult<Vec<Cell>> {
    let mut base = spec.grid.empty_cell();
    for &axis in axes.iter().filter(|&&axis| !reference.fixes(axis)) {
        base[axis] = from[axis];
    }
    // With `one_at_a_time`, a table shows only cells of the design, while an ensemble or a vocabulary needs all its members.
    let change_count = if count == Count::Labelled { spec.grid.changes(&base) } else { 0 };
    for &(axis, value) in reference.pins.iter().filter(|(axis, _)| axes.contains(axis)) {
        base[axis] = Some(value);
    }
    spec.grid.span(base, &reference.gathers, change_count, &reference.node.location)
}
