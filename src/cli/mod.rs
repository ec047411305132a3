//! The command line: the options that commands share, and the exit status.
//! Data goes to stdout; progress, logs and errors go to stderr.

mod bundle;
mod cache;
mod command;
mod completions;
mod diff;
mod doctor;
mod graph;
mod init;
mod lineage;
mod logs;
mod path;
mod plan;
mod report;
mod run;
mod runs;
mod schema;
pub mod score;
mod stage_json;
mod stages;
mod status;
mod translate;
mod unbundle;
mod worker;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use itertools::Itertools;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use torna_cache::Cache;

use crate::fingerprint::experiment::Experiment;
use crate::graph::{Graph, NodeIndex};
use crate::spec::{SpecError, SpecErrors};
use crate::tracking::records::{RunFlags, RunRecord, RunRecords};
use crate::tracking::results_directory::{normalize_spec_path, resolve_results_name};
use command::Command;

pub const EXIT_FAILURE: u8 = 1;
pub const EXIT_USAGE: u8 = 2;
pub const EXIT_INTERRUPTED: u8 = 130;

#[derive(Parser)]
#[command(version, about, after_help = "To try it: torna init && torna run experiment.yaml")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args)]
pub struct SpecArgs {
    /// The experiment's YAML file
    pub spec: PathBuf,
    #[command(flatten)]
    pub options: SpecOptions,
}

#[derive(Args, Clone)]
pub struct SpecOptions {
    /// Replace a var or an axis
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<String>,
    /// Keep only the targets' instances with this value of an axis
    #[arg(long, value_name = "AXIS=VALUE")]
    pub only: Vec<String>,
    #[command(flatten)]
    pub cache: CacheArgs,
}

#[derive(Args, Clone)]
pub struct CacheArgs {
    /// Where results are stored
    #[arg(
        long,
        env = "TORNA_CACHE_DIR",
        default_value = ".torna",
        value_name = "DIR",
        global = true
    )]
    cache_dir: PathBuf,
}

#[derive(Args)]
pub struct PastRunArgs {
    /// Use the spec, flags and results that this recorded run had, by its id or name
    #[arg(long, value_name = "RUN", conflicts_with_all = ["set", "only"])]
    pub run: Option<String>,
}

impl PastRunArgs {
    /// The record of `--run`, which must be a run of the spec.
    fn find_record(&self, spec: &SpecArgs) -> anyhow::Result<Option<RunRecord>> {
        let Some(run) = &self.run else {
            return Ok(None);
        };
        let cache = spec.options.cache.open_cache()?;
        let record = RunRecords::read(&cache)?.find_run(&cache, run)?;
        // The second test accepts a project that was moved.
        if !record.has_spec(&spec.spec) && record.spec != normalize_spec_path(&spec.spec) {
            let (expected, given) = (record.get_spec_path(), spec.spec.display());
            let message = format!("`{run}` is a run of {}, not of {given}", expected.display());
            return Err(SpecError::usage(message)
                .help(format!("`torna runs {given}` lists its runs"))
                .into());
        }
        Ok(Some(record))
    }

    /// As [`SpecArgs::lookup_experiment`], but with `--run`, as that run had it.
    fn lookup_experiment(
        &self,
        spec: &SpecArgs,
        references: &[String],
    ) -> anyhow::Result<(Experiment, Vec<NodeIndex>)> {
        match self.find_record(spec)? {
            Some(record) => record.load_experiment(&spec.options.cache.open_cache()?, references),
            None => spec.lookup_experiment(references),
        }
    }
}

impl SpecArgs {
    fn collect_flags(&self, references: &[String]) -> RunFlags {
        let overrides = self.options.set.iter().filter_map(|text| text.split_once('='));
        RunFlags {
            overrides: overrides.map(|(name, value)| (name.into(), value.into())).collect(),
            only: self.options.only.clone(),
            targets: references.into(),
            force: Vec::new(),
            arguments: std::env::args_os()
                .skip(1)
                .map(|text| text.to_string_lossy().into())
                .collect(),
        }
    }

    /// Loads and validates the spec. `references` replace its targets. Nothing is written.
    pub fn load_experiment(&self, references: &[String]) -> anyhow::Result<Experiment> {
        let SpecOptions { set, only, cache } = &self.options;
        let graph = Graph::load(&self.spec, set, references, only)?;
        Ok(Experiment::new(
            resolve_results_name(&self.spec),
            &self.spec,
            graph,
            cache.open_cache()?,
        ))
    }

    /// Loads the spec and looks up the instances that its targets need, which it returns in topological order.
    pub fn lookup_experiment(
        &self,
        references: &[String],
    ) -> anyhow::Result<(Experiment, Vec<NodeIndex>)> {
        let mut experiment = self.load_experiment(references)?;
        let needed = experiment.graph.needed();
        experiment.declare_dependencies(&needed)?;
        experiment.lookup_nodes(&needed)?;
        Ok((experiment, needed))
    }
}

impl CacheArgs {
    pub fn open_cache(&self) -> io::Result<Cache> {
        Cache::open(&self.cache_dir)
    }
}

/// Ends a command with this status, after it has printed its own message.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct Exit(pub u8);

pub fn to_exit_code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    if let Some(Exit(status)) = error.downcast_ref() {
        return ExitCode::from(*status);
    }
    // The reader closed the pipe, as `head` does.
    if error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    tracing::error!("{error:#}");
    ExitCode::from(if error.is::<SpecError>() || error.is::<SpecErrors>() {
        EXIT_USAGE
    } else {
        EXIT_FAILURE
    })
}

/// Makes a write past `ulimit -f` fail with `EFBIG`, where by default SIGXFSZ kills the process silently.
/// A handler, unlike `SIG_IGN`, is not inherited by the programs that stages run.
fn handle_file_size_signal() -> nix::Result<()> {
    extern "C" fn ignore_signal(_: std::ffi::c_int) {}
    let action =
        SigAction::new(SigHandler::Handler(ignore_signal), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler is empty, so it is async-signal-safe, and the previous action is discarded.
    unsafe { sigaction(Signal::SIGXFSZ, &action) }.map(drop)
}

/// Such as `2 ran, 1 cached`: how often each of `order` occurs in `statuses`.
fn format_status_counts<'a>(statuses: impl Iterator<Item = &'a str>, order: &[&str]) -> String {
    let counts = statuses.counts();
    order.iter().filter_map(|status| Some(format!("{} {status}", counts.get(*status)?))).join(", ")
}

/// Writes `text` to stdout, returning an error where `print!` would panic.
pub fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    use io::Write;
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(text.as_ref()).and_then(|()| stdout.flush())?)
}
