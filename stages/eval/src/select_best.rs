//! The `select_best` stage: a copy of the candidate with the best score.
//! The copy has the winner's bytes, so its consumers have the keys that the winner's would have.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_metrics::{MetricName, Score};
use torna_stage::artifact::Any;
use torna_stage::{
    Context, Gathered, InputRole, Member, OutputSchema, Stage, Type, ValidationError,
};
use torna_text::Reader;

use crate::significance::compute_mean;

/// Pick the candidate with the best score, such as a sweep's best model on dev data.
///
/// The result is the winner's, with its parts, and stands wherever that could. A tie goes to the first candidate.
/// The stage's metrics name the winner and give each candidate's score.
#[derive(Deserialize, JsonSchema)]
pub struct SelectBest {
    /// Results of one type: a reference that gathers axes, as in `model@lr=*`, a list, or a mapping of labels to references.
    candidates: Gathered<Any>,
    /// Their `score` stages, or files of one number a line, whose mean is taken. They are matched to the candidates by
    /// axis values and labels, or in order in a list. An axis that only they gather, such as a dev set, is averaged over.
    scores: Gathered<Any>,
    /// The metric that decides. The highest score wins, or the lowest for `ter`. If unset, the first that the scores have.
    metric: Option<MetricName>,
}

#[derive(Deserialize)]
struct ScoreFile {
    scores: Vec<Score>,
}

impl SelectBest {
    fn merge_candidate_schemas(&self) -> Result<OutputSchema, ValidationError> {
        let first = &self.candidates[0].input;
        self.candidates.iter().try_fold(first.get_schema().clone(), |merged, Member { input, .. }| {
            merged.merge_alternative(input.get_schema()).ok_or_else(|| {
                let message = format!(
                    "candidates must have the same type and parts, but `{}` ({}) and `{}` ({}) differ",
                    first.get_name(),
                    first.get_schema().ty,
                    input.get_name(),
                    input.get_schema().ty
                );
                ValidationError::new("candidates", message)
            })
        })
    }

    /// The label of the scores that belong with each label of the candidates.
    fn match_labels(&self) -> Result<IndexMap<Option<&str>, Option<&str>>, ValidationError> {
        let [candidates, scores] = [&self.candidates, &self.scores].map(|members| {
            members.iter().map(|member| member.label.as_deref()).unique().collect_vec()
        });
        if candidates.iter().sorted().eq(scores.iter().sorted()) {
            return Ok(candidates.into_iter().map(|label| (label, label)).collect());
        }
        if candidates.len() == scores.len() && self.scores.iter().all(is_list_item) {
            return Ok(candidates.into_iter().zip(scores).collect());
        }
        Err(ValidationError::new("scores", "`scores` does not match `candidates`")
            .with_help("give both as lists of one length, or as mappings with the same labels"))
    }

    /// For each candidate, its scores.
    fn match_scores(&self) -> Result<Vec<Vec<&Member<Any>>>, ValidationError> {
        let labels = self.match_labels()?;
        let find_scores = |candidate: &Member<Any>| {
            let is_match = |score: &&Member<Any>| {
                score.label.as_deref() == labels[&candidate.label.as_deref()]
                    && candidate
                        .axes
                        .iter()
                        .all(|(axis, value)| score.axes.get(axis) == Some(value))
            };
            let scores = self.scores.iter().filter(is_match).collect_vec();
            if scores.is_empty() {
                let name = candidate.input.get_name();
                let gathers = candidate.axes.keys().map(|axis| format!("@{axis}=*")).join("");
                return Err(ValidationError::new(
                    "scores",
                    format!("no score has the axis values of `{name}`"),
                )
                .with_help(format!("gather `{gathers}` in `scores` too")));
            }
            Ok(scores)
        };
        self.candidates.iter().map(find_scores).collect()
    }

    fn copy_result(winner: &Member<Any>, cx: &Context) -> Result<()> {
        let (source, schema) = (winner.input.get_path(), winner.input.get_schema());
        let mut destination = cx.get_output_path();
        // See `PASSTHROUGH_FIELD`.
        if !schema.is_directory() && !schema.parts.is_empty() {
            destination.pop();
        }
        torna_cache::copy_tree(source, &destination)
    }
}

