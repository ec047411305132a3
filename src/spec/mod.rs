//! The spec language: reading YAML, includes, `--set`, substitution, and checking fields against a kind's schema.
//! Every value keeps its source location, so that an error can show where it was written.

mod emit;
mod error;
mod field_reader;
mod field_schema;
mod grid;
mod load;
mod location;
mod node;
mod overrides;
mod reference;
pub mod registry;
mod resources;
mod scalar;
mod settings;
mod snapshot;
mod substitute;
mod units;
mod yaml;

use indexmap::IndexMap;

pub use error::{SpecError, SpecErrors, SpecResult, find_nearest};
pub use field_reader::{Fields, InputSlot, Param};
pub use field_schema::{Count, Field, FieldSchema};
pub use grid::{Axis, Cell, Grid, MAX_INSTANCE_COUNT, create_grid_size_error};
pub use location::{Source, SourceKind, SourceLocation};
pub use node::{Mapping, Node, Value};
pub use reference::Reference;
pub use resources::Resources;
pub use settings::read_settings;
pub use snapshot::{SpecFile, normalize_path};
pub use substitute::Scope;
pub use units::{parse_bytes, parse_duration};

/// A spec with its includes merged and `--set` applied. Its stages are still as written.
#[derive(Default)]
pub struct Spec {
    pub vars: Mapping,
    pub grid: Grid,
    pub stages: IndexMap<String, (SourceLocation, Node)>,
    pub targets: Option<Node>,
    /// The spec's own file, and then those that it includes.
    pub files: Vec<SpecFile>,
}
