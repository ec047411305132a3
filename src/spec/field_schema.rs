//! The type of a field, read from a kind's JSON schema.
//! Checking a spec, leaving defaults out of the key and the stage reference all work from this.

use std::ops::Bound;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value as Json;
use torna_stage::Type;

use super::Param;

#[derive(Debug)]
pub enum FieldSchema {
    Any,
    Null,
    Bool,
    Integer(Range),
    /// `is_f32` marks an `f32`.
    Number {
        range: Range,
        is_f32: bool,
    },
    /// `verbatim` text is never substituted into; `plain_numbers` writes a number's exponent out.
    Text {
        verbatim: bool,
        plain_numbers: bool,
    },
    /// Each enum value with its description.
    Choice(IndexMap<String, String>),
    Path,
    Reference {
        count: Count,
        accepts: Vec<Type>,
    },
    List {
        item: Box<FieldSchema>,
        length: Range,
    },
    Map {
        value: Box<FieldSchema>,
        ordered: bool,
    },
    Struct(IndexMap<String, Field>),
    Union(Vec<FieldSchema>),
}

/// How many results a reference field takes, and what of their order and names the stage sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    One,
    List { min_count: usize },
    Set,
    Labelled,
}

#[derive(Debug)]
pub struct Field {
    pub schema: FieldSchema,
    pub description: String,
    pub required: bool,
    pub keyed: bool,
    /// The default as the schema gives it, and as a spec that wrote it out would be read.
    pub default: Option<(Json, Param)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Range(pub Bound<f64>, pub Bound<f64>);

impl Range {
    fn from_schema(schema: &Json, min_keyword: &str, max_keyword: &str) -> Self {
        let read_bound =
            |closed: &str, open: &str| match (schema[open].as_f64(), schema[closed].as_f64()) {
                (Some(limit), _) => Bound::Excluded(limit),
                (None, Some(limit)) => Bound::Included(limit),
                (None, None) => Bound::Unbounded,
            };
        Self(
            read_bound(min_keyword, "exclusiveMinimum"),
            read_bound(max_keyword, "exclusiveMaximum"),
        )
    }

    pub fn contains(self, value: f64) -> bool {
        std::ops::RangeBounds::contains(&(self.0, self.1), &value)
    }

    /// `noun` with its limits, such as "a number at least 0 and below 1".
    fn describe(self, noun: &str) -> String {
        let describe_bound = |bound, closed, open| match bound {
            Bound::Included(limit) => Some(format!("{closed} {limit}")),
            Bound::Excluded(limit) => Some(format!("{open} {limit}")),
            Bound::Unbounded => None,
        };
        match [
            describe_bound(self.0, "at least", "above"),
            describe_bound(self.1, "at most", "below"),
        ]
        .into_iter()
        .flatten()
        .join(" and ")
        {
            limits if limits.is_empty() => noun.into(),
            limits => format!("{noun} ({limits})"),
        }
    }
}

impl FieldSchema {
    pub fn of(schema: &Json) -> Self {
        let types: Vec<&str> = match &schema["type"] {
            Json::Array(types) => types.iter().filter_map(Json::as_str).collect(),
            single => single.as_str().into_iter().collect(),
        };
        let subschemas =
            ["anyOf", "oneOf", "allOf"].iter().find_map(|keyword| schema[keyword].as_array());
        let schemas = match subschemas {
            _ if schema["x-reference"].is_string() => vec![Self::from_reference_schema(schema)],
            Some(alternatives) if types.is_empty() => alternatives.iter().map(Self::of).collect(),
            _ => types.iter().map(|name| Self::from_type_name(name, schema)).collect(),
        };
        Self::build_union(schemas)
    }

    /// Flattens nested alternatives and merges their enum values into one choice.
    fn build_union(schemas: Vec<Self>) -> Self {
        let mut merged: Vec<Self> = Vec::new();
        let flattened = schemas.into_iter().flat_map(|schema| match schema {
            Self::Union(schemas) => schemas,
            schema => vec![schema],
        });
        for schema in flattened {
            match (merged.last_mut(), schema) {
                (Some(Self::Choice(choices)), Self::Choice(more)) => choices.extend(more),
                (_, schema) => merged.push(schema),
            }
        }
        if merged.len() > 1 { Self::Union(merged) } else { merged.pop().unwrap_or(Self::Any) }
    }

    fn from_reference_schema(schema: &Json) -> Self {
        let count = match schema["x-reference"].as_str() {
            Some("set") => Count::Set,
            Some("labelled") => Count::Labelled,
            _ => Count::One,
        };
        Self::Reference {
            count,
            accepts: Vec::deserialize(&schema["x-accepts"]).unwrap_or_default(),
        }
    }

