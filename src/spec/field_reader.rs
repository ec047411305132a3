//! Reads a stage's YAML against its kind's schema, giving each value one canonical spelling.
//! A value equal to its default is dropped here, which is what keeps it out of the key.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use torna_stage::{SpecPath, Type};

use super::node::Scalar;
use super::scalar::{parse_scalar, suggest_choice};
use super::{
    Count, Field, FieldSchema, Mapping, Node, Reference, Scope, SourceLocation, Spec, SpecResult,
    Value, yaml,
};

const MAX_REFERENCE_LIST_DEPTH: usize = 8;

/// A validated parameter value.
#[derive(Clone, Debug, PartialEq)]
pub enum Param {
    Value(Json),
    Path(SpecPath),
    /// References, by their index in [`Fields::slots`].
    Slot(usize),
    List(Vec<Param>),
    Map(Vec<(String, Param)>),
    Unkeyed(Box<Param>),
}

/// One field's references, each with the label that the spec gave it.
#[derive(Debug)]
pub struct InputSlot {
    pub field: String,
    pub count: Count,
    pub accepts: Vec<Type>,
    pub references: Vec<(Option<String>, Reference)>,
}

/// Reads values against schemas, collecting the references and paths among them.
pub struct Fields<'s, 'a> {
    pub scope: &'s mut Scope<'a>,
    pub slots: Vec<InputSlot>,
    pub paths: Vec<Node>,
}

impl Param {
    /// The JSON that a stage's struct is built from, with `slot` giving each reference field's.
    pub fn to_json(&self, slot: &mut impl FnMut(usize) -> Json) -> Json {
        match self {
            Self::Value(value) => value.clone(),
            Self::Path(path) => json!(path),
            Self::Slot(index) => slot(*index),
            Self::List(items) => items.iter().map(|item| item.to_json(slot)).collect(),
            Self::Map(entries) => Json::Object(
                entries.iter().map(|(name, value)| (name.clone(), value.to_json(slot))).collect(),
            ),
            Self::Unkeyed(param) => param.to_json(slot),
        }
    }

    /// A schema's default, read as if a spec had written it.
    pub(super) fn from_default(default: &Json, schema: &FieldSchema) -> Option<Self> {
        let node =
            yaml::parse(&default.to_string(), &SourceLocation::argument("default", "")).ok()?;
        Fields::new(&mut Scope::new(&Spec::default(), &Vec::new())).read(&node, schema, "").ok()
    }
}

impl<'s, 'a> Fields<'s, 'a> {
    pub fn new(scope: &'s mut Scope<'a>) -> Self {
        Self { scope, slots: Vec::new(), paths: Vec::new() }
    }

    /// Reads a value that holds no references into `T`, whose schema is `schema`.
    pub fn read_into<T: DeserializeOwned>(
        &mut self,
        node: &Node,
        schema: &FieldSchema,
        field: &str,
    ) -> SpecResult<T> {
        let json = self.read(node, schema, field)?.to_json(&mut |_| Json::Null);
        serde_json::from_value(json).map_err(|error| node.error(format!("in `{field}`, {error}")))
    }

    /// Reads `node` as the value of `field`, a dotted path.
    fn read(&mut self, node: &Node, schema: &FieldSchema, field: &str) -> SpecResult<Param> {
        let node = if matches!(schema, FieldSchema::Text { verbatim: true, .. }) {
            node.clone()
        } else {
            self.scope.resolve(node)?
        };
        self.read_resolved(&node, schema, field)
    }

