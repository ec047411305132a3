//! Decides what `cache gc` removes. Results and checkpoints are removed only within a stated scope,
//! and never if they are linked, in use, or belong to a named run or to a project that can't be found.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use torna_cache::{Cache, CacheItem, Digest, Root, is_access_denied, list_directory};

use super::links::RESULTS;
use super::records::{RunRecord, RunRecords};
use crate::fingerprint::experiment::Experiment;
use crate::fingerprint::key::get_kind_name;
use crate::graph::NodeIndex;

/// What to remove. The default is only scratch files.
#[derive(Default)]
pub struct GcScope {
    /// Restricts removal to what no recorded run used.
    pub unused: bool,
    pub older_than: Option<Duration>,
    pub max_bytes: Option<u64>,
    /// What the named specs need is kept. With no other scope, their runs' other results are removed.
    pub specs: SpecRequirements,
    pub is_dry_run: bool,
}

#[derive(Default)]
pub struct SpecRequirements {
    paths: Vec<PathBuf>,
    keys: HashSet<Digest>,
    /// The kinds of the instances whose keys are unknown, for want of an input or a download.
    unresolved_kinds: HashSet<String>,
}

impl SpecRequirements {
    /// Adds the `needed` instances of the spec at `path`, which have been looked up.
    pub fn add_spec(&mut self, path: &Path, experiment: &Experiment, needed: &[NodeIndex]) {
        self.paths.push(path.into());
        for &node in needed {
            match experiment.get_cache_status(node).get_key() {
                Some(key) => self.keys.insert(key),
                None => self.unresolved_kinds.insert(experiment.graph[node].kind().name.into()),
            };
        }
    }

    /// An instance whose key is unknown may turn out to need any item of its kind.
    fn may_need(&self, item: &CacheItem) -> bool {
        self.keys.contains(&item.key)
            || get_item_kind(item).map_or(!self.unresolved_kinds.is_empty(), |kind| {
                self.unresolved_kinds.contains(&kind)
            })
    }
}

/// The kind of a finished item whose manifest can be read.
pub fn get_item_kind(item: &CacheItem) -> Option<String> {
    get_kind_name(&item.provenance.as_ref()?.key_fields)
}

#[derive(Default)]
pub struct GcSummary {
    pub removed: Vec<CacheItem>,
    pub scratch_bytes: u64,
    /// What remains and `--unused` would remove.
    pub unused: Vec<CacheItem>,
    /// What remains and only `--older-than` or `--max-size` would remove.
    pub evictable: Vec<CacheItem>,
    pub remaining_bytes: u64,
    /// The ids of the recorded runs of each project that can't be found.
    pub missing_projects: BTreeMap<PathBuf, Vec<String>>,
    /// The roots of projects that can't be found and have no records, if the cache has unrecorded items.
    pub missing_roots: Vec<Root>,
}

pub fn collect_garbage(cache: &Cache, scope: &GcScope) -> Result<GcSummary> {
    let mut summary = GcSummary::default();
    if !cache.exists() {
        return Ok(summary);
    }
    let mut items = cache.list_items()?;
    let collector = cache.start_collection(&list_local_roots(cache)?, scope.is_dry_run)?;
    let RunRecords { records, errors } = RunRecords::read(cache)?;
    if let Some(error) = errors.into_iter().next() {
        return Err(error.context(
            "nothing was removed, since the results of one run are unknown (`torna runs delete ID` deletes its record)",
        ));
    }
    let collect_keys = |is_selected: &dyn Fn(&RunRecord) -> bool| -> HashSet<_> {
        records
            .iter()
            .filter(|record| is_selected(record))
            .flat_map(RunRecord::iterate_keys)
            .collect()
    };
    for record in records.iter().filter(|record| record.is_project_missing()) {
        summary.missing_projects.entry(record.project.clone()).or_default().push(record.id.clone());
    }
    let used_keys = collect_keys(&|_| true);
    let retained_keys =
        collect_keys(&|record| record.name.is_some() || record.is_project_missing());
    let other_specs_keys =
        collect_keys(&|record| !scope.specs.paths.iter().any(|path| record.has_spec(path)));

    // Any unrecorded item may belong to a project that can't be found.
    let mut missing_roots = cache.list_roots()?;
    missing_roots
        .retain(|root| !get_project_directory(root).exists() || is_access_denied(&root.directory));
    let retains_unrecorded =
        !missing_roots.is_empty() && items.iter().any(|item| !item.is_recorded);
    missing_roots.retain(|root| {
        retains_unrecorded && !summary.missing_projects.contains_key(get_project_directory(root))
    });
    summary.missing_roots = missing_roots;

    summary.scratch_bytes = items.iter_mut().map(|item| collector.remove_scratch(item)).sum();
    summary.remaining_bytes = items.iter().map(|item| item.byte_count).sum();
    items.retain(|item| {
        !(collector.is_protected(item.key)
            || retained_keys.contains(&item.key)
            || (retains_unrecorded && !item.is_recorded)
            || scope.specs.may_need(item))
    });
    let is_used = |item: &CacheItem| !item.is_recorded || used_keys.contains(&item.key);
    // The sort is stable, so each group stays least recently used first.
    items.sort_by_key(is_used);
    for item in items {
        let is_in_scope = match (scope.older_than, scope.max_bytes) {
            _ if scope.unused && is_used(&item) => false,
            (None, None) if scope.unused => true,
            (None, None) => {
                !scope.specs.paths.is_empty()
                    && item.is_finished
                    && item.is_recorded
                    && !other_specs_keys.contains(&item.key)
            }
            (older_than, max_bytes) => {
                older_than
                    .is_some_and(|limit| item.last_used.elapsed().unwrap_or_default() >= limit)
                    || max_bytes.is_some_and(|limit| summary.remaining_bytes > limit)
            }
        };
        if is_in_scope && collector.remove_item(&item) {
            summary.remaining_bytes -= item.byte_count;
            summary.removed.push(item);
        } else if is_used(&item) {
            summary.evictable.push(item);
        } else {
            summary.unused.push(item);
        }
    }
    collector.finish()?;
    Ok(summary)
}

/// The project of `PROJECT/results/NAME`.
pub fn get_project_directory(root: &Root) -> &Path {
    root.directory.ancestors().nth(2).unwrap_or(&root.directory)
}

/// The results directories here and beside the cache, which a moved project has not registered yet.
fn list_local_roots(cache: &Cache) -> Result<Vec<PathBuf>> {
    let mut roots = Vec::new();
    for project in [Path::new(".")].into_iter().chain(cache.get_root().parent()) {
        let results = project.join(RESULTS);
        if !is_access_denied(&results) {
            roots.extend(list_directory(&results)?);
        }
    }
    Ok(roots)
}
