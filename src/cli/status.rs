//! `torna status`: the state of each stage, read from the cache and the work directories.
//! It only probes locks, so it works while a run is in progress.

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;

use super::stage_json::{convert_stage_to_json, format_stages_json};
use crate::cli::{self, SpecArgs};
use crate::executor::{CurveFiles, get_stage_state};
use crate::terminal::format;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// What to show, in place of the spec's targets: STAGE[@AXIS=VALUE]...
    #[arg(value_name = "REF")]
    references: Vec<String>,
    /// Print each stage's state as one JSON object
    #[arg(long)]
    json: bool,
    /// Print the trainings' event directories, for `tensorboard --logdir_spec`
    #[arg(long, conflicts_with = "json")]
    tensorboard: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (experiment, needed) = args.spec.lookup_experiment(&args.references)?;
    if args.tensorboard {
        let mut runs = needed.iter().filter_map(|&node| {
            let directory = CurveFiles::locate(&experiment, node)?.tensorboard_directory?;
            // These are the separators of `--logdir_spec`, which has no escapes.
            let name = experiment.graph[node].id.replace([',', ':'], "_");
            Some(format!("{name}:{}", directory.display()))
        });
        return cli::print(format!("{}\n", runs.join(",")));
    }
    let states = needed.into_iter().map(|node| (node, get_stage_state(&experiment, node)));
    if args.json {
        return cli::print(format_stages_json(states.map(|(node, (state, detail))| {
            let mut stage = convert_stage_to_json(&experiment, node, state);
            stage["detail"] = json!(detail);
            if let Some(files) = CurveFiles::locate(&experiment, node) {
                stage["curve"] = files.read_points().unwrap_or_default();
            }
            stage
        })));
    }
    let rows: Vec<_> = states
        .map(|(node, (state, detail))| [state.into(), experiment.graph[node].id.clone(), detail])
        .collect();
    cli::print(format::table(&rows))
}
