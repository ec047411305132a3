//! An instance's cache key, and why it changed.

mod defaults;
pub mod dependencies;
pub mod dirty_reason;
mod equivalent_keys;
pub mod experiment;
pub mod key;
pub mod settings;
