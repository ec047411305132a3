//! Finds a result or checkpoint that version 0.1.0 stored under an equivalent of an instance's key.
//! Its keys included implied defaults that a spec wrote out, and the ignored files of a directory.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use itertools::Itertools;
use torna_cache::{Digest, FileFilter};
use torna_stage::Dependency;

use super::defaults::ImpliedDefaults;
use super::dependencies::ResolvedDependency;
use super::experiment::Experiment;
use super::key::Fingerprint;
use crate::graph::{Edge, NodeIndex};
use crate::spec::Param;

impl Experiment {
    /// The key to use for an instance whose inputs are stored: its own, unless the cache holds its
    /// result or its unfinished work under an equivalent one.
    pub(super) fn resolve_key(
        &mut self,
        node: NodeIndex,
        dependencies: &[ResolvedDependency],
    ) -> Result<Digest> {
        let unfiltered_key = |experiment: &mut Self| {
            let dependencies = experiment.include_ignored_files(dependencies)?;
            let params = &experiment.graph[node].variant.params;
            Some(experiment.create_key_function(node, &dependencies)(params))
        };
        let defaults = ImpliedDefaults::new(&self.graph[node]);
        let compute_key = self.create_key_function(node, dependencies);
        let key = compute_key(&defaults.strip_params());
        let has_directory = dependencies.iter().any(
            |resolved| matches!(&resolved.dependency, Dependency::Content(path) if path.is_dir()),
        );
        if defaults.is_empty() && !has_directory {
            return Ok(key);
        }

        // If both exist, later results were computed from the one that is keyed as the spec is written.
        let mut candidates = vec![compute_key(&self.graph[node].variant.params), key];
        candidates.extend(has_directory.then(|| self.cache.read_alias(key)).flatten());
        if let Some(&stored) = candidates.iter().find(|&&key| self.cache.has_entry(key)) {
            return Ok(stored);
        }
        let existing_keys = self.list_existing_keys()?;
        if !existing_keys.is_empty() {
            let spellings = defaults.list_spellings();
            candidates.extend(
                spellings.iter().map(&compute_key).filter(|key| existing_keys.contains(key)),
            );
        }
        let may_have_unfiltered = has_directory && !existing_keys.is_empty();
        drop(compute_key);
        if may_have_unfiltered
            && let Some(stored) = unfiltered_key(self).filter(|&key| self.cache.has_entry(key))
        {
            // The ignored files will change, and the stored key can't be computed after that.
            if self.is_writable() {
                self.cache.write_alias(key, stored)?;
            }
            return Ok(stored);
        }

        let get_work = |key: &Digest| self.cache.get_work_directory(*key);
        let candidates = candidates.into_iter().unique().collect_vec();
        let find = |is_match: &dyn Fn(&Digest) -> bool| candidates.iter().copied().find(is_match);
        Ok(find(&|key| self.cache.has_entry(*key))
            .or_else(|| find(&|key| get_work(key).has_saved_state()))
            .or_else(|| find(&|key| get_work(key).get_path().exists()))
            .unwrap_or(key))
    }

    /// A function from a spelling of the instance's parameters to its key.
    fn create_key_function<'a>(
        &'a self,
        node: NodeIndex,
        dependencies: &'a [ResolvedDependency],
    ) -> impl Fn(&Param) -> Digest + 'a {
        let instance = &self.graph[node];
        let edges = instance.inputs.iter().flatten();
        let contents: HashMap<_, _> =
            edges.map(|edge| ((edge.from, &edge.within), self.get_content_digest(edge))).collect();
        move |params| {
            let get_content = |edge: &Edge| contents[&(edge.from, &edge.within)];
            Fingerprint::compute(instance, params, dependencies, &get_content).compute_key()
        }
    }

    /// `dependencies` with every file of each directory, if all of those can be read.
    fn include_ignored_files(
        &mut self,
        dependencies: &[ResolvedDependency],
    ) -> Option<Vec<ResolvedDependency>> {
        let mut dependencies = dependencies.to_vec();
        for ResolvedDependency { dependency, listing, .. } in &mut dependencies {
            if let Dependency::Content(path) = dependency {
                let (cache, index) = (&self.cache, &mut self.index);
                *listing = self.resolver.list_path(path, FileFilter::All, cache, index).ok()?;
            }
        }
        Some(dependencies)
    }

    /// The keys in the cache when this was first called, which saves a system call for each spelling.
    fn list_existing_keys(&self) -> Result<&HashSet<Digest>> {
        if let Some(keys) = self.existing_keys.get() {
            return Ok(keys);
        }
        let (stored, unfinished) =
            (self.cache.list_stored_keys()?, self.cache.list_unfinished_keys()?);
        Ok(self.existing_keys.get_or_init(|| stored.into_iter().chain(unfinished).collect()))
    }
}
