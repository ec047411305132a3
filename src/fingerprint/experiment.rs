//! A spec's graph joined to a cache: which instances have a result, and what the keys of the others are.
//! Every command that takes a spec starts here.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use itertools::Itertools;
use torna_cache::{AUXILIARY_DIRECTORY_NAME, Cache, Digest, Entry, Index, Lookup, Pins};

use super::defaults::ImpliedDefaults;
use super::dependencies::{
    DependencyResolver, Resolution, ResolvedDependency, convert_to_validation_error,
    get_configuration_id,
};
use super::key::Fingerprint;
use crate::graph::{Edge, Graph, NodeIndex};
use crate::spec::{SpecErrors, SpecResult};

pub struct Experiment {
    /// The name of its directory under `results/`.
    pub name: String,
    pub spec_path: PathBuf,
    pub graph: Graph,
    pub cache: Cache,
    pub index: Index,
    pub forced: ForcedNodes,
    statuses: Vec<CacheStatus>,
    pins: Option<Pins>,
    pub(super) resolver: DependencyResolver,
    pub(super) existing_keys: OnceCell<HashSet<Digest>>,
}

/// What `--force` has yet to run again.
#[derive(Clone, Default)]
pub struct ForcedNodes {
    pub nodes: HashSet<NodeIndex>,
    pub keys: HashSet<Digest>,
}

/// What the cache holds for an instance.
#[derive(Clone)]
pub enum CacheStatus {
    /// It has not been looked up, or one of its files or programs is missing.
    Unchecked,
    /// Its key is unknown until this input has a result.
    Waiting(NodeIndex),
    /// Its key is unknown until this remote dependency is downloaded.
    NotFetched(String),
    Missing {
        key: Digest,
        reason: CacheMissReason,
    },
    Stored(Rc<Entry>),
}

#[derive(Clone)]
pub enum CacheMissReason {
    NotStored,
    Damaged(String),
    /// A consumer reads this part, which the release that stored the result did not write.
    MissingPart(String),
    Forced,
}

impl CacheStatus {
    pub fn entry(&self) -> Option<&Rc<Entry>> {
        match self {
            Self::Stored(entry) => Some(entry),
            _ => None,
        }
    }

    pub fn get_key(&self) -> Option<Digest> {
        match self {
            Self::Stored(entry) => Some(entry.manifest.key),
            Self::Missing { key, .. } => Some(*key),
            Self::Unchecked | Self::Waiting(_) | Self::NotFetched(_) => None,
        }
    }
}

impl Experiment {
    /// Nothing is written, and nothing is looked up yet.
    pub fn new(name: String, spec_path: &Path, graph: Graph, cache: Cache) -> Self {
        Self {
            name,
            spec_path: spec_path.canonicalize().unwrap_or_else(|_| spec_path.into()),
            statuses: vec![CacheStatus::Unchecked; graph.dag.node_count()],
            index: cache.open_index(),
            graph,
            cache,
            forced: ForcedNodes::default(),
            pins: None,
            resolver: DependencyResolver::default(),
            existing_keys: OnceCell::new(),
        }
    }

    /// Downloads the remote dependencies of `nodes`, which must not have been resolved yet.
    /// No other method uses the network.
    pub fn fetch_dependencies(&mut self, nodes: &[NodeIndex]) -> Result<(), SpecErrors> {
        let graph = &self.graph;
        for &node in nodes.iter().unique_by(|&&node| get_configuration_id(&graph[node])) {
            let fetched = graph[node].stage.fetch();
            fetched
                .map_err(|error| graph.locate_error(node, &convert_to_validation_error(error)))?;
        }
        let mut errors = SpecErrors::default();
        for &node in nodes {
            errors.note(self.get_dependencies(node));
        }
        errors.finish()
    }

    /// Checks that the files and programs of `nodes` exist. One that has yet to be downloaded is no error.
    pub fn declare_dependencies(&mut self, nodes: &[NodeIndex]) -> Result<(), SpecErrors> {
        let mut errors = SpecErrors::default();
        for &node in nodes {
            errors.note(self.resolve_dependencies(node));
        }
        errors.finish()
    }

    pub fn resolve_dependencies(&mut self, node: NodeIndex) -> SpecResult<Resolution> {
        self.resolver.resolve_node(&self.graph, node, &self.cache, &mut self.index)
    }

    /// As [`resolve_dependencies`](Self::resolve_dependencies), but a missing download is an error.
    pub fn get_dependencies(&mut self, node: NodeIndex) -> SpecResult<Rc<[ResolvedDependency]>> {
        match self.resolve_dependencies(node)? {
            Resolution::Resolved(dependencies) => Ok(dependencies),
            Resolution::NotFetched(name) => {
                let error = convert_to_validation_error(torna_stage::NotFetched(name).into());
                Err(self.graph.locate_error(node, &error))
            }
        }
    }

    /// Creates the cache, and pins every key that is looked up from now on. A read-only cache gets no pins.
    pub fn start_pinning(&mut self) -> Result<()> {
        if self.cache.is_read_only() {
            return Ok(());
        }
        self.cache.create()?;
        self.pins = Some(self.cache.create_pins()?);
        Ok(())
    }

    /// Keeps `gc` from removing `keys`, if pinning has started.
    pub fn pin_keys(&mut self, keys: impl IntoIterator<Item = Digest>) -> Result<()> {
        self.pins.as_mut().map_or(Ok(()), |pins| pins.add_keys(keys))
    }

    /// Whether this command writes to the cache.
    pub fn is_writable(&self) -> bool {
        self.pins.is_some()
    }

