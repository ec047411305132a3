//! The work directory of one key, its lock, and the commit that turns an attempt into an entry.
//! The operating system releases the lock when its holder exits, so it never needs clearing.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::entry::{DETAILS, LOG, MANIFEST, OUTPUT};
use crate::finalize::finalize_outputs;
use crate::store::{WORK, generate_unique_name, get_unix_nanoseconds, list_directory};
use crate::{Cache, Digest, Manifest, Provenance};

const ATTEMPT_PREFIX: &str = "attempt-";
const INPUT_PREFIX: &str = "input-";
const LOCK: &str = "lock";
/// An empty file with the meaning of [`Manifest::is_recorded`].
const RECORDED: &str = "recorded";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    /// For the one process that will commit.
    Exclusive,
    /// For processes that each add to the saved state, and commit nothing.
    Shared,
}

#[derive(Clone, Debug)]
pub struct WorkDirectory {
    cache: Cache,
    key: Digest,
    path: PathBuf,
}

impl WorkDirectory {
    pub(crate) fn new(cache: Cache, key: Digest) -> Self {
        Self { path: cache.get_path(WORK).join(key.to_string()), cache, key }
    }

    pub fn get_path(&self) -> &Path {
        &self.path
    }

    /// Holds checkpoints and shards, which persist across attempts.
    pub fn get_state_directory(&self) -> PathBuf {
        self.path.join("state")
    }

    /// Holds what other commands show of an unfinished stage, such as its learning curve.
    pub fn get_monitoring_directory(&self) -> PathBuf {
        self.path.join("monitoring")
    }

    pub fn has_saved_state(&self) -> bool {
        self.get_state_directory().read_dir().is_ok_and(|mut items| items.next().is_some())
    }

    /// The path for a converted copy of input `index`, which each attempt writes again.
    pub fn get_input_path(&self, index: usize) -> PathBuf {
        self.path.join(format!("{INPUT_PREFIX}{index}"))
    }

    /// The log of every attempt so far. A commit moves it into the entry.
    pub fn get_log_path(&self) -> PathBuf {
        self.path.join(LOG)
    }

    pub(crate) fn is_recorded(&self) -> bool {
        self.path.join(RECORDED).exists()
    }

    /// The files and directories here that no later attempt reads.
    pub(crate) fn list_scratch_paths(&self) -> impl Iterator<Item = PathBuf> + use<> {
        self.list_paths(ATTEMPT_PREFIX).chain(self.list_paths(INPUT_PREFIX))
    }

    fn list_paths(&self, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
        list_directory(&self.path).unwrap_or_default().into_iter().filter(move |path| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
        })
    }

    /// Whether some process holds the lock.
    pub fn is_locked(&self) -> bool {
        let file = File::options().write(true).open(self.path.join(LOCK));
        file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// Acquires the lock, blocking until it is available.
    pub fn acquire_lock(&self, mode: LockMode) -> Result<WorkLock> {
        let lock = self.lock_with(|file| {
            if mode == LockMode::Exclusive {
                file.lock()?
            } else {
                file.lock_shared()?
            }
            Ok(true)
        })?;
        Ok(lock.expect("a blocking call acquires the lock"))
    }

    /// Acquires the exclusive lock, unless another process holds the lock.
    pub fn try_acquire_lock(&self) -> Result<Option<WorkLock>> {
        self.lock_with(|file| match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(false),
            other => other.map(|()| true).map_err(Into::into),
        })
    }

    fn lock_with(&self, acquire: impl Fn(&File) -> io::Result<bool>) -> Result<Option<WorkLock>> {
        let path = self.path.join(LOCK);
        let lock = || loop {
            let is_new = match fs::create_dir(&self.path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
                created => created.map(|()| true)?,
            };
            if is_new {
                // Without this file, `gc` only keeps the result longer.
                let _ = File::create(self.path.join(RECORDED));
            }
            let file = match open_lock_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            if !acquire(&file)? {
                return io::Result::Ok(None);
            }
            // The previous holder may have removed the directory, and with it this lock file.
            let locked_inode = file.metadata()?.ino();
            if path.metadata().is_ok_and(|current| current.ino() == locked_inode) {
                let attempt = self.path.join(format!("{ATTEMPT_PREFIX}{}", generate_unique_name()));
                return Ok(Some(WorkLock { work: self.clone(), attempt, is_new, _file: file }));
            }
        };
        lock().with_context(|| format!("cannot lock {}", path.display()))
    }
}

pub(crate) fn open_lock_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// The lock on a key. Each holder writes to a new attempt directory, so it never sees a killed one's output.
pub struct WorkLock {
    work: WorkDirectory,
    attempt: PathBuf,
    is_new: bool,
    _file: File,
}

impl WorkLock {
    /// Whether acquiring this lock created the work directory.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// The directory that a commit turns into the entry.
    pub fn get_attempt_directory(&self) -> &Path {
        &self.attempt
    }

    pub fn get_output_directory(&self) -> PathBuf {
        self.attempt.join(OUTPUT)
    }

    pub fn get_details_directory(&self) -> PathBuf {
        self.attempt.join(DETAILS)
    }

    /// The directory for this attempt's temporary files, not yet created.
    pub fn get_scratch_directory(&self) -> PathBuf {
        self.attempt.with_added_extension("scratch")
    }

    /// Removes the output of earlier attempts, keeping their saved state and log.
    pub fn remove_earlier_attempts(&self) {
        for attempt in self.work.list_paths(ATTEMPT_PREFIX) {
            let _ = fs::remove_dir_all(attempt);
        }
    }

    /// Removes this attempt's output.
    pub fn remove_attempt(&self) {
        let _ = fs::remove_dir_all(&self.attempt);
    }

    /// Atomically stores the output under the key, replacing any existing entry.
    pub fn commit_attempt(&self, provenance: Provenance) -> Result<()> {
        self.commit_with_time(provenance, get_unix_nanoseconds())
    }

    /// As [`commit_attempt`](Self::commit_attempt), for a result that was [`created`](Manifest::created) elsewhere.
    pub fn commit_with_time(&self, provenance: Provenance, created: u64) -> Result<()> {
        let WorkDirectory { cache, key, .. } = &self.work;
        let mut files = finalize_outputs(&self.get_output_directory())?;
        cache.link_equal_files(&self.get_output_directory(), &mut files);
        let replaced = cache.read_entry(*key).into_entry();
        let is_recorded =
            self.work.is_recorded() && replaced.is_none_or(|entry| entry.manifest.is_recorded);
        let manifest = Manifest { key: *key, created, is_recorded, provenance, files };
        let mut file = File::create(self.attempt.join(MANIFEST))?;
        file.write_all(&serde_json::to_vec(&manifest)?)?;
        file.sync_data()?;
        // A stage that logged nothing has no log.
        let _ = fs::rename(self.work.get_log_path(), self.attempt.join(LOG));
        let entry = cache.get_entry_directory(*key);
        match fs::rename(&self.attempt, &entry) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::DirectoryNotEmpty
                        | ErrorKind::AlreadyExists
                        | ErrorKind::NotADirectory
                ) =>
            {
                let _ = cache.remove_directory(&entry);
                fs::rename(&self.attempt, &entry)?;
            }
            renamed => renamed?,
        }
        cache.register_contents(*key, &manifest.files);
        Ok(())
    }

    /// Removes the work directory, including its saved state.
    pub fn remove_work_directory(self) {
        let _ = self.work.cache.remove_directory(&self.work.path);
    }
}
