//! Each instance's last result, kept in this host's index so that `plan` can say what changed since.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use torna_cache::{Digest, Entry};

use crate::fingerprint::experiment::Experiment;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LastResult {
    pub key: Digest,
    pub seconds: f64,
}

impl From<&Entry> for LastResult {
    fn from(Entry { manifest, .. }: &Entry) -> Self {
        Self { key: manifest.key, seconds: manifest.provenance.seconds }
    }
}

/// By result name.
pub type History = BTreeMap<String, LastResult>;

pub fn read_history(experiment: &mut Experiment) -> History {
    experiment.index.get_value(&get_index_key(experiment)).unwrap_or_default()
}

/// Moves `updates` into the stored history.
pub fn update_history(experiment: &mut Experiment, updates: &mut History) {
    if !updates.is_empty() {
        let mut history = read_history(experiment);
        history.append(updates);
        experiment.index.set_value(get_index_key(experiment), &history);
    }
}

fn get_index_key(experiment: &Experiment) -> String {
    format!("history {}", experiment.spec_path.display())
}
