//! `torna run`: runs what the cache lacks, links and records the results, and prints a summary.
//! Every error that can be found without running a stage is reported before the first one starts.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde_json::json;

use super::stage_json::{convert_stage_to_json, format_stages_json};
use crate::cli::{self, EXIT_FAILURE, EXIT_INTERRUPTED, Exit, SpecArgs, SpecOptions};
use crate::executor::{Budget, DeviceChoice, Scheduler, Slurm, StageStatus, iterate_warnings};
use crate::fingerprint::experiment::{Experiment, ForcedNodes};
use crate::graph::NodeIndex;
use crate::spec::parse_bytes;
use crate::terminal::{format, layout};
use crate::tracking::links::ResultLinks;
use crate::tracking::records::{RunFlags, RunOutcome, RunRecorder, parse_run_name};
use crate::tracking::results_directory::claim_results_directory;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// What to make, in place of the spec's targets: STAGE[@AXIS=VALUE]...
    #[arg(value_name = "REF")]
    references: Vec<String>,
    /// Name this run. `torna cache gc` never removes a named run's results
    #[arg(long, value_parser = parse_run_name)]
    name: Option<String>,
    /// Run this stage again even though its result is cached
    #[arg(long, value_name = "REF")]
    force: Vec<String>,
    /// How many threads to use in all [default: every core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The total that the `resources.memory` of running stages may add up to, such as 64G [default: the machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    memory: Option<u64>,
    /// Where models run
    #[arg(long, value_enum, default_value = "auto")]
    device: DeviceChoice,
    /// Where stages run
    #[arg(long, value_enum, default_value = "local")]
    executor: Executor,
    /// The cluster's partition, account and other settings [default: slurm.yaml, if it exists]
    #[arg(long, value_name = "FILE", env = "TORNA_SLURM_SETTINGS")]
    slurm_settings: Option<PathBuf>,
    /// Print each stage's status, time, metrics and warnings as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Executor {
    Local,
    Slurm,
}

pub fn run(args: Args) -> Result<()> {
    let started = Instant::now();
    let mut experiment = args.spec.load_experiment(&args.references)?;
    let budget = Budget::new(args.threads.map(usize::from), args.memory, args.device);
    let slurm = match args.executor {
        Executor::Local => args.device.check().map(|()| None)?,
        Executor::Slurm => {
            experiment.cache.check_cross_host_locking()?;
            Some(Slurm::new(args.slurm_settings.as_deref(), args.device)?)
        }
    };
    let (forced, needed) = experiment.graph.select_forced(&args.force)?;
    experiment.fetch_dependencies(&needed)?;

    // The project's directories are created before a shared cache relaxes the umask.
    experiment.name = claim_results_directory(&args.spec.spec, &experiment.cache)?;
    experiment.start_pinning()?;
    let mut links = ResultLinks::read(&experiment.name);
    experiment.pin_keys(links.iterate_keys())?;
    links.register_root(&experiment.cache)?;
    experiment.force_nodes(&forced)?;
    // The link of an instance that this run does not need stays for as long as it is current.
    let graph = &experiment.graph;
    let has_link = |node: &NodeIndex| links.get_key(&graph.get_result_name(*node)).is_some();
    let linked = graph
        .list_with_ancestors(graph.iterate_nodes().filter(has_link).chain(needed.iter().copied()));
    experiment.lookup_nodes(&linked)?;
    let mut full_grid = FullGrid::load(&args, &experiment, &links)?;
    if !experiment.is_writable() {
        check_read_only_run(&args, &experiment, &needed)?;
    }
    let flags = RunFlags { force: args.force.clone(), ..args.spec.collect_flags(&args.references) };
    let mut recorder =
        RunRecorder::start(&mut experiment, &args.spec.spec, &needed, args.name.clone(), flags)?;
    let results = linked.iter().map(|&node| (&experiment, node));
    links.replace_links(
        &results.chain(full_grid.iter().flat_map(FullGrid::iterate_results)).collect_vec(),
    )?;

    let scheduled =
        Scheduler::run(&mut experiment, &mut links, &mut recorder, budget, slurm, &needed, &linked);
    let relinked =
        full_grid.iter_mut().try_for_each(|full_grid| full_grid.restore_links(&mut links));
    links.save_history(&mut experiment);
    let outcome = match &scheduled {
        Ok((_, true)) => RunOutcome::Interrupted,
        Ok(_) if needed.iter().all(|&node| experiment.is_stored(node)) => RunOutcome::Succeeded,
        _ => RunOutcome::Failed,
    };
    let (run_label, recorded) = if experiment.is_writable() {
        (format!("run {}", recorder.get_id()), recorder.finish(&experiment, outcome))
    } else {
        ("not recorded, as the cache is read-only".into(), Ok(()))
    };
    let statuses = needed.into_iter().zip(scheduled?.0).collect_vec();
    for (node, status) in &statuses {
        if let Some(entry) = experiment.get_cache_status(*node).entry() {
            entry.mark_used();
            // The scheduler has shown the warnings of the stages that ran.
            for warning in iterate_warnings(entry).filter(|_| matches!(status, StageStatus::Cached))
            {
                tracing::warn!("{}: {warning}", experiment.graph[*node].id);
            }
        }
    }

    let format_output = if args.json { format_json } else { format_summaries };
    let printed = cli::print(format_output(&experiment, &statuses));
    tracing::info!(
        "{} in {} ({run_label}); results are in {}",
        format_counts(&statuses),
        format::duration(started.elapsed().as_secs_f64()),
        links.get_directory().display()
    );
    recorded.and(relinked)?;
    if outcome == RunOutcome::Interrupted {
        tracing::info!("interrupted; the same command carries on from here");
        return Err(Exit(EXIT_INTERRUPTED).into());
    }
    let failed = statuses.iter().filter(|(_, status)| matches!(status, StageStatus::Failed(_)));
    let failed_ids = failed.map(|(node, _)| &experiment.graph[*node].id).take(10).collect_vec();
    if let Some(first) = failed_ids.first() {
        tracing::error!(
            "{} failed; `torna logs {} {first}` shows the whole log",
            failed_ids.iter().join(", "),
            args.spec.spec.display()
        );
        return Err(Exit(EXIT_FAILURE).into());
    }
    printed
}

