//! What a kind learns from an input. A score on those lines is optimistic, and tables say so.

use serde::{Deserialize, Serialize};

use crate::{Input, OutputSchema, RowLineage};

/// The schema property that holds the [`SelectionData`] of an input.
const PROPERTY: &str = "selection_data";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputRole {
    /// A model's weights are fitted to its lines.
    Training,
    /// A checkpoint, a hyperparameter or a candidate is chosen by its score on these lines.
    /// An input that is no corpus, such as a set of scores, stands for the texts that it was computed from.
    Selection,
}

/// A text that a stage selects on, as the graph identifies it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SelectionData {
    /// The selecting kind and its field, as in `train.valid`.
    pub parameter: String,
    origin: String,
    rows: RowLineage,
}

impl SelectionData {
    /// `name` is the reference of the text, which identifies it if `schema` has no origin.
    pub fn new(parameter: String, name: &str, schema: &OutputSchema) -> Self {
        let origin = schema.origin.as_deref().unwrap_or(name).into();
        Self { parameter, origin, rows: schema.rows.clone() }
    }

    /// Records in the `schema` of an input what its producer and that stage's ancestors select on.
    pub fn add_to_schema(data: &[Self], schema: OutputSchema) -> OutputSchema {
        schema.with_property(PROPERTY, data)
    }

    /// What the stages upstream of `input` select on. It is in no key unless a stage declares it.
    pub fn list_upstream<T>(input: &Input<T>) -> Vec<Self> {
        input.get_schema().get_property(PROPERTY).unwrap_or_default()
    }

    /// Whether `text` is this text, or one of the two is the whole that the other was taken from.
    pub fn overlaps<T>(&self, text: &Input<T>) -> bool {
        let schema = text.get_schema();
        let has_whole_text = [&self.rows, &schema.rows].contains(&&RowLineage::Unknown);
        schema.origin.as_deref().unwrap_or(text.get_name()) == self.origin
            && (has_whole_text || self.rows == schema.rows)
    }
}
