//! The scores that a run record keeps: the metrics of the kinds that declare a section of scores.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use torna_stage::ReportSection;

use crate::fingerprint::experiment::Experiment;
use crate::graph::NodeIndex;

const HEADLINE_METRIC_COUNT: usize = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct RecordedScore {
    pub stage: String,
    /// The row's label, if the stage scores several systems.
    pub system: Option<String>,
    pub metric: String,
    pub value: f64,
}

pub fn list_scores(experiment: &Experiment, nodes: &[NodeIndex]) -> Vec<RecordedScore> {
    let mut scores = Vec::new();
    for &node in nodes {
        let instance = &experiment.graph[node];
        let has_scores = matches!(
            instance.kind().report_section,
            Some(ReportSection::Scores | ReportSection::Comparison)
        );
        let Some(entry) = experiment.get_cache_status(node).entry().filter(|_| has_scores) else {
            continue;
        };
        for (metric, value) in &entry.manifest.provenance.metrics {
            let values = match value {
                Json::Object(systems) => {
                    systems.iter().map(|(system, value)| (Some(system), value)).collect()
                }
                value => vec![(None, value)],
            };
            scores.extend(values.into_iter().filter_map(|(system, value)| {
                Some(RecordedScore {
                    stage: instance.id.clone(),
                    system: system.cloned(),
                    metric: metric.clone(),
                    value: value.as_f64()?,
                })
            }));
        }
    }
    scores
}

/// Such as `bleu 29.10..31.25, chrf 55.02..57.40`: the range of the first metrics over the last
/// table's systems, or else over the instances of the last stage that scores.
pub fn format_headline(scores: &[RecordedScore]) -> String {
    let get_stage_name = |score: &RecordedScore| score.stage.split('@').next().map(String::from);
    let last = scores.iter().rfind(|score| score.system.is_some()).or(scores.last());
    let stage_name = last.and_then(get_stage_name);
    let mut ranges: IndexMap<&str, (f64, f64)> = IndexMap::new();
    for score in scores.iter().filter(|score| get_stage_name(score) == stage_name) {
        let (min, max) = ranges.entry(&score.metric).or_insert((score.value, score.value));
        (*min, *max) = (min.min(score.value), max.max(score.value));
    }
    let format_range = |(metric, (min, max)): (&str, (f64, f64))| {
        format!(
            "{metric} {}",
            [min, max].iter().map(|value| format!("{value:.2}")).dedup().join("..")
        )
    };
    ranges.into_iter().take(HEADLINE_METRIC_COUNT).map(format_range).join(", ")
}
