//! The `train_lm` stage: a decoder-only Transformer from a text.

use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::artifact::{LanguageModel, Text};
use torna_stage::{
    Context, ExternalDependencies, Input, InputRole, OutputSchema, ReportSection, ResourceClass,
    Stage, ValidationError,
};

use crate::model_directory::Task;
use crate::training::{TrainingJob, TrainingOptions};

/// Train a language model, one line at a time.
///
/// It has the decoder of its `arch`, and gives the same directory and metrics as `train`.
#[derive(Deserialize, JsonSchema)]
pub struct TrainLm {
    /// The text to learn from.
    input: Input<Text>,
    /// A text to validate on. The snapshot that does best on it becomes the model.
    valid: Option<Input<Text>>,
    /// A language model to start from, for fine-tuning.
    init: Option<Input<LanguageModel>>,
    #[serde(flatten)]
    settings: TrainingOptions,
}

impl TrainLm {
    fn get_job(&self) -> TrainingJob<'_, Text, LanguageModel> {
        TrainingJob {
            task: Task::LanguageModeling,
            input: &self.input,
            valid: self.valid.as_ref(),
            reverse: false,
            init: self.init.as_ref(),
            languages: None,
            checkpoint_metric: Default::default(),
            settings: &self.settings,
        }
    }
}

impl Stage for TrainLm {
    const KIND: &str = "train_lm";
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
