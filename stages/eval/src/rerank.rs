//! The `rerank` stage: selects one hypothesis a line from a rescored n-best list.
//! It runs no model, so a grid of weights costs only a read of the list each.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_nbest::{self as nbest, Weights};
use torna_stage::{Context, Input, OutputSchema, ReportSection, Stage, ValidationError, artifact};
use torna_text::Writer;

/// Pick each line's best hypothesis from a rescored n-best list, with no inference.
///
/// Hypotheses are ranked by (D + (t/s)(channel_weight * C + lm_weight * L)) / t^lenpen, where D, C and L are the
/// log-probabilities of the direct, channel and language models, and t and s the target and source lengths.
/// Zero weights give the ranking of plain beam search.
#[derive(Deserialize, JsonSchema)]
pub struct Rerank {
    /// The result of `rescore`.
    input: Input<artifact::Rescored>,
    /// The result of `tune`, in place of the three numbers below.
    weights: Option<Input<artifact::Weights>>,
    /// The length penalty; higher favours longer output.
    #[serde(default = "get_default_lenpen")]
    #[schemars(range(min = -10, max = 10))]
    lenpen: f64,
    /// The weight of the channel model.
    #[serde(default)]
    #[schemars(range(min = 0))]
    channel_weight: f64,
    /// The weight of the language model.
    #[serde(default)]
    #[schemars(range(min = 0))]
    lm_weight: f64,
}

fn get_default_lenpen() -> f64 {
    1.0
}

impl Rerank {
    fn get_explicit_weights(&self) -> Weights {
        Weights {
            lenpen: self.lenpen,
            channel_weight: self.channel_weight,
            lm_weight: self.lm_weight,
        }
    }
}

impl Stage for Rerank {
    const KIND: &str = "rerank";
    const VERSION: u32 = 1;
    const REPORT_SECTION: Option<ReportSection> =
        Some(ReportSection::Reranking { nbest_field: "input" });

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::text().with_rows_of(&self.input)
    }

    fn validate(&self) -> Result<(), ValidationError> {
        torna_stage::check_weights(
            self.get_explicit_weights(),
            Weights::direct(get_default_lenpen()),
            &self.weights,
        )
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let weights = torna_stage::resolve_weights(self.get_explicit_weights(), &self.weights)?;
        let mut output = Writer::create(cx.get_output_path())?;
        let mut changed_count = 0u64;
        for entry in nbest::read(self.input.get_path())? {
            cx.check_stop()?;
            let entry = entry?;
            // A single hypothesis, such as that of a blank line, needs no scores.
            if let [first, _, ..] = &entry.hypotheses[..] {
                for (model, weight, score) in [
                    ("channel", weights.channel_weight, first.channel),
                    ("lm", weights.lm_weight, first.lm),
                ] {
                    ensure!(
                        weight == 0.0 || score.is_some(),
                        "`{model}_weight` is {weight}, but `{}` was rescored with no `{model}` model; add one, or set the weight to 0",
                        self.input.get_name()
                    );
                }
            }
            let best_index = entry.best(&weights);
            changed_count += u64::from(best_index.is_some_and(|index| index > 0));
            output.write_line(best_index.map_or("", |index| &entry.hypotheses[index].text))?;
        }
        cx.record_metric("lines", output.finish()?);
        cx.record_metric("changed", changed_count);
        Ok(())
    }
}
