//! Where a published model comes from: a directory, or a revision on the Hugging Face hub.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use torna_fetch::hub::{DEFAULT_REVISION, Downloader, ModelRevision};
use torna_stage::{NotFetched, SpecPath, ValidationError};

pub enum ModelSource {
    Directory(PathBuf),
    Hub { name: String, model: ModelRevision },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Allowed,
    /// A file that is not cached is a [`NotFetched`] error.
    Forbidden,
}

impl ModelSource {
    /// The path of a file that the model must have.
    pub fn require_file(&self, file_name: &str, network: Network) -> Result<PathBuf> {
        let path = match self {
            Self::Directory(directory) => {
                Some(directory.join(file_name)).filter(|path| path.is_file())
            }
            Self::Hub { name, model } => match model
                .list_snapshots()
                .iter()
                .find_map(|snapshot| snapshot.find_file(file_name))
            {
                None if network == Network::Forbidden => {
                    bail!(NotFetched(format!("the model `{name}`")))
                }
                None => Downloader::new(model)?.download_file(file_name)?,
                cached => cached,
            },
        };
        path.with_context(|| format!("it has no {file_name}"))
    }

    pub fn new(model: &SpecPath, revision: &str) -> Result<Self> {
        let name = &model.written;
        if name.starts_with(['.', '/']) {
            return Ok(Self::Directory(model.resolve()));
        }
        Ok(Self::Hub { name: name.clone(), model: ModelRevision::new(name, revision)? })
    }
}

pub fn get_default_revision() -> String {
    DEFAULT_REVISION.into()
}

/// Calls `operation` on the source of `model`, which messages call `noun`. Errors other than
/// [`NotFetched`] point at the field `model`.
pub fn apply_to_source<T>(
    noun: &str,
    model: &SpecPath,
    revision: &str,
    operation: impl FnOnce(&ModelSource) -> Result<T>,
) -> Result<T> {
    ModelSource::new(model, revision).and_then(|source| operation(&source)).map_err(|error| {
        if error.is::<NotFetched>() {
            return error;
        }
        let message = format!("cannot use the {noun} `{}`: {error:#}", model.written);
        let help = "check `model`, `revision` and the network, or give a directory that holds the model, starting with `.` or `/`";
        ValidationError::new("model", message).with_help(help).into()
    })
}
