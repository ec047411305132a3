//! Reads a scalar against its schema. Every spelling of a value gives the same JSON, and so the same key.

use serde_json::{Value as Json, json};

use super::node::{parse_bool, parse_number};
use super::{FieldSchema, Node, SpecError, Value};

/// Suggests the enum value of `schemas` that is nearest to `node`.
pub fn suggest_choice(error: SpecError, node: &Node, schemas: &[FieldSchema]) -> SpecError {
    let choices = schemas.iter().flat_map(|schema| match schema {
        FieldSchema::Choice(choices) => choices.keys().map(String::as_str).collect(),
        _ => Vec::new(),
    });
    node.text()
        .and_then(|text| super::find_nearest(text, choices))
        .into_iter()
        .fold(error, |error, nearest_name| error.help(format!("did you mean `{nearest_name}`?")))
}

/// The canonical JSON of a scalar that matches `schema`, if `node` is one.
pub fn parse_scalar(node: &Node, schema: &FieldSchema) -> Option<Json> {
    if matches!((schema, &node.value), (FieldSchema::Null | FieldSchema::Any, Value::Null)) {
        return Some(Json::Null);
    }
    let text = node.text()?;
    match schema {
        FieldSchema::Bool => parse_bool(text).map(Json::from),
        FieldSchema::Integer(range) => {
            let value = parse_number(text)
                .filter(|value| value.fract() == 0.0 && range.contains(*value))?;
            // Past 2^53, only the digits themselves are exact.
            text.parse::<u64>()
                .ok()
                .map(Json::from)
                .or((value.abs() < 9e15).then(|| json!(value as i64)))
        }
        FieldSchema::Number { range, is_f32 } => {
            let value = parse_number(text).filter(|value| range.contains(*value))?;
            let value: f64 =
                if *is_f32 { parse_number(&(value as f32).to_string())? } else { value };
            // Adding zero turns -0 into 0.
            Some(json!(value + 0.0))
        }
        FieldSchema::Text { .. } if text.contains('\0') => None,
        FieldSchema::Text { plain_numbers: true, .. } if text.contains(['e', 'E']) => {
            Some(node.parse_unquoted_number().map_or(text.into(), |value| value.to_string().into()))
        }
        FieldSchema::Text { .. } => Some(text.into()),
        FieldSchema::Choice(choices) => choices.contains_key(text).then(|| text.into()),
        FieldSchema::Any => Some(node.parse_unquoted_number().map_or(text.into(), Json::from)),
        _ => None,
    }
}
