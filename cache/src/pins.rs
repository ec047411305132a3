//! The roots of garbage collection: the keys that live runs have pinned, and directories of links.
//! A run pins a key before it looks it up, and pinning waits for `gc`, so no entry in use is removed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::store::{PINS, ROOTS, generate_unique_name, list_directory};
use crate::work::open_lock_file;
use crate::{Cache, Digest};

/// One process's pins: a file of keys, which is valid while the process holds its lock.
pub struct Pins {
    path: PathBuf,
    file: File,
    gc_lock: File,
}

impl Pins {
    pub fn add_keys(&mut self, keys: impl IntoIterator<Item = Digest>) -> Result<()> {
        let lines: String = keys.into_iter().map(|key| format!("{key}\n")).collect();
        self.gc_lock.lock_shared()?;
        let written = self.file.write_all(lines.as_bytes());
        self.gc_lock.unlock()?;
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A directory of links that a run registered.
pub struct Root {
    pub directory: PathBuf,
    /// The link in the cache that registers it.
    pub registration: PathBuf,
}

/// Whether `directory` belongs to a user who does not let this one list it.
pub fn is_access_denied(directory: &Path) -> bool {
    directory.read_dir().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

impl Cache {
    pub fn create_pins(&self) -> Result<Pins> {
        let path = self.get_path(PINS).join(generate_unique_name());
        let create = || {
            let gc_lock = self.open_gc_lock()?;
            gc_lock.lock_shared()?;
            let file = File::create(&path)?;
            file.lock()?;
            gc_lock.unlock()?;
            io::Result::Ok(Pins { path: path.clone(), file, gc_lock })
        };
        create().map_err(|error| {
            let root = self.get_root().display();
            let is_lock_refused = error.kind() == ErrorKind::Unsupported
                || error.raw_os_error() == Some(nix::libc::ENOLCK);
            anyhow::Error::new(error).context(if is_lock_refused {
                format!("the file system of the cache {root} refuses `flock`, which keeps two runs from building one result; give --cache-dir on another file system, or have it mounted with `flock`")
            } else {
                format!("cannot write to the cache in {root}")
            })
        })
    }

    /// Registers `directory`, so that `gc` keeps whatever its links point to.
    pub fn add_root(&self, directory: &Path) -> Result<()> {
        if self.is_read_only() {
            return Ok(());
        }
        let name = Digest::hash_parts("torna root 1", [directory.as_os_str().as_bytes()]);
        match std::os::unix::fs::symlink(directory, self.get_path(ROOTS).join(name.to_string())) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub fn list_roots(&self) -> Result<Vec<Root>> {
        let resolve = |registration: PathBuf| Root {
            directory: registration.read_link().unwrap_or_else(|_| registration.clone()),
            registration,
        };
        Ok(list_directory(&self.get_path(ROOTS))?.into_iter().map(resolve).collect())
    }

    /// The lock that `gc` holds exclusively, and that runs share while they add pins.
    pub(crate) fn open_gc_lock(&self) -> io::Result<File> {
        open_lock_file(&self.get_path("gc.lock"))
    }

    /// The keys that live processes have pinned. The caller holds the gc lock.
    pub(crate) fn read_pinned_keys(&self) -> Result<HashSet<Digest>> {
        let mut keys = HashSet::new();
        for path in list_directory(&self.get_path(PINS))? {
            match File::open(&path) {
                Ok(file) if file.try_lock_shared().is_ok() => drop(fs::remove_file(&path)),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => {
                    let text = opened
                        .and_then(io::read_to_string)
                        .with_context(|| format!("cannot read {}", path.display()))?;
                    keys.extend(text.lines().filter_map(|line| line.parse::<Digest>().ok()));
                }
            }
        }
        Ok(keys)
    }

    /// The keys that are linked from a registered root or from one of `extra_roots`.
    pub(crate) fn read_linked_keys(&self, extra_roots: &[PathBuf]) -> Result<HashSet<Digest>> {
        let mut keys = HashSet::new();
        let roots = self.list_roots()?;
        for directory in roots.iter().map(|root| &root.directory).chain(extra_roots) {
            // The caller keeps the results of such a project by its run records.
            if is_access_denied(directory) {
                continue;
            }
            let links = list_directory(directory)
                .context("cannot determine which results a project still links to")?;
            keys.extend(
                links.iter().filter_map(|link| Self::parse_entry_key(&link.read_link().ok()?)),
            );
        }
        Ok(keys)
    }
}
