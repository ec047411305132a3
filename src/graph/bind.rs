//! Creates the instances: resolves each reference to its results, and checks their types.
//! Each stage is then built from its fields, validated, and asked for its output schema.

use std::collections::BTreeMap;

use itertools::Itertools;
use torna_stage::{OutputSchema, Type, ValidationError};

use super::expand::{ExpandedStage, Expansion, list_referenced_cells};
use super::order::{MAX_EDGE_COUNT, create_edge_count_error};
use super::per_input::{WrittenGrids, resolve_per_input_fields};
use super::{Edge, Graph, Instance, NodeIndex, create_missing_part_error, stage_json};
use crate::spec::{Cell, Count, InputSlot, Reference, SpecErrors, SpecResult};

/// One stage's instances.
#[derive(Default)]
pub struct StageInstances {
    pub axes: Vec<usize>,
    pub nodes: BTreeMap<Cell, NodeIndex>,
}

impl Graph {
    pub(super) fn bind_stages(
        &mut self,
        expansion: &Expansion,
        written_grids: &mut WrittenGrids,
    ) -> Result<(), SpecErrors> {
        self.stages = expansion
            .stages
            .iter()
            .map(|stage| StageInstances { axes: stage.axes.clone(), ..Default::default() })
            .collect();
        let (mut errors, mut edge_count) = (SpecErrors::default(), 0);
        // A stage reports one error, and none if one of its inputs is invalid.
        let mut is_valid = vec![true; self.stages.len()];
        for (stage, cell) in expansion.sort_instances(&self.spec)? {
            let expanded = &expansion.stages[stage];
            let variant = expanded.get_variant(&cell).expect("every cell has a variant");
            is_valid[stage] = is_valid[stage]
                && variant.iterate_references().all(|input| is_valid[input.stage])
                && errors
                    .note(self.bind_instance(stage, expanded, cell, written_grids, &mut edge_count))
                    .is_some();
        }
        errors.finish()
    }

    fn bind_instance(
        &mut self,
        stage: usize,
        expanded: &ExpandedStage,
        cell: Cell,
        written_grids: &mut WrittenGrids,
        edge_count: &mut usize,
    ) -> SpecResult<()> {
        let instance = self.create_instance(stage, expanded, &cell, written_grids)?;
        let inputs: Vec<_> =
            instance.inputs.iter().flatten().map(|edge| edge.from).sorted().dedup().collect();
        *edge_count += instance.inputs.iter().map(Vec::len).sum::<usize>();
        if *edge_count > MAX_EDGE_COUNT {
            return Err(create_edge_count_error(&self.spec, stage));
        }
        let node = self.dag.add_node(instance);
        for input in inputs {
            self.dag.add_edge(input, node, ());
        }
        self.stages[stage].nodes.insert(cell, node);
        Ok(())
    }

    fn create_instance(
        &self,
        stage: usize,
        expanded: &ExpandedStage,
        cell: &Cell,
        written_grids: &mut WrittenGrids,
    ) -> SpecResult<Instance> {
        let id =
            self.spec.grid.id(self.spec.stages.get_index(stage).map_or("", |(name, _)| name), cell);
        let variant = expanded.get_variant(cell).expect("every cell has a variant");
        let mut is_narrowed = false;
        let create_edges = |slot| self.create_edges(slot, cell, &mut is_narrowed);
        let mut inputs: Vec<_> =
            variant.slots.iter().map(create_edges).collect::<SpecResult<_>>()?;
        for (slot, edges) in variant.slots.iter().zip(&mut inputs) {
            if variant.kind.kind.passthrough_field == Some(&slot.field) {
                edges.iter_mut().for_each(include_sibling_parts);
            }
        }
        is_narrowed |= inputs.iter().flatten().any(|edge| self[edge.from].is_narrowed);
        let selection_data = self.propagate_selection_data(variant, &mut inputs);
        let locate = |error: ValidationError| variant.locate_error(&self.spec, &id, &error);
        let variant =
            resolve_per_input_fields(self, variant, &inputs, written_grids).map_err(locate)?;
        let fields = stage_json(&variant, &inputs, |_| Default::default());
        let stage = (variant.kind.kind.configure)(&fields)
            .map_err(|error| locate(ValidationError::new("", error.to_string())))?;
        stage.validate().map_err(locate)?;
        let mut shape = stage.build_output_schema();
        shape.resolve_row_lineage(&id);
        Ok(Instance {
            id,
            cell: cell.clone(),
            variant,
            inputs,
            shape,
            is_narrowed,
            selection_data,
            stage,
        })
    }

