//! Run records: the spec, flags, date, outcome and keys of each `torna run`, as `records/ID.json`.
//! A live run appends keys to `ID.keys` and holds its lock, so a killed run's record is complete too.

mod listing;
mod recorder;

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use torna_cache::{Cache, Digest, is_access_denied, write_atomically};

pub use self::listing::RunRecords;
pub use self::recorder::RunRecorder;
use super::inputs::{RecordedInput, list_inputs};
use super::links::RESULTS;
use super::results_directory::normalize_spec_path;
use super::scores::{RecordedScore, list_scores};
use crate::fingerprint::experiment::Experiment;
use crate::graph::{Graph, NodeIndex};
use crate::spec::{Spec, SpecFile};

const FORMAT_VERSION: u32 = 1;
const ID_LENGTH: usize = 12;
const RECORD_EXTENSION: &str = "json";
const JOURNAL_EXTENSION: &str = "keys";

#[derive(Clone, Serialize, Deserialize)]
pub struct RunRecord {
    version: u32,
    pub id: String,
    pub name: Option<String>,
    /// The start time in RFC 3339, in UTC and with a fixed length, so that it sorts as text.
    pub date: String,
    pub torna_version: String,
    /// The directory that it was run from.
    pub project: PathBuf,
    /// The cache's path relative to `project`, if it is inside it, so that the two move together.
    cache_in_project: Option<PathBuf>,
    /// Relative to `project`, or absolute.
    pub spec: PathBuf,
    /// Relative to `project`.
    pub results_directory: PathBuf,
    #[serde(flatten)]
    pub flags: RunFlags,
    pub outcome: RunOutcome,
    /// The instances that its targets needed.
    pub stages: Vec<RecordedStage>,
    #[serde(default)]
    pub scores: Vec<RecordedScore>,
    #[serde(default)]
    pub inputs: Vec<RecordedInput>,
    /// The spec's own file, and then those that it includes.
    #[serde(default)]
    pub files: Vec<SpecFile>,
    #[serde(skip)]
    journal_keys: Vec<Digest>,
}

/// The command-line arguments of a run.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunFlags {
    /// The value of each `--set`, as written.
    pub overrides: IndexMap<String, String>,
    pub only: Vec<String>,
    pub targets: Vec<String>,
    pub force: Vec<String>,
    /// The whole command line, after the program's name.
    pub arguments: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    Running,
    Succeeded,
    Failed,
    Interrupted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RecordedStage {
    pub id: String,
    pub kind: String,
    /// `None` if an input had no result.
    pub key: Option<Digest>,
}

impl RunFlags {
    /// Each `--set` as `NAME=VALUE`.
    pub fn list_overrides(&self) -> Vec<String> {
        self.overrides.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    /// The arguments that follow the spec and affect the results, quoted for a shell.
    pub fn format_arguments(&self) -> String {
        let quote = |text: &String| {
            let is_plain = text.chars().all(|c| c.is_alphanumeric() || "@=,._-+/:".contains(c));
            if is_plain { text.clone() } else { shlex::try_quote(text).unwrap_or_default().into() }
        };
        let overrides = self.list_overrides();
        let options = [("--set", &overrides), ("--only", &self.only), ("--force", &self.force)];
        let options = options.into_iter().flat_map(|(flag, values)| {
            values.iter().map(move |value| format!("{flag} {}", quote(value)))
        });
        self.targets.iter().map(quote).chain(options).join(" ")
    }
}

impl RunRecord {
    /// An unsaved record of a run of `spec` that starts now, and whose `needed` instances have been looked up.
    pub fn new(
        experiment: &mut Experiment,
        spec: &Path,
        needed: &[NodeIndex],
        flags: RunFlags,
    ) -> Result<Self> {
        let id = Digest::hash_parts("torna run 1", [torna_cache::generate_unique_name()]);
        let mut record = Self {
            version: FORMAT_VERSION,
            id: format!("{id:.ID_LENGTH$}"),
            name: None,
            date: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            torna_version: env!("CARGO_PKG_VERSION").into(),
            project: PathBuf::new(),
            cache_in_project: None,
            spec: convert_to_utf8(&normalize_spec_path(spec)),
            results_directory: Path::new(RESULTS).join(&experiment.name),
            flags,
            outcome: RunOutcome::Running,
            stages: list_stages(experiment, needed),
            scores: list_scores(experiment, needed),
            inputs: list_inputs(experiment, needed),
            files: experiment.graph.spec.files.clone(),
            journal_keys: Vec::new(),
        };
        record.set_project(&std::env::current_dir()?, &experiment.cache);
        Ok(record)
    }

    pub(super) fn set_project(&mut self, project: &Path, cache: &Cache) {
        let cache_in_project = cache.get_root().strip_prefix(project).ok();
        self.cache_in_project =
            cache_in_project.filter(|path| path.is_relative()).map(convert_to_utf8);
        self.project = convert_to_utf8(project);
    }

    /// The graph of its spec as that was then. `references` replace its targets.
    pub fn load_graph(&self, references: &[String]) -> Result<Graph> {
        let load = || {
            let root = self.files.first().context("its record does not hold the spec")?;
            let spec = Spec::load_snapshot(&self.files, &root.path, &self.flags.list_overrides())?;
            let references = if references.is_empty() { &self.flags.targets } else { references };
            anyhow::Ok(Graph::build(spec, references, &self.flags.only)?)
        };
        load().with_context(|| format!("cannot load the spec of the run {}", self.id))
    }

