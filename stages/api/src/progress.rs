//! The progress of a running stage.
//! The stage updates it cheaply from any thread, and the engine samples it a few times a second.

use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgressState {
    pub done: u64,
    /// Zero when it is not known.
    pub total: u64,
    /// A plural noun such as `lines`, `steps` or `bytes`.
    pub unit: String,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Mutex<ProgressState>>);

impl Progress {
    pub fn set(&self, done: u64) {
        self.lock().done = done;
    }

    pub fn advance(&self, count: u64) {
        self.lock().done += count;
    }

    /// Shows a short message beside the bar, such as the loss.
    pub fn set_message(&self, message: impl Into<String>) {
        self.lock().message = message.into();
    }

    pub fn get_state(&self) -> ProgressState {
        self.lock().clone()
    }

    pub(crate) fn restart(&self, total: u64, unit: &str) {
        *self.lock() = ProgressState { total, unit: unit.into(), ..ProgressState::default() };
    }

    fn lock(&self) -> MutexGuard<'_, ProgressState> {
        self.0.lock().expect("no progress update panics")
    }
}
