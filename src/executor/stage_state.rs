//! The state of an instance as any process sees it, from the cache and its work directory.

use super::status_files::{self, StatusFile};
use crate::fingerprint::experiment::{CacheMissReason, CacheStatus, Experiment};
use crate::graph::NodeIndex;
use crate::terminal::format;

/// One of `cached`, `running`, `submitted`, `failed`, `interrupted`, `damaged`, `ready` and `waiting`, with a detail.
pub fn get_stage_state(experiment: &Experiment, node: NodeIndex) -> (&'static str, String) {
    let (work, reason) = match experiment.get_cache_status(node) {
        CacheStatus::Stored(entry) => {
            return ("cached", format::duration(entry.manifest.provenance.seconds));
        }
        CacheStatus::Waiting(input) => {
            return ("waiting", format!("for {}", experiment.graph[*input].id));
        }
        CacheStatus::Unchecked => {
            return ("waiting", "for a file or program that is missing".into());
        }
        CacheStatus::NotFetched(name) => return ("ready", format!("{name} has to be downloaded")),
        CacheStatus::Missing { key, reason } => (experiment.cache.get_work_directory(*key), reason),
    };
    let progress = status_files::read_progress(&work).map(|progress| format::position(&progress));
    match (StatusFile::Failed.read(&work), StatusFile::SlurmJob.read(&work), reason) {
        _ if work.is_locked() => ("running", progress.unwrap_or_default()),
        (Some(message), ..) => ("failed", message.lines().next().unwrap_or_default().into()),
        (_, Some(id), _) if !id.is_empty() && StatusFile::Interrupted.read(&work).is_none() => {
            ("submitted", format!("as Slurm job {}", id.trim()))
        }
        _ if work.get_path().exists() => ("interrupted", progress.unwrap_or_default()),
        (.., CacheMissReason::Damaged(damage)) => ("damaged", damage.clone()),
        _ => ("ready", String::new()),
    }
}
