//! The text of a spec's files, from which a past run's spec is loaded again.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Source, SourceKind, SourceLocation};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SpecFile {
    /// Relative to the directory that torna was run from, or absolute.
    pub path: PathBuf,
    pub text: String,
}

impl SpecFile {
    pub(super) fn from_source(source: &Source) -> Self {
        Self { path: source.name.clone().into(), text: source.text.clone() }
    }

    /// The start of its text, as if it had been read from `path`.
    pub(super) fn get_start(&self, path: &Path) -> SourceLocation {
        let absolute_path = std::path::absolute(path).unwrap_or_default();
        SourceLocation::from_source(Source {
            name: path.display().to_string(),
            text: self.text.clone(),
            directory: absolute_path.parent().map(Into::into).unwrap_or_default(),
            kind: SourceKind::File,
        })
    }
}

/// `path` with each `.` and `DIRECTORY/..` removed, whether or not it exists.
pub fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in Path::new(&*path.to_string_lossy()).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normalized.file_name().is_some() => drop(normalized.pop()),
            component => normalized.push(component),
        }
    }
    normalized
}
