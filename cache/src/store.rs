//! The cache's directory layout.
//! Each format version has its own directory, so incompatible releases never read each other's files.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::listing::is_not_found;
use crate::{Digest, Entry, Index, Lookup, WorkDirectory, write_atomically};

pub(crate) const FORMAT: &str = "v1";

pub(crate) const STORE: &str = "store";
pub(crate) const WORK: &str = "work";
pub(crate) const PINS: &str = "runs";
pub(crate) const ROOTS: &str = "roots";
pub(crate) const TRASH: &str = "trash";
const RECORDS: &str = "records";
const ALIASES: &str = "aliases";
const INDEX: &str = "index";

static HOST: LazyLock<String> = LazyLock::new(|| {
    nix::unistd::gethostname()
        .map_or("localhost".into(), |name| name.to_string_lossy().replace('/', "_"))
});

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// The cache in `directory`, which need not exist. Nothing is written.
    pub fn open(directory: &Path) -> io::Result<Self> {
        Ok(Self { root: directory.canonicalize().or_else(|_| std::path::absolute(directory))? })
    }

    /// Creates the cache's directories, if they are missing. See [`Self::share_new_files`] for its effect on the umask.
    pub fn create(&mut self) -> Result<()> {
        let create = || {
            if !self.exists() {
                fs::create_dir_all(&self.root)?;
            }
            self.share_new_files();
            if fs::create_dir(self.root.join(FORMAT)).is_ok() {
                self.inherit_root_group();
            }
            [STORE, WORK, PINS, ROOTS, TRASH, RECORDS, INDEX]
                .iter()
                .try_for_each(|name| fs::create_dir_all(self.get_path(name)))?;
            let gitignore = self.get_path(".gitignore");
            if !gitignore.exists() {
                fs::write(gitignore, "*\n")?;
            }
            self.root.canonicalize()
        };
        self.root = create()
            .with_context(|| format!("cannot create a cache in {}", self.root.display()))?;
        Ok(())
    }

    pub fn get_root(&self) -> &Path {
        &self.root
    }

    pub fn exists(&self) -> bool {
        self.get_path(STORE).exists()
    }

    pub fn open_index(&self) -> Index {
        // Commands that only read leave the umask alone, so users can't share an index.
        let user_id = nix::unistd::geteuid().as_raw();
        let is_owner = self.root.metadata().map_or(true, |root| root.uid() == user_id);
        let name = if is_owner { HOST.clone() } else { format!("{}.{user_id}", *HOST) };
        Index::new(self.get_path(INDEX).join(name))
    }

    pub fn get_work_directory(&self, key: Digest) -> WorkDirectory {
        WorkDirectory::new(self.clone(), key)
    }

    /// Where the caller keeps its run records.
    pub fn get_records_directory(&self) -> PathBuf {
        self.get_path(RECORDS)
    }

    /// The entry for `key`, if its files are unchanged. Only files whose metadata has changed are read.
    pub fn lookup_entry(&self, key: Digest, index: &mut Index) -> Lookup {
        self.read_entry(key).check_with(|entry| entry.validate(index))
    }

    /// As [`lookup_entry`](Self::lookup_entry), but reads every byte.
    pub fn verify_entry(&self, key: Digest) -> Lookup {
        self.read_entry(key).check_with(Entry::verify)
    }

    /// The entry for `key` as its manifest describes it, without validating its files.
    pub fn read_entry(&self, key: Digest) -> Lookup {
        Entry::read(self.get_entry_directory(key), key)
    }

    pub fn has_entry(&self, key: Digest) -> bool {
        self.get_entry_directory(key).exists()
    }

    /// The [`created`](crate::Manifest::created) time of the entry for `key`, if there is one.
    pub fn get_creation_time(&self, key: Digest) -> Option<u64> {
        Some(self.read_entry(key).into_entry()?.manifest.created)
    }

    pub fn list_stored_keys(&self) -> Result<Vec<Digest>> {
        self.list_keys(STORE)
    }

    /// The keys that have a work directory.
    pub fn list_unfinished_keys(&self) -> Result<Vec<Digest>> {
        self.list_keys(WORK)
    }

    /// Records that the result for `key` is stored under `target`.
    pub fn write_alias(&self, key: Digest, target: Digest) -> Result<()> {
        let path = self.get_path(ALIASES).join(key.to_string());
        fs::create_dir_all(self.get_path(ALIASES))
            .and_then(|()| write_atomically(&path, target.to_string()))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn read_alias(&self, key: Digest) -> Option<Digest> {
        fs::read_to_string(self.get_path(ALIASES).join(key.to_string())).ok()?.parse().ok()
    }

    /// Removes the entry for `key` atomically.
    pub fn evict_entry(&self, key: Digest) -> io::Result<()> {
        self.remove_directory(&self.get_entry_directory(key))
    }

    /// The key of the entry that contains `path`, in any cache.
    pub fn parse_entry_key(path: &Path) -> Option<Digest> {
        let names: Vec<_> = path.components().map(Component::as_os_str).collect();
        names
            .windows(2)
            .filter(|pair| pair[0] == STORE)
            .find_map(|pair| pair[1].to_str()?.parse().ok())
    }

    pub(crate) fn get_path(&self, name: &str) -> PathBuf {
        [self.root.as_path(), FORMAT.as_ref(), name.as_ref()].iter().collect()
    }

    pub(crate) fn get_entry_directory(&self, key: Digest) -> PathBuf {
        self.get_path(STORE).join(key.to_string())
    }

    fn list_keys(&self, name: &str) -> Result<Vec<Digest>> {
        let paths = list_directory(&self.get_path(name))?;
        let mut keys: Vec<_> =
            paths.iter().filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect();
        keys.sort();
        Ok(keys)
    }

    /// Renames `path` into the trash directory, and returns its new path.
    pub(crate) fn move_to_trash(&self, path: &Path) -> io::Result<PathBuf> {
        let destination = self.get_path(TRASH).join(generate_unique_name());
        fs::rename(path, &destination)?;
        Ok(destination)
    }

    pub(crate) fn remove_directory(&self, directory: &Path) -> io::Result<()> {
        // `gc` removes whatever remains in the trash.
        let _ = fs::remove_dir_all(self.move_to_trash(directory)?);
        Ok(())
    }
}

/// The paths in `directory`. One that does not exist is empty; one that can't be read is an error.
pub fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let paths = match fs::read_dir(directory) {
        Err(error) if is_not_found(&error) => return Ok(Vec::new()),
        items => items.and_then(|items| items.map(|item| Ok(item?.path())).collect()),
    };
    paths.with_context(|| format!("cannot list {}", directory.display()))
}

pub(crate) fn get_unix_nanoseconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// A name that is unique across calls, processes and hosts.
pub fn generate_unique_name() -> String {
    static CALL_COUNT: AtomicU64 = AtomicU64::new(0);
    let call_index = CALL_COUNT.fetch_add(1, Ordering::Relaxed);
    format!("{}-{}-{:x}-{call_index}", *HOST, std::process::id(), get_unix_nanoseconds())
}
