//! All the run records of a cache: finding one by id or name, and deleting some.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use itertools::Itertools;
use rayon::prelude::*;
use torna_cache::{Cache, list_directory};

use super::{JOURNAL_EXTENSION, RECORD_EXTENSION, RunOutcome, RunRecord, get_file_path, is_run_id};
use crate::spec::SpecError;
use crate::tracking::links::RESULTS;

/// The records of a cache.
pub struct RunRecords {
    /// Newest first.
    pub records: Vec<RunRecord>,
    /// One for each record that could not be read.
    pub errors: Vec<anyhow::Error>,
}

impl RunRecords {
    pub fn read(cache: &Cache) -> Result<Self> {
        let (mut records, mut errors) = (Vec::new(), Vec::new());
        let read_record = |path: PathBuf| {
            let id = path.file_stem().and_then(|stem| stem.to_str()).filter(|id| is_run_id(id));
            let is_record = path.extension().is_some_and(|extension| extension == RECORD_EXTENSION);
            (id.filter(|_| is_record).map(|id| RunRecord::read(cache, id)), path)
        };
        let paths = list_directory(&cache.get_records_directory())?;
        // The global pool's size is for `torna run` to set.
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(paths.len().div_ceil(64).clamp(1, 8))
            .build()?;
        let results: Vec<_> = pool.install(|| paths.into_par_iter().map(read_record).collect());
        for (result, path) in results {
            match result {
                Some(Ok(record)) => records.push(record),
                // A record that was deleted meanwhile is no error.
                Some(Err(error)) if !matches!(path.try_exists(), Ok(false)) => {
                    errors.push(
                        error.context(format!("cannot read the run record {}", path.display())),
                    );
                }
                _ => {}
            }
        }
        records.sort_by(|a, b| b.date.cmp(&a.date));
        Ok(Self { records, errors })
    }

    /// The id of `run`, an id or a name. A name is looked up in the current project first.
    pub fn resolve_id(&self, cache: &Cache, run: &str) -> Result<String, SpecError> {
        if is_run_id(run) && get_file_path(cache, run, RECORD_EXTENSION).exists() {
            return Ok(run.into());
        }
        let current_directory = std::env::current_dir().unwrap_or_default();
        let named = self.records.iter().filter(|record| record.name.as_deref() == Some(run));
        match named.max_set_by_key(|record| record.project == current_directory)[..] {
            [record] => Ok(record.id.clone()),
            [] => Err(SpecError::usage(format!(
                "no run in the cache {} has the id or name `{run}`",
                cache.get_root().display()
            ))
            .help("`torna runs` lists them")),
            ref records => Err(SpecError::usage(format!("several runs have the name `{run}`"))
                .help(format!(
                    "give an id: {}",
                    records.iter().map(|record| &record.id).join(", ")
                ))),
        }
    }

    /// The record of `run`, an id or a name.
    pub fn find_run(&self, cache: &Cache, run: &str) -> Result<RunRecord> {
        let id = self.resolve_id(cache, run)?;
        RunRecord::read(cache, &id)
            .with_context(|| format!("cannot read the record of the run {id}"))
    }

    /// The first run of the same spec that had all the results of `record`, preferring a named one.
    pub fn find_origin(self, record: &RunRecord) -> Option<RunRecord> {
        let is_origin = |other: &RunRecord| {
            let keys: HashSet<_> = other.iterate_keys().collect();
            other.outcome == RunOutcome::Succeeded
                && other.get_spec_path() == record.get_spec_path()
                && record
                    .stages
                    .iter()
                    .all(|stage| stage.key.is_some_and(|key| keys.contains(&key)))
        };
        self.records.into_iter().filter(is_origin).max_by_key(|other| other.name.is_some())
    }

    /// Deletes the records `ids`, and no result.
    pub fn delete_runs(self, cache: &Cache, ids: &[String]) -> Result<()> {
        let (deleted, remaining): (Vec<_>, Vec<_>) =
            self.records.into_iter().partition(|record| ids.contains(&record.id));
        if let Some(RunRecord { id, .. }) =
            deleted.iter().find(|record| record.outcome == RunOutcome::Running)
        {
            anyhow::bail!("the run {id} is still running; stop it before deleting its record");
        }
        for id in ids {
            let path = get_file_path(cache, id, RECORD_EXTENSION);
            fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?;
            let _ = fs::remove_file(get_file_path(cache, id, JOURNAL_EXTENSION));
        }
        // Deleting a missing project's last record also unregisters it, so that `gc` stops listing it.
        for root in cache.list_roots()? {
            let is_owner =
                |record: &RunRecord| root.directory.starts_with(record.project.join(RESULTS));
            if !root.directory.exists()
                && deleted.iter().any(is_owner)
                && !remaining.iter().any(is_owner)
            {
                let _ = fs::remove_file(root.registration);
            }
        }
        Ok(())
    }
}