    /// Sets `is_narrowed` if `--only` removes a member of one of the slot's gathers.
    fn create_edges(
        &self,
        slot: &InputSlot,
        from: &Cell,
        is_narrowed: &mut bool,
    ) -> SpecResult<Vec<Edge>> {
        let mut edges = Vec::new();
        for (label, reference) in &slot.references {
            let stage = &self.stages[reference.stage];
            let mut cells =
                list_referenced_cells(&self.spec, &stage.axes, reference, slot.count, from)?;
            let is_selected = |cell: &Cell| {
                reference.gathers.iter().all(|&axis| self.selection.allows_cell(axis, cell))
            };
            // An instance that `--only` leaves nothing for is not a target, but must still be built.
            if slot.count == Count::Labelled && cells.iter().any(is_selected) {
                *is_narrowed |= !cells.iter().all(is_selected);
                cells.retain(is_selected);
            }
            for cell in cells {
                let grid = &self.spec.grid;
                let axes = reference.gathers.iter().filter_map(|&axis| {
                    Some((grid.name(axis).into(), grid.label(axis, cell[axis]?).into()))
                });
                edges.push(Edge {
                    label: label.clone(),
                    axes: axes.collect(),
                    ..self.create_edge(stage.nodes[&cell], reference, slot)?
                });
            }
        }
        Ok(edges)
    }

    fn create_edge(
        &self,
        from: NodeIndex,
        reference: &Reference,
        slot: &InputSlot,
    ) -> SpecResult<Edge> {
        let input = &self[from];
        let (stage, cell) = input.id.split_at(input.id.find('@').unwrap_or(input.id.len()));
        let name =
            |parts: &[String]| parts.iter().fold(stage.to_owned(), |name, part| name + "." + part);
        let mut parts = reference.parts.clone();
        let (shape, mut within) = input.shape.locate_part(&parts).ok_or_else(|| {
            create_missing_part_error(&input.shape, stage, &parts, &reference.node)
        })?;
        let mut matched = match_type(shape, &slot.accepts);
        if matched.is_none()
            && let Ok((part, part_match)) = shape
                .parts
                .iter()
                .filter_map(|(name, part)| Some((name, match_type(part, &slot.accepts)?)))
                .exactly_one()
        {
            parts.push(part.clone());
            within = input.shape.locate_part(&parts).expect("the part exists").1;
            matched = Some(part_match);
        }
        let Some((shape, needs_import)) = matched else {
            let name = name(&parts);
            let error = reference.node.error(format!(
                "`{}` takes {}, but `{name}` is {}",
                slot.field,
                slot.accepts.iter().join(" or "),
                shape.ty
            ));
            let routes = shape.list_part_routes().into_iter().filter(|route| {
                shape.locate_part(route).is_some_and(|(part, path)| {
                    match_type(part, &slot.accepts).is_some()
                        && !path.starts_with(torna_cache::AUXILIARY_DIRECTORY_NAME)
                })
            });
            return Err(
                match routes.map(|route| format!("`{name}.{}`", route.join("."))).join(" or ") {
                    suggestions if suggestions.is_empty() => error,
                    suggestions => error.help(format!("did you mean {suggestions}?")),
                },
            );
        };
        Ok(Edge {
            from,
            within,
            name: name(&parts) + cell,
            shape,
            needs_import,
            label: None,
            axes: Vec::new(),
        })
    }
}

/// Widens an edge that reads a file to the directory that also holds the file's parts.
fn include_sibling_parts(edge: &mut Edge) {
    if !edge.shape.is_directory() && !edge.shape.parts.is_empty() {
        edge.within.pop();
    }
}

/// The schema that a field which `accepts` these types reads `shape` as, and whether its lines must then be imported.
fn match_type(shape: &OutputSchema, accepts: &[Type]) -> Option<(OutputSchema, bool)> {
    let has_untyped =
        |part| shape.parts.get(part).is_some_and(|part: &OutputSchema| part.ty == Type::Untyped);
    match accepts.first() {
        None => Some((shape.clone(), false)),
        _ if accepts.contains(&shape.ty) => Some((shape.clone(), false)),
        _ if accepts.contains(&Type::Parallel)
            && has_untyped("source")
            && has_untyped("target") =>
        {
            Some((OutputSchema::parallel(), true))
        }
        _ if shape.ty != Type::Untyped => None,
        Some(Type::Parallel) => Some((OutputSchema::parallel(), true)),
        Some(&ty) => Some((OutputSchema::file(ty), matches!(ty, Type::Text | Type::Scores))),
    }
}
