//! Checkpoints and snapshots in a work directory. Each file is named by a hash of its bytes, so damage shows.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{History, Options, TrainingCallback};
use crate::parameters::ParameterSpec;
use crate::tensor_file::{NOTE_KEY, NamedTensor, TensorFile, name_tensors, write_tensors};

/// The number is the format's version.
const CHECKPOINT: &str = "checkpoint1";
const SNAPSHOT: &str = "snapshot1";
/// What a kill leaves of a file that was being written.
const TEMPORARY: &str = ".tmp";
/// The newest may turn out damaged, so the one before it stays.
const CHECKPOINTS_KEPT: usize = 2;

/// What a parameter's name starts with in the stored names of its `exp_avg` and `exp_avg_sq`.
pub const MOMENT_PREFIXES: [&str; 2] = ["means.", "squares."];

/// The trainable weights, and the optimiser's moments by name. A missing moment starts at zero.
pub struct TrainingState {
    pub weights: Vec<Vec<f32>>,
    pub moments: BTreeMap<String, Vec<f32>>,
}

pub struct Checkpoints<'a> {
    directory: &'a Path,
    options: &'a Options,
    /// Those of the trainable weights.
    specs: &'a [ParameterSpec],
    /// For each checkpoint that is kept, oldest first, the files that resuming from it needs.
    kept: Vec<Vec<String>>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(directory: &'a Path, options: &'a Options, specs: &'a [ParameterSpec]) -> Self {
        Self { directory, options, specs, kept: Vec::new() }
    }

    /// The newest checkpoint that is whole.
    pub fn resume(
        &mut self,
        callback: &dyn TrainingCallback,
    ) -> Result<Option<(TrainingState, History)>> {
        for name in self.list_files()?.into_iter().rev().filter(|name| name.starts_with(CHECKPOINT))
        {
            match self.read_checkpoint(&name) {
                Ok((state, history)) => {
                    callback.log_notice(&format!("resumed at step {} of {}", history.step, self.options.steps));
                    self.retain_checkpoint(name, &history);
                    return Ok(Some((state, history)));
                }
                Err(error) => callback.log_notice(&format!("the checkpoint {name} is damaged ({error:#}); falling back to what came before it")),
            }
        }
        Ok(None)
    }

    fn read_checkpoint(&self, name: &str) -> Result<(TrainingState, History)> {
        let file = self.open(name)?;
        let history: History = serde_json::from_str(file.get_note().context("it has no history")?)?;
        for snapshot in self.list_snapshot_files(&history) {
            self.open(&snapshot).context("a snapshot that it needs is damaged")?;
        }
        let mut moments = BTreeMap::new();
        for name in file
            .list_names()
            .into_iter()
            .filter(|name| MOMENT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        {
            let values = file.read(&name, file.get_shape(&name)?)?;
            moments.insert(name, values);
        }
        Ok((TrainingState { weights: file.read_all(self.specs)?, moments }, history))
    }

    pub fn save(&mut self, state: &TrainingState, history: &History) -> Result<()> {
        let moments = state
            .moments
            .iter()
            .map(|(name, values)| (name.clone(), vec![values.len()], &values[..]));
        let tensors = name_tensors(self.specs.into(), &state.weights).chain(moments);
        let note = Some((NOTE_KEY, serde_json::to_string(history)?));
        let name = self.write(CHECKPOINT, history.step, tensors, note)?;
        self.retain_checkpoint(name, history);
        self.remove_unused_files(history)
    }

    /// Stores the weights as the history's last snapshot.
    pub fn save_snapshot(&self, weights: &[Vec<f32>], history: &mut History) -> Result<()> {
        let name =
            self.write(SNAPSHOT, history.step, name_tensors(self.specs.into(), weights), None)?;
        history.snapshots.last_mut().expect("a validation came first").file = Some(name);
        self.remove_unused_files(history)
    }

    pub fn read_snapshot(&self, name: &str) -> Result<Vec<Vec<f32>>> {
        self.open(name)?.read_all(self.specs)
    }

    fn list_snapshot_files(&self, history: &History) -> Vec<String> {
        history
            .select_snapshots(self.options)
            .iter()
            .filter_map(|snapshot| snapshot.file.clone())
            .collect()
    }

    fn retain_checkpoint(&mut self, checkpoint: String, history: &History) {
        self.kept.push([vec![checkpoint], self.list_snapshot_files(history)].concat());
        self.kept.drain(..self.kept.len().saturating_sub(CHECKPOINTS_KEPT));
    }

    /// Removes what neither the run nor a kept checkpoint needs.
    fn remove_unused_files(&self, history: &History) -> Result<()> {
        let needed = [self.kept.concat(), self.list_snapshot_files(history)].concat();
        for name in self.list_files()?.into_iter().filter(|name| !needed.contains(name)) {
            fs::remove_file(self.directory.join(name))?;
        }
        Ok(())
    }

    /// In order of step within each kind.
    fn list_files(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(self.directory)?.collect::<Result<Vec<_>, _>>()?;
        let names = entries.into_iter().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names
            .filter(|name| {
                [CHECKPOINT, SNAPSHOT, TEMPORARY].iter().any(|kind| name.starts_with(kind))
            })
            .collect();
        names.sort();
        Ok(names)
    }

    fn write<'t>(
        &self,
        kind: &str,
        step: usize,
        tensors: impl Iterator<Item = NamedTensor<'t>>,
        note: Option<(&str, String)>,
    ) -> Result<String> {
        let unfinished = self.directory.join("unfinished.safetensors");
        write_tensors(&unfinished, tensors, note)?;
        let file = File::open(&unfinished)?;
        let name = format!("{kind}-{step:010}-{}", compute_suffix(&file)?);
        file.sync_all().with_context(|| format!("cannot write {name}"))?;
        fs::rename(unfinished, self.directory.join(&name))?;
        Ok(name)
    }

    fn open(&self, name: &str) -> Result<TensorFile> {
        let path = self.directory.join(name);
        let suffix = compute_suffix(&File::open(&path)?)?;
        ensure!(
            name.ends_with(&suffix),
            "checksum mismatch in {name}: its content hashes to {suffix}"
        );
        TensorFile::open(&path)
    }
}

fn compute_suffix(file: &File) -> Result<String> {
    let hash = blake3::Hasher::new().update_reader(file)?.finalize();
    Ok(format!("{}.safetensors", &hash.to_hex()[..16]))
}
