//! Stores equal files once, as hard links. `contents/HASH` names a stored file with that content.
//! It is only a hint: the file is hashed before it is linked, and a failure leaves a separate copy.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::entry::OUTPUT;
use crate::listing::{HashedFile, hash_file};
use crate::store::{STORE, list_directory};
use crate::tree::{FileInfo, FileMode};
use crate::{Cache, Digest, Listing};

const CONTENTS: &str = "contents";
/// A link saves too little on a smaller file to repay the system calls.
const MIN_LINKED_BYTES: u64 = 128 << 10;

impl Cache {
    /// Replaces each file of `files`, under `output`, by a link to an equal stored file.
    pub(crate) fn link_equal_files(&self, output: &Path, files: &mut Listing) {
        let temporary = output.with_extension("link");
        for hashed in &mut files.0 {
            if let Some(stored) = self.get_hint_path(hashed).and_then(|hint| self.read_hint(&hint))
                && replace_with_link(&stored, &temporary, output, hashed).is_err()
            {
                let _ = fs::remove_file(&temporary);
            }
        }
    }

    /// Offers the files of the entry `key` for later entries to link to.
    pub(crate) fn register_contents(&self, key: Digest, files: &Listing) {
        for hashed in &files.0 {
            if let (Some(hint), Some(path)) =
                (self.get_hint_path(hashed), hashed.file.path.to_str())
            {
                let _ = fs::create_dir(self.get_path(CONTENTS));
                let _ = fs::write(hint, format!("{key}/{OUTPUT}/{path}"));
            }
        }
    }

    /// Removes the hints whose file is no longer stored.
    pub(crate) fn prune_contents(&self) -> Result<()> {
        for hint in list_directory(&self.get_path(CONTENTS))? {
            if !self.read_hint(&hint).is_some_and(|stored| stored.exists()) {
                let _ = fs::remove_file(hint);
            }
        }
        Ok(())
    }

    fn get_hint_path(&self, HashedFile { file, blake3 }: &HashedFile) -> Option<PathBuf> {
        let hash = blake3.filter(|_| file.stat.size >= MIN_LINKED_BYTES)?;
        // Links share their mode.
        let suffix = if file.mode == FileMode::Executable { ".x" } else { "" };
        Some(self.get_path(CONTENTS).join(format!("{hash}{suffix}")))
    }

    fn read_hint(&self, hint: &Path) -> Option<PathBuf> {
        Some(self.get_path(STORE).join(fs::read_to_string(hint).ok()?))
    }
}

fn replace_with_link(
    stored: &Path,
    temporary: &Path,
    output: &Path,
    hashed: &mut HashedFile,
) -> Result<()> {
    fs::hard_link(stored, temporary)?;
    let metadata = temporary.symlink_metadata()?;
    let linked = FileInfo::new(hashed.file.path.clone(), &metadata);
    ensure!(metadata.is_file() && metadata.permissions().readonly());
    ensure!(linked.mode == hashed.file.mode && linked.stat.size == hashed.file.stat.size);
    ensure!(Some(hash_file(temporary)?) == hashed.blake3);
    let path = hashed.file.resolve_path(output);
    fs::rename(temporary, &path)?;
    // The rename changes `ctime`. After a write since the hash, the old metadata stays, and lookups read the file.
    let renamed = FileInfo::new(linked.path, &path.metadata()?);
    if renamed.stat.mtime == linked.stat.mtime {
        hashed.file = renamed;
    }
    Ok(())
}
