//! What the stages that score text share: their metric options, dependencies and input reading.
//! `score`, `compare` and `tune` each flatten [`Scoring`] into their parameters.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_metrics::{Mecab, MetricName, Scorer, Segments, Settings};
use torna_stage::artifact::{Any, Text};
use torna_stage::{Context, ExternalDependencies, Input, ValidationError};
use torna_text::Reader;

#[derive(Deserialize, JsonSchema)]
pub struct Scoring {
    #[serde(flatten)]
    pub settings: Settings,
    /// A SentencePiece `.model` file, brought in by `file` or `download`. It turns BLEU into spBLEU.
    pub spm_model: Option<Input<Any>>,
}

impl Scoring {
    pub fn validate(&self) -> Result<(), ValidationError> {
        self.settings.check_spm(self.spm_model.is_some()).map_err(|problem| {
            ValidationError::new("tokenize", problem)
                .with_help("for spBLEU, set `spm_model` to a stage that holds the model file")
        })
    }

    /// Puts MeCab and its dictionary in the key, if `metrics` need them.
    pub fn declare_dependencies(
        &self,
        metrics: &[MetricName],
        dependencies: &mut ExternalDependencies,
    ) -> Result<()> {
        if let Some(language) = self.settings.get_mecab_language(metrics) {
            let mecab = Mecab::locate(language)
                .map_err(|error| ValidationError::new("tokenize", format!("{error:#}")))?;
            dependencies.add_value("tokenize", mecab.format_signature());
            dependencies.add_file("tokenize", &mecab.program_path)?;
            dependencies.add_file("tokenize", &mecab.dictionary_directory)?;
        }
        Ok(())
    }

    /// A scorer whose `auto` settings are resolved from `references`. Its warnings go to `cx`.
    pub fn build_scorer<'a>(
        &self,
        metrics: &[MetricName],
        references: impl IntoIterator<Item = &'a Segments>,
        cx: &Context,
    ) -> Result<Scorer> {
        let spm_model = self.spm_model.as_ref().map(Input::get_path);
        let scorer = Scorer::new(metrics, &self.settings, spm_model, references)?;
        scorer.get_warnings().iter().for_each(|warning| cx.record_warning(warning));
        Ok(scorer)
    }
}

/// Reads `text` without its tags. Errors name its stage, not its path in the cache.
pub fn read_segments(text: &Input<Text>) -> Result<Segments> {
    let reader = Reader::open(text.get_path())?.named(format!("`{}`", text.get_name()));
    Segments::read(reader, text.get_side_tags()[0])
}

/// Puts the tags of each of the `inputs` of `field` in the key, since they are removed before scoring.
pub fn declare_tags<'a, T: 'a>(
    field: &str,
    inputs: impl IntoIterator<Item = &'a Input<T>>,
    dependencies: &mut ExternalDependencies,
) {
    for (index, input) in inputs.into_iter().enumerate() {
        dependencies.add_tags(&format!("{field}[{index}]"), input);
    }
}
