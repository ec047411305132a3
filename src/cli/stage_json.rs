//! The `--json` output that `run`, `plan` and `status` share.

use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::executor::iterate_warnings;
use crate::fingerprint::experiment::Experiment;
use crate::graph::NodeIndex;

pub fn convert_stage_to_json(experiment: &Experiment, node: NodeIndex, status: &str) -> Json {
    let (instance, cache_status) = (&experiment.graph[node], experiment.get_cache_status(node));
    let entry = cache_status.entry();
    let provenance = entry.map(|entry| &entry.manifest.provenance);
    json!({
        "id": instance.id,
        "kind": instance.kind().name,
        "status": status,
        "seconds": provenance.map_or(0.0, |provenance| provenance.seconds),
        "metrics": provenance.map(|provenance| provenance.metrics.clone()).unwrap_or_default(),
        "warnings": entry.into_iter().flat_map(|entry| iterate_warnings(entry)).collect_vec(),
        "key": cache_status.get_key(),
    })
}

pub fn format_stages_json(stages: impl IntoIterator<Item = Json>) -> String {
    format!("{}\n", json!({"stages": Json::from_iter(stages)}))
}
