//! Reads a plain YAML file of settings, which has no includes, substitution or references.
//! Values are checked against the schema while `yaml_serde` parses them, so each error has its line.

use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor,
};
use serde_json::Value as Json;

use super::error::format_suggestion;
use super::scalar::parse_scalar;
use super::{FieldSchema, Node, SourceLocation, SpecError, SpecResult, yaml};

/// Reads the file at `path` into `T`. Scalars have the same spellings as in a spec.
pub fn read_settings<T: DeserializeOwned + JsonSchema>(path: &Path) -> SpecResult<T> {
    let start = yaml::read_source(path, SpecError::usage)?;
    let schema = FieldSchema::of(&torna_stage::generate_schema::<T>());
    let settings = ValueSeed { schema: &schema, start: &start }
        .deserialize(yaml_serde::Deserializer::from_str(&start.source.text))
        .map_err(|error| locate_error(&error, &start))?;
    let settings = if settings.is_null() { Json::Object(Default::default()) } else { settings };
    serde_json::from_value(settings).map_err(|error| start.error(error.to_string()))
}

fn locate_error(error: &yaml_serde::Error, start: &SourceLocation) -> SpecError {
    let (line, column) =
        error.location().map_or((1, 1), |location| (location.line(), location.column()));
    let message = error.to_string().replace(&format!(" at line {line} column {column}"), "");
    SourceLocation { line, column: column - 1, ..start.clone() }.error(message)
}

/// Deserializes a value that matches `schema` into its canonical JSON.
#[derive(Clone, Copy)]
struct ValueSeed<'a> {
    schema: &'a FieldSchema,
    start: &'a SourceLocation,
}

impl ValueSeed<'_> {
    fn get_item_seed(self) -> Option<Self> {
        self.schema.alternatives().iter().find_map(|schema| match schema {
            FieldSchema::List { item, .. } => Some(Self { schema: item, ..self }),
            _ => None,
        })
    }

    fn get_value_seed(self) -> Option<Self> {
        self.schema.alternatives().iter().find_map(|schema| match schema {
            FieldSchema::Map { value, .. } => Some(Self { schema: value, ..self }),
            _ => None,
        })
    }
}

impl<'de> DeserializeSeed<'de> for ValueSeed<'_> {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        deserializer.deserialize_option(self)
    }
}

impl<'de> Visitor<'de> for ValueSeed<'_> {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.schema.describe())
    }

    fn visit_none<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        if self.schema.alternatives().iter().any(FieldSchema::is_collection) {
            deserializer.deserialize_any(self)
        } else {
            // As text, so that the schema decides its type: `account: 1.10` keeps its digits.
            deserializer.deserialize_str(self)
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Json, E> {
        if let Some(item_seed) = self.get_item_seed() {
            return Ok(Json::Array(vec![item_seed.visit_str(text)?]));
        }
        let node = Node::literal(text, false, self.start.clone());
        (self.schema.alternatives().iter().find_map(|schema| parse_scalar(&node, schema)))
            .ok_or_else(|| E::invalid_value(de::Unexpected::Other(&format!("`{text}`")), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Json, A::Error> {
        let item_seed = (self.get_item_seed())
            .ok_or_else(|| de::Error::invalid_type(de::Unexpected::Seq, &self))?;
        std::iter::from_fn(|| sequence.next_element_seed(item_seed).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<Json, A::Error> {
        let mut entries = serde_json::Map::new();
        while let Some((name, value_seed)) =
            mapping.next_key_seed(KeySeed { parent: self, previous_entries: &entries })?
        {
            entries.insert(name, mapping.next_value_seed(value_seed)?);
        }
        // An empty value counts as left out.
        entries.retain(|_, value| !value.is_null());
        Ok(Json::Object(entries))
    }
}

/// Deserializes a key of the mapping `parent` into its name and the seed for its value.
struct KeySeed<'a, 'e> {
    parent: ValueSeed<'a>,
    previous_entries: &'e serde_json::Map<String, Json>,
}

impl<'de, 'a> DeserializeSeed<'de> for KeySeed<'a, '_> {
    type Value = (String, ValueSeed<'a>);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for KeySeed<'a, '_> {
    type Value = (String, ValueSeed<'a>);

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the name of a setting")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Self::Value, E> {
        if self.previous_entries.contains_key(name) {
            return Err(E::custom(format!("`{name}` is defined twice")));
        }
        let value_seed = match self.parent.schema.fields() {
            Some(fields) => {
                let field = fields.get(name).ok_or_else(|| {
                    let help = format_suggestion(name, fields.keys()).unwrap_or_default();
                    E::custom(format!("there is no setting `{name}`; {help}"))
                })?;
                ValueSeed { schema: &field.schema, ..self.parent }
            }
            None => (self.parent.get_value_seed())
                .ok_or_else(|| E::invalid_type(de::Unexpected::Map, &self.parent))?,
        };
        Ok((name.into(), value_seed))
    }
}
