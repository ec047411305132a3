//! What a stage kind is written against: the [`Stage`] trait, typed inputs, the schema of a result,
//! and the [`Context`] of a run.

mod context;
mod dependencies;
pub mod dropped;
pub mod filter_stats;
mod input;
mod input_role;
mod kind;
pub mod lineage;
mod output_schema;
pub mod parameters;
mod per_input;
mod progress;
pub mod random;
mod report;
pub mod rows;
mod shards;
mod stage;
mod stop;
mod tuned_weights;

pub use context::{
    Context, Device, NOTE_PREFIX, Outcome, ResourceAllocation, StageDirectories, WARNINGS_KEY,
};
pub use dependencies::{Dependency, ExternalDependencies, NotFetched, SpecPath};
pub use input::{Artifact, Gathered, Input, InputSet, Link, Member, artifact};
pub use input_role::{InputRole, SelectionData};
pub use kind::{DynStage, Kind, generate_schema};
pub use output_schema::{AlignedInput, OutputSchema, RowLineage, RowMapping, Type};
pub use per_input::PerInputField;
pub use progress::{Progress, ProgressState};
pub use report::{CURVE_FILE_NAME, ReportSection, TENSORBOARD_DIRECTORY_NAME};
pub use shards::{ArrayTask, ArrayTaskDone, CompletedShards, Shard, Shards};
pub use stage::{ResourceClass, Stage, ValidationError};
pub use stop::{Interrupted, register_stop_handler, request_stop};
pub use tuned_weights::{check_weights, resolve_weights};
