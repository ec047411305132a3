//! Keeps a parameter out of the key when it is written with its implied default, which is one that
//! depends on other fields (`Stage::list_implied_defaults`). The spec reader drops a schema's defaults.

use std::borrow::Cow;
use std::rc::Rc;

use indexmap::IndexMap;
use serde_json::Value as Json;

use crate::graph::Instance;
use crate::spec::{Field, Fields, Node, Param, Scope, SourceLocation, Spec, Value};

/// Bounds the spellings of one instance's parameters, which double with each implied default.
const MAX_SPELLING_COUNT: usize = 1024;

pub struct ImpliedDefaults<'a> {
    instance: &'a Instance,
    /// The equivalent default values of each dotted path, as if a spec had written them.
    values: IndexMap<&'static str, Vec<Param>>,
}

impl<'a> ImpliedDefaults<'a> {
    pub fn new(instance: &'a Instance) -> Self {
        let mut values: IndexMap<_, Vec<_>> = IndexMap::new();
        for (path, value) in instance.stage.list_defaults() {
            let field = find_field(instance, path).filter(|field| field.keyed);
            if let Some(param) = field.and_then(|field| normalize_value(&value, field)) {
                values.entry(path).or_default().push(param);
            }
        }
        Self { instance, values }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The schema's default or the implied default of the parameter at `path`.
    pub fn get_default(&self, path: &str) -> Option<Json> {
        Some(self.iterate_defaults(path).next()?.to_json(&mut |_| Json::Null))
    }

    pub fn is_default(&self, path: &str, value: &Json) -> bool {
        self.iterate_defaults(path).any(|default| default.to_json(&mut |_| Json::Null) == *value)
    }

    fn iterate_defaults(&self, path: &str) -> impl Iterator<Item = &Param> {
        let from_schema = find_field(self.instance, path).and_then(|field| field.default.as_ref());
        from_schema
            .map(|(_, param)| param)
            .into_iter()
            .chain(self.values.get(path).into_iter().flatten())
    }

    /// The instance's parameters, without those that equal their default.
    pub fn strip_params(&self) -> Cow<'a, Param> {
        let mut params = Cow::Borrowed(&self.instance.variant.params);
        if !self.is_empty() {
            self.strip_fields("", params.to_mut());
        }
        params
    }

    fn strip_fields(&self, prefix: &str, param: &mut Param) {
        let Param::Map(entries) = param else {
            return;
        };
        entries.retain_mut(|(name, value)| {
            let path = format!("{prefix}{name}");
            let is_default =
                |value: &Param| self.iterate_defaults(&path).any(|default| default == value);
            if is_default(value) {
                return false;
            }
            // A mapping that becomes empty stays unless `{}` is its default, since its presence may enable a feature.
            self.strip_fields(&format!("{path}."), value);
            !is_default(value)
        });
    }

    /// Each way to write the instance's parameters with some of the implied defaults written out.
    pub fn list_spellings(&self) -> Vec<Param> {
        let mut spellings = vec![self.strip_params().into_owned()];
        for (path, values) in &self.values {
            for index in 0..spellings.len() {
                for value in values {
                    let mut spelling = spellings[index].clone();
                    if spellings.len() < MAX_SPELLING_COUNT
                        && insert_field(&mut spelling, path, value)
                    {
                        spellings.push(spelling);
                    }
                }
            }
        }
        spellings
    }
}

fn find_field(instance: &Instance, path: &str) -> Option<&'static Field> {
    let mut names = path.split('.');
    let top_level = instance.variant.kind.fields().get(names.next()?)?;
    names.try_fold(top_level, |field, name| field.schema.fields()?.get(name))
}

/// Inserts `value` at `path` in name order. Returns false if the field is set, or its parent is not.
fn insert_field(param: &mut Param, path: &str, value: &Param) -> bool {
    let Param::Map(entries) = param else {
        return false;
    };
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    match (entries.binary_search_by(|(other, _)| other.as_str().cmp(name)), rest) {
        (Ok(index), Some(rest)) => insert_field(&mut entries[index].1, rest, value),
        (Err(index), None) => {
            entries.insert(index, (name.into(), value.clone()));
            true
        }
        _ => false,
    }
}

/// Reads `value` as the spec reader would, so that `1`, `1.0` and an `f32`'s long form compare equal.
fn normalize_value(value: &Json, field: &Field) -> Option<Param> {
    let node = convert_to_node(value, &SourceLocation::argument("default", ""));
    let (spec, cell) = (Spec::default(), Vec::new());
    let normalized = Fields::new(&mut Scope::new(&spec, &cell)).read_into(&node, &field.schema, "");
    normalized.ok().map(convert_to_param)
}

fn convert_to_node(value: &Json, location: &SourceLocation) -> Node {
    let convert = |value| convert_to_node(value, location);
    let value = match value {
        Json::String(text) => return Node::literal(text, true, location.clone()),
        Json::Bool(_) | Json::Number(_) => {
            return Node::literal(&value.to_string(), false, location.clone());
        }
        Json::Null => Value::Null,
        Json::Array(items) => Value::List(items.iter().map(convert).collect()),
        Json::Object(fields) => {
            let entries = fields
                .iter()
                .map(|(name, value)| (name.clone(), (location.clone(), convert(value))));
            Value::Map(Rc::new(entries.collect()))
        }
    };
    Node::new(value, location.clone())
}

fn convert_to_param(value: Json) -> Param {
    match value {
        Json::Array(items) => Param::List(items.into_iter().map(convert_to_param).collect()),
        Json::Object(fields) => Param::Map(
            fields.into_iter().map(|(name, value)| (name, convert_to_param(value))).collect(),
        ),
        scalar => Param::Value(scalar),
    }
}
