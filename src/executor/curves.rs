//! Locates and reads the learning curve of a training, whether it is running, stopped or finished.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Map, Number, Value};
use torna_stage::{CURVE_FILE_NAME, ReportSection, TENSORBOARD_DIRECTORY_NAME};

use crate::fingerprint::experiment::{CacheStatus, Experiment};
use crate::graph::NodeIndex;

pub struct CurveFiles {
    csv_path: PathBuf,
    /// `None` for a model that was stored without event files.
    pub tensorboard_directory: Option<PathBuf>,
}

impl CurveFiles {
    /// Returns `None` if the instance's kind has no curve, or it has no point yet.
    pub fn locate(experiment: &Experiment, node: NodeIndex) -> Option<Self> {
        if experiment.graph[node].kind().report_section != Some(ReportSection::LearningCurve) {
            return None;
        }
        let (csv_parent, tensorboard_parent) = match experiment.get_cache_status(node) {
            CacheStatus::Stored(entry) => (entry.output(), entry.get_details_directory()),
            status => {
                let work = experiment.cache.get_work_directory(status.get_key()?);
                (work.get_monitoring_directory(), work.get_monitoring_directory())
            }
        };
        let filter_existing = |path: PathBuf| path.exists().then_some(path);
        Some(Self {
            csv_path: filter_existing(csv_parent.join(CURVE_FILE_NAME))?,
            tensorboard_directory: filter_existing(
                tensorboard_parent.join(TENSORBOARD_DIRECTORY_NAME),
            ),
        })
    }

    /// An array with an object for each point. An empty field is `null`.
    pub fn read_points(&self) -> Result<Value> {
        let read = || -> Result<Value> {
            let mut reader = csv::Reader::from_path(&self.csv_path)?;
            let names = reader.headers()?.clone();
            let parse_field = |(name, field): (&str, &str)| {
                (name.to_owned(), field.parse::<Number>().ok().into())
            };
            let parse_record = |record: csv::StringRecord| {
                Value::Object(Map::from_iter(names.iter().zip(&record).map(parse_field)))
            };
            reader.records().map(|record| Ok(parse_record(record?))).collect()
        };
        read().with_context(|| format!("cannot read {}", self.csv_path.display()))
    }
}
