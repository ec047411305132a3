//! Checks that a channel model and a language model fit the direct model's direction: from the graph
//! where it shows the texts that they are trained on, and otherwise from their stored metadata.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use torna_stage::artifact::{LanguageModel, Model};
use torna_stage::{Input, OutputSchema, ValidationError};

use crate::language_profile::LanguageProfile;
use crate::model_metadata::ModelMetadata;

const DIRECTION_PROPERTY: &str = "direction";
pub const CHANNEL_HELP: &str = "`channel` must translate the target language into the source language: train it with `reverse: true`";
pub const LM_HELP: &str = "train `lm` on text in the target language";

/// The [origins](OutputSchema::origin) of a model's training texts. A language model has no source.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Direction {
    source: Option<String>,
    target: Option<String>,
}

impl Direction {
    /// The direction of a model that is trained on `corpus`, a text or a parallel corpus.
    pub fn from_corpus<T>(corpus: &Input<T>, reverse: bool) -> Self {
        let schema = corpus.get_schema();
        if !corpus.is_parallel() {
            return Self { source: None, target: schema.origin.clone() };
        }
        let [source, target] = ["source", "target"].map(|side| {
            let origin = schema.parts[side].origin.clone();
            origin.or_else(|| Some(format!("{}.{side}", corpus.get_name())))
        });
        if reverse { Self { source: target, target: source } } else { Self { source, target } }
    }

    /// The direction that the producer of `input` declared, or else one that equals only itself.
    pub fn from_input<T>(input: &Input<T>) -> Self {
        input.get_schema().get_property(DIRECTION_PROPERTY).unwrap_or_else(|| {
            let name_side = |side| Some(format!("the {side} of {}", input.get_name()));
            Self { source: name_side("source"), target: name_side("target") }
        })
    }

    pub fn add_to_schema(&self, schema: OutputSchema) -> OutputSchema {
        schema.with_property(DIRECTION_PROPERTY, self)
    }

    /// Rejects a `channel` with this same direction, and an `lm` of this direction's source text.
    pub fn validate_rerankers(
        &self,
        channel: Option<&Input<Model>>,
        lm: Option<&Input<LanguageModel>>,
    ) -> Result<(), ValidationError> {
        if self.source == self.target {
            return Ok(());
        }
        if let Some(channel) = channel.filter(|channel| Self::from_input(channel) == *self) {
            let name = channel.get_name();
            let message =
                format!("`channel` (`{name}`) has the same direction as the direct model");
            return Err(ValidationError::new("channel", message).with_help(CHANNEL_HELP));
        }
        if let Some(lm) = lm.filter(|lm| Self::from_input(lm).target == self.source) {
            let name = lm.get_name();
            let message = format!("`lm` (`{name}`) is trained on the direct model's source side");
            return Err(ValidationError::new("lm", message).with_help(LM_HELP));
        }
        Ok(())
    }
}

/// Rejects a `channel` whose training text had the same direction as that of `direct`.
pub fn check_channel_direction(direct: &ModelMetadata, channel: &ModelMetadata) -> Result<()> {
    let [direct, channel] =
        [direct, channel].map(|model| [&model.source.profile, &model.target.profile]);
    ensure!(
        !LanguageProfile::is_same_direction(direct, channel),
        "`channel` was trained in the same direction as the direct model; {CHANNEL_HELP}"
    );
    Ok(())
}

/// Rejects a `channel` that can't read hypotheses, which have no tags.
pub fn check_channel_tags(channel: &ModelMetadata) -> Result<()> {
    ensure!(
        !channel.requires_tag,
        "`channel` was trained with a tag on every source line, and hypotheses have none; {CHANNEL_HELP}"
    );
    Ok(())
}

/// Rejects an `lm` whose training text was like `source` and unlike `target`.
pub fn check_lm_side(
    lm: &ModelMetadata,
    source: &LanguageProfile,
    target: &LanguageProfile,
) -> Result<()> {
    ensure!(
        !lm.target.profile.is_closer_to(source, target),
        "`lm` was trained on text in the source language; {LM_HELP}"
    );
    Ok(())
}
