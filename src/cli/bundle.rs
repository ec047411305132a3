//! `torna bundle`: writes one archive from which a reviewer can read and reproduce an experiment.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use itertools::Itertools;

use crate::cli::{self, SpecArgs};
use crate::report::{Report, ReportOrigin, Samples};
use crate::terminal::format;
use crate::tracking::bundle::{
    BundleContents, get_summary_directory, select_results, write_bundle,
};
use crate::tracking::records::RunOutcome;
use crate::tracking::report_files::REPORT_FILE_NAME;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// What to bundle, in place of the spec's targets: STAGE[@AXIS=VALUE]...
    #[arg(value_name = "REF")]
    references: Vec<String>,
    /// The zip archive to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Also include this stage's result, log and input files, even if they hold a corpus
    #[arg(long, value_name = "REF")]
    include: Vec<String>,
    /// Include everything: corpora, test sets, input files, logs, and the report's samples
    #[arg(long)]
    include_data: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (mut experiment, needed) = args.spec.lookup_experiment(&args.references)?;
    let graph = &experiment.graph;
    if let Some(&node) = needed.iter().find(|&&node| !experiment.is_stored(node)) {
        bail!(
            "`{}` has no current result; first run `torna run {}` with the same flags",
            graph[node].id,
            args.spec.spec.display()
        );
    }
    let (requested, results, samples) = if args.include_data {
        (needed.iter().copied().collect(), HashSet::new(), Samples::Shown)
    } else {
        let mut requested = HashSet::new();
        for text in &args.include {
            requested.extend(graph.select_nodes(&[graph.parse_reference(text)?])?);
        }
        (requested, select_results(&experiment, &needed)?, Samples::Hidden)
    };
    let (included, omitted): (Vec<_>, Vec<_>) =
        needed.iter().partition(|node| results.contains(*node) || requested.contains(*node));
    let omitted = omitted.into_iter().map(|&node| graph[node].get_stage_name()).unique().join(", ");

    let flags = args.spec.collect_flags(&args.references);
    let origin = ReportOrigin::find(&mut experiment, &args.spec.spec, &needed, flags)?;
    let report = Report::render(&experiment, &needed, &origin, samples)?;
    let report_files =
        report.list_files(&get_summary_directory(&experiment.name).join(REPORT_FILE_NAME));
    let ReportOrigin { mut record, run } = origin;
    record.outcome = RunOutcome::Succeeded;
    record.flags.arguments.clear();
    if let Some(run) = run {
        (record.id, record.name, record.date) = (run.id, run.name, run.date);
    }
    let contents = BundleContents {
        record,
        needed: &needed,
        results: &results,
        requested: &requested,
        report_files,
    };
    write_bundle(&mut experiment, contents, &args.output)
        .with_context(|| format!("cannot write the bundle {}", args.output.display()))?;

    tracing::info!(
        "bundled {} in {}",
        format::count(included.len(), "result"),
        ByteSize(args.output.metadata()?.len())
    );
    if !omitted.is_empty() {
        tracing::info!(
            "left out, as they may hold corpora or test sets: {omitted}\n--include REF adds one, and --include-data all"
        );
    }
    cli::print(format!("{}\n", args.output.display()))
}
