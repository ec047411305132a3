//! This host's sled index: file hashes by metadata, and small values such as each instance's last key.
//! sled admits one process, so it is opened only to load and to flush. It can be deleted without losing a result.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::listing::hash_file;
use crate::tree::{FileInfo, FileStat};
use crate::{Digest, FileFilter, Listing};

const FILE_HASH_PREFIX: &str = "stamp ";

/// A file written twice within one tick of its file system's clock keeps its `FileStat`.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);

pub struct Index {
    directory: PathBuf,
    loaded: Option<HashMap<Vec<u8>, sled::IVec>>,
    unsaved: HashMap<String, Option<Vec<u8>>>,
    /// The hashes that this process computed, so that the hard links of one file are read once.
    hashes_by_stat: HashMap<FileStat, Digest>,
}

impl Index {
    pub(crate) fn new(directory: PathBuf) -> Self {
        Self { directory, loaded: None, unsaved: HashMap::new(), hashes_by_stat: HashMap::new() }
    }

    pub fn get_value<T: DeserializeOwned>(&mut self, name: &str) -> Option<T> {
        match self.unsaved.get(name) {
            Some(value) => serde_json::from_slice(value.as_ref()?).ok(),
            None => serde_json::from_slice(self.load_values().get(name.as_bytes())?).ok(),
        }
    }

    /// Records `value` in memory, until the next [`flush`](Self::flush).
    pub fn set_value(&mut self, name: String, value: &impl Serialize) {
        self.unsaved.insert(name, serde_json::to_vec(value).ok());
    }

    /// Lists a file or directory, reading only the files whose metadata has changed.
    pub fn list_files(&mut self, root: &Path, filter: FileFilter) -> Result<Listing> {
        Listing::read(root, filter, |path, file| self.get_file_hash(path, file))
    }

    pub(crate) fn get_file_hash(&mut self, path: &Path, file: &FileInfo) -> Result<Digest> {
        let name = format!("{FILE_HASH_PREFIX}{}", path.display());
        if let Some((_, hash)) =
            self.get_value::<(FileStat, Digest)>(&name).filter(|(stat, _)| *stat == file.stat)
        {
            return Ok(hash);
        }
        if let Some(&hash) = self.hashes_by_stat.get(&file.stat) {
            self.set_value(name, &(file.stat, hash));
            return Ok(hash);
        }
        let is_stable = wait_for_clock_tick(&file.stat);
        let hash = hash_file(path)?;
        let metadata = path.metadata()?;
        if is_stable && FileStat::from(&metadata) == file.stat {
            if metadata.nlink() > 1 {
                self.hashes_by_stat.insert(file.stat, hash);
            }
            self.set_value(name, &(file.stat, hash));
        }
        Ok(hash)
    }

    /// Removes the hashes of files that no longer exist.
    pub fn prune_missing_files(&mut self) {
        let names =
            self.load_values().keys().filter_map(|name| String::from_utf8(name.clone()).ok());
        let missing: Vec<_> = names
            .filter(|name| {
                name.strip_prefix(FILE_HASH_PREFIX).is_some_and(|p| !Path::new(p).exists())
            })
            .collect();
        self.unsaved.extend(missing.into_iter().map(|name| (name, None)));
    }

    /// Writes the unsaved values as one batch, if the cache exists.
    pub fn flush(&mut self) {
        if self.unsaved.is_empty() {
            return;
        }
        let mut batch = sled::Batch::default();
        for (name, value) in std::mem::take(&mut self.unsaved) {
            match value.map(sled::IVec::from) {
                Some(value) => {
                    batch.insert(name.as_bytes(), value.clone());
                    self.loaded.as_mut().map(|loaded| loaded.insert(name.into_bytes(), value));
                }
                None => batch.remove(name.as_bytes()),
            }
        }
        self.with_database(|database| database.apply_batch(batch).and_then(|()| database.flush()));
    }

    fn load_values(&mut self) -> &HashMap<Vec<u8>, sled::IVec> {
        if self.loaded.is_none() {
            let read = |database: &sled::Db| {
                database.iter().map(|pair| pair.map(|(k, v)| (k.to_vec(), v))).collect()
            };
            self.loaded = self.directory.exists().then(|| self.with_database(read)).flatten();
        }
        self.loaded.get_or_insert_default()
    }

    /// Opens sled for one operation. An unusable index is deleted.
    fn with_database<T>(&self, operation: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Option<T> {
        let _ = fs::create_dir(self.directory.parent()?);
        let lock = File::create(self.directory.with_added_extension("lock")).ok()?;
        lock.lock().ok()?;
        let result = self.open_database().and_then(|database| operation(&database));
        if let Err(error) = &result {
            tracing::debug!("discarding the index at {}: {error}", self.directory.display());
            let _ = fs::remove_dir_all(&self.directory);
        }
        result.ok()
    }

    fn open_database(&self) -> sled::Result<sled::Db> {
        // sled releases its lock from a background thread, shortly after the last handle is dropped.
        if let Ok(file) = File::open(self.directory.join("db")) {
            for _ in 0..2000 {
                if file.try_lock().is_ok() {
                    let _ = file.unlock();
                    break;
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        sled::Config::new().path(&self.directory).flush_every_ms(None).segment_size(1 << 16).open()
    }
}

/// Whether any later write will change `stat`, sleeping until the clock tick ends if it is short.
fn wait_for_clock_tick(stat: &FileStat) -> bool {
    let changed = UNIX_EPOCH + Duration::new(stat.ctime.0.max(0) as u64, stat.ctime.1 as u32);
    let age = SystemTime::now().duration_since(changed).unwrap_or_default();
    if stat.ctime.1 == 0 {
        return age > COARSE_TICK;
    }
    std::thread::sleep(FINE_TICK.saturating_sub(age));
    true
}
