//! `torna runs`: lists or deletes the records of past runs.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value as Json, json};
use torna_cache::Cache;

use crate::cli::{self, CacheArgs};
use crate::terminal::{format, layout};
use crate::tracking::records::{RunRecord, RunRecords};
use crate::tracking::scores::format_headline;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// List only this spec's runs [default: every run that used the cache]
    spec: Option<PathBuf>,
    /// Print the runs as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cache: CacheArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Delete the records of runs. Their results stay until `torna cache gc --unused`
    Delete {
        /// A run's id or name
        #[arg(value_name = "RUN", required = true)]
        runs: Vec<String>,
    },
}

pub fn run(args: Args) -> Result<()> {
    let cache = args.cache.open_cache()?;
    if let Some(Action::Delete { runs }) = &args.action {
        return delete_runs(&cache, runs);
    }
    let RunRecords { mut records, errors } = RunRecords::read(&cache)?;
    errors.iter().for_each(|error| tracing::warn!("{error:#}"));
    records.retain(|record| args.spec.as_ref().is_none_or(|spec| record.has_spec(spec)));
    if args.json {
        let runs = records.iter().map(convert_to_json).collect_vec();
        return cli::print(format!("{}\n", json!({"runs": runs})));
    }
    if records.is_empty() {
        tracing::info!("no such run is recorded in {}", args.cache.cache_dir.display());
        return Ok(());
    }
    cli::print(format_runs(&records))
}

fn delete_runs(cache: &Cache, runs: &[String]) -> Result<()> {
    let records = RunRecords::read(cache)?;
    let ids: Vec<_> = runs.iter().map(|run| records.resolve_id(cache, run)).try_collect()?;
    let ids = ids.into_iter().unique().collect_vec();
    records.delete_runs(cache, &ids)?;
    tracing::info!(
        "deleted {}; `torna cache gc --unused` removes the results that no other run used",
        format::count(ids.len(), "run record")
    );
    Ok(())
}

fn convert_to_json(record: &RunRecord) -> Json {
    json!({
        "id": record.id,
        "name": record.name,
        "date": record.date,
        "outcome": record.outcome,
        "project": record.project.to_string_lossy(),
        "spec": record.spec,
        "overrides": record.flags.overrides,
        "only": record.flags.only,
        "targets": record.flags.targets,
        "force": record.flags.force,
        "arguments": record.flags.arguments,
        "scores": record.scores,
    })
}

fn format_row(record: &RunRecord) -> [String; 7] {
    [
        record.id.clone(),
        record.name.clone().unwrap_or_else(|| "-".into()),
        record.format_date(),
        json!(record.outcome).as_str().unwrap_or_default().into(),
        format::format_short_path(&record.get_spec_path()),
        record.flags.format_arguments().replace('\n', "\\n"),
        format_headline(&record.scores),
    ]
}

/// A table, or a few lines for each run if the terminal is too narrow for that.
fn format_runs(records: &[RunRecord]) -> String {
    let header = ["id", "name", "date", "outcome", "spec", "flags", "scores"].map(String::from);
    let rows = [header].into_iter().chain(records.iter().map(format_row)).collect_vec();
    let table = format::align_rows(&rows, None);
    if layout::is_within(&table, layout::get_terminal_width()) {
        return table;
    }
    let format_run = |[id, name, date, outcome, spec, flags, scores]: &[String; 7]| {
        let details = [format!("{spec} {flags}"), scores.clone()];
        let details = details.into_iter().filter(|line| !line.is_empty());
        format::table(&[[id, date, outcome, name].map(String::clone)])
            + &format::table(&details.map(|line| [String::new(), line]).collect_vec())
    };
    rows[1..].iter().map(format_run).collect()
}
