//! The `translate` stage: beam search or sampling with one model or an ensemble.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use torna_nbest::Weights;
use torna_stage::{
    Context, ExternalDependencies, OutputSchema, ReportSection, ResourceClass, Stage, Type,
    ValidationError,
};

use crate::decoding::{
    DEFAULT_WEIGHTS, DecodingFields, DecodingMethod, SamplingOptions, SearchOptions,
};
use crate::pretrained::LanguageOptions;

/// Translate a text by beam search, or by sampling.
///
/// The result is a text with one line for each input line. Its part `nbest` holds all the beam's
/// hypotheses with their scores, for `rescore`. It reports `split_lines` (translated in parts), `cut_lines`
/// (split inside a sentence), `length_limited_lines`, `looping_lines`, `ignored_tag_lines` and `unknown_character_lines`.
#[derive(Deserialize, JsonSchema)]
pub struct Translate {
    #[serde(flatten)]
    fields: DecodingFields,
    #[serde(flatten)]
    languages: LanguageOptions,
    /// Draw each token at random instead of searching, as for back-translation: `{top_k: 50, top_p: 0.93, temperature: 0.7}`.
    sampling: Option<SamplingOptions>,
}

impl Stage for Translate {
    const KIND: &str = "translate";
    const VERSION: u32 = 2;
    const REPORT_SECTION: Option<ReportSection> =
        Some(ReportSection::Translation { source_field: "input" });
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Neural;
    const SHARDED: bool = true;

    fn get_output_schema(&self) -> OutputSchema {
        self.fields.get_output_schema(Type::Nbest)
    }

    fn validate(&self) -> Result<(), ValidationError> {
        torna_stage::check_weights(
            Weights::direct(self.fields.options.lenpen),
            Weights::direct(DEFAULT_WEIGHTS.lenpen),
            &self.fields.weights,
        )
    }

    fn list_implied_defaults(&self) -> Vec<(&'static str, Value)> {
        vec![("beam", json!(SearchOptions::get_default_beam(self.sampling.is_some())))]
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.fields.input);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        self.fields.run(
            cx,
            &self.languages,
            self.sampling.map_or(DecodingMethod::BeamSearch, DecodingMethod::Sampling),
        )
    }
}