/// The experiment without `--only`, which keeps the links of the results that the flag narrows current.
struct FullGrid {
    experiment: Experiment,
    /// The instances that `--only` narrows, and whose full result has a link.
    nodes: Vec<NodeIndex>,
}

impl FullGrid {
    fn load(args: &Args, narrowed: &Experiment, links: &ResultLinks) -> Result<Option<Self>> {
        // `--only` changes edges and targets, so both graphs number their nodes alike.
        let graph = &narrowed.graph;
        let is_affected = |node: &NodeIndex| {
            graph[*node].is_narrowed && links.get_key(&graph[*node].id).is_some()
        };
        let nodes = graph.iterate_nodes().filter(is_affected).collect_vec();
        if nodes.is_empty() {
            return Ok(None);
        }
        let options = SpecOptions { only: Vec::new(), ..args.spec.options.clone() };
        let spec_args = SpecArgs { spec: args.spec.spec.clone(), options };
        // A spec that is valid only when narrowed has no current full results.
        let Ok(experiment) = spec_args.load_experiment(&args.references) else {
            return Ok(None);
        };
        let mut full_grid = Self { experiment, nodes };
        full_grid.lookup_results(narrowed.forced.clone())?;
        Ok(Some(full_grid))
    }

    fn lookup_results(&mut self, forced: ForcedNodes) -> Result<()> {
        self.experiment.forced = forced;
        self.experiment
            .lookup_nodes(&self.experiment.graph.list_with_ancestors(self.nodes.iter().copied()))
    }

    fn iterate_results(&self) -> impl Iterator<Item = (&Experiment, NodeIndex)> {
        self.nodes.iter().map(|&node| (&self.experiment, node))
    }

    /// Links the results that the run has made current again.
    fn restore_links(&mut self, links: &mut ResultLinks) -> Result<()> {
        self.lookup_results(ForcedNodes::default())?;
        self.iterate_results()
            .try_for_each(|(experiment, node)| links.link_result(experiment, node))
    }
}

/// A read-only cache serves a run that has nothing to store.
fn check_read_only_run(args: &Args, experiment: &Experiment, needed: &[NodeIndex]) -> Result<()> {
    let root = experiment.cache.get_root().display();
    const ADVICE: &str = "ask its owner for write permission, or give another --cache-dir";
    if let Some(&node) = needed.iter().find(|&&node| !experiment.is_stored(node)) {
        bail!(
            "`{}` has to run, but the cache {root} is read-only; {ADVICE}",
            experiment.graph[node].id
        );
    }
    ensure!(
        args.name.is_none(),
        "--name needs a run record, but the cache {root} is read-only; {ADVICE}"
    );
    Ok(())
}

fn get_status_name(status: &StageStatus) -> &'static str {
    match status {
        StageStatus::Ran => "ran",
        StageStatus::Cached => "cached",
        StageStatus::Failed(_) => "failed",
        StageStatus::Skipped => "skipped",
    }
}

fn format_counts(statuses: &[(NodeIndex, StageStatus)]) -> String {
    let names = statuses.iter().map(|(_, status)| get_status_name(status));
    super::format_status_counts(names, &["ran", "cached", "failed", "skipped"])
}

fn format_json(experiment: &Experiment, statuses: &[(NodeIndex, StageStatus)]) -> String {
    format_stages_json(statuses.iter().map(|(node, status)| {
        let mut stage = convert_stage_to_json(experiment, *node, get_status_name(status));
        if let StageStatus::Failed(message) = status {
            stage["error"] = json!(message);
        }
        stage
    }))
}

/// The scores and tables of the finished stages: aligned one-line summaries, and then the longer ones.
fn format_summaries(experiment: &Experiment, statuses: &[(NodeIndex, StageStatus)]) -> String {
    let get_summary = |(node, _): &(NodeIndex, StageStatus)| {
        let text =
            experiment.get_cache_status(*node).entry()?.manifest.provenance.summary.as_deref()?;
        Some([experiment.graph.get_result_name(*node), text.trim_end().into()])
    };
    let (tables, lines): (Vec<_>, Vec<_>) =
        statuses.iter().filter_map(get_summary).partition(|[_, text]| text.contains('\n'));
    tables.iter().fold(format::table(&lines), |output, [name, text]| {
        output + "\n" + name + "\n" + &layout::fit_to_terminal(&format!("{text}\n"))
    })
}
