//! `--set NAME=VALUE`: replaces a var, an axis, or a value inside one.
//! The new value takes the type of what it replaces, so a string arrives verbatim.

use std::rc::Rc;

use super::node::{Scalar, parse_bool};
use super::{Axis, Node, SourceLocation, Spec, SpecResult, Value, yaml};

impl Spec {
    pub(super) fn apply_override(&mut self, argument: &str) -> SpecResult<()> {
        let location = SourceLocation::argument("--set", argument);
        let (path, text) =
            argument.split_once('=').ok_or_else(|| location.error("--set takes NAME=VALUE"))?;
        let (name, nested_path) = path
            .split_once('.')
            .map_or((path, Vec::new()), |(name, rest)| (name, rest.split('.').collect()));
        if let Some((_, node)) = self.vars.get_mut(name) {
            return replace_nested(node, &nested_path, text, &location);
        }
        let Some(axis) = self.grid.axes.get_mut(name) else {
            let candidates = self.vars.keys().chain(self.grid.axes.keys());
            return Err(location
                .error(format!("the spec has no var or axis `{name}`"))
                .suggest(name, candidates));
        };
        match nested_path.split_first() {
            None => *axis = parse_replacement_axis(name, axis, text, &location)?,
            Some((label, nested_path)) => {
                let unknown_error = location
                    .error(format!("the axis `{name}` has no setting `{label}`"))
                    .suggest(label, axis.values.keys());
                replace_nested(
                    axis.values.get_mut(*label).ok_or(unknown_error)?,
                    nested_path,
                    text,
                    &location,
                )?;
            }
        }
        Ok(())
    }
}

fn replace_nested(
    node: &mut Node,
    path: &[&str],
    text: &str,
    location: &SourceLocation,
) -> SpecResult<()> {
    let Some((name, rest)) = path.split_first() else {
        *node = Node {
            setting: node.setting.clone(),
            ..parse_replacement(node, text, location)?.mark_root_override(node)
        };
        return Ok(());
    };
    let Value::Map(mapping) = &mut node.value else {
        return Err(location
            .error(format!("there is no `{name}` to set, since this is not a mapping"))
            .with_related("defined here", &node.location));
    };
    let unknown_error = location
        .error(format!("there is no `{name}` to set"))
        .with_related("in this mapping", &node.location)
        .suggest(name, mapping.keys());
    let (_, child) = Rc::make_mut(mapping).get_mut(*name).ok_or(unknown_error)?;
    replace_nested(child, rest, text, location)
}

fn parse_replacement(old: &Node, text: &str, location: &SourceLocation) -> SpecResult<Node> {
    let scalar = Node::literal(text, false, location.clone());
    let type_error = |expected| {
        scalar
            .unexpected("the new value", expected)
            .with_related("like the value that it replaces", &old.location)
    };
    match &old.value {
        Value::List(_) => parse_list(text, location),
        Value::Map(_) => Some(yaml::parse(text, location)?)
            .filter(|new| matches!(new.value, Value::Map(_)))
            .ok_or_else(|| type_error("a mapping")),
        Value::Null if text.starts_with(['[', '{']) => yaml::parse(text, location),
        Value::Null => Ok(scalar),
        Value::Scalar(_) if old.parse_unquoted_number().is_some() => scalar
            .parse_unquoted_number()
            .map(|_| scalar.clone())
            .ok_or_else(|| type_error("a number")),
        Value::Scalar(Scalar { text: old, quoted: false, .. }) if parse_bool(old).is_some() => {
            parse_bool(text).map(|_| scalar.clone()).ok_or_else(|| type_error("true or false"))
        }
        Value::Scalar(_) => Ok(Node::literal(text, true, location.clone())),
    }
}

/// A list in YAML's brackets, which may be left out: `[1, 2]`, `1,2` or `1`.
fn parse_list(text: &str, location: &SourceLocation) -> SpecResult<Node> {
    if text.trim_start().starts_with('[') {
        yaml::parse(text, location)
    } else {
        yaml::parse(&format!("[{text}]"), location)
    }
}

/// An axis of named settings takes a mapping of new ones, or the names of those to keep.
fn parse_replacement_axis(
    name: &str,
    old: &Axis,
    text: &str,
    location: &SourceLocation,
) -> SpecResult<Axis> {
    if text.trim_start().starts_with('{') {
        return Axis::new(name, location, &yaml::parse(text, location)?);
    }
    let mut axis = Axis::new(name, location, &parse_list(text, location)?)?;
    if old.is_named {
        axis.is_named = true;
        for (label, value) in &mut axis.values {
            let unknown_error = || {
                location
                    .error(format!("the axis `{name}` has no setting `{label}`"))
                    .suggest(label, old.values.keys())
            };
            *value = old.values.get(label).ok_or_else(unknown_error)?.clone();
        }
    }
    Ok(axis)
}