    fn read_resolved(
        &mut self,
        node: &Node,
        schema: &FieldSchema,
        field: &str,
    ) -> SpecResult<Param> {
        let type_error = || node.unexpected(&format!("`{field}`"), &schema.describe());
        match (schema, &node.value) {
            (FieldSchema::Union(schemas), _) => self
                .read_union(node, schemas, field)?
                .ok_or_else(|| suggest_choice(type_error(), node, schemas)),
            (FieldSchema::Reference { count, accepts }, _) => {
                self.read_slot(node, *count, accepts, field)
            }
            (FieldSchema::Struct(fields), Value::Map(_) | Value::Null) => {
                self.read_struct(&*node.entries(field)?, node, fields, field, &[])
            }
            (FieldSchema::Map { value, ordered }, Value::Map(mapping)) => {
                let read_entry = |(name, (_, child)): (&String, &(SourceLocation, Node))| {
                    Ok((
                        name.clone(),
                        self.read(
                            &with_use_site(child, node),
                            value,
                            &join_field_path(field, name),
                        )?,
                    ))
                };
                let mut entries: Vec<_> =
                    mapping.iter().map(read_entry).collect::<SpecResult<_>>()?;
                if !ordered {
                    entries.sort_by(|a, b| a.0.cmp(&b.0));
                }
                Ok(Param::Map(entries))
            }
            (FieldSchema::List { item, length }, _)
                if length.contains(node.items().len() as f64) =>
            {
                node.items()
                    .iter()
                    .map(|child| self.read(&with_use_site(child, node), item, field))
                    .collect::<SpecResult<_>>()
                    .map(Param::List)
            }
            (FieldSchema::Path, _) => {
                let path = node.text().filter(|text| !text.is_empty()).ok_or_else(type_error)?;
                self.paths.push(node.clone());
                Ok(Param::Path(resolve_path(path, node)))
            }
            _ => parse_scalar(node, schema)
                .map(Param::Value)
                .ok_or_else(|| suggest_choice(type_error(), node, schema.alternatives())),
        }
    }

    /// Tries each of `schemas` that can match `node`. Returns `None` if only scalar ones were tried, and all failed.
    fn read_union(
        &mut self,
        node: &Node,
        schemas: &[FieldSchema],
        field: &str,
    ) -> SpecResult<Option<Param>> {
        let mut ranked: Vec<_> = schemas
            .iter()
            .filter_map(|schema| Some((rank_alternative(schema, node)?, schema)))
            .collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        let (slot_count, path_count, mut first_error) = (self.slots.len(), self.paths.len(), None);
        for (_, schema) in ranked {
            match self.read_resolved(node, schema, field) {
                Ok(param) => return Ok(Some(param)),
                Err(error)
                    if schema.is_collection()
                        || matches!(schema, FieldSchema::Reference { .. }) =>
                {
                    first_error.get_or_insert(error);
                }
                Err(_) => {}
            }
            self.slots.truncate(slot_count);
            self.paths.truncate(path_count);
        }
        first_error.map_or(Ok(None), Err)
    }

    /// Reads `mapping` as the fields of `owner`, skipping `reserved_names`, which the caller reads.
    pub fn read_struct(
        &mut self,
        mapping: &Mapping,
        node: &Node,
        fields: &IndexMap<String, Field>,
        owner: &str,
        reserved_names: &[&str],
    ) -> SpecResult<Param> {
        // A stage's own fields are named without a prefix.
        let prefix = if reserved_names.is_empty() { owner } else { "" };
        let mut entries = Vec::new();
        for (name, (location, child)) in
            mapping.iter().filter(|(name, _)| !reserved_names.contains(&name.as_str()))
        {
            let Some(field) = fields.get(name) else {
                let key = with_use_site(&Node::new(Value::Null, location.clone()), node);
                let candidates =
                    fields.keys().map(String::as_str).chain(reserved_names.iter().copied());
                return Err(key
                    .error(format!("`{owner}` has no parameter `{name}`"))
                    .suggest(name, candidates));
            };
            if let Some(param) =
                self.read_field(&with_use_site(child, node), field, &join_field_path(prefix, name))?
            {
                entries.push((
                    name.clone(),
                    if field.keyed { param } else { Param::Unkeyed(Box::new(param)) },
                ));
            }
        }
        if let Some((name, field)) =
            fields.iter().find(|(name, field)| field.required && !mapping.contains_key(*name))
        {
            return Err(node
                .error(format!("`{owner}` needs `{name}`"))
                .help(format!("add `{name}`: {}", field.schema.describe())));
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Param::Map(entries))
    }

    /// Returns `None` if the field is at its default.
    fn read_field(&mut self, node: &Node, field: &Field, name: &str) -> SpecResult<Option<Param>> {
        let is_verbatim = matches!(field.schema, FieldSchema::Text { verbatim: true, .. });
        let node = if is_verbatim { node.clone() } else { self.scope.resolve(node)? };
        if matches!(node.value, Value::Null) {
            let disables_default = field.default.is_some()
                && field
                    .schema
                    .alternatives()
                    .iter()
                    .any(|schema| matches!(schema, FieldSchema::Null));
            return match field.required {
                true => Err(node.unexpected(&format!("`{name}`"), &field.schema.describe())),
                false => Ok(disables_default.then_some(Param::Value(Json::Null))),
            };
        }
        let param = self.read_resolved(&node, &field.schema, name)?;
        Ok(Some(param)
            .filter(|param| field.default.as_ref().is_none_or(|(_, default)| default != param)))
    }

