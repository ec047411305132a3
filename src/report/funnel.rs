//! How many lines each corpus stage read and kept, and what each of its rules dropped.
//! Any stage with the metric `kept` has a row, as `FilterStats` gives it.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use torna_stage::dropped::DROPPED_PART;

use super::InstanceView;
use super::text::format_thousands;

#[derive(Serialize)]
pub struct FunnelStep {
    id: String,
    kind: &'static str,
    read: String,
    kept: String,
    percent: Option<f64>,
    rules: Vec<RuleStats>,
    /// The line count of each part that has a metric of its name, such as `train 900, test 100`.
    part_sizes: String,
}

/// An item of a corpus stage's detail `dropped`.
#[derive(Serialize, Deserialize)]
struct RuleStats {
    rule: String,
    count: u64,
    samples: Vec<serde_json::Value>,
}

pub fn build_steps(views: &[InstanceView]) -> Vec<FunnelStep> {
    views.iter().filter_map(build_step).collect()
}

fn build_step(view: &InstanceView) -> Option<FunnelStep> {
    let get_count = |name: &str| view.get_metric(name)?.as_u64();
    let (read, kept) = (get_count("read"), get_count("kept")?);
    let rules: Vec<RuleStats> = view.read_detail("dropped").unwrap_or_default();
    Some(FunnelStep {
        id: view.get_id().into(),
        kind: view.get_kind_name(),
        read: read.map(format_thousands).unwrap_or_default(),
        kept: format_thousands(kept),
        percent: read
            .filter(|&read| read > 0 && read >= kept)
            .map(|read| (1000.0 * kept as f64 / read as f64).round() / 10.0),
        rules: rules.into_iter().filter(|rule| rule.count > 0).collect(),
        part_sizes: (view.list_part_names())
            .filter(|part| *part != DROPPED_PART)
            .filter_map(|part| Some(format!("{part} {}", format_thousands(get_count(part)?))))
            .join(", "),
    })
}
