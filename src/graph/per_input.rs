//! Resolves parameters that give one value for each input (see [`PerInputField`]) to lists in input order.
//! A mapping is matched by axis value. A list is matched by the axis order that its file declares,
//! so that neither `--set` nor an including file can attach a value to another input.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use torna_stage::{PerInputField, ValidationError};

use super::{Edge, Graph, Variant};
use crate::spec::{
    Axis, Cell, Grid, InputSlot, Node, Param, Reference, SourceKind, Spec, SpecFile,
};

/// The grids that spec files declare, without overrides. Each file is loaded on first use.
pub struct WrittenGrids {
    files: Vec<SpecFile>,
    grids: HashMap<PathBuf, Grid>,
}

impl WrittenGrids {
    pub fn new(files: Vec<SpecFile>) -> Self {
        Self { files, grids: HashMap::new() }
    }

    /// The axis `name` as declared by the file that holds `list`, or else by the spec.
    fn find_axis(&mut self, name: &str, current: &Axis, list: &Node) -> Option<Axis> {
        let (list_source, axis_source) = (&list.location.source, &current.location.source);
        let is_list_in_file = list_source.kind == SourceKind::File;
        if is_list_in_file && Arc::ptr_eq(list_source, axis_source) {
            return Some(current.clone());
        }
        let list_path = is_list_in_file.then(|| PathBuf::from(&list_source.name));
        list_path.and_then(|path| self.load_axis(path, name)).or_else(|| {
            if axis_source.kind == SourceKind::File {
                Some(current.clone())
            } else {
                self.load_axis(self.files[0].path.clone(), name)
            }
        })
    }

    fn load_axis(&mut self, path: PathBuf, name: &str) -> Option<Axis> {
        // An included file need not be a complete spec.
        let load = |path: &PathBuf| {
            Spec::load_snapshot(&self.files, path, &[]).map(|spec| spec.grid).unwrap_or_default()
        };
        self.grids.entry(path).or_insert_with_key(load).axes.get(name).cloned()
    }
}

/// `variant`, with each of its per-input fields as a list in the order of `inputs`.
pub fn resolve_per_input_fields(
    graph: &Graph,
    variant: &Rc<Variant>,
    inputs: &[Vec<Edge>],
    written_grids: &mut WrittenGrids,
) -> Result<Rc<Variant>, ValidationError> {
    let mut resolved = variant.clone();
    let Param::Map(params) = &variant.params else {
        return Ok(resolved);
    };
    for field in variant.kind.kind.per_input_fields {
        let param_index = params.iter().position(|(name, _)| name == field.values);
        let slot_index = variant.slots.iter().position(|slot| slot.field == field.inputs);
        let Some((param_index, slot_index)) = param_index.zip(slot_index) else {
            continue;
        };
        let (slot, edges) = (&variant.slots[slot_index], &inputs[slot_index]);
        let written = &params[param_index].1;
        let values = match written {
            Param::Map(entries) => {
                let find = |edge| find_mapped_value(graph, field, entries, edge).cloned();
                edges.iter().map(find).try_collect()?
            }
            Param::List(items) => {
                let list = variant.find_field_node(&graph.spec, field.values);
                reorder_list(graph, field, items, &list, slot, edges, written_grids)?
            }
            _ => continue,
        };
        let values = Param::List(values);
        if values != *written
            && let Param::Map(params) = &mut Rc::make_mut(&mut resolved).params
        {
            params[param_index].1 = values;
        }
    }
    Ok(resolved)
}