    fn from_type_name(name: &str, schema: &Json) -> Self {
        let has_flag = |keyword: &str| schema[keyword] == true;
        match name {
            "null" => Self::Null,
            "boolean" => Self::Bool,
            "integer" => Self::Integer(Range::from_schema(schema, "minimum", "maximum")),
            "number" => Self::Number {
                range: Range::from_schema(schema, "minimum", "maximum"),
                is_f32: schema["format"] == "float",
            },
            "string" if has_flag("x-path") => Self::Path,
            "string" => match (schema["const"].as_str(), schema["enum"].as_array()) {
                (Some(choice), _) => {
                    Self::Choice([(choice.into(), get_description(schema))].into())
                }
                (_, Some(choices)) => Self::Choice(
                    choices
                        .iter()
                        .filter_map(|choice| Some((choice.as_str()?.into(), String::new())))
                        .collect(),
                ),
                _ => Self::Text {
                    verbatim: has_flag("x-verbatim"),
                    plain_numbers: has_flag("x-plain-numbers"),
                },
            },
            "array" => match Self::of(schema["items"].get(0).unwrap_or(&schema["items"])) {
                Self::Reference { count: Count::One, accepts } => Self::Reference {
                    count: Count::List {
                        min_count: schema["minItems"].as_u64().unwrap_or(0) as usize,
                    },
                    accepts,
                },
                item => Self::List {
                    item: Box::new(item),
                    length: Range::from_schema(schema, "minItems", "maxItems"),
                },
            },
            _ => match schema["properties"].as_object() {
                Some(fields) => Self::Struct(
                    fields
                        .iter()
                        .map(|(name, field)| {
                            (name.clone(), Field::from_schema(name, field, schema))
                        })
                        .collect(),
                ),
                None => Self::Map {
                    value: Box::new(Self::of(&schema["additionalProperties"])),
                    ordered: !has_flag("x-unordered"),
                },
            },
        }
    }

    pub fn alternatives(&self) -> &[Self] {
        match self {
            Self::Union(schemas) => schemas,
            schema => std::slice::from_ref(schema),
        }
    }

    pub fn is_collection(&self) -> bool {
        matches!(self, Self::Struct(_) | Self::Map { .. } | Self::List { .. })
    }

    /// The named fields of this schema, or of the alternative or list item that has any.
    pub fn fields(&self) -> Option<&IndexMap<String, Field>> {
        self.alternatives().iter().find_map(|schema| match schema {
            Self::Struct(fields) => Some(fields),
            Self::List { item, .. } => item.fields(),
            _ => None,
        })
    }

    /// The accepted values, as a phrase that follows "must be".
    pub fn describe(&self) -> String {
        match self {
            Self::Any => "any value".into(),
            Self::Null => "empty".into(),
            Self::Bool => "true or false".into(),
            Self::Integer(range) => range.describe("a whole number"),
            Self::Number { range, .. } => range.describe("a number"),
            Self::Text { .. } => "a string".into(),
            Self::Choice(choices) => {
                format!("one of {}", choices.keys().map(|choice| format!("`{choice}`")).join(", "))
            }
            Self::Path => "a path".into(),
            Self::Reference { count, accepts } => {
                let accepted_types = if accepts.is_empty() {
                    "any result".into()
                } else {
                    accepts.iter().join(" or ")
                };
                match count {
                    Count::One => format!("a reference to {accepted_types}"),
                    Count::List { .. } | Count::Set => {
                        format!("references, each to {accepted_types}")
                    }
                    Count::Labelled => {
                        format!(
                            "references or a mapping of labels to them, each to {accepted_types}"
                        )
                    }
                }
            }
            Self::List { item, length } => {
                format!("{}, each item {}", length.describe("a list"), item.describe())
            }
            Self::Map { value, .. } => format!("a mapping of names to {}", value.describe()),
            Self::Struct(_) => "a mapping".into(),
            Self::Union(schemas) => schemas
                .iter()
                .filter(|schema| !matches!(schema, Self::Null))
                .map(Self::describe)
                .join(", or "),
        }
    }
}

impl Field {
    fn from_schema(name: &str, schema: &Json, parent: &Json) -> Self {
        let field_schema = FieldSchema::of(schema);
        let default = schema.get("default").filter(|json| !json.is_null());
        Self {
            description: get_description(schema),
            required: parent["required"]
                .as_array()
                .is_some_and(|names| names.iter().any(|required| required == name)),
            keyed: schema["x-unkeyed"] != true,
            default: default
                .and_then(|json| Some((json.clone(), Param::from_default(json, &field_schema)?))),
            schema: field_schema,
        }
    }
}

fn get_description(schema: &Json) -> String {
    schema["description"].as_str().unwrap_or_default().into()
}
