//! What runs leave behind: links under `results/`, run records, their diffs, bundles, and the policy for removing results.

pub mod bundle;
pub mod diff;
pub mod history;
pub mod inputs;
pub mod links;
pub mod records;
pub mod report_files;
pub mod results_directory;
pub mod retention;
pub mod scores;
pub mod staged_files;