    /// Makes `nodes` run again, along with any other instances that share their keys.
    pub fn force_nodes(&mut self, nodes: &[NodeIndex]) -> Result<()> {
        self.lookup_nodes(&self.graph.list_with_ancestors(nodes.iter().copied()))?;
        let keys = nodes.iter().filter_map(|&node| self.get_cache_status(node).get_key()).collect();
        self.forced = ForcedNodes { nodes: nodes.iter().copied().collect(), keys };
        Ok(())
    }

    /// Looks up `nodes`, which must be in topological order.
    pub fn lookup_nodes(&mut self, nodes: &[NodeIndex]) -> Result<()> {
        nodes.iter().try_for_each(|&node| self.lookup_node(node))
    }

    /// Looks up one instance, given the status of its inputs.
    pub fn lookup_node(&mut self, node: NodeIndex) -> Result<()> {
        let missing_input =
            self.graph.iterate_inputs(node).filter(|&input| !self.is_stored(input)).min();
        self.statuses[node.index()] = match missing_input {
            Some(input) => CacheStatus::Waiting(input),
            None => match self.resolve_dependencies(node) {
                Ok(Resolution::Resolved(dependencies)) => {
                    let key = self.resolve_key(node, &dependencies)?;
                    self.lookup_key(node, key)?
                }
                Ok(Resolution::NotFetched(name)) => CacheStatus::NotFetched(name),
                Err(_) => CacheStatus::Unchecked,
            },
        };
        Ok(())
    }

    /// Looks up the result that a past run recorded for an instance, whatever its inputs are now.
    pub fn lookup_recorded_key(&mut self, node: NodeIndex, key: Option<Digest>) -> Result<()> {
        let missing_input = self.graph.iterate_inputs(node).find(|&input| !self.is_stored(input));
        self.statuses[node.index()] = match key {
            Some(key) => self.lookup_key(node, key)?,
            None => missing_input.map_or(CacheStatus::Unchecked, CacheStatus::Waiting),
        };
        Ok(())
    }

    fn lookup_key(&mut self, node: NodeIndex, key: Digest) -> Result<CacheStatus> {
        self.pin_keys([key])?;
        if self.forced.nodes.contains(&node) || self.forced.keys.contains(&key) {
            return Ok(CacheStatus::Missing { key, reason: CacheMissReason::Forced });
        }
        let reason = match self.cache.lookup_entry(key, &mut self.index) {
            Lookup::Found(entry) => match self.find_missing_part(node, &entry) {
                Some(name) => CacheMissReason::MissingPart(name),
                None => return Ok(CacheStatus::Stored(Rc::from(entry))),
            },
            Lookup::Missing => CacheMissReason::NotStored,
            Lookup::Damaged(error) => CacheMissReason::Damaged(format!("{error:#}")),
            // Rebuilding it would replace a result that may be intact.
            Lookup::Unreadable(error) => {
                let id = &self.graph[node].id;
                return Err(error.context(format!("cannot check the stored result of `{id}`")));
            }
        };
        Ok(CacheStatus::Missing { key, reason })
    }

    /// An auxiliary part can be added to a kind without moving its key, so `entry` may lack it.
    fn find_missing_part(&self, node: NodeIndex, entry: &Entry) -> Option<String> {
        let shape = &self.graph[node].shape;
        let is_auxiliary = |path: &Path| path.starts_with(AUXILIARY_DIRECTORY_NAME);
        let is_missing = |path: &Path| is_auxiliary(path) && !get_entry_path(entry, path).exists();
        // A result may have thousands of consumers, which are searched only if it lacks a part.
        shape
            .parts
            .keys()
            .find(|part| shape.locate_part(&[part]).is_some_and(|(_, path)| is_missing(&path)))?;
        let consumers = self.graph.iterate_consumers(node);
        let mut edges = consumers.flat_map(|consumer| self.graph[consumer].inputs.iter().flatten());
        Some(edges.find(|edge| edge.from == node && is_missing(&edge.within))?.name.clone())
    }

    pub fn get_cache_status(&self, node: NodeIndex) -> &CacheStatus {
        &self.statuses[node.index()]
    }

    pub fn is_stored(&self, node: NodeIndex) -> bool {
        self.get_cache_status(node).entry().is_some()
    }

    pub fn compute_fingerprint(&mut self, node: NodeIndex) -> SpecResult<Fingerprint> {
        let dependencies = self.get_dependencies(node)?;
        let instance = &self.graph[node];
        let params = ImpliedDefaults::new(instance).strip_params();
        Ok(Fingerprint::compute(instance, &params, &dependencies, &|edge| {
            self.get_content_digest(edge)
        }))
    }

    /// The hash of the files that `edge` reads, if they are stored.
    pub fn get_content_digest(&self, edge: &Edge) -> Option<Digest> {
        let files = &self.get_cache_status(edge.from).entry()?.manifest.files;
        Some(files.get_subtree(&edge.within).compute_digest())
    }

    /// The path of an instance's result, or of its part `parts`, if it is stored.
    pub fn get_result_path(&self, node: NodeIndex, parts: &[&str]) -> Option<PathBuf> {
        let (_, subpath) = self.graph[node].shape.locate_part(parts)?;
        Some(get_entry_path(self.get_cache_status(node).entry()?, &subpath))
    }
}

impl Drop for Experiment {
    fn drop(&mut self) {
        self.index.flush();
    }
}

/// The path of the file or directory at `subpath` in a stored result.
pub fn get_entry_path(entry: &Entry, subpath: &Path) -> PathBuf {
    if subpath.as_os_str().is_empty() { entry.output() } else { entry.output().join(subpath) }
}
