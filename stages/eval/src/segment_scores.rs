//! The columns of `compare` that are means of per-line scores from other stages, such as COMET's.

use anyhow::{Result, anyhow, ensure};
use foldhash::HashMap;
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_metrics::MetricName;
use torna_stage::artifact::{Scores, Text};
use torna_stage::{Gathered, Input, Member, ValidationError};
use torna_text::Reader;

use crate::systems::Systems;

#[derive(Deserialize, JsonSchema)]
pub struct SegmentScores {
    /// More columns, by name, each the mean of one number a line: `{COMET: quality.scores@seed=*}`. Write each
    /// with the labels and gathered axes of `systems`. They get intervals and tests like any metric.
    segment_scores: Option<IndexMap<String, Gathered<Scores>>>,
    /// The names in `segment_scores` for which a lower score is better, as for MetricX.
    #[serde(default)]
    lower_is_better: Vec<String>,
}

impl SegmentScores {
    fn iter_columns(&self) -> impl Iterator<Item = (&String, &Gathered<Scores>)> {
        self.segment_scores.iter().flatten()
    }

    pub fn iter_names(&self) -> impl Iterator<Item = &String> {
        self.iter_columns().map(|(name, _)| name)
    }

    pub fn is_lower_better(&self, name: &String) -> bool {
        self.lower_is_better.contains(name)
    }

    pub fn validate(
        &self,
        systems: &Systems,
        metrics: &[MetricName],
    ) -> Result<(), ValidationError> {
        if let Some(name) =
            self.lower_is_better.iter().find(|name| !self.iter_names().contains(name))
        {
            let message = format!("`{name}` is not a name in `segment_scores`");
            return Err(ValidationError::new("lower_is_better", message));
        }
        for (name, members) in self.iter_columns() {
            let field = format!("segment_scores.{name}");
            if metrics.iter().any(|metric| metric.get_key().eq_ignore_ascii_case(name)) {
                let message = format!("`{name}` is also one of `metrics`");
                return Err(ValidationError::new(field, message).with_help("rename this column"));
            }
            let mut outputs_by_index = HashMap::default();
            for run in systems.rows.iter().flat_map(|system| &system.runs) {
                let index = find_scores_index(systems, run, &field, members)?;
                ValidationError::check_aligned(&field, &run.input, &members[index].input)?;
                let output = run.input.get_name();
                if let Some(other) = outputs_by_index.insert(index, output)
                    && other != output
                {
                    let scores = members[index].input.get_name();
                    let message = format!("`{scores}` would score both `{other}` and `{output}`");
                    return Err(ValidationError::new(field, message).with_help(MATCHING_HELP));
                }
            }
        }
        Ok(())
    }

    /// The scores of `run` in each column.
    pub fn find_inputs(
        &self,
        systems: &Systems,
        run: &Member<Text>,
    ) -> Result<Vec<&Input<Scores>>, ValidationError> {
        let inputs = self.iter_columns().map(|(name, members)| {
            let field = format!("segment_scores.{name}");
            Ok(&members[find_scores_index(systems, run, &field, members)?].input)
        });
        inputs.collect()
    }
}

const MATCHING_HELP: &str = "give each system its own scores: gather the axes that `systems` gathers, or write a mapping with its labels";

fn find_scores_index(
    systems: &Systems,
    run: &Member<Text>,
    field: &str,
    members: &[Member<Scores>],
) -> Result<usize, ValidationError> {
    systems.find_unique_match(run, field, members).map_err(|error| error.with_help(MATCHING_HELP))
}

pub fn read_scores(input: &Input<Scores>) -> Result<Vec<f64>> {
    let name = input.get_name();
    let lines = Reader::open(input.get_path())?.named(format!("`{name}`")).lines();
    let scores = lines.zip(1u64..).map(|(line, line_number)| {
        let line = line?;
        line.trim().parse().ok().filter(|score: &f64| score.is_finite()).ok_or_else(|| {
            anyhow!("`{name}`, line {line_number}: `{line:.40}` is not a finite number. Each line needs one, such as 0.85")
        })
    });
    scores.collect()
}

pub fn check_score_count(input: &Input<Scores>, scores: &[f64], line_count: usize) -> Result<()> {
    ensure!(
        scores.len() == line_count,
        "the line counts differ: `{}` has {} and its translation has {line_count}. Each line needs one score",
        input.get_name(),
        scores.len()
    );
    Ok(())
}
