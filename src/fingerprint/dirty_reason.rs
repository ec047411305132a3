//! Why an instance will or may run: the difference between its fingerprint and that of its last result.
//! Parameters are shown with their old and new values, and inputs and files by name.

use std::fmt;

use indexmap::IndexMap;
use itertools::{EitherOrBoth, Itertools};
use serde_json::Value as Json;
use torna_cache::Digest;

use super::defaults::ImpliedDefaults;
use super::dependencies::Resolution;
use super::experiment::{CacheMissReason, CacheStatus, Experiment};
use super::key::{Component, Fingerprint, KeyValue, MemberLabel};
use crate::graph::NodeIndex;

const MAX_CHANGES_SHOWN: usize = 6;
const MAX_VALUE_LENGTH: usize = 60;

pub enum DirtyReason {
    Cached,
    New,
    Forced,
    Damaged(String),
    MissingPart(String),
    /// Its last result was removed from the cache.
    Evicted,
    /// This remote dependency has no local copy.
    NotFetched(String),
    Changed(Vec<Change>),
    /// This input has to run first. The reason, if any, is one that is already known.
    Waiting(String, Option<Box<DirtyReason>>),
}

pub enum Change {
    /// `None` is a parameter that is unset, and has no default.
    Value { name: String, old: Option<KeyValue>, new: Option<KeyValue> },
    /// `origin` names the input or file, if it is known.
    Content { name: String, origin: Option<String>, kind: ContentChange },
    /// The same inputs or files, in another order.
    Order { name: String },
}

pub enum ContentChange {
    Added,
    Removed,
    Modified,
}

impl DirtyReason {
    /// `last_key` is the key of the instance's last result, if it has had one.
    pub fn compute(experiment: &mut Experiment, node: NodeIndex, last_key: Option<Digest>) -> Self {
        match experiment.get_cache_status(node).clone() {
            CacheStatus::Stored(_) => Self::Cached,
            CacheStatus::NotFetched(name) => Self::NotFetched(name),
            CacheStatus::Missing { reason: CacheMissReason::Forced, .. } => Self::Forced,
            CacheStatus::Missing { reason: CacheMissReason::Damaged(damage), .. } => {
                Self::Damaged(damage)
            }
            CacheStatus::Missing { reason: CacheMissReason::MissingPart(name), .. } => {
                Self::MissingPart(name)
            }
            CacheStatus::Waiting(input) => {
                let reason = match experiment.resolve_dependencies(node) {
                    Ok(Resolution::NotFetched(name)) => Some(Self::NotFetched(name)),
                    _ => (last_key.and_then(|key| list_changes(experiment, node, key)))
                        .filter(|changes| !changes.is_empty())
                        .map(Self::Changed),
                };
                Self::Waiting(experiment.graph[input].id.clone(), reason.map(Box::new))
            }
            _ => last_key.map_or(Self::New, |key| {
                list_changes(experiment, node, key).map_or(Self::Evicted, Self::Changed)
            }),
        }
    }
}

/// The changes since the result at `last_key`, if that is still stored.
fn list_changes(
    experiment: &mut Experiment,
    node: NodeIndex,
    last_key: Digest,
) -> Option<Vec<Change>> {
    let old = Fingerprint::read(&experiment.cache.read_entry(last_key).into_entry()?);
    let new = experiment.compute_fingerprint(node).ok()?;
    let defaults = ImpliedDefaults::new(&experiment.graph[node]);

    // The files of one field need not be consecutive: `read` alternates its source and target files.
    let mut groups: IndexMap<_, [Vec<&Component>; 2]> = IndexMap::new();
    for (side, fingerprint) in [(1, &new), (0, &old)] {
        for component in &fingerprint.0 {
            let value_type = std::mem::discriminant(&component.value);
            let id = (&component.name, component.is_external, value_type);
            groups.entry(id).or_default()[side].push(component);
        }
    }
    let mut changes = Vec::new();
    for ((name, is_external, _), [old, new]) in groups {
        let suffix = match old.iter().chain(&new).next()?.value {
            KeyValue::Content(_) => {
                changes.extend(diff_contents(name, old, new));
                continue;
            }
            KeyValue::Labels(_) => " labels",
            _ => "",
        };
        let get_value = |component: Option<&Component>| match component {
            None if !is_external => defaults.get_default(name).map(KeyValue::Json),
            _ => component.map(|component| component.value.clone()),
        };
        for (old, new) in old.into_iter().zip_longest(new).map(EitherOrBoth::left_and_right) {
            let (is_unset, old, new) = (new.is_none(), get_value(old), get_value(new));
            let was_default =
                matches!(&old, Some(KeyValue::Json(old)) if defaults.is_default(name, old));
            if old != new && !(is_unset && was_default) {
                changes.push(Change::Value { name: format!("{name}{suffix}"), old, new });
            }
        }
    }
    Some(changes)
}

