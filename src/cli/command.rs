//! The subcommands, one module each.
//! Each has its `Args` and a `run` that takes them.

use super::{
    bundle, cache, completions, diff, doctor, graph, init, lineage, logs, path, plan, report, run,
    runs, schema, score, stages, status, translate, unbundle, worker,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run what the cache lacks, and link the results under results/
    Run(run::Args),
    /// Say what would run and why, without running anything
    Plan(plan::Args),
    /// Print where a finished result is
    Path(path::Args),
    /// Show the state of each stage, also while a run is going
    Status(status::Args),
    /// Print what stages have logged, also while a run is going
    Logs(logs::Args),
    /// Trace a line of a result back to its file, or a text forwards through the stages
    Lineage(lineage::Args),
    /// Print the graph of stages as DOT or Mermaid
    Graph(graph::Args),
    /// Write one HTML page of results, charts and outputs, also for a half-finished run
    Report(report::Args),
    /// Translate standard input with a trained model, with no spec
    Translate(translate::Args),
    /// Score translations with BLEU, chrF and TER, with no spec
    Score(score::Args),
    /// List the recorded runs, newest first, or delete a record
    Runs(runs::Args),
    /// Show what differs between two runs: settings, inputs and scores
    Diff(diff::Args),
    /// Write one archive for a reviewer: the spec, versions, inputs' hashes, results and report
    Bundle(bundle::Args),
    /// Verify a bundle and unpack it into the current directory and the cache, overwriting nothing
    Unbundle(unbundle::Args),
    /// Measure, check or clean the cache
    Cache(cache::Args),
    /// Write an example experiment into the current directory
    Init(init::Args),
    /// Say which devices, formats and programs can be used here, and check the GPU against the CPU
    Doctor(doctor::Args),
    /// List the stage kinds, or describe one
    Stages(stages::Args),
    /// Print the JSON schema of a spec, for an editor's completion
    Schema,
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Execute one job, read from stdin. `torna run` starts this
    #[command(hide = true)]
    Worker(worker::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        super::handle_file_size_signal()?;
        match self {
            Self::Run(args) => run::run(args),
            Self::Plan(args) => plan::run(args),
            Self::Path(args) => path::run(args),
            Self::Status(args) => status::run(args),
            Self::Logs(args) => logs::run(args),
            Self::Lineage(args) => lineage::run(args),
            Self::Graph(args) => graph::run(args),
            Self::Report(args) => report::run(args),
            Self::Translate(args) => translate::run(args),
            Self::Score(args) => score::run(args),
            Self::Runs(args) => runs::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Bundle(args) => bundle::run(args),
            Self::Unbundle(args) => unbundle::run(args),
            Self::Cache(args) => cache::run(args),
            Self::Init(args) => init::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Stages(args) => stages::run(args),
            Self::Schema => schema::run(),
            Self::Completions(args) => completions::run(args),
            Self::Worker(args) => worker::run(args),
        }
    }
}