    /// Its experiment with the results that it had, and the instances that `references` or its targets need.
    pub fn load_experiment(
        &self,
        cache: &Cache,
        references: &[String],
    ) -> Result<(Experiment, Vec<NodeIndex>)> {
        let name = self.results_directory.file_name().unwrap_or_default().to_string_lossy().into();
        let graph = self.load_graph(references)?;
        let needed = graph.needed();
        let mut experiment = Experiment::new(name, &self.get_spec_path(), graph, cache.clone());
        let keys: HashMap<_, _> = self.stages.iter().map(|stage| (&stage.id, stage.key)).collect();
        for &node in &needed {
            let key = keys.get(&experiment.graph[node].id).copied().flatten();
            experiment.lookup_recorded_key(node, key)?;
        }
        Ok((experiment, needed))
    }

    /// Such as `3f9c01d27a4e (baseline)`.
    pub fn format_label(&self) -> String {
        self.name.iter().fold(self.id.clone(), |id, name| format!("{id} ({name})"))
    }

    /// Its start time, to the second.
    pub fn format_date(&self) -> String {
        let date = humantime::parse_rfc3339(&self.date).map(humantime::format_rfc3339_seconds);
        date.map_or_else(|_| self.date.clone(), |date| date.to_string())
    }

    /// The keys of the results that it used or produced, and of the work that it left unfinished.
    pub fn iterate_keys(&self) -> impl Iterator<Item = Digest> {
        self.stages.iter().filter_map(|stage| stage.key).chain(self.journal_keys.iter().copied())
    }

    pub fn get_spec_path(&self) -> PathBuf {
        self.project.join(&self.spec)
    }

    /// Whether it is a run of the spec at `path`.
    pub fn has_spec(&self, path: &Path) -> bool {
        std::env::current_dir()
            .is_ok_and(|current| current.join(normalize_spec_path(path)) == self.get_spec_path())
    }

    /// Whether its project was moved or deleted, is not mounted here, or is private to another user.
    pub fn is_project_missing(&self) -> bool {
        // An empty mount point, or another directory with the same name, has neither.
        let has_spec = self.project.is_dir() && self.get_spec_path().exists();
        let results = self.project.join(&self.results_directory);
        (!has_spec && !results.exists()) || is_access_denied(&results)
    }

    fn read(cache: &Cache, id: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        // The journal is read first, since a run saves its final record before it removes that.
        let (is_live, journal) = match File::open(get_file_path(cache, id, JOURNAL_EXTENSION)) {
            Err(error) if error.kind() == ErrorKind::NotFound => (false, String::new()),
            opened => {
                let file = opened?;
                let is_live = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
                (is_live, io::read_to_string(file)?)
            }
        };
        let json = fs::read(get_file_path(cache, id, RECORD_EXTENSION))?;
        let parsed = serde_json::from_slice::<Self>(&json);
        let version = match &parsed {
            Ok(record) => record.version,
            Err(_) => serde_json::from_slice::<Header>(&json)?.version,
        };
        ensure!(
            version == FORMAT_VERSION,
            "its format version is {version}, and this release of torna reads version {FORMAT_VERSION}"
        );
        let mut record = parsed?;
        record.id = id.into();
        // Each line is a key and the id of its instance.
        let mut keys_by_id = HashMap::new();
        for line in journal.lines() {
            let (key, id) = line.split_once(' ').unwrap_or((line, ""));
            if let Ok(key) = key.parse::<Digest>() {
                record.journal_keys.push(key);
                keys_by_id.insert(id, key);
            }
        }
        for stage in record.stages.iter_mut().filter(|stage| stage.key.is_none()) {
            stage.key = keys_by_id.get(&*stage.id).copied();
        }
        if record.outcome == RunOutcome::Running && !is_live {
            record.outcome = RunOutcome::Interrupted;
        }
        if let Some(relative) = &record.cache_in_project
            && let Some(project) = cache.get_root().ancestors().nth(relative.components().count())
            && cache.get_root().ends_with(relative)
        {
            record.project = project.into();
        }
        Ok(record)
    }

    pub(super) fn save(&self, cache: &Cache) -> Result<()> {
        let path = get_file_path(cache, &self.id, RECORD_EXTENSION);
        write_atomically(&path, serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write the run record {}", path.display()))
    }
}

/// JSON holds only UTF-8. A project that can't be found under this path keeps its results.
fn convert_to_utf8(path: &Path) -> PathBuf {
    PathBuf::from(&*path.to_string_lossy())
}

fn get_file_path(cache: &Cache, id: &str, extension: &str) -> PathBuf {
    cache.get_records_directory().join(format!("{id}.{extension}"))
}

pub(super) fn is_run_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Checks the value of `--name`.
pub fn parse_run_name(name: &str) -> Result<String, String> {
    if name.trim().is_empty() || name.contains(char::is_control) || is_run_id(name) {
        return Err(format!(
            "a name must not be blank, contain control characters, or be {ID_LENGTH} hexadecimal digits like a run's id"
        ));
    }
    Ok(name.into())
}

fn list_stages(experiment: &Experiment, nodes: &[NodeIndex]) -> Vec<RecordedStage> {
    let create_stage = |&node: &NodeIndex| RecordedStage {
        id: experiment.graph[node].id.clone(),
        kind: experiment.graph[node].kind().name.into(),
        key: experiment.get_cache_status(node).get_key(),
    };
    nodes.iter().map(create_stage).collect()
}
