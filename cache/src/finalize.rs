//! Prepares a stage's output for the store: unlinked from other files, read-only, hashed and synced.
//! Links are replaced by copies, so that editing the original can't modify a stored result.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::listing::{HashedFile, hash_file};
use crate::tree::{FileInfo, FileMode, copy_filtered_tree, scan_tree};
use crate::{FileFilter, Listing};

/// Below this size, spawning a thread costs more than overlapping the hash with the sync saves.
const LARGE_FILE_BYTES: u64 = 1 << 20;
/// Above this many files, one sync of the file system is faster than a sync of each.
const MAX_FILE_SYNC_COUNT: usize = 64;

pub(crate) fn finalize_outputs(output: &Path) -> Result<Listing> {
    replace_links(output)?;
    let files = scan_tree(output, FileFilter::All)?;
    #[cfg(target_os = "linux")]
    if files.len() > MAX_FILE_SYNC_COUNT {
        let hashed = files.into_iter().map(|file| finalize_file(output, file, |_| Ok(())));
        let listing = hashed.collect::<Result<_>>().map(Listing)?;
        nix::unistd::syncfs(File::open(output)?)
            .map_err(io::Error::from)
            .with_context(|| format!("cannot write {}", output.display()))?;
        return Ok(listing);
    }
    let finalize = |file| finalize_file(output, file, File::sync_data);
    let large_count = files.iter().filter(|file| file.stat.size >= LARGE_FILE_BYTES).count();
    let hashed = if (2..=16).contains(&large_count) && files.len() <= MAX_FILE_SYNC_COUNT {
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                files.into_iter().map(|file| scope.spawn(move || finalize(file))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("`finalize_file` does not panic"))
                .collect::<Result<_>>()
        })
    } else {
        files.into_iter().map(finalize).collect()
    };
    hashed.map(Listing)
}

fn finalize_file(
    output: &Path,
    info: FileInfo,
    sync_file: fn(&File) -> io::Result<()>,
) -> Result<HashedFile> {
    if info.mode == FileMode::Directory {
        return Ok(HashedFile { file: info, blake3: None });
    }
    let path = info.resolve_path(output);
    let mode = if info.mode == FileMode::Executable { 0o555 } else { 0o444 };
    fs::set_permissions(&path, Permissions::from_mode(mode))?;
    let file = File::open(&path)?;
    // The metadata is read first, so that a write during hashing is detected later.
    let info = FileInfo::new(info.path, &file.metadata()?);
    let (hash, synced) = if info.stat.size < LARGE_FILE_BYTES {
        (hash_file(&path), sync_file(&file))
    } else {
        std::thread::scope(|scope| {
            let sync = scope.spawn(|| sync_file(&file));
            (hash_file(&path), sync.join().expect("`sync_data` does not panic"))
        })
    };
    synced.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(HashedFile { file: info, blake3: Some(hash?) })
}

fn replace_links(output: &Path) -> Result<()> {
    let items: Vec<_> = WalkDir::new(output).min_depth(1).into_iter().collect::<Result<_, _>>()?;
    // Whoever can read or remove the result must be able to do so with its directories.
    let directory_mode = output.metadata()?.mode() & 0o077 | 0o700;
    for item in items {
        let (path, metadata) = (item.path(), item.path().symlink_metadata()?);
        if metadata.is_symlink() || (metadata.is_file() && metadata.nlink() > 1) {
            let copy = output.with_extension("copy");
            copy_filtered_tree(path, &copy, FileFilter::All)
                .with_context(|| format!("cannot follow the link {}", path.display()))?;
            fs::remove_file(path)?;
            fs::rename(copy, path)?;
        } else if metadata.is_dir() && metadata.mode() & directory_mode != directory_mode {
            fs::set_permissions(path, Permissions::from_mode(metadata.mode() | directory_mode))?;
        }
    }
    Ok(())
}
