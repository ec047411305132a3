//! Parameters that give one value for each input of a list, such as the weights of `concat`.

use schemars::{Schema, json_schema};

/// Declares that the `Vec` field `values` has one item for each input of the `Vec<Input>` field `inputs`.
///
/// A spec writes a list, in the order that the spec gives the inputs and axis values, or a mapping by
/// axis value. The engine converts either to a list in the order of `inputs`, which is what the key
/// holds and the stage receives. The stage still validates the list's length.
#[derive(Clone, Copy, Debug)]
pub struct PerInputField {
    pub values: &'static str,
    pub inputs: &'static str,
}

impl PerInputField {
    /// The JSON schema of such a field, given that of one value. Use it in `#[schemars(schema_with)]`.
    pub fn create_schema(item: &Schema) -> Schema {
        json_schema!({"anyOf": [
            {"type": "array", "items": item},
            {"type": "object", "additionalProperties": item},
        ]})
    }
}
