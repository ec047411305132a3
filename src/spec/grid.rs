//! The grid: its axes, and the cells that a set of axes spans.
//! The first value of each axis is its baseline.

use std::fmt::Write;

use indexmap::IndexMap;

use super::node::{Node, Value, parse_number};
use super::{SourceLocation, SpecResult};

pub const MAX_INSTANCE_COUNT: usize = 100_000;

/// For each axis of the grid, the index of its value, or `None` if the axis is unused.
pub type Cell = Vec<Option<usize>>;

#[derive(Clone)]
pub struct Axis {
    pub location: SourceLocation,
    /// Each value by its label: its own text, its setting's name, or else its position from one.
    pub values: IndexMap<String, Node>,
    pub is_named: bool,
}

impl Axis {
    pub fn new(name: &str, location: &SourceLocation, node: &Node) -> SpecResult<Self> {
        let labelled: Vec<(String, Node)> = match &node.value {
            Value::Map(settings) => (settings.iter())
                .map(|(label, (_, node))| {
                    (label.clone(), Node { setting: Some(label.as_str().into()), ..node.clone() })
                })
                .collect(),
            Value::List(items) => (items.iter().enumerate())
                .map(|(index, node)| match &node.value {
                    Value::Scalar(scalar) => (scalar.text.to_string(), node.clone()),
                    Value::Null => ("null".into(), node.clone()),
                    _ => ((index + 1).to_string(), node.clone()),
                })
                .collect(),
            _ => {
                return Err(node.unexpected(
                    &format!("the axis `{name}`"),
                    "a list of values or a mapping of named settings",
                ));
            }
        };
        let mut values = IndexMap::new();
        for (label, value) in labelled {
            if label == "*" || label.contains(['@', '\n', '\0']) || label.contains("${") {
                return Err(value
                    .error(format!("`{label}` can't label a value of the axis `{name}`"))
                    .help(format!(
                        "give the values names, as in `{name}: {{first: ..., second: ...}}`"
                    )));
            }
            if values.insert(label.clone(), value.clone()).is_some() {
                return Err(value.error(format!("the axis `{name}` has the value `{label}` twice")));
            }
        }
        if values.is_empty() {
            return Err(location.error(format!("the axis `{name}` has no values")));
        }
        Ok(Self {
            location: location.clone(),
            values,
            is_named: matches!(node.value, Value::Map(_)),
        })
    }
}

#[derive(Default)]
pub struct Grid {
    pub axes: IndexMap<String, Axis>,
    pub one_at_a_time: bool,
}

impl Grid {
    pub fn empty_cell(&self) -> Cell {
        vec![None; self.axes.len()]
    }

    pub fn axis(&self, name: &str, node: &Node) -> SpecResult<usize> {
        let unknown_error =
            || node.error(format!("the grid has no axis `{name}`")).suggest(name, self.axes.keys());
        self.axes.get_index_of(name).ok_or_else(unknown_error)
    }

    /// Finds a value by its label, or as the same number written another way.
    pub fn value(&self, axis: usize, label: &str, node: &Node) -> SpecResult<usize> {
        let values = &self.axes[axis].values;
        let find_same_number = || {
            parse_number(label).and_then(|expected| {
                values.values().position(|v| v.parse_unquoted_number() == Some(expected))
            })
        };
        let unknown_error = || {
            node.error(format!("the axis `{}` has no value `{label}`", self.name(axis)))
                .suggest(label, values.keys())
        };
        values.get_index_of(label).or_else(find_same_number).ok_or_else(unknown_error)
    }

    pub fn name(&self, axis: usize) -> &str {
        self.axes.get_index(axis).map_or("", |(name, _)| name)
    }

    pub fn label(&self, axis: usize, value: usize) -> &str {
        self.axes[axis].values.get_index(value).map_or("", |(label, _)| label)
    }

    /// The name and label of each axis that has a value in `cell`.
    pub fn labels<'a>(&'a self, cell: &'a Cell) -> impl Iterator<Item = (&'a str, &'a str)> {
        cell.iter()
            .enumerate()
            .filter_map(|(axis, value)| Some((self.name(axis), self.label(axis, (*value)?))))
    }

    /// An instance's id: `STAGE@AXIS=VALUE...`.
    pub fn id(&self, stage: &str, cell: &Cell) -> String {
        self.labels(cell).fold(stage.to_owned(), |mut id, (axis, label)| {
            let _ = write!(id, "@{axis}={label}");
            id
        })
    }

    /// How many axes of `cell` are off their baseline. `seed` is always crossed, so it never counts.
    pub fn changes(&self, cell: &Cell) -> usize {
        cell.iter()
            .enumerate()
            .filter(|&(axis, value)| value.is_some_and(|value| self.is_change(axis, value)))
            .count()
    }

    fn is_change(&self, axis: usize, value: usize) -> bool {
        self.one_at_a_time && value > 0 && self.name(axis) != "seed"
    }

    /// The cells that `base` becomes as the `free_axes` axes take their values, in the grid's order.
    /// One at a time, a cell may have one change, including `change_count` made already.
    pub fn span(
        &self,
        base: Cell,
        free_axes: &[usize],
        change_count: usize,
        location: &SourceLocation,
    ) -> SpecResult<Vec<Cell>> {
        let mut cells = vec![(base, change_count)];
        for &axis in free_axes {
            let mut expanded_cells = Vec::new();
            for (cell, change_count) in cells {
                for value in 0..self.axes[axis].values.len() {
                    let is_change = self.is_change(axis, value);
                    if is_change && change_count > 0 {
                        break;
                    }
                    let mut cell = cell.clone();
                    cell[axis] = Some(value);
                    expanded_cells.push((cell, change_count + usize::from(is_change)));
                }
                if expanded_cells.len() > MAX_INSTANCE_COUNT {
                    return Err(create_grid_size_error(location));
                }
            }
            cells = expanded_cells;
        }
        Ok(cells.into_iter().map(|(cell, _)| cell).collect())
    }
}

pub fn create_grid_size_error(location: &SourceLocation) -> super::SpecError {
    location.error(format!(
        "the grid is too large: here the spec passes the limit of {MAX_INSTANCE_COUNT} stage instances"
    ))
    .help("use fewer values, or `grid_mode: one_at_a_time`")
}
