//! The files, programs and versions that a run used from outside its graph.

use std::collections::HashSet;
use std::rc::Rc;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use torna_cache::Digest;
use torna_stage::Dependency;

use crate::fingerprint::dependencies::Resolution;
use crate::fingerprint::experiment::Experiment;
use crate::graph::NodeIndex;
use crate::spec::normalize_path;
use crate::terminal::format;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecordedInput {
    /// The stage's name, without axes.
    pub stage: String,
    pub field: String,
    /// Of a file or directory: relative to the project if it is inside it.
    pub path: Option<String>,
    /// A file's blake3 hash, a directory's hash of hashes, or a version.
    pub value: String,
}

/// The external dependencies of `nodes`, without those that are missing.
pub fn list_inputs(experiment: &mut Experiment, nodes: &[NodeIndex]) -> Vec<RecordedInput> {
    let (mut inputs, mut visited) = (IndexSet::new(), HashSet::new());
    for &node in nodes {
        let Ok(Resolution::Resolved(dependencies)) = experiment.resolve_dependencies(node) else {
            continue;
        };
        // The instances of one configuration share their list.
        if !visited.insert(Rc::as_ptr(&dependencies).cast::<()>()) {
            continue;
        }
        for resolved in dependencies.iter() {
            let (path, value) = match &resolved.dependency {
                Dependency::Value(value) => (None, value.clone()),
                Dependency::Content(path) => {
                    let file_hash: Option<Digest> = (resolved.listing.iterate_hashes())
                        .find_map(|(path, hash)| hash.filter(|_| path.as_os_str().is_empty()));
                    let hash = file_hash.unwrap_or_else(|| resolved.listing.compute_digest());
                    (Some(format::format_short_path(&normalize_path(path))), hash.to_string())
                }
            };
            let stage = experiment.graph[node].get_stage_name().into();
            inputs.insert(RecordedInput { stage, field: resolved.label.clone(), path, value });
        }
    }
    inputs.into_iter().collect()
}
