//! Specs, grids, the report, outside kinds, the source layout and the documentation.

mod docs;
mod errors;
mod grids;
mod iteration;
mod report;
mod settings;
mod write_failures;
