//! The process-wide request to stop, which Ctrl-C and SIGTERM make.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_STOP_REQUESTED: AtomicBool = AtomicBool::new(false);
static STOP_HANDLERS: Mutex<Vec<fn()>> = Mutex::new(Vec::new());

/// The error of a stage that stopped on request. Its work directory is kept.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Asks every stage in this process to save its state and return [`Interrupted`].
pub fn request_stop() {
    IS_STOP_REQUESTED.store(true, Ordering::Relaxed);
    for handler in STOP_HANDLERS.lock().expect("no stop handler panics").iter() {
        handler();
    }
}

/// Has each later [`request_stop`] call `handler`, for a kind that must signal child processes.
pub fn register_stop_handler(handler: fn()) {
    STOP_HANDLERS.lock().expect("no stop handler panics").push(handler);
}

pub(crate) fn is_stop_requested() -> bool {
    IS_STOP_REQUESTED.load(Ordering::Relaxed)
}