/// Compares the inputs or files of one field.
fn diff_contents(name: &str, old: Vec<&Component>, new: Vec<&Component>) -> Vec<Change> {
    let is_pending = |component: &Component| component.value == KeyValue::Content(None);
    let has_pending = new.iter().any(|component| is_pending(component));
    if old.iter().map(|old| &old.value).eq(new.iter().map(|new| &new.value)) {
        return Vec::new();
    }
    let is_single = old.len() == 1 && new.len() == 1;
    let mut old: Vec<_> = old.into_iter().map(Some).collect();
    // Each new component, with the old one that it corresponds to.
    let mut pairs: Vec<_> = new.into_iter().map(|new| (new, None)).collect();
    // Each rule takes the two components, and whether they have the same index in the field.
    type MatchRule<'a> = &'a dyn Fn(&Component, &Component, bool) -> bool;
    let rules: [MatchRule; 4] = [
        &|old, new, _| old.origin == new.origin,
        &|old, new, is_same_index| is_same_index && old.value == new.value,
        &|old, new, _| old.value == new.value,
        &|old, new, _| is_single || old.origin.is_none() || is_pending(new),
    ];
    for is_match in rules {
        for (new_index, (new, matched)) in pairs.iter_mut().enumerate() {
            if matched.is_none() {
                let mut candidates = old.iter_mut().enumerate();
                let found = candidates.find(|(old_index, old)| {
                    old.is_some_and(|old| is_match(old, new, *old_index == new_index))
                });
                *matched = found.and_then(|(_, old)| old.take());
            }
        }
    }
    let create_change = |component: &Component, kind| Change::Content {
        name: name.into(),
        origin: component.format_origin(),
        kind,
    };
    let changed = pairs.into_iter().filter_map(|(new, old)| match old {
        None => Some(create_change(new, ContentChange::Added)),
        Some(old) if old.value == new.value || is_pending(new) => None,
        Some(_) => Some(create_change(new, ContentChange::Modified)),
    });
    let removed = old.into_iter().flatten().map(|old| create_change(old, ContentChange::Removed));
    let changes = changed.chain(removed).collect_vec();
    if changes.is_empty() && !has_pending {
        vec![Change::Order { name: name.into() }]
    } else {
        changes
    }
}

fn format_value(value: Option<&KeyValue>) -> String {
    // As a spec would write it, such as `plain@seed=1`.
    let format_label = |(label, axes): &MemberLabel| {
        let axes = axes.iter().map(|(axis, value)| format!("{axis}={value}"));
        label.iter().cloned().chain(axes).join("@")
    };
    match value {
        Some(KeyValue::Kind { name, version }) => format!("{name} v{version}"),
        Some(KeyValue::Json(Json::String(text))) => text.clone(),
        Some(KeyValue::Json(value)) => value.to_string(),
        Some(KeyValue::Labels(labels)) => labels.iter().map(format_label).join(", "),
        Some(KeyValue::Content(_)) | None => "none".into(),
    }
}

/// Truncates two long values to the range where they first differ.
pub fn truncate_values(old: &str, new: &str) -> (String, String) {
    let prefix_length = old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count();
    let is_long = old.chars().count().max(new.chars().count()) > MAX_VALUE_LENGTH;
    let start = if is_long { prefix_length.saturating_sub(MAX_VALUE_LENGTH / 3) } else { 0 };
    let truncate = |text: &str| {
        let excerpt: String = text.chars().skip(start).take(MAX_VALUE_LENGTH).collect();
        let ellipsis_if = |is_truncated| if is_truncated { "..." } else { "" };
        format!(
            "{}{}{}",
            ellipsis_if(start > 0),
            excerpt.replace('\n', "\\n"),
            ellipsis_if(text.chars().count() > start + MAX_VALUE_LENGTH)
        )
    };
    (truncate(old), truncate(new))
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value { name, old, new } => {
                let (old, new) =
                    truncate_values(&format_value(old.as_ref()), &format_value(new.as_ref()));
                write!(f, "{name}: {old} -> {new}")
            }
            Self::Content { name, origin, kind } => {
                let verb = match kind {
                    ContentChange::Added => "was added",
                    ContentChange::Removed => "was removed",
                    ContentChange::Modified => "changed",
                };
                write!(f, "{name}: {} {verb}", origin.as_deref().unwrap_or("an input"))
            }
            Self::Order { name } => write!(f, "{name}: the order changed"),
        }
    }
}

impl fmt::Display for DirtyReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cached => f.write_str("its result is in the cache"),
            Self::New => f.write_str("it has not run before"),
            Self::Forced => f.write_str("--force asks for it"),
            Self::Damaged(damage) => write!(f, "its stored result is damaged: {damage}"),
            Self::MissingPart(name) => write!(f, "an earlier release stored it without `{name}`"),
            Self::Evicted => f.write_str("its last result is no longer in the cache"),
            Self::NotFetched(name) => write!(f, "{name} has to be downloaded"),
            Self::Changed(changes) if changes.is_empty() => {
                f.write_str("the order or the defaults of its parameters changed")
            }
            Self::Changed(changes) => {
                write!(f, "{}", changes.iter().take(MAX_CHANGES_SHOWN).format("; "))?;
                match changes.len().saturating_sub(MAX_CHANGES_SHOWN) {
                    0 => Ok(()),
                    hidden_count => write!(f, "; {hidden_count} more"),
                }
            }
            Self::Waiting(input, None) => write!(f, "waits on {input}"),
            Self::Waiting(input, Some(reason)) => write!(f, "waits on {input}; {reason}"),
        }
    }
}
