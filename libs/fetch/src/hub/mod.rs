//! Files of Hugging Face models, in the cache that `huggingface_hub` also uses.
//! [`Snapshot`] reads that cache without the network, and [`Downloader`] fills it.

mod dataset;
mod download;
mod settings;

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
pub use dataset::{Dataset, DatasetFile};
pub use download::Downloader;
pub use settings::is_offline;

pub const DEFAULT_REVISION: &str = "main";

/// A model repository at a branch, tag or commit.
#[derive(Clone)]
pub struct ModelRevision {
    repo_id: String,
    revision: String,
}

impl ModelRevision {
    pub fn new(repo_id: &str, revision: &str) -> Result<Self> {
        ensure!(
            is_valid_repo_id(repo_id),
            "`{repo_id}` is not a model name of the form OWNER/NAME"
        );
        ensure!(is_contained_path(revision), "`{revision}` is not a branch, tag or commit");
        Ok(Self { repo_id: repo_id.into(), revision: revision.into() })
    }

    /// The cached snapshots that the revision resolves to, in order of preference.
    pub fn list_snapshots(&self) -> Vec<Snapshot> {
        let current = self.find_snapshot(&settings::get_cache_directory());
        // torna 0.1 ignored `HF_HUB_CACHE` and `XDG_CACHE_HOME`. It stored plain files, not links.
        let legacy = settings::get_legacy_cache_directory()
            .and_then(|cache| self.find_snapshot(&cache))
            .filter(|snapshot| snapshot.has_plain_files());
        current.into_iter().chain(legacy).collect()
    }

    fn find_snapshot(&self, cache_directory: &Path) -> Option<Snapshot> {
        let repo_directory = cache_directory.join(self.get_directory_name());
        let commit = if self.revision.len() == 40 && is_hexadecimal(&self.revision) {
            self.revision.clone()
        } else {
            let reference = repo_directory.join("refs").join(&self.revision);
            fs::read_to_string(reference).ok()?.trim().into()
        };
        Some(Snapshot { repo_directory, commit })
    }

    fn get_directory_name(&self) -> String {
        format!("models--{}", self.repo_id.replace('/', "--"))
    }
}

/// The cached files of one commit.
pub struct Snapshot {
    repo_directory: PathBuf,
    commit: String,
}

impl Snapshot {
    pub fn find_file(&self, name: &str) -> Option<PathBuf> {
        Some(self.get_file_path(name)).filter(|path| is_contained_path(name) && path.is_file())
    }

    /// Whether the cache has the file, or a record that the commit lacks it.
    pub fn is_resolved(&self, name: &str) -> bool {
        self.find_file(name).is_some() || self.get_absence_marker_path(name).exists()
    }

    fn has_plain_files(&self) -> bool {
        let mut entries = fs::read_dir(self.get_file_path("")).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_file()))
    }

    fn get_file_path(&self, name: &str) -> PathBuf {
        self.repo_directory.join("snapshots").join(&self.commit).join(name)
    }

    fn get_absence_marker_path(&self, name: &str) -> PathBuf {
        self.repo_directory.join(".no_exist").join(&self.commit).join(name)
    }
}

/// Whether `repo_id` is `NAME` or `OWNER/NAME`.
pub fn is_valid_repo_id(repo_id: &str) -> bool {
    repo_id.splitn(2, '/').all(|segment| {
        segment.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && segment.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
    })
}

/// Whether `path`, joined to a directory, names something inside it.
fn is_contained_path(path: &str) -> bool {
    !path.is_empty()
        && Path::new(path).components().all(|component| matches!(component, Component::Normal(_)))
}

fn is_hexadecimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
