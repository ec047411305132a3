//! The `noisy_channel` stage: beam search whose candidates a channel model and a language model rerank.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use torna_stage::artifact::{LanguageModel, Model};
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, ReportSection, ResourceClass, Stage, Type,
    ValidationError,
};

use crate::decoding::{
    ChannelOptions, DEFAULT_WEIGHTS, DecodingFields, DecodingMethod, SearchOptions,
};
use crate::direction::Direction;

/// Raised whenever the search without `exact` would give other bytes.
const APPROXIMATION_VERSION: &str = "1";

/// Translate a text by beam search, reranking its candidates with a channel model and a language model.
///
/// A hypothesis of t tokens, for a source of s, scores `(D + (t/s)(channel_weight * C + lm_weight * L)) / t^lenpen`,
/// where D, C and L are the three models' exact log-probabilities. The three must share one vocabulary.
/// The result is a text; its part `nbest` holds the beam's hypotheses with all three scores. It reports the
/// same metrics as `translate`.
#[derive(Deserialize, JsonSchema)]
pub struct NoisyChannel {
    #[serde(flatten)]
    fields: DecodingFields,
    /// A model of the opposite direction, trained with `reverse: true`.
    channel: Input<Model>,
    /// A language model of the target language.
    lm: Input<LanguageModel>,
    #[serde(flatten)]
    options: ChannelOptions,
}

impl Stage for NoisyChannel {
    const KIND: &str = "noisy_channel";
    const VERSION: u32 = 2;
    const REPORT_SECTION: Option<ReportSection> =
        Some(ReportSection::Translation { source_field: "input" });
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Neural;
    const SHARDED: bool = true;

    fn get_output_schema(&self) -> OutputSchema {
        self.fields.get_output_schema(Type::Rescored)
    }

    fn validate(&self) -> Result<(), ValidationError> {
        for model in self.fields.model.iter() {
            Direction::from_input(model).validate_rerankers(Some(&self.channel), Some(&self.lm))?;
        }
        let weights = self.options.get_weights(self.fields.options.lenpen);
        torna_stage::check_weights(weights, DEFAULT_WEIGHTS, &self.fields.weights)
    }

    fn list_implied_defaults(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("beam", json!(SearchOptions::get_default_beam(false))),
            // The exact search keeps the keys that it was released with, and a dependency marks the other.
            ("exact", json!(true)),
            ("candidates", json!(self.fields.options.get_default_candidates())),
        ]
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.fields.input);
        if !self.options.exact {
            dependencies.add_value("approximate search", APPROXIMATION_VERSION);
        }
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let (channel, lm) = (self.channel.get_path(), self.lm.get_path());
        self.fields.run(
            cx,
            &Default::default(),
            DecodingMethod::NoisyChannel { channel, lm, options: self.options },
        )
    }
}
