//! Walks and copies directory trees, optionally without the files that tools leave in them.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

/// Which files under a root to include. The root itself is always included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileFilter {
    All,
    /// Excludes what interpreters, editors, file managers and version control generate.
    Tracked,
}

impl FileFilter {
    pub(crate) fn includes(self, relative_path: &Path) -> bool {
        self == Self::All || !relative_path.iter().any(is_ignored_name)
    }
}

fn is_ignored_name(name: &OsStr) -> bool {
    match name.as_bytes() {
        b"__pycache__" | b".ipynb_checkpoints" | b".mypy_cache" | b".pytest_cache" => true,
        b".ruff_cache" | b".git" | b".hg" | b".svn" => true,
        b".DS_Store" | b"__MACOSX" | b"Thumbs.db" | b"desktop.ini" | b".directory" => true,
        // AppleDouble files, and the lock, auto-save, swap and backup files of Emacs and Vim.
        [b'.', b'_' | b'#', ..] | [b'#', .., b'#'] | [_, .., b'~'] => true,
        [b'.', .., b'.', b's', b'w', b'n' | b'o' | b'p' | b'x'] => true,
        // An NFS client's name for a file that was deleted while open.
        [b'.', b'n', b'f', b's', id @ ..] => id.len() >= 8 && id.iter().all(u8::is_ascii_hexdigit),
        _ => false,
    }
}

/// File metadata for change detection. Every write changes it, since no program can set `ctime`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FileStat {
    pub size: u64,
    pub mtime: (i64, i64),
    pub ctime: (i64, i64),
    pub inode: u64,
}

impl From<&Metadata> for FileStat {
    fn from(metadata: &Metadata) -> Self {
        Self {
            size: metadata.len(),
            mtime: (metadata.mtime(), metadata.mtime_nsec()),
            ctime: (metadata.ctime(), metadata.ctime_nsec()),
            inode: metadata.ino(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FileMode {
    File,
    Executable,
    #[serde(rename = "folder")]
    Directory,
}

/// One file or directory under a root, without its hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileInfo {
    /// Relative to the root, and empty if the root itself is the file.
    pub path: PathBuf,
    pub mode: FileMode,
    #[serde(rename = "stamp")]
    pub stat: FileStat,
}

impl FileInfo {
    pub fn new(path: PathBuf, metadata: &Metadata) -> Self {
        let (mode, stat) = if metadata.is_dir() {
            // A directory's own metadata adds nothing to that of its files.
            (FileMode::Directory, FileStat::default())
        } else if metadata.mode() & 0o100 != 0 {
            (FileMode::Executable, metadata.into())
        } else {
            (FileMode::File, metadata.into())
        };
        Self { path, mode, stat }
    }

    pub fn resolve_path(&self, root: &Path) -> PathBuf {
        if self.path.as_os_str().is_empty() { root.into() } else { root.join(&self.path) }
    }
}

/// Lists everything under `root` in name order, following links. A root directory is not listed itself.
pub(crate) fn scan_tree(root: &Path, filter: FileFilter) -> Result<Vec<FileInfo>> {
    let includes = |path: &Path| path.strip_prefix(root).is_ok_and(|path| filter.includes(path));
    let walker = WalkDir::new(root).follow_links(true).sort_by_file_name();
    let mut files = Vec::new();
    for item in walker.into_iter().filter_entry(|item| includes(item.path())) {
        let item = match item {
            // An editor's lock file is a dangling link, which fails before `filter_entry` sees it.
            Err(error) if error.path().is_some_and(|path| !includes(path)) => continue,
            item => item?,
        };
        let path = item.path();
        let metadata =
            path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            metadata.is_file() || metadata.is_dir(),
            "{} is neither a file nor a directory, so its content can't be tracked",
            path.display()
        );
        if metadata.is_file() || item.depth() > 0 {
            files.push(FileInfo::new(path.strip_prefix(root)?.into(), &metadata));
        }
    }
    Ok(files)
}

/// Copies a file, or the [tracked](FileFilter::Tracked) files of a directory, following links.
pub fn copy_tree(source: &Path, destination: &Path) -> Result<()> {
    copy_filtered_tree(source, destination, FileFilter::Tracked)
}

pub(crate) fn copy_filtered_tree(
    source: &Path,
    destination: &Path,
    filter: FileFilter,
) -> Result<()> {
    if source.is_dir() {
        fs::create_dir_all(destination)?;
    }
    for file in scan_tree(source, filter)? {
        let (from, to) = (file.resolve_path(source), file.resolve_path(destination));
        let copied = match file.mode {
            FileMode::Directory => fs::create_dir(&to),
            _ => fs::copy(&from, &to).map(drop),
        };
        copied.with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))?;
    }
    Ok(())
}