    fn read_slot(
        &mut self,
        node: &Node,
        count: Count,
        accepts: &[Type],
        field: &str,
    ) -> SpecResult<Param> {
        let mut references = Vec::new();
        match (&node.value, count) {
            (Value::Map(labelled), Count::Labelled) if node.setting.is_none() => {
                for (label, (_, child)) in labelled.iter() {
                    self.read_references(
                        &with_use_site(child, node),
                        Some(label),
                        &mut references,
                    )?;
                }
            }
            (Value::List(_), Count::One) => {
                return Err(node.unexpected(&format!("`{field}`"), "one reference"));
            }
            _ => self.read_references(node, None, &mut references)?,
        }
        let min_count = if let Count::List { min_count } = count { min_count } else { 1 };
        if references.len() < min_count {
            return Err(node.error(format!(
                "`{field}` needs at least {min_count} of the stages that it takes"
            )));
        }
        if let Some((_, reference)) = references
            .iter()
            .find(|(_, reference)| count == Count::One && !reference.gathers.is_empty())
        {
            return Err(reference
                .node
                .error(format!("`{field}` takes one result, but `*` gathers a list"))
                .help("pin the axis to one value, or leave it out to run once for each"));
        }
        if count == Count::Labelled && references.len() > 1 {
            for (label, reference) in &mut references {
                let text = reference.node.text().unwrap_or_default();
                label.get_or_insert_with(|| {
                    text.split('@')
                        .filter(|term| !term.ends_with("=*"))
                        .collect::<Vec<_>>()
                        .join("@")
                });
            }
        }
        self.slots.push(InputSlot {
            field: field.into(),
            count,
            accepts: accepts.into(),
            references,
        });
        Ok(Param::Slot(self.slots.len() - 1))
    }

    /// Reads a reference or a list of them, skipping null items, which are disabled references.
    fn read_references(
        &mut self,
        node: &Node,
        label: Option<&String>,
        references: &mut Vec<(Option<String>, Reference)>,
    ) -> SpecResult<()> {
        let mut pending = vec![(node.clone(), 0)];
        while let Some((node, depth)) = pending.pop() {
            let node = self.scope.resolve(&node)?;
            match &node.value {
                Value::Null => {}
                Value::List(items) if depth < MAX_REFERENCE_LIST_DEPTH => pending
                    .extend(items.iter().rev().map(|item| (with_use_site(item, &node), depth + 1))),
                _ => references.push((label.cloned(), Reference::parse(&node, self.scope.spec)?)),
            }
        }
        Ok(())
    }
}

/// `child`, with the `${...}` that substituted its `parent` as its use site.
fn with_use_site(child: &Node, parent: &Node) -> Node {
    Node { use_site: parent.use_site.clone(), ..child.clone() }
}

fn join_field_path(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.into() } else { format!("{parent}.{name}") }
}

fn resolve_path(path: &str, node: &Node) -> SpecPath {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => SpecPath { written: format!("./{rest}"), base: home },
        _ => SpecPath { written: path.into(), base: node.get_path_source().directory.clone() },
    }
}

/// The order in which to try `schema` on `node`, lowest first, or `None` if it cannot match.
fn rank_alternative(schema: &FieldSchema, node: &Node) -> Option<u8> {
    match (schema, &node.value) {
        (FieldSchema::Null, Value::Null)
        | (FieldSchema::Struct(_) | FieldSchema::Map { .. }, Value::Map(_))
        | (FieldSchema::List { .. }, Value::List(_)) => Some(0),
        (FieldSchema::Null | FieldSchema::Struct(_) | FieldSchema::Map { .. }, _) => None,
        (
            FieldSchema::Bool | FieldSchema::Integer(_) | FieldSchema::Number { .. },
            Value::Scalar(Scalar { quoted, .. }),
        ) => Some(if *quoted { 2 } else { 0 }),
        (FieldSchema::List { .. }, _) => Some(3),
        (FieldSchema::Reference { .. }, _) | (_, Value::Scalar(_)) => Some(1),
        _ => None,
    }
}
