//! An instance's parameters as flat named values, for `torna diff` and a bundle's resolved spec.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::defaults::ImpliedDefaults;
use super::key::{Fingerprint, KeyValue};
use crate::graph::Instance;

/// The keyed parameters that are not at their default, by dotted path. An input is given by its reference.
pub fn list_parameters(instance: &Instance) -> IndexMap<String, Json> {
    let params = ImpliedDefaults::new(instance).strip_params();
    let mut parameters = IndexMap::new();
    for component in Fingerprint::compute(instance, &params, &[], &|_| None).0 {
        let value = match component.value {
            KeyValue::Kind { name, .. } => json!(name),
            KeyValue::Json(value) => value,
            KeyValue::Labels(_) => continue,
            KeyValue::Content(_) => json!(component.origin),
        };
        match parameters.entry(component.name).or_insert(Json::Null) {
            first @ Json::Null => *first = value,
            Json::Array(references) => references.push(value),
            first => *first = json!([first.take(), value]),
        }
    }
    parameters
}

/// The value that the parameter at `path` has when the spec leaves it out.
pub fn get_default(instance: &Instance, path: &str) -> Option<Json> {
    ImpliedDefaults::new(instance).get_default(path)
}
