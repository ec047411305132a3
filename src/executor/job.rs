//! A self-contained description of one instance's work, and its possible outcomes.
//! Executing a job needs neither the spec nor the index.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use torna_cache::{Cache, Digest, Listing, WorkDirectory};
use torna_stage::{Device, ResourceAllocation, Type};

use crate::fingerprint::dependencies::ResolvedDependency;
use crate::fingerprint::experiment::{CacheMissReason, CacheStatus, Experiment, get_entry_path};
use crate::fingerprint::key::Fingerprint;
use crate::graph::{Edge, NodeIndex, stage_json};
use crate::spec::Count;

/// A job may wait in a cluster's queue while torna is upgraded.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub format: u32,
    pub id: String,
    pub kind: String,
    pub version: u32,
    pub cache: Cache,
    pub key: Digest,
    #[serde(rename = "recipe")]
    pub key_fields: Vec<(String, String)>,
    /// `None` in a job that version 0.1.0 queued.
    pub fingerprint: Option<Fingerprint>,
    /// The creation time of the entry that this job replaces, because it is damaged or was forced.
    pub replaces: Option<u64>,
    /// What the stage's struct is built from.
    pub fields: serde_json::Value,
    pub inputs: Vec<StoredInput>,
    #[serde(rename = "outside")]
    pub dependencies: Vec<ResolvedDependency>,
    #[serde(rename = "allowance")]
    pub allocation: ResourceAllocation,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredInput {
    pub name: String,
    pub key: Digest,
    pub path: PathBuf,
    pub listing: Listing,
    pub ty: Type,
    /// Where the stage expects a converted copy, if the input is untyped.
    pub import_to: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JobOutcome {
    Stored,
    /// Another process stored the result first.
    Reused,
    /// Another process holds the key's lock.
    Busy,
    /// One task of a job array has computed its shards.
    ArrayTaskDone,
    Interrupted,
    Failed(String),
}

impl Job {
    /// The job for an instance whose inputs are all stored. The executor sets its allocation.
    pub fn new(experiment: &mut Experiment, node: NodeIndex) -> Result<Self> {
        let fingerprint = experiment.compute_fingerprint(node)?;
        let dependencies = experiment.get_dependencies(node)?.to_vec();
        let key =
            experiment.get_cache_status(node).get_key().context("a job's instance has no key")?;
        let (instance, cache) = (&experiment.graph[node], experiment.cache.clone());
        let mut edges = instance.inputs.clone();
        for (slot, edges) in instance.variant.slots.iter().zip(&mut edges) {
            if slot.count == Count::Set {
                edges.sort_by_cached_key(|edge| experiment.get_content_digest(edge));
            }
        }
        let mut inputs = Vec::new();
        let fields = stage_json(&instance.variant, &edges, |edge| {
            let get_import_path = || cache.get_work_directory(key).get_input_path(inputs.len());
            let input = StoredInput::new(experiment, edge, edge.needs_import.then(get_import_path));
            let path = input.import_to.clone().unwrap_or_else(|| input.path.clone());
            inputs.push(input);
            path
        });
        let is_new = matches!(
            experiment.get_cache_status(node),
            CacheStatus::Missing { reason: CacheMissReason::NotStored, .. }
        );
        Ok(Self {
            format: FORMAT_VERSION,
            id: instance.id.clone(),
            kind: instance.kind().name.into(),
            version: instance.kind().version,
            replaces: if is_new { None } else { cache.get_creation_time(key) },
            cache,
            key,
            key_fields: fingerprint.encode_fields(),
            fingerprint: Some(fingerprint),
            fields,
            inputs,
            dependencies,
            allocation: ResourceAllocation {
                threads: 1,
                device: Device::Cpu,
                gpu_count: 0,
                visible_gpus: None,
                share: None,
            },
        })
    }

    pub fn get_work_directory(&self) -> WorkDirectory {
        self.cache.get_work_directory(self.key)
    }

    /// The size of the results and the external files that it reads.
    pub fn count_input_bytes(&self) -> u64 {
        let external = self.dependencies.iter().map(|resolved| &resolved.listing);
        self.inputs
            .iter()
            .map(|input| &input.listing)
            .chain(external)
            .map(Listing::count_bytes)
            .sum()
    }

    /// Whether some process has stored this job's result.
    pub fn is_done(&self) -> bool {
        self.cache.get_creation_time(self.key).is_some_and(|created| Some(created) != self.replaces)
    }
}

impl StoredInput {
    fn new(experiment: &Experiment, edge: &Edge, import_to: Option<PathBuf>) -> Self {
        let entry =
            experiment.get_cache_status(edge.from).entry().expect("a job's inputs are stored");
        Self {
            name: edge.name.clone(),
            key: entry.manifest.key,
            path: get_entry_path(entry, &edge.within),
            listing: entry.manifest.files.get_subtree(&edge.within),
            ty: edge.shape.ty,
            import_to,
        }
    }
}
