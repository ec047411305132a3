//! A stored result: its files under `out/`, and the manifest with their hashes.
//! The manifest on disk is authoritative, and each lookup validates the files against it.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::listing::is_not_found;
use crate::tree::scan_tree;
use crate::{ContentMismatch, Digest, FileFilter, Index, Listing};

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const OUTPUT: &str = "out";
pub(crate) const DETAILS: &str = "details";
pub(crate) const LOG: &str = "log";

/// How a result was produced. None of it is part of the result's hash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Provenance {
    /// The names and values that were hashed into the key.
    #[serde(rename = "recipe")]
    pub key_fields: Vec<(String, String)>,
    pub seconds: f64,
    pub metrics: Map<String, Value>,
    pub facts: Map<String, Value>,
    pub summary: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub key: Digest,
    /// Nanoseconds since the Unix epoch. It also distinguishes a rebuilt entry from its predecessor.
    pub created: u64,
    /// False if the entry comes from a release that kept no run records, so its users are unknown.
    #[serde(default)]
    pub is_recorded: bool,
    pub provenance: Provenance,
    pub files: Listing,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub directory: PathBuf,
    pub manifest: Manifest,
}

pub enum Lookup {
    Found(Box<Entry>),
    Missing,
    /// A file is missing, or was read and differs from the manifest.
    Damaged(anyhow::Error),
    /// A read failed, so the entry may be intact.
    Unreadable(anyhow::Error),
}

impl Lookup {
    pub fn into_entry(self) -> Option<Entry> {
        match self {
            Self::Found(entry) => Some(*entry),
            _ => None,
        }
    }

    /// Applies `check` to an entry that was found.
    pub(crate) fn check_with(self, check: impl FnOnce(&mut Entry) -> Result<()>) -> Self {
        match self {
            Self::Found(mut entry) => {
                check(&mut entry).map_or_else(Self::from_error, |()| Self::Found(entry))
            }
            other => other,
        }
    }

    fn from_error(error: anyhow::Error) -> Self {
        if error.is::<ContentMismatch>() { Self::Damaged(error) } else { Self::Unreadable(error) }
    }
}

impl Entry {
    /// Reads the manifest in `directory`, without validating the files.
    pub(crate) fn read(directory: PathBuf, key: Digest) -> Lookup {
        let path = directory.join(MANIFEST);
        let manifest = match read_manifest(&path, key) {
            Err(_) if matches!(directory.try_exists(), Ok(false)) => return Lookup::Missing,
            // The entry may have been committed between the read and the existence check.
            Err(_) => read_manifest(&path, key),
            manifest => manifest,
        };
        manifest.map_or_else(Lookup::from_error, |manifest| {
            Lookup::Found(Box::new(Self { directory, manifest }))
        })
    }

    pub(crate) fn validate(&mut self, index: &mut Index) -> Result<()> {
        let output = self.output();
        self.manifest.files.validate_with(&output, |path, file| index.get_file_hash(path, file))
    }

    /// Reads every byte and compares it with the manifest.
    pub(crate) fn verify(&mut self) -> Result<()> {
        let output = self.output();
        self.manifest.files.invalidate_stats();
        self.manifest.files.validate(&output)
    }

    /// The directory of the result's files.
    pub fn output(&self) -> PathBuf {
        self.directory.join(OUTPUT)
    }

    pub fn get_details_directory(&self) -> PathBuf {
        self.directory.join(DETAILS)
    }

    pub fn get_log_path(&self) -> PathBuf {
        self.directory.join(LOG)
    }

    /// The data stored beside the result under `name`, if there is any.
    pub fn detail<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let path = self.directory.join(DETAILS).join(format!("{name}.json"));
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    /// Sets the directory's `mtime`, which `gc` on any host reads as the time of last use.
    /// It has no effect on another user's entry.
    pub fn mark_used(&self) {
        let (now, flags) = (TimeSpec::UTIME_NOW, UtimensatFlags::FollowSymlink);
        let _ = utimensat(nix::fcntl::AT_FDCWD, &self.directory, &now, &now, flags);
    }

    /// Moves the files that the manifest does not list from `out/` to `strays/`, where no stage reads them.
    pub fn move_unlisted_files(&self) -> Result<()> {
        let output = self.output();
        let listed: HashSet<&Path> =
            self.manifest.files.0.iter().map(|hashed| &*hashed.file.path).collect();
        let files = scan_tree(&output, FileFilter::All)?;
        for file in files.iter().filter(|file| !listed.contains(&*file.path)) {
            let source = output.join(&file.path);
            let destination = self.directory.join("strays").join(&file.path);
            if source.exists() {
                fs::create_dir_all(destination.parent().unwrap_or(&destination))?;
                let _ = fs::remove_dir_all(&destination);
                fs::rename(&source, destination).with_context(|| {
                    format!("cannot move {} out of the cache", source.display())
                })?;
            }
        }
        Ok(())
    }
}

fn read_manifest(path: &Path, key: Digest) -> Result<Manifest> {
    let problem = match fs::read(path).map(|json| serde_json::from_slice::<Manifest>(&json)) {
        Ok(Ok(manifest)) if manifest.key == key => return Ok(manifest),
        Ok(Ok(manifest)) => format!("belongs to the key {}", manifest.key),
        Ok(Err(error)) => format!("is not a valid manifest: {error}"),
        Err(error) if is_not_found(&error) => "is missing".into(),
        Err(error) => return Err(error).context(format!("cannot read {}", path.display())),
    };
    bail!(ContentMismatch(format!("{} {problem}", path.display())))
}