/// The value whose key matches `edge`. From the most specific, a key is the input's id, a value of a
/// gathered axis, a value of any of its axes, or its stage's name with or without the part.
fn find_mapped_value<'a>(
    graph: &Graph,
    field: &PerInputField,
    entries: &'a [(String, Param)],
    edge: &Edge,
) -> Result<&'a Param, ValidationError> {
    let input = &graph[edge.from];
    let strip_axes = |name: &'_ str| name.split('@').next().unwrap_or_default().to_owned();
    let key_groups = [
        vec![edge.name.clone()],
        vec![input.id.clone()],
        edge.axes.iter().map(|(_, label)| label.clone()).collect(),
        graph.spec.grid.labels(&input.cell).map(|(_, label)| label.to_owned()).collect(),
        vec![strip_axes(&edge.name)],
        vec![strip_axes(&input.id)],
    ];
    let PerInputField { values, .. } = *field;
    for keys in &key_groups {
        match entries.iter().filter(|(key, _)| keys.contains(key)).collect_vec()[..] {
            [] => {}
            [(_, value)] => return Ok(value),
            [(first, _), (second, _), ..] => {
                let message = format!(
                    "both `{first}` and `{second}` in `{values}` match the input `{}`",
                    edge.name
                );
                return Err(ValidationError::new(values, message)
                    .with_help(format!("add the key `{}`, which takes precedence", edge.name)));
            }
        }
    }
    let key = key_groups[2..].iter().flatten().next().unwrap_or(&edge.name);
    Err(ValidationError::new(
        values,
        format!("`{values}` has no value for the input `{}`", edge.name),
    )
    .with_help(format!("add the key `{key}`")))
}

/// Reorders `items` from the written order of the inputs to that of `edges`.
fn reorder_list(
    graph: &Graph,
    field: &PerInputField,
    items: &[Param],
    list: &Node,
    slot: &InputSlot,
    edges: &[Edge],
    written_grids: &mut WrittenGrids,
) -> Result<Vec<Param>, ValidationError> {
    let grid = &graph.spec.grid;
    let PerInputField { values, .. } = *field;
    let create_error = |message: String| {
        let example = edges.iter().filter_map(|edge| edge.axes.first());
        let example = example.map(|(_, label)| format!("{label}: ...")).unique().take(3).join(", ");
        ValidationError::new(values, message)
            .with_help(format!("write a mapping by axis value: `{values}: {{{example}}}`"))
    };
    // For each edge, its index in the written order.
    let (mut indices, mut written_count) = (Vec::new(), 0);
    for (_, reference) in &slot.references {
        let written_cells = list_written_cells(grid, reference, list, written_grids);
        let cell_count = list_gathered_cells(grid, reference).len();
        for edge in &edges[indices.len()..][..cell_count] {
            let Some(index) = written_cells.find_index(reference, edge) else {
                return Err(create_error(format!(
                    "`{values}` is a list, which follows the axis values written in the spec, so it has no value for `{}`",
                    edge.name
                )));
            };
            indices.push(written_count + index);
        }
        written_count += written_cells.cells.len();
    }
    if indices.iter().copied().eq(0..written_count) {
        // The stage validates the length.
        return Ok(items.to_vec());
    }
    if items.len() != written_count {
        return Err(create_error(format!(
            "the spec as written has {written_count} inputs, but `{values}` lists {}",
            items.len()
        )));
    }
    Ok(indices.into_iter().map(|index| items[index].clone()).collect())
}

/// The cells that one reference gathers in the written grid.
struct WrittenCells {
    grid: Grid,
    cells: Vec<Cell>,
}

impl WrittenCells {
    fn find_index(&self, reference: &Reference, edge: &Edge) -> Option<usize> {
        let mut cell = self.grid.empty_cell();
        for (&axis, (_, label)) in reference.gathers.iter().zip(&edge.axes) {
            cell[axis] = Some(self.grid.value(axis, label, &reference.node).ok()?);
        }
        // A span is in lexicographic order.
        self.cells.binary_search(&cell).ok()
    }
}

fn list_written_cells(
    current: &Grid,
    reference: &Reference,
    list: &Node,
    written_grids: &mut WrittenGrids,
) -> WrittenCells {
    let mut grid = Grid { axes: current.axes.clone(), one_at_a_time: current.one_at_a_time };
    for &axis in &reference.gathers {
        match written_grids.find_axis(current.name(axis), &current.axes[axis], list) {
            Some(written) => grid.axes[axis] = written,
            None => grid.axes[axis].values.clear(),
        }
    }
    WrittenCells { cells: list_gathered_cells(&grid, reference), grid }
}

/// The combinations of values that `reference` gathers: one, if it gathers no axis.
fn list_gathered_cells(grid: &Grid, reference: &Reference) -> Vec<Cell> {
    grid.span(grid.empty_cell(), &reference.gathers, 0, &reference.node.location)
        .unwrap_or_default()
}
