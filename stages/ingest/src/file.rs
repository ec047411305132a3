//! The `file` stage: a local file or directory, tracked by content.
//! It is copied into the cache, so a later edit of the original can't reach a stored result.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use torna_stage::{Context, ExternalDependencies, OutputSchema, RowMapping, SpecPath, Stage, Type};

/// Import a local file or directory, tracked by its content.
///
/// Use it for a script that a `command` runs, or for a model or vocabulary made elsewhere. Moving,
/// renaming or touching it reruns nothing. The stage that reads it checks that it is what it needs.
#[derive(Deserialize, JsonSchema)]
pub struct File {
    /// The file or directory. Links are followed.
    path: SpecPath,
}

impl Stage for File {
    const KIND: &str = "file";
    const VERSION: u32 = 1;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::file(Type::Untyped).with_row_mapping(RowMapping::CopiedDependency)
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        Ok(dependencies.add_file("path", &self.path.resolve())?)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        torna_cache::copy_tree(&self.path.resolve(), &cx.get_output_path())
    }
}
