//! Formatting and logging for the terminal.

pub mod format;
pub mod layout;
pub mod logging;
