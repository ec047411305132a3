//! What a running stage is given: where to write, what it may use, and how to report.
//! Only what it writes to its output is hashed; logs, metrics and details sit beside the result.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{ArrayTask, Interrupted, OutputSchema, Progress, Shards, Type};

/// Starts the lines of a stage's log that `torna run` also shows.
pub const NOTE_PREFIX: &str = "note: ";
/// The metadata entry that lists the messages of [`Context::record_warning`].
pub const WARNINGS_KEY: &str = "warnings";

/// Where a neural stage computes. A worker sees only the GPUs that it was given, from device 0 on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Cpu,
    Gpu,
}

/// The paths that one run of a stage writes to.
pub struct StageDirectories {
    pub output: PathBuf,
    pub details: PathBuf,
    pub work: PathBuf,
    pub scratch: PathBuf,
    pub monitoring: PathBuf,
    pub log: PathBuf,
}

/// What a stage reported besides its result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub metrics: Map<String, Value>,
    pub facts: Map<String, Value>,
    pub summary: Option<String>,
}

/// The resources that one run of a stage may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResourceAllocation {
    pub threads: usize,
    pub device: Device,
    /// How many GPUs a neural stage asked for.
    #[serde(default)]
    pub gpu_count: usize,
    /// What `CUDA_VISIBLE_DEVICES` should be, if torna chose the GPUs.
    pub visible_gpus: Option<String>,
    /// Which shards to do, if not all.
    pub share: Option<ArrayTask>,
}

pub struct Context {
    directories: StageDirectories,
    schema: OutputSchema,
    pub(crate) allocation: ResourceAllocation,
    pub(crate) progress: Progress,
    outcome: Mutex<Outcome>,
}

impl Context {
    /// Prepares a run that reports to `progress`, creating the directories of `schema` under `directories.output`.
    pub fn new(
        directories: StageDirectories,
        schema: OutputSchema,
        allocation: ResourceAllocation,
        progress: Progress,
    ) -> io::Result<Self> {
        fs::create_dir_all(&directories.output)?;
        for route in schema.list_part_routes().iter().skip(1) {
            if let Some((_, path)) =
                schema.locate_part(route).filter(|(part, _)| part.is_directory())
            {
                fs::create_dir_all(directories.output.join(path))?;
            }
        }
        Ok(Self { directories, schema, allocation, progress, outcome: Mutex::default() })
    }

    /// The file to write, or the empty directory to fill. It does not survive a kill.
    pub fn get_output_path(&self) -> PathBuf {
        self.schema.get_path_in(&self.directories.output)
    }

    /// Where to write a part, named as in a reference: `nbest`, `train.source`.
    ///
    /// # Panics
    /// If the stage's schema has no such part.
    pub fn get_part_path(&self, name: &str) -> PathBuf {
        self.resolve_part(name).1
    }

    /// The files to write for a corpus, matching [`Input::get_side_paths`](crate::Input::get_side_paths):
    /// of the part `name`, or of the result itself if that is empty.
    pub fn get_side_paths(&self, name: &str) -> Vec<PathBuf> {
        match self.resolve_part(name) {
            (schema, path) if schema.ty == Type::Parallel => {
                vec![path.join("source"), path.join("target")]
            }
            (_, path) => vec![path],
        }
    }

    pub fn has_part(&self, name: &str) -> bool {
        self.schema.parts.contains_key(name)
    }

    /// The directory of the files that are stored beside the result, outside its hash.
    pub fn get_details_directory(&self) -> io::Result<&Path> {
        fs::create_dir_all(&self.directories.details)?;
        Ok(&self.directories.details)
    }

    fn resolve_part(&self, name: &str) -> (&OutputSchema, PathBuf) {
        let part_names: Vec<_> = name.split_terminator('.').collect();
        let (schema, path) = self
            .schema
            .locate_part(&part_names)
            .unwrap_or_else(|| panic!("no part `{name}` was declared"));
        (schema, self.directories.output.join(path))
    }

    /// A directory for checkpoints, named by the key. It survives a kill or a failure, until the result is stored.
    pub fn get_work_directory(&self) -> io::Result<&Path> {
        fs::create_dir_all(&self.directories.work)?;
        Ok(&self.directories.work)
    }

    /// A directory for files that other commands read until the result is stored, such as a learning curve.
    pub fn get_monitoring_directory(&self) -> io::Result<&Path> {
        fs::create_dir_all(&self.directories.monitoring)?;
        Ok(&self.directories.monitoring)
    }

