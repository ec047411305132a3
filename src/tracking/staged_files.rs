//! Writes a set of a user's files so that a failed write, as on a full disk, changes none of them.
//! Each is written to a temporary file beside its destination, and all are then renamed.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;

/// Dropping it without [`commit`](Self::commit) removes its temporary files and new directories.
#[derive(Default)]
pub struct StagedFiles {
    /// Each temporary file with its destination.
    files: Vec<(TempPath, PathBuf)>,
    /// Parents first.
    created_directories: Vec<PathBuf>,
}

impl StagedFiles {
    pub fn add(&mut self, path: &Path, content: &[u8]) -> Result<()> {
        self.write_temporary_file(path, content)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Renames the files to their destinations, in the order in which they were added.
    pub fn commit(mut self) -> Result<()> {
        for (temporary_path, path) in self.files.drain(..) {
            (temporary_path.persist(&path).map_err(io::Error::from))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.created_directories.clear();
        Ok(())
    }

    fn write_temporary_file(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            // A rename would replace a pipe or a device, instead of writing to it.
            return fs::write(path, content);
        }
        // Resolving a symbolic link replaces its target and keeps the link.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let directory = path.parent().unwrap_or(&path);
        let missing_directories: Vec<_> =
            directory.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
        self.created_directories.extend(missing_directories.into_iter().rev().map(Into::into));
        fs::create_dir_all(directory)?;

        // The umask applies to this mode, as it does to `File::create`'s.
        let mut builder = tempfile::Builder::new();
        let (mut file, temporary_path) =
            builder.permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?.into_parts();
        if let Some(metadata) = existing {
            file.set_permissions(metadata.permissions())?;
        }
        file.write_all(content)?;
        // A network file system may report a full disk only here.
        file.sync_all()?;
        self.files.push((temporary_path, path));
        Ok(())
    }
}

impl Drop for StagedFiles {
    fn drop(&mut self) {
        self.files.clear();
        for directory in self.created_directories.iter().rev() {
            // This fails on a directory that another process has used meanwhile, which then stays.
            let _ = fs::remove_dir(directory);
        }
    }
}
