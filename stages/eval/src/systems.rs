//! Groups gathered inputs into the rows of a table. Runs that differ only in their seed are one system,
//! and each run takes the references, source or vocabulary that have its axis values.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use torna_stage::artifact::Text;
use torna_stage::{Member, ValidationError};

const SEED_AXIS: &str = "seed";

/// The parameter that `compare` and `analyze` share.
#[derive(Deserialize, JsonSchema)]
pub struct SeedAxes {
    /// The axes whose values are repeated runs of one system. Each system takes the first that it gathers.
    /// If unset: `seed`, then any axis of integers whose name ends in `_seed` or `-seed`.
    seed_axes: Option<Vec<String>>,
}

impl SeedAxes {
    fn detect(members: &[Member<Text>]) -> Vec<String> {
        let has_integer_values = |axis: &String| {
            members
                .iter()
                .filter_map(|member| member.axes.get(axis))
                .all(|value| value.parse::<i128>().is_ok())
        };
        let axes = members.iter().flat_map(|member| member.axes.keys()).unique();
        let named_as_seeds = axes.filter(|axis| axis.ends_with("_seed") || axis.ends_with("-seed"));
        let detected = named_as_seeds.filter(|axis| has_integer_values(axis)).cloned();
        std::iter::once(SEED_AXIS.into()).chain(detected).collect()
    }

    pub fn list_implied_defaults(members: &[Member<Text>]) -> Vec<(&'static str, Value)> {
        vec![("seed_axes", json!(Self::detect(members)))]
    }

    fn resolve(&self, members: &[Member<Text>]) -> Result<Vec<String>, ValidationError> {
        let Some(axes) = &self.seed_axes else {
            return Ok(Self::detect(members));
        };
        let is_gathered =
            |axis: &String| members.iter().any(|member| member.axes.contains_key(axis));
        match axes.iter().find(|axis| *axis != SEED_AXIS && !is_gathered(axis)) {
            Some(axis) => Err(ValidationError::new(
                "seed_axes",
                format!("`systems` does not gather `{axis}`"),
            )
            .with_help(format!(
                "add `@{axis}=*` to a system, or remove the axis from `seed_axes`"
            ))),
            None => Ok(axes.clone()),
        }
    }
}

pub struct System<'a> {
    label: Option<&'a str>,
    seed_axis: Option<&'a str>,
    /// Its gathered axes, apart from `seed_axis`.
    axes: IndexMap<&'a str, &'a str>,
    pub runs: Vec<&'a Member<Text>>,
    /// Its entry in each of [`Systems::columns`].
    pub labels: Vec<String>,
}

pub struct Systems<'a> {
    /// The label columns: `system` for the systems' labels, then each axis.
    pub columns: Vec<String>,
    pub rows: Vec<System<'a>>,
}

impl<'a> Systems<'a> {
    pub fn new(members: &'a [Member<Text>], seed_axes: &SeedAxes) -> Result<Self, ValidationError> {
        let seed_axes = seed_axes.resolve(members)?;
        let mut rows: Vec<System> = Vec::new();
        for member in members {
            let seed_axis = seed_axes.iter().find_map(|axis| member.axes.get_key_value(axis));
            let (label, seed_axis) =
                (member.label.as_deref(), seed_axis.map(|(axis, _)| axis.as_str()));
            let axes = collect_axes_except(member, seed_axis);
            match rows.iter_mut().find(|row| row.label == label && row.axes == axes) {
                Some(row)
                    if row.seed_axis != seed_axis
                        || row.runs.iter().any(|run| run.axes == member.axes) =>
                {
                    let message = format!(
                        "`{}` would have the label of an earlier system",
                        member.input.get_name()
                    );
                    return Err(ValidationError::new("systems", message)
                        .with_help("write `systems` as a mapping of labels to references"));
                }
                Some(row) => row.runs.push(member),
                None => rows.push(System {
                    label,
                    seed_axis,
                    axes,
                    runs: vec![member],
                    labels: Vec::new(),
                }),
            }
        }
        if rows.is_empty() {
            return Err(ValidationError::new("systems", "`systems` is empty"));
        }

        let axes: IndexSet<&str> = rows.iter().flat_map(|row| row.axes.keys().copied()).collect();
        let has_label_column = axes.is_empty() || rows.iter().any(|row| row.label.is_some());
        for row in &mut rows {
            let label = has_label_column.then(|| row.label.unwrap_or("output"));
            let values = axes.iter().map(|axis| row.axes.get(axis).copied().unwrap_or(""));
            row.labels = label.into_iter().chain(values).map(String::from).collect();
        }
        let columns = has_label_column
            .then_some("system")
            .into_iter()
            .chain(axes)
            .map(String::from)
            .collect();
        Ok(Self { columns, rows })
    }