    /// An empty directory for temporary files, which no later attempt sees.
    pub fn get_scratch_directory(&self) -> io::Result<&Path> {
        fs::create_dir_all(&self.directories.scratch)?;
        Ok(&self.directories.scratch)
    }

    /// How many threads to keep busy. The result must not depend on it.
    pub fn get_thread_count(&self) -> usize {
        self.allocation.threads
    }

    /// The most GPUs to use, if the device is a GPU.
    pub fn get_gpu_count(&self) -> usize {
        self.allocation.gpu_count
    }

    pub fn get_device(&self) -> Device {
        self.allocation.device
    }

    /// The value for a child process's `CUDA_VISIBLE_DEVICES`, if torna chose the GPUs.
    pub fn get_visible_gpus(&self) -> Option<&str> {
        self.allocation.visible_gpus.as_deref()
    }

    /// The stage's progress bar, in its current state.
    pub fn get_progress(&self) -> &Progress {
        &self.progress
    }

    /// Resets the stage's progress bar. `total` is zero if it is not known, and `unit` is a plural noun.
    pub fn start_progress(&self, total: u64, unit: &str) -> Progress {
        self.progress.restart(total, unit);
        self.progress.clone()
    }

    /// Splits `item_count` items into shards of `shard_size`. A completed shard persists across a kill.
    pub fn plan_shards(
        &self,
        name: &str,
        item_count: usize,
        shard_size: usize,
        unit: &str,
    ) -> Shards<'_> {
        Shards::new(self, name, item_count, shard_size, unit)
    }

    /// Whether Ctrl-C or SIGTERM has asked the stage to save its state and return [`Interrupted`].
    pub fn is_stop_requested(&self) -> bool {
        crate::stop::is_stop_requested()
    }

    /// Returns [`Interrupted`] if a stop was requested, for stages with nothing to save.
    pub fn check_stop(&self) -> Result<(), Interrupted> {
        if self.is_stop_requested() { Err(Interrupted) } else { Ok(()) }
    }

    /// The stage's log, open for appending, to pass to a child process.
    pub fn open_log_file(&self) -> io::Result<File> {
        File::options().create(true).append(true).open(&self.directories.log)
    }

    /// Adds a line to what `torna logs` shows.
    pub fn log(&self, line: impl Display) {
        // A log that can't be written must not fail the stage; a full disk shows in the result's own writes.
        let _ =
            self.open_log_file().and_then(|mut log| log.write_all(format!("{line}\n").as_bytes()));
    }

    /// Logs a line that `torna run` also shows, such as a warning or where the stage resumed.
    pub fn log_notice(&self, line: impl Display) {
        self.log(format_args!("{NOTE_PREFIX}{line}"));
    }

    /// Logs a notice about the result itself, and stores it in the manifest under
    /// [`WARNINGS_KEY`], so that the report and later runs show it too.
    pub fn record_warning(&self, message: impl Display) {
        self.log_notice(&message);
        let mut outcome = self.lock_outcome();
        if let Value::Array(warnings) = outcome.facts.entry(WARNINGS_KEY).or_insert(json!([])) {
            warnings.push(message.to_string().into());
        }
    }

    /// Records a value under `metrics` in `run --json` and the manifest.
    pub fn record_metric(&self, name: &str, value: impl Serialize) {
        self.lock_outcome().metrics.insert(name.into(), json!(value));
    }

    /// Records in the manifest how the result was made, such as the precision that `auto` chose.
    pub fn record_metadata(&self, name: &str, value: impl Serialize) {
        self.lock_outcome().facts.insert(name.into(), json!(value));
    }

    /// Sets the text that `torna run` prints at its end, whether the stage ran or was cached: a line of scores, or a table.
    pub fn set_summary(&self, text: impl Into<String>) {
        self.lock_outcome().summary = Some(text.into());
    }

    /// Stores data for the report as `details/NAME.json`, beside the result and outside its hash.
    pub fn record_detail(&self, name: &str, value: &impl Serialize) -> anyhow::Result<()> {
        fs::create_dir_all(&self.directories.details)?;
        Ok(fs::write(
            self.directories.details.join(format!("{name}.json")),
            serde_json::to_vec(value)?,
        )?)
    }

    pub fn into_outcome(self) -> Outcome {
        std::mem::take(&mut self.lock_outcome())
    }

    fn lock_outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock().expect("no update of an outcome panics")
    }
}
