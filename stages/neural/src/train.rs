//! The `train` stage: an encoder-decoder Transformer from a parallel corpus.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::artifact::{Model, Parallel};
use torna_stage::{
    Context, ExternalDependencies, Input, InputRole, OutputSchema, ReportSection, ResourceClass,
    Stage, ValidationError,
};

use crate::checkpoint_metric::CheckpointMetric;
use crate::model_directory::Task;
use crate::pretrained::LanguageOptions;
use crate::training::{TrainingJob, TrainingOptions};

/// Train a translation model.
///
/// The result is a directory with the weights, their configuration, the vocabulary, the learning curve, and
/// metadata about the training text. A tag from `concat` is one reserved symbol in a source, and is removed from a target.
/// It reports `tokens_per_second`: target tokens, over the time spent in steps.
#[derive(Deserialize, JsonSchema)]
pub struct Train {
    /// The pairs to learn from.
    input: Input<Parallel>,
    /// Pairs to validate on. The snapshot that does best on them becomes the model.
    valid: Option<Input<Parallel>>,
    /// Learn to translate the target side into the source side, for back-translation or as a channel model.
    #[serde(default)]
    reverse: bool,
    /// A model to start from, for fine-tuning.
    init: Option<Input<Model>>,
    /// What makes a snapshot the best on `valid`, for the result and for `patience`.
    #[serde(default)]
    best_checkpoint_metric: CheckpointMetric,
    #[serde(flatten)]
    languages: LanguageOptions,
    /// To tune a published model on several directions: the languages of the lines that `concat` gave each tag, as in
    /// `{<arg>: {target_language: arg_Latn}}`. The model reads the codes, and not these tags.
    #[serde(default)]
    languages_by_tag: IndexMap<String, LanguageOptions>,
    #[serde(flatten)]
    settings: TrainingOptions,
}

impl Train {
    fn get_job(&self) -> TrainingJob<'_, Parallel, Model> {
        TrainingJob {
            task: Task::Translation,
            input: &self.input,
            valid: self.valid.as_ref(),
            reverse: self.reverse,
            init: self.init.as_ref(),
            languages: Some((&self.languages, &self.languages_by_tag)),
            checkpoint_metric: self.best_checkpoint_metric,
            settings: &self.settings,
        }
    }
}

impl Stage for Train {
    const KIND: &str = "train";
    const VERSION: u32 = 1;
    const REPORT_SECTION: Option<ReportSection> = Some(ReportSection::LearningCurve);
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Neural;
    const INPUT_ROLES: &[(&str, InputRole)] =
        &[("input", InputRole::Training), ("valid", InputRole::Selection)];

    fn get_output_schema(&self) -> OutputSchema {
        self.get_job().get_output_schema()
    }

    fn validate(&self) -> Result<(), ValidationError> {
        self.get_job().validate()
    }

    fn list_implied_defaults(&self) -> Vec<(&'static str, serde_json::Value)> {
        self.get_job().list_implied_defaults()
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> anyhow::Result<()> {
        self.get_job().declare_dependencies(dependencies);
        Ok(())
    }

    fn run(&self, cx: &Context) -> anyhow::Result<()> {
        self.get_job().run(cx)
    }
}
