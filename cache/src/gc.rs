//! Measures the cache and removes items from it, safely beside live runs.
//! The caller decides what to remove. An item that is pinned, locked or linked is never removed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::store::{TRASH, list_directory};
use crate::{Cache, Digest, Provenance};

/// An entry, or the work directory of an unfinished one.
#[derive(Clone, Debug)]
pub struct CacheItem {
    pub key: Digest,
    pub is_finished: bool,
    /// See [`Manifest::is_recorded`](crate::Manifest::is_recorded). False if the manifest can't be read.
    pub is_recorded: bool,
    /// `None` if it is unfinished, or its manifest can't be read.
    pub provenance: Option<Provenance>,
    pub byte_count: u64,
    pub last_used: SystemTime,
    directory: PathBuf,
    /// The inode and size of each of its files that has other hard links.
    linked_files: Vec<(u64, u64)>,
}

/// Holds the gc lock, so that no run can start to use an item.
pub struct GarbageCollector<'a> {
    cache: &'a Cache,
    lock: File,
    pinned_keys: HashSet<Digest>,
    linked_keys: HashSet<Digest>,
    is_dry_run: bool,
}

impl Cache {
    /// Everything in the cache, least recently used first.
    pub fn list_items(&self) -> Result<Vec<CacheItem>> {
        let create_item = |key, is_finished, is_recorded, provenance, directory: PathBuf| {
            let TreeSize { byte_count, last_used, linked_files } = measure_tree(&directory);
            CacheItem {
                key,
                is_finished,
                is_recorded,
                provenance,
                byte_count,
                last_used,
                directory,
                linked_files,
            }
        };
        let mut items = Vec::new();
        for key in self.list_stored_keys()? {
            let manifest = self.read_entry(key).into_entry().map(|entry| entry.manifest);
            let is_recorded = manifest.as_ref().is_some_and(|manifest| manifest.is_recorded);
            let provenance = manifest.map(|manifest| manifest.provenance);
            items.push(create_item(
                key,
                true,
                is_recorded,
                provenance,
                self.get_entry_directory(key),
            ));
        }
        for key in self.list_unfinished_keys()? {
            let work = self.get_work_directory(key);
            items.push(create_item(key, false, work.is_recorded(), None, work.get_path().into()));
        }
        items.sort_by_key(|item| item.last_used);
        // A file that items share counts for the most recently used, whose removal frees it.
        let mut counted_inodes = HashSet::new();
        for item in items.iter_mut().rev() {
            for &(inode, size) in &item.linked_files {
                item.byte_count -= if counted_inodes.insert(inode) { 0 } else { size };
            }
        }
        Ok(items)
    }

    /// Acquires the gc lock. `extra_roots` are directories of links besides the registered ones.
    /// With `is_dry_run`, the collector reports what it would remove and removes nothing.
    pub fn start_collection(
        &self,
        extra_roots: &[PathBuf],
        is_dry_run: bool,
    ) -> Result<GarbageCollector<'_>> {
        let lock = self
            .open_gc_lock()
            .and_then(|lock| lock.lock().map(|()| lock))
            .with_context(|| format!("cannot lock the cache in {}", self.get_root().display()))?;
        // Pins are read first: a run links and records its results before it releases its pins.
        let pinned_keys = self.read_pinned_keys()?;
        let linked_keys = self.read_linked_keys(extra_roots)?;
        Ok(GarbageCollector { cache: self, lock, pinned_keys, linked_keys, is_dry_run })
    }
}

impl GarbageCollector<'_> {
    /// Whether a live run uses `key`, or a directory of results links to it.
    pub fn is_protected(&self, key: Digest) -> bool {
        self.linked_keys.contains(&key) || self.is_in_use(key)
    }

    fn is_in_use(&self, key: Digest) -> bool {
        self.pinned_keys.contains(&key) || self.cache.get_work_directory(key).is_locked()
    }

    /// Removes `item` unless it is protected, and returns whether it did.
    pub fn remove_item(&self, item: &CacheItem) -> bool {
        !self.is_protected(item.key) && self.remove_path(&item.directory)
    }

    /// Removes the partial output and temporary files that killed attempts left in `item`, but
    /// not its checkpoints or its log. Returns their size in bytes.
    pub fn remove_scratch(&self, item: &mut CacheItem) -> u64 {
        if item.is_finished || self.is_in_use(item.key) {
            return 0;
        }
        let paths = self.cache.get_work_directory(item.key).list_scratch_paths();
        let sizes = paths.map(|path| (measure_tree(&path).byte_count, path));
        let byte_count =
            sizes.filter(|(_, path)| self.remove_path(path)).map(|(size, _)| size).sum();
        item.byte_count = item.byte_count.saturating_sub(byte_count);
        byte_count
    }

    fn remove_path(&self, path: &Path) -> bool {
        self.is_dry_run || self.cache.move_to_trash(path).is_ok()
    }

    /// Releases the lock, and then deletes the files of what was removed.
    pub fn finish(self) -> Result<()> {
        drop(self.lock);
        if !self.is_dry_run {
            for path in list_directory(&self.cache.get_path(TRASH))? {
                // Another process may be deleting it too.
                let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
            }
            self.cache.prune_contents()?;
        }
        Ok(())
    }
}

struct TreeSize {
    byte_count: u64,
    /// The latest `mtime`.
    last_used: SystemTime,
    linked_files: Vec<(u64, u64)>,
}

fn measure_tree(root: &Path) -> TreeSize {
    let mut size =
        TreeSize { byte_count: 0, last_used: SystemTime::UNIX_EPOCH, linked_files: Vec::new() };
    for metadata in
        WalkDir::new(root).into_iter().filter_map(|item| item.ok()?.path().symlink_metadata().ok())
    {
        size.last_used = size.last_used.max(metadata.modified().unwrap_or(size.last_used));
        if metadata.is_file() {
            size.byte_count += metadata.len();
            size.linked_files
                .extend((metadata.nlink() > 1).then(|| (metadata.ino(), metadata.len())));
        }
    }
    size
}
