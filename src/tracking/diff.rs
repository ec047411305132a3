//! What differs between two recorded runs: settings, parameters, inputs, instances and scores.
//! It needs only their records, so it works after the results are collected.

use std::collections::HashMap;
use std::hash::Hash;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::records::RunRecord;
use crate::fingerprint::settings::{get_default, list_parameters};
use crate::graph::Graph;
use crate::spec::{Node, Value};

#[derive(Serialize)]
pub struct RunDiff {
    /// Vars, axes, flags and torna's version.
    pub settings: Vec<SettingChange>,
    pub parameters: Vec<ParameterChange>,
    pub inputs: Vec<InputChange>,
    pub stages: StageChanges,
    pub scores: Vec<ScoreChange>,
}

/// In each change, `None` means that the run lacks the item.
#[derive(Serialize)]
pub struct SettingChange {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Serialize)]
pub struct ParameterChange {
    /// The instances of one stage that have this change.
    pub stages: Vec<String>,
    pub name: String,
    pub old: Json,
    pub new: Json,
}

#[derive(Serialize)]
pub struct InputChange {
    pub stage: String,
    pub field: String,
    pub path: Option<String>,
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Default, Serialize)]
pub struct StageChanges {
    pub added: Vec<String>,
    pub removed: Vec<String>,
    /// The instances whose key differs.
    pub changed: Vec<String>,
}

#[derive(Serialize)]
pub struct ScoreChange {
    pub stage: String,
    pub system: Option<String>,
    pub metric: String,
    pub old: Option<f64>,
    pub new: Option<f64>,
    pub difference: Option<f64>,
}

impl RunDiff {
    pub fn compute(old: &RunRecord, new: &RunRecord) -> Result<Self> {
        let (old_graph, new_graph) = (old.load_graph(&[])?, new.load_graph(&[])?);
        let settings = diff_maps([list_settings(old, &old_graph), list_settings(new, &new_graph)]);
        let inputs = diff_maps([old, new].map(group_inputs));
        let scores = diff_maps([old, new].map(|record| {
            let scores = record.scores.iter().cloned();
            scores.map(|score| ((score.stage, score.system, score.metric), score.value)).collect()
        }));
        let mut stages = StageChanges::default();
        let keys = [old, new].map(|record| {
            record.stages.iter().map(|stage| (stage.id.clone(), stage.key)).collect()
        });
        for change in diff_maps(keys) {
            match change {
                (id, None, _) => stages.added.push(id),
                (id, _, None) => stages.removed.push(id),
                (id, ..) => stages.changed.push(id),
            }
        }
        Ok(Self {
            settings: settings.map(|(name, old, new)| SettingChange { name, old, new }).collect(),
            parameters: diff_parameters(&old_graph, &new_graph),
            inputs: inputs
                .map(|((stage, field, path), old, new)| InputChange {
                    stage,
                    field,
                    path,
                    old,
                    new,
                })
                .collect(),
            stages,
            scores: scores
                .map(|((stage, system, metric), old, new)| {
                    let difference = old.zip(new).map(|(old, new)| new - old);
                    ScoreChange { stage, system, metric, old, new, difference }
                })
                .collect(),
        })
    }
}

/// Each key whose value differs, with its old and new value.
fn diff_maps<K: Hash + Eq, V: PartialEq>(
    [old, new]: [IndexMap<K, V>; 2],
) -> impl Iterator<Item = (K, Option<V>, Option<V>)> {
    let mut pairs = Vec::new();
    let mut old_values: HashMap<_, _> =
        old.into_iter().enumerate().map(|(index, (key, value))| (key, (index, value))).collect();
    for (key, value) in new {
        let old_value = old_values.remove(&key).map(|(_, value)| value);
        pairs.push((key, old_value, Some(value)));
    }
    let removed = old_values.into_iter().sorted_by_key(|(_, (index, _))| *index);
    pairs.extend(removed.map(|(key, (_, value))| (key, Some(value), None)));
    pairs.into_iter().filter(|(_, old, new)| old != new)
}

/// Each var and axis by the dotted path that `--set` takes, and what else selects the results.
fn list_settings(record: &RunRecord, graph: &Graph) -> IndexMap<String, String> {
    fn add_node(settings: &mut IndexMap<String, String>, path: String, node: &Node) {
        match &node.value {
            Value::Map(entries) => entries.iter().for_each(|(name, (_, child))| {
                add_node(settings, format!("{path}.{name}"), child);
            }),
            Value::Scalar(scalar) => drop(settings.insert(path, scalar.text.to_string())),
            _ => drop(settings.insert(path, node.format_yaml())),
        }
    }
    let mut settings = IndexMap::new();
    for (name, (_, node)) in &graph.spec.vars {
        add_node(&mut settings, name.clone(), node);
    }
    for (name, axis) in &graph.spec.grid.axes {
        settings.insert(name.clone(), format!("[{}]", axis.values.keys().join(", ")));
        for (label, node) in &axis.values {
            if axis.is_named || matches!(node.value, Value::Map(_) | Value::List(_)) {
                add_node(&mut settings, format!("{name}.{label}"), node);
            }
        }
    }
    let flags = [
        ("(spec)", record.spec.display().to_string()),
        ("(targets)", record.flags.targets.join(" ")),
        ("--only", record.flags.only.join(" ")),
        ("--force", record.flags.force.join(" ")),
        ("(torna)", record.torna_version.clone()),
    ];
    let flags = flags.into_iter().filter(|(_, value)| !value.is_empty());
    settings.extend(flags.map(|(name, value)| (name.into(), value)));
    settings
}

/// A field without a path may have several values, one for each configuration of its stage.
fn group_inputs(record: &RunRecord) -> IndexMap<(String, String, Option<String>), String> {
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    for input in record.inputs.iter().cloned() {
        groups.entry((input.stage, input.field, input.path)).or_default().push(input.value);
    }
    groups.into_iter().map(|(key, values)| (key, values.iter().sorted().join(", "))).collect()
}

/// Compares the instances that both graphs need.
fn diff_parameters(old: &Graph, new: &Graph) -> Vec<ParameterChange> {
    let old_instances: HashMap<_, _> =
        old.needed().into_iter().map(|node| (&old[node].id, &old[node])).collect();
    let mut changes: IndexMap<_, ParameterChange> = IndexMap::new();
    for new in new.needed().into_iter().map(|node| &new[node]) {
        let Some(&old) = old_instances.get(&new.id) else {
            continue;
        };
        for (name, old_value, new_value) in diff_maps([old, new].map(list_parameters)) {
            let old_value = json!(old_value.or_else(|| get_default(old, &name)));
            let new_value = json!(new_value.or_else(|| get_default(new, &name)));
            if old_value != new_value {
                let key =
                    (new.get_stage_name(), name.clone(), old_value.clone(), new_value.clone());
                let change =
                    ParameterChange { stages: Vec::new(), name, old: old_value, new: new_value };
                changes.entry(key).or_insert(change).stages.push(new.id.clone());
            }
        }
    }
    changes.into_values().collect()
}
