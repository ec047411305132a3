//! `torna report`: writes one self-contained HTML page about an experiment, and its charts as SVG.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cli::{self, PastRunArgs, SpecArgs};
use crate::fingerprint::experiment::Experiment;
use crate::graph::NodeIndex;
use crate::report::{Report, ReportOrigin, Samples};
use crate::tracking::links::RESULTS;
use crate::tracking::report_files::REPORT_FILE_NAME;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    past_run: PastRunArgs,
    /// What to report on, in place of the spec's targets: STAGE[@AXIS=VALUE]...
    #[arg(value_name = "REF")]
    references: Vec<String>,
    /// The page to write, with its charts in a directory beside it [default: results/SPEC/report.html, or report-ID.html with --run]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let (experiment, needed, origin, file_name) = match args.past_run.find_record(&args.spec)? {
        Some(record) => {
            let cache = args.spec.options.cache.open_cache()?;
            let (experiment, needed) = record.load_experiment(&cache, &args.references)?;
            // `report.html` only ever shows the current results.
            let file_name = format!("report-{}.html", record.id);
            (experiment, needed, ReportOrigin { run: Some(record.clone()), record }, file_name)
        }
        None => {
            let (mut experiment, needed) = lookup_current_results(&args)?;
            let flags = args.spec.collect_flags(&args.references);
            let origin = ReportOrigin::find(&mut experiment, &args.spec.spec, &needed, flags)?;
            (experiment, needed, origin, REPORT_FILE_NAME.into())
        }
    };
    if let count @ 1.. = needed.iter().filter(|&&node| !experiment.is_stored(node)).count() {
        let advice = match args.past_run.run {
            Some(_) => "in the cache",
            None => "yet; if they have run, give the same --set as then, or --run",
        };
        tracing::info!("{count} of {} stages have no result {advice}", needed.len());
    }
    let path =
        args.output.unwrap_or_else(|| Path::new(RESULTS).join(&experiment.name).join(file_name));
    Report::render(&experiment, &needed, &origin, Samples::Shown)?.write(&path)?;
    cli::print(format!("{}\n", path.display()))
}

fn lookup_current_results(args: &Args) -> Result<(Experiment, Vec<NodeIndex>)> {
    let mut experiment = args.spec.load_experiment(&args.references)?;
    let needed = experiment.graph.needed();
    if let Err(missing) = experiment.declare_dependencies(&needed) {
        tracing::warn!(
            "some results can't be found in the cache, since they depend on what is missing here:\n{missing}"
        );
    }
    experiment.lookup_nodes(&needed)?;
    Ok((experiment, needed))
}