impl Stage for SelectBest {
    const KIND: &str = "select_best";
    const VERSION: u32 = 1;
    const INPUT_ROLES: &[(&str, InputRole)] = &[("scores", InputRole::Selection)];
    const PASSTHROUGH_FIELD: Option<&str> = Some("candidates");

    fn get_output_schema(&self) -> OutputSchema {
        self.merge_candidate_schemas().expect("`validate` has merged the schemas")
    }

    fn validate(&self) -> Result<(), ValidationError> {
        self.merge_candidate_schemas()?;
        for Member { input, .. } in self.scores.iter() {
            let schema = input.get_schema();
            let has_numbers =
                matches!(schema.ty, Type::Table | Type::Scores | Type::Text | Type::Untyped);
            if schema.is_directory() || !has_numbers {
                let message = format!(
                    "`scores` takes `score` stages or files of numbers, but `{}` is {}",
                    input.get_name(),
                    if schema.ty == Type::Table {
                        "a table of several systems".into()
                    } else {
                        schema.ty.to_string()
                    }
                );
                return Err(ValidationError::new("scores", message)
                    .with_help("name a `score` stage, or a part that holds one number a line"));
            }
        }
        self.match_scores().map(drop)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let mut metric = self.metric;
        let mut values = Vec::new();
        for scores in self.match_scores()? {
            let read_value = |Member { input, .. }: &Member<Any>| {
                match input.get_schema().ty {
                    Type::Table => read_metric(input.get_path(), &mut metric),
                    _ => read_mean(input.get_path()),
                }
                .with_context(|| format!("cannot use `{}` as a score", input.get_name()))
            };
            values.push(compute_mean(
                &scores.into_iter().map(read_value).collect::<Result<Vec<_>>>()?,
            ));
        }
        let get_merit =
            |index: usize| metric.map_or(values[index], |metric| metric.merit(values[index]));
        let best_index = (1..values.len())
            .fold(0, |best, index| if get_merit(index) > get_merit(best) { index } else { best });
        Self::copy_result(&self.candidates[best_index], cx)?;

        let labels = self.candidates.iter().map(format_label).collect_vec();
        let metric_name = metric.map_or("score".into(), MetricName::get_key);
        cx.record_metric("winner", &labels[best_index]);
        cx.record_metric(&metric_name, labels.iter().zip(&values).collect::<IndexMap<_, _>>());
        cx.set_summary(format!(
            "{} is the best of {}, with {metric_name} {:.2}",
            labels[best_index],
            labels.len(),
            values[best_index]
        ));
        Ok(())
    }
}

/// Whether its label is absent, or is the reference itself, as in a list.
fn is_list_item(member: &Member<Any>) -> bool {
    let get_stage_name = |reference: &str| reference.split(['.', '@']).next().map(String::from);
    (member.label.as_deref())
        .is_none_or(|label| get_stage_name(label) == get_stage_name(member.input.get_name()))
}

/// Such as `small@lr=0.001`.
fn format_label(member: &Member<Any>) -> String {
    let axes = member.axes.iter().map(|(axis, value)| format!("{axis}={value}"));
    let label = member.label.iter().cloned().chain(axes).join("@");
    if label.is_empty() { "the candidate".into() } else { label }
}

/// Reads `metric` from a `score` stage's result. If it is unset, it becomes the first one there.
fn read_metric(path: &Path, metric: &mut Option<MetricName>) -> Result<f64> {
    let ScoreFile { scores } = serde_json::from_slice(&std::fs::read(path)?)?;
    let metric = *metric.get_or_insert(scores.first().context("it has no score")?.metric);
    let score = scores.iter().find(|score| score.metric == metric).with_context(|| {
        let available = scores.iter().map(|score| score.metric.get_key()).join(", ");
        format!("it has {available}; add `{}` to its `metrics`", metric.get_key())
    })?;
    Ok(score.score)
}

fn read_mean(path: &Path) -> Result<f64> {
    let (mut sum, mut line_count) = (0.0, 0_u64);
    for line in Reader::open(path)?.lines() {
        line_count += 1;
        let number = line?.trim().parse::<f64>().ok().filter(|number| number.is_finite());
        sum += number.with_context(|| format!("line {line_count} is not a finite number"))?;
    }
    ensure!(line_count > 0, "it is empty");
    Ok(sum / line_count as f64)
}
