//! The `score` stage: one translation against its references.
//! Its result is a small JSON file, and its scores are also the stage's metrics.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use torna_metrics::MetricName;
use torna_stage::artifact::Text;
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, ReportSection, Stage, Type, ValidationError,
};

use crate::scoring::{Scoring, declare_tags, read_segments};

/// Score a translation with BLEU, chrF and TER, exactly as sacreBLEU does.
///
/// It sees the raw text, without any tag. The result is `scores.json`, with each score's signature, which names the
/// tokenisation. The metric `placeholders` is the percentage of lines whose format strings, tags, numbers and URLs
/// equal the reference's. The scores are also the stage's metrics, under the names in `metrics`.
#[derive(Deserialize, JsonSchema)]
pub struct Score {
    /// The translation.
    input: Input<Text>,
    /// Its reference, or a list of several.
    #[schemars(length(min = 1))]
    reference: Vec<Input<Text>>,
    /// Which metrics to compute.
    #[serde(default = "MetricName::list_defaults")]
    #[schemars(length(min = 1))]
    metrics: Vec<MetricName>,
    #[serde(flatten)]
    scoring: Scoring,
}

impl Stage for Score {
    const KIND: &str = "score";
    const VERSION: u32 = 2;
    const REPORT_SECTION: Option<ReportSection> = Some(ReportSection::Scores);

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::file(Type::Table).with_file_name("scores.json")
    }

    fn validate(&self) -> Result<(), ValidationError> {
        self.scoring.validate()?;
        self.reference.iter().try_for_each(|reference| {
            ValidationError::check_aligned("reference", &self.input, reference)
        })
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        declare_tags("reference", &self.reference, dependencies);
        self.scoring.declare_dependencies(&self.metrics, dependencies)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let references: Vec<_> = self.reference.iter().map(read_segments).collect::<Result<_>>()?;
        let scorer = self.scoring.build_scorer(&self.metrics, &references, cx)?;
        let references = scorer.prepare_references(references)?;
        let statistics = scorer.compute_statistics(&read_segments(&self.input)?, &references)?;
        let scores = scorer.compute_scores(&statistics.compute_totals(), self.reference.len(), "");
        for score in &scores {
            cx.record_metric(&score.metric.get_key(), score.score);
        }
        cx.set_summary(
            scores
                .iter()
                .map(|score| format!("{} {:.2}", score.name, score.score))
                .collect::<Vec<_>>()
                .join("  "),
        );
        let result = json!({"version": 1, "lines": statistics.get_line_count(), "scores": scores});
        Ok(std::fs::write(cx.get_output_path(), format!("{result:#}\n"))?)
    }
}
