//! Streams the only file of a zip archive.

use std::fs::File;
use std::io::{self, BufReader, PipeReader, Read};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail, ensure};
use zip::ZipArchive;

/// The start of an archive with members, and of an empty one.
pub(super) const ZIP_SIGNATURES: [&[u8; 4]; 2] = [b"PK\x03\x04", b"PK\x05\x06"];

const MAX_LISTED_MEMBERS: usize = 8;

/// The decompressed bytes of one member. A member's reader borrows its archive, so a thread owns
/// both and writes to a pipe.
pub(super) struct ZipMember {
    pub name: String,
    pipe: PipeReader,
    writer_thread: Option<JoinHandle<io::Result<u64>>>,
}

impl ZipMember {
    /// Opens the archive's only file, not counting directories and file managers' metadata.
    pub fn open(file: File) -> Result<Self> {
        let mut archive = ZipArchive::new(BufReader::new(file))
            .context("the zip archive is truncated or damaged. Fetch it again")?;
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let member = archive.by_index_raw(index)?;
            let name = member.name()?.replace('\\', "/");
            if !member.is_dir() && !is_metadata_file(&name) {
                members.push((index, name, member.encrypted()));
            }
        }
        let [(index, name, is_encrypted)] = members.as_slice() else {
            ensure!(!members.is_empty(), "the zip archive holds no file");
            let names: Vec<_> =
                members.iter().take(MAX_LISTED_MEMBERS).map(|(_, name, _)| name.as_str()).collect();
            bail!(
                "the zip archive holds {} files instead of one, including {}. \
                 Unpack it, and name the files to read",
                members.len(),
                names.join(", ")
            );
        };
        ensure!(!is_encrypted, "`{name}` in the zip archive is encrypted. Unpack it first");
        let index = *index;
        archive.by_index(index).with_context(|| format!("cannot unpack `{name}`"))?;
        let (pipe, mut writer) = io::pipe()?;
        let copy_member = move || io::copy(&mut archive.by_index(index)?, &mut writer);
        Ok(Self { name: name.clone(), pipe, writer_thread: Some(std::thread::spawn(copy_member)) })
    }
}

impl Read for ZipMember {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.pipe.read(buffer)?;
        if byte_count == 0
            && !buffer.is_empty()
            && let Some(thread) = self.writer_thread.take()
        {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(byte_count)
    }
}

fn is_metadata_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    path.starts_with("__MACOSX/")
        || name.starts_with("._")
        || matches!(name, ".DS_Store" | "Thumbs.db" | "desktop.ini")
}
