//! `torna plan`: says what would run and why, with the time that it took last.
//! It runs nothing, downloads nothing and changes no result.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::json;

use super::stage_json::{convert_stage_to_json, format_stages_json};
use crate::cli::{self, SpecArgs};
use crate::fingerprint::dirty_reason::DirtyReason;
use crate::fingerprint::experiment::{CacheStatus, Experiment};
use crate::graph::NodeIndex;
use crate::terminal::format;
use crate::tracking::history::{History, LastResult, read_history};
use crate::tracking::links::ResultLinks;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// What to plan for, in place of the spec's targets: STAGE[@AXIS=VALUE]...
    #[arg(value_name = "REF")]
    references: Vec<String>,
    /// Plan as if this stage were to run again
    #[arg(long, value_name = "REF")]
    force: Vec<String>,
    /// Print each stage's status and reason as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut experiment = args.spec.load_experiment(&args.references)?;
    let (forced, needed) = experiment.graph.select_forced(&args.force)?;
    experiment.declare_dependencies(&needed)?;
    experiment.force_nodes(&forced)?;
    experiment.lookup_nodes(&needed)?;
    let (links, history) = (ResultLinks::read(&experiment.name), read_history(&mut experiment));
    let (mut stages, mut rows, mut first_with_key) = (Vec::new(), Vec::new(), HashMap::new());
    for node in needed {
        let last = find_last_result(&experiment, node, &links, &history);
        let mut reason =
            DirtyReason::compute(&mut experiment, node, last.map(|last| last.key)).to_string();
        let status = match experiment.get_cache_status(node) {
            CacheStatus::Stored(_) => "cached",
            CacheStatus::Missing { key, .. } => {
                let first = *first_with_key.entry(*key).or_insert(node);
                if first != node {
                    reason += &format!("; it shares one run with {}", experiment.graph[first].id);
                } else if experiment.cache.get_work_directory(*key).has_saved_state() {
                    reason += "; it resumes unfinished work";
                }
                "will_run"
            }
            CacheStatus::NotFetched(_) => "will_run",
            CacheStatus::Waiting(_) | CacheStatus::Unchecked => "may_run",
        };
        let seconds = last.map(|last| last.seconds);
        let mut stage = convert_stage_to_json(&experiment, node, status);
        (stage["seconds"], stage["reason"]) = (json!(seconds), json!(reason));
        stages.push(stage);
        reason.extend(
            seconds.map(|seconds| format!(" (took {} last time)", format::duration(seconds))),
        );
        rows.push([
            status.replace('_', " "),
            experiment.graph[node].id.clone(),
            if status == "cached" { String::new() } else { reason },
        ]);
    }
    if args.json {
        return cli::print(format_stages_json(stages));
    }
    cli::print(format::table(&rows))?;
    let statuses = rows.iter().map(|[status, ..]| status.as_str());
    tracing::info!("{}", super::format_status_counts(statuses, &["will run", "may run", "cached"]));
    Ok(())
}

/// The instance's current result, or else the one that it is linked to, or else the last one in `history`.
fn find_last_result(
    experiment: &Experiment,
    node: NodeIndex,
    links: &ResultLinks,
    history: &History,
) -> Option<LastResult> {
    let find_by_name = |name: &str| {
        let linked =
            links.get_key(name).and_then(|key| experiment.cache.read_entry(key).into_entry());
        linked.as_ref().map(LastResult::from).or_else(|| history.get(name).copied())
    };
    (experiment.get_cache_status(node).entry().map(|entry| LastResult::from(&**entry)))
        .or_else(|| find_by_name(&experiment.graph.get_result_name(node)))
        .or_else(|| find_by_name(&experiment.graph[node].id))
}
