//! `torna schema`: the JSON schema of a spec, put together from each kind's own.
//! It is relaxed to accept what torna accepts: `${...}` anywhere, one value for a list, a number for a string.

use anyhow::Result;
use serde_json::{Value as Json, json};

use crate::cli;
use crate::spec::Resources;
use crate::spec::registry;

pub fn run() -> Result<()> {
    let kind_schemas: Vec<_> = (registry::all().iter())
        .map(|registered| {
            let mut fields = (registered.kind.schema)();
            relax_subschemas(&mut fields);
            fields["properties"]["kind"] = json!({"description": fields["description"]});
            fields["properties"]["resources"] = json!({"$ref": "#/definitions/resources"});
            json!({"if": {"properties": {"kind": {"const": registered.kind.name}}, "required": ["kind"]}, "then": fields})
        })
        .collect();
    let names = json!({"type": ["string", "array"], "items": {"type": "string"}});
    let kind = relax_schema(json!({"enum": registry::names().collect::<Vec<_>>()}));
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "torna spec",
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "include": {"description": "Other specs, whose vars, grid and stages join this one's.", "allOf": [names]},
            "vars": {"description": "Values to use as ${name}, which --set can replace.", "type": ["object", "null"]},
            "grid": {
                "description": "Axes: each a list of values or a mapping of named settings. The first is the baseline.",
                "type": ["object", "null"],
                "additionalProperties": {"type": ["array", "object"]},
            },
            "grid_mode": {"description": "Run the full product, or the baseline and each single change.", "enum": ["full", "one_at_a_time"]},
            "stages": {
                "type": ["object", "null"],
                "additionalProperties": {"anyOf": [
                    {"type": "object", "required": ["kind"], "properties": {"kind": kind}, "allOf": kind_schemas},
                    {"$ref": "#/definitions/lookup"},
                ]},
            },
            "targets": {"description": "What to make. By default, the stages that nothing refers to.", "allOf": [names]},
        },
        "definitions": {
            "lookup": {"type": "string", "pattern": "\\$\\{"},
            "resources": relax_schema(torna_stage::generate_schema::<Resources>()),
        },
    });
    cli::print(format!("{schema:#}\n"))
}

/// `schema`, extended with the other spellings that torna accepts for it.
fn relax_schema(mut schema: Json) -> Json {
    if !schema.is_object() {
        return schema;
    }
    relax_subschemas(&mut schema);
    let has_type = |name: &str| {
        schema["type"] == name
            || schema["type"].as_array().is_some_and(|types| types.contains(&json!(name)))
    };
    let mut alternatives = vec![json!({"$ref": "#/definitions/lookup"})];
    if has_type("string") && schema.get("enum").or(schema.get("const")).is_none() {
        alternatives.push(json!({"type": ["number", "boolean"]}));
    }
    if has_type("array") && schema["items"].is_object() {
        alternatives.push(schema["items"].clone());
    }
    let mut outer: Json = ["description", "default"]
        .iter()
        .filter_map(|&keyword| Some((keyword, schema.get(keyword)?.clone())))
        .collect();
    outer["anyOf"] = std::iter::once(schema).chain(alternatives).collect();
    outer
}

fn relax_subschemas(schema: &mut Json) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    // Strict validators refuse torna's own keywords and Rust's number formats.
    keywords.retain(|keyword, _| !keyword.starts_with("x-") && keyword != "format");
    for (keyword, value) in keywords.iter_mut() {
        match (keyword.as_str(), value) {
            ("properties", Json::Object(fields)) => {
                fields.values_mut().for_each(|field| *field = relax_schema(field.take()))
            }
            ("items" | "additionalProperties", inner) => *inner = relax_schema(inner.take()),
            ("anyOf" | "oneOf" | "allOf", Json::Array(alternatives)) => {
                alternatives.iter_mut().for_each(relax_subschemas)
            }
            _ => {}
        }
    }
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".into(), json!(false));
    }
}