    /// The index in `columns` of `axis`, for which every system must have a value.
    pub fn find_column(&self, field: &str, axis: &str) -> Result<usize, ValidationError> {
        let Some(index) = self.columns.iter().rposition(|column| column == axis) else {
            let help = if self.rows.iter().any(|row| row.seed_axis == Some(axis)) {
                "a seed axis is averaged over; to keep its values apart, set `seed_axes: []`".into()
            } else {
                format!("gather it with `@{axis}=*`, or name one of: {}", self.columns.join(", "))
            };
            let message = format!("`{axis}` is not a column of this table");
            return Err(ValidationError::new(field, message).with_help(help));
        };
        match self.rows.iter().find(|row| row.labels[index].is_empty()) {
            Some(row) => Err(ValidationError::new(
                field,
                format!("the system `{}` has no value of `{axis}`", name_of(&row.labels)),
            )
            .with_help(format!("gather `@{axis}=*` in every system"))),
            None => Ok(index),
        }
    }

    /// The indices of the `members` that belong with `run`. They must agree with it on every gathered axis,
    /// and on the label too if `members` have exactly the systems' labels.
    pub fn find_matches<T>(
        &self,
        run: &Member<Text>,
        field: &str,
        members: &[Member<T>],
    ) -> Result<Vec<usize>, ValidationError> {
        let labels: IndexSet<_> = members.iter().map(|member| member.label.as_deref()).collect();
        let is_matched_by_label =
            labels == self.rows.iter().map(|row| row.label).collect::<IndexSet<_>>();
        let name = run.input.get_name();
        let mut indices = Vec::new();
        for (index, member) in members.iter().enumerate() {
            if is_matched_by_label && member.label != run.label {
                continue;
            }
            if let Some(axis) = member.axes.keys().find(|&axis| !run.axes.contains_key(axis)) {
                let message =
                    format!("`{field}` is gathered over `{axis}`, but the system `{name}` is not");
                return Err(ValidationError::new(field, message).with_help(format!(
                    "gather `{axis}` in both or in neither; write several references of one text as a list"
                )));
            }
            if member.axes.iter().all(|(axis, value)| run.axes[axis] == *value) {
                indices.push(index);
            }
        }
        if indices.is_empty() {
            return Err(ValidationError::new(
                field,
                format!("no `{field}` has the axis values of `{name}`"),
            ));
        }
        Ok(indices)
    }

    /// The index of the one member that belongs with `run`.
    pub fn find_unique_match<T>(
        &self,
        run: &Member<Text>,
        field: &str,
        members: &[Member<T>],
    ) -> Result<usize, ValidationError> {
        let indices = self.find_matches(run, field, members)?;
        indices.iter().copied().exactly_one().map_err(|_| {
            let message = format!(
                "`{}` needs one `{field}`, but {} match",
                run.input.get_name(),
                indices.len()
            );
            ValidationError::new(field, message)
        })
    }
}

fn collect_axes_except<'a>(
    member: &'a Member<Text>,
    excluded_axis: Option<&str>,
) -> IndexMap<&'a str, &'a str> {
    let axes = member.axes.iter().map(|(axis, value)| (axis.as_str(), value.as_str()));
    axes.filter(|&(axis, _)| Some(axis) != excluded_axis).collect()
}

impl System<'_> {
    /// The value that `run` has on this system's seed axis.
    pub fn get_seed(&self, run: &Member<Text>) -> Option<String> {
        self.seed_axis.map(|axis| run.axes[axis].clone())
    }

    /// What identifies `reference` apart from this system's seed: its label and its other axis values.
    pub fn identify_reference<'m>(
        &self,
        reference: &'m Member<Text>,
    ) -> (Option<&'m str>, Vec<(&'m str, &'m str)>) {
        (
            reference.label.as_deref(),
            collect_axes_except(reference, self.seed_axis).into_iter().collect(),
        )
    }

    /// Whether a spec's `baseline` selects this system: its label, or terms joined by `@`, each of which is
    /// the label, an axis value or `AXIS=VALUE`. An unlabelled system may be prefixed with its stage's name.
    pub fn matches_baseline(&self, baseline: &str) -> bool {
        let matches_term = |term: &str| {
            self.label == Some(term)
                || self
                    .axes
                    .iter()
                    .any(|(axis, &value)| term == value || term == format!("{axis}={value}"))
        };
        let stage =
            self.runs[0].input.get_name().split('@').next().filter(|_| self.label.is_none());
        matches_term(baseline)
            || baseline
                .split('@')
                .all(|term| matches_term(term) || Some(term) == stage || term.is_empty())
    }
}

/// The non-empty `labels` of a row, joined by commas.
pub fn name_of(labels: &[String]) -> String {
    labels.iter().filter(|label| !label.is_empty()).join(", ")
}
