//! The content of a file or directory: each file's hash, with its metadata at the time of hashing.
//! A file is read again only when that metadata has changed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::tree::{FileInfo, FileMode, scan_tree};
use crate::{Digest, FileFilter};

/// A file directly inside a directory that describes it. It is stored, verified and copied with the
/// directory, but [`Listing::get_subtree`] omits it, so adding it moves no key of a consumer.
pub const SIDECAR_FILE_NAME: &str = "torna-metadata.json";
/// As [`SIDECAR_FILE_NAME`], for a directory that holds parts of a result. It is hidden, so that a
/// script's `"$corpus"/*` does not match it.
pub const AUXILIARY_DIRECTORY_NAME: &str = ".torna-auxiliary";

/// The error for a file that is known to differ from its listing. A failed read is never one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ContentMismatch(pub(crate) String);

/// Whether `error` proves that a path does not exist, as opposed to a failure to access it.
pub(crate) fn is_not_found(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub(crate) fn hash_file(path: &Path) -> Result<Digest> {
    let hash =
        || io::Result::Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize());
    Ok(hash().with_context(|| format!("cannot read {}", path.display()))?.into())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HashedFile {
    pub file: FileInfo,
    /// `None` for a directory.
    pub blake3: Option<Digest>,
}

/// The files under a root, with their hashes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Listing(pub(crate) Vec<HashedFile>);

impl Listing {
    /// Lists `root`, calling `hash` for each file.
    pub(crate) fn read(
        root: &Path,
        filter: FileFilter,
        mut hash: impl FnMut(&Path, &FileInfo) -> Result<Digest>,
    ) -> Result<Self> {
        let add_hash = |file: FileInfo| {
            let is_file = file.mode != FileMode::Directory;
            let blake3 = is_file.then(|| hash(&file.resolve_path(root), &file)).transpose()?;
            Ok(HashedFile { file, blake3 })
        };
        scan_tree(root, filter)?.into_iter().map(add_hash).collect::<Result<_>>().map(Self)
    }

    /// The listing of the file or directory at `subpath`, with that as its root.
    pub fn get_subtree(&self, subpath: &Path) -> Self {
        let rebase = |HashedFile { file, blake3 }: &HashedFile| {
            let path = file.path.strip_prefix(subpath).ok()?;
            let is_root_directory = path.as_os_str().is_empty() && file.mode == FileMode::Directory;
            let is_omitted =
                path == SIDECAR_FILE_NAME || path.starts_with(AUXILIARY_DIRECTORY_NAME);
            (!is_root_directory && !is_omitted).then(|| HashedFile {
                file: FileInfo { path: path.into(), ..*file },
                blake3: *blake3,
            })
        };
        Self(self.0.iter().filter_map(rebase).collect())
    }

    /// One hash of every name, mode and byte. It excludes file times and the root's own name.
    pub fn compute_digest(&self) -> Digest {
        let parts = self.0.iter().flat_map(|HashedFile { file, blake3 }| {
            let mode: &[u8] = if file.mode == FileMode::Executable { b"x" } else { b"" };
            [file.path.as_os_str().as_bytes(), mode, blake3.as_ref().map_or(&[], Digest::as_bytes)]
        });
        Digest::hash_parts("torna content 1", parts)
    }

    /// The path of each file and directory relative to the root, with the hash of each file.
    pub fn iterate_hashes(&self) -> impl Iterator<Item = (&Path, Option<Digest>)> {
        self.0.iter().map(|hashed| (&*hashed.file.path, hashed.blake3))
    }

    pub fn count_bytes(&self) -> u64 {
        self.0.iter().map(|hashed| hashed.file.stat.size).sum()
    }

    /// Whether no tracked file under `root` was written, added or removed since it was listed.
    pub fn is_unmodified(&self, root: &Path) -> bool {
        let filter = FileFilter::Tracked;
        let listed = self.0.iter().map(|hashed| &hashed.file);
        let listed = listed.filter(|file| filter.includes(&file.path));
        scan_tree(root, filter).is_ok_and(|current| current.iter().eq(listed))
    }

    /// Checks that the listed files still have their content, reading those whose metadata has changed.
    /// The error is a [`ContentMismatch`] unless a file could not be read.
    pub fn validate(&mut self, root: &Path) -> Result<()> {
        self.validate_with(root, |path, _| hash_file(path))
    }

    pub(crate) fn validate_with(
        &mut self,
        root: &Path,
        mut hash: impl FnMut(&Path, &FileInfo) -> Result<Digest>,
    ) -> Result<()> {
        for HashedFile { file, blake3 } in &mut self.0 {
            let path = file.resolve_path(root);
            let metadata = match path.metadata() {
                Err(error) if is_not_found(&error) => {
                    bail!(ContentMismatch(format!("{} is missing", path.display())))
                }
                metadata => metadata.with_context(|| format!("cannot read {}", path.display()))?,
            };
            let current = FileInfo::new(file.path.clone(), &metadata);
            if current == *file {
                continue;
            }
            let difference = match (*blake3, file.stat.size, current.stat.size) {
                (Some(expected), expected_size, size) if metadata.is_file() => {
                    if size == expected_size {
                        let actual = hash(&path, &current)?;
                        (actual != expected).then(|| {
                            format!("expected checksum {expected:.12}, computed {actual:.12}")
                        })
                    } else {
                        Some(format!("expected {expected_size} bytes, found {size}"))
                    }
                }
                _ => Some("its file type differs".into()),
            };
            if let Some(difference) = difference {
                bail!(ContentMismatch(format!("{} has changed ({difference})", path.display())));
            }
            file.stat = current.stat;
        }
        Ok(())
    }

    /// Invalidates the stored metadata, so that the next validation reads every byte.
    pub(crate) fn invalidate_stats(&mut self) {
        for hashed in self.0.iter_mut().filter(|hashed| hashed.file.mode != FileMode::Directory) {
            hashed.file.stat.ctime = (0, 0);
        }
    }
}
