//! What made the report's results: the spec, flags, run, dates, versions, inputs and compute time.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use crate::fingerprint::experiment::Experiment;
use crate::graph::NodeIndex;
use crate::spec::SpecFile;
use crate::terminal::format;
use crate::tracking::inputs::RecordedInput;
use crate::tracking::records::{RunFlags, RunRecord, RunRecords};

pub struct ReportOrigin {
    /// The spec, flags and inputs that select the results. It need not be a saved record.
    pub record: RunRecord,
    /// The recorded run that made them, if there is one.
    pub run: Option<RunRecord>,
}

impl ReportOrigin {
    /// The origin of the current results of `needed`, which have been looked up.
    pub fn find(
        experiment: &mut Experiment,
        spec: &Path,
        needed: &[NodeIndex],
        flags: RunFlags,
    ) -> Result<Self> {
        let record = RunRecord::new(experiment, spec, needed, flags)?;
        Ok(Self { run: RunRecords::read(&experiment.cache)?.find_origin(&record), record })
    }
}

#[derive(Serialize)]
pub struct Provenance<'a> {
    /// Labels and values.
    rows: Vec<(&'static str, String)>,
    inputs: &'a [RecordedInput],
    files: &'a [SpecFile],
}

pub fn build_provenance<'a>(
    experiment: &Experiment,
    nodes: &[NodeIndex],
    ReportOrigin { record, run }: &'a ReportOrigin,
) -> Provenance<'a> {
    let entries = nodes.iter().filter_map(|&node| experiment.get_cache_status(node).entry());
    let manifests =
        entries.map(|entry| &entry.manifest).unique_by(|manifest| manifest.key).collect_vec();
    let list_metadata = |name: &str| {
        let values =
            manifests.iter().filter_map(|manifest| manifest.provenance.facts.get(name)?.as_str());
        values.sorted().dedup().join(", ")
    };
    let time_range = manifests.iter().map(|manifest| manifest.created).minmax().into_option();
    let dates = time_range.into_iter().flat_map(|(first, last)| [first, last]).map(|nanoseconds| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(nanoseconds))
            .to_string()
    });
    let seconds = manifests.iter().fold(0.0, |sum, manifest| sum + manifest.provenance.seconds);
    let run = run.as_ref().map(|run| format!("{}, {}", run.format_label(), run.format_date()));
    let rows = [
        ("spec", record.spec.display().to_string()),
        ("flags", record.flags.format_arguments()),
        ("run", run.unwrap_or_default()),
        ("computed", dates.dedup().join(" to ")),
        ("compute time", format::duration(seconds)),
        ("torna version", list_metadata("torna")),
        ("device", list_metadata("device")),
        ("precision", list_metadata("precision")),
    ];
    Provenance {
        rows: rows.into_iter().filter(|(_, value)| !value.is_empty()).collect(),
        inputs: &record.inputs,
        files: &record.files,
    }
}
