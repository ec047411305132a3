//! Keeps the record of the current run up to date.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use torna_cache::{Cache, Digest};

use super::{
    JOURNAL_EXTENSION, RunFlags, RunOutcome, RunRecord, RunRecords, get_file_path, list_stages,
};
use crate::fingerprint::experiment::Experiment;
use crate::graph::NodeIndex;
use crate::spec::SpecError;
use crate::tracking::scores::list_scores;

/// Writes the record of the current run.
pub struct RunRecorder {
    cache: Cache,
    record: RunRecord,
    needed: Vec<NodeIndex>,
    /// `None` if every result was already stored, so that the record is written only once.
    journal: Option<File>,
}

impl RunRecorder {
    /// Starts the record of a run of `spec` whose `needed` instances have been looked up.
    pub fn start(
        experiment: &mut Experiment,
        spec: &Path,
        needed: &[NodeIndex],
        name: Option<String>,
        flags: RunFlags,
    ) -> Result<Self> {
        let cache = experiment.cache.clone();
        let record = RunRecord { name, ..RunRecord::new(experiment, spec, needed, flags)? };
        let previous_holders = list_name_holders(&cache, &record)?;
        let mut recorder = Self { cache, record, needed: needed.into(), journal: None };
        if !previous_holders.is_empty() || !needed.iter().all(|&node| experiment.is_stored(node)) {
            let path = get_file_path(&recorder.cache, &recorder.record.id, JOURNAL_EXTENSION);
            let journal = File::create_new(&path).and_then(|file| file.lock().map(|()| file));
            recorder.journal =
                Some(journal.with_context(|| format!("cannot create {}", path.display()))?);
            recorder.record.save(&recorder.cache)?;
        }
        for holder in previous_holders {
            RunRecord { name: None, ..holder }.save(&recorder.cache)?;
        }
        Ok(recorder)
    }

    /// Records a key that became known during the run.
    pub fn add_key(&mut self, key: Digest, id: &str) -> Result<()> {
        let mut journal = self.journal.iter_mut();
        (journal.try_for_each(|journal| journal.write_all(format!("{key} {id}\n").as_bytes())))
            .with_context(|| format!("cannot write the record of the run {}", self.record.id))
    }

    /// Saves the final record.
    pub fn finish(mut self, experiment: &Experiment, outcome: RunOutcome) -> Result<()> {
        self.record.stages = list_stages(experiment, &self.needed);
        self.record.scores = list_scores(experiment, &self.needed);
        self.record.outcome = outcome;
        self.record.save(&self.cache)?;
        if self.journal.is_some() {
            let _ = fs::remove_file(get_file_path(&self.cache, &self.record.id, JOURNAL_EXTENSION));
        }
        Ok(())
    }

    pub fn get_id(&self) -> &str {
        &self.record.id
    }
}

/// The project's earlier runs with the name of `new`, which takes it from them. That is an error
/// unless each stopped early, or `new` uses all of its results, since the name protects those.
fn list_name_holders(cache: &Cache, new: &RunRecord) -> Result<Vec<RunRecord>> {
    let Some(name) = &new.name else {
        return Ok(Vec::new());
    };
    let mut holders = RunRecords::read(cache)?.records;
    holders.retain(|old| old.name == new.name && old.project == new.project);
    let new_keys: HashSet<_> = new.iterate_keys().collect();
    let keeps_name = |old: &&RunRecord| match old.outcome {
        RunOutcome::Running => true,
        RunOutcome::Succeeded => !old.iterate_keys().all(|key| new_keys.contains(&key)),
        RunOutcome::Failed | RunOutcome::Interrupted => false,
    };
    if let Some(RunRecord { id, .. }) = holders.iter().find(keeps_name) {
        let message = format!(
            "the name `{name}` belongs to the run {id}, which is still running or has other results"
        );
        let help =
            format!("choose another --name, or delete that record with `torna runs delete {id}`");
        return Err(SpecError::usage(message).help(help).into());
    }
    Ok(holders)
}
