//! A stage's external dependencies: paths in the spec, files, programs and versions.
//! A stage declares them before any work, and the engine puts their contents in the key.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Input, ValidationError};

/// A path in a spec. Its text is not in the key: the stage must declare the files there
/// with [`ExternalDependencies::add_file`], or the text itself with [`ExternalDependencies::add_value`] when it names something else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpecPath {
    /// The text after substitution.
    pub written: String,
    /// The absolute directory that it is relative to.
    pub base: PathBuf,
}

impl SpecPath {
    pub fn resolve(&self) -> PathBuf {
        self.base.join(&self.written)
    }
}

impl JsonSchema for SpecPath {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "SpecPath".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "x-path": true})
    }
}

/// One external dependency that determines a result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dependency {
    /// A file or directory, keyed by its content and not by its path.
    Content(PathBuf),
    Value(String),
}

/// The external dependencies that one stage declared. Their labels and their order are in the key.
#[derive(Debug, Default)]
pub struct ExternalDependencies {
    pub dependencies: Vec<(String, Dependency)>,
}

impl ExternalDependencies {
    /// Puts the content of a file or directory in the key, under the name of the field that it belongs to.
    /// It is read only when its size, times or inode have changed.
    pub fn add_file(&mut self, field: &str, path: &Path) -> Result<(), ValidationError> {
        if let Err(error) = path.metadata() {
            return Err(ValidationError::new(
                field,
                format!("cannot read {}: {error}", path.display()),
            ));
        }
        self.dependencies.push((field.into(), Dependency::Content(path.into())));
        Ok(())
    }

    /// Finds a program on `PATH` and puts its content in the key. `install_help` says how to get it.
    pub fn add_program(
        &mut self,
        field: &str,
        name: &str,
        install_help: &str,
    ) -> Result<PathBuf, ValidationError> {
        let create_error = |_| {
            ValidationError::new(field, format!("the program `{name}` is not on PATH"))
                .with_help(install_help)
        };
        let path = which::which(name).map_err(create_error)?;
        self.add_file(field, &path)?;
        Ok(path)
    }

    /// Puts the [tags](Input::get_side_tags) of `input` in the key, for a stage whose result depends
    /// on them. An untagged input adds nothing.
    pub fn add_tags<T>(&mut self, field: &str, input: &Input<T>) {
        let side_tags = input.get_side_tags();
        if side_tags.iter().any(|tags| !tags.is_empty()) {
            self.add_value(&format!("{field}.tags"), serde_json::json!(side_tags).to_string());
        }
    }

    /// Puts a text in the key, such as a version or a revision.
    pub fn add_value(&mut self, label: &str, value: impl Into<String>) {
        self.dependencies.push((label.into(), Dependency::Value(value.into())));
    }
}

/// The error of [`Stage::declare_dependencies`](crate::Stage::declare_dependencies) for a remote
/// dependency, named here, that has no local copy yet. The stage has no key until it is fetched.
#[derive(Debug, thiserror::Error)]
#[error("{0} has not been downloaded yet")]
pub struct NotFetched(pub String);
