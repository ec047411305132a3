//! Unpacks zip and tar archives from untrusted sources.
//! Only plain files are written, all inside the output directory, up to a size limit.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read},
    path::{Component, Path},
};

use anyhow::{Context as _, Result, bail, ensure};
use torna_stage::Context;
use torna_text as text;
use zip::{ZipArchive, ZipReadOptions, result::ZipError};

/// An archive may hold this many times its own size, or a gibibyte if that is more.
const MAX_COMPRESSION_RATIO: u64 = 200;

pub fn extract_zip(
    cx: &Context,
    archive: &Path,
    password: Option<&str>,
    output_directory: &Path,
) -> Result<()> {
    let mut extractor = Extractor::new(cx, archive, output_directory)?;
    let mut zip = ZipArchive::new(BufReader::new(File::open(archive)?))
        .context("it is not a complete zip archive")?;
    for index in 0..zip.len() {
        let options = ZipReadOptions::new().password(password.map(str::as_bytes));
        let member = match zip.by_index_with_options(index, options) {
            Err(ZipError::InvalidPassword) if password.is_some() => bail!("`password` is wrong"),
            Err(
                ZipError::InvalidPassword
                | ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED),
            ) => {
                bail!("the archive is encrypted. Give its `password`")
            }
            member => member?,
        };
        if !member.is_dir() {
            // Windows programs write backslashes.
            let name = member.name()?.replace('\\', "/");
            extractor.extract_member(
                Path::new(&name),
                member.is_file().then(|| member.size()),
                member,
            )?;
        }
    }
    Ok(())
}

pub fn extract_tar(cx: &Context, archive: &Path, output_directory: &Path) -> Result<()> {
    let mut extractor = Extractor::new(cx, archive, output_directory)?;
    let mut tar = tar::Archive::new(text::decompress(File::open(archive)?)?);
    for member in tar.entries()? {
        let member = member.context("it is not a complete tar archive")?;
        let entry_type = member.header().entry_type();
        if !entry_type.is_dir() && !entry_type.is_pax_global_extensions() {
            let name = member.path()?.into_owned();
            extractor.extract_member(&name, entry_type.is_file().then(|| member.size()), member)?;
        }
    }
    // A complete archive has a second block of zeros here, and after it the compression's own checksum.
    let trailer = io::copy(&mut tar.into_inner().take(extractor.remaining_bytes), &mut io::sink());
    ensure!(trailer.is_ok_and(|bytes| bytes > 0), "the archive is truncated");
    Ok(())
}

struct Extractor<'a> {
    cx: &'a Context,
    root: &'a Path,
    /// How many more bytes may be written.
    remaining_bytes: u64,
}

impl<'a> Extractor<'a> {
    fn new(cx: &'a Context, archive: &Path, root: &'a Path) -> Result<Self> {
        let remaining_bytes = (archive.metadata()?.len() * MAX_COMPRESSION_RATIO).max(1 << 30);
        Ok(Self { cx, root, remaining_bytes })
    }

    /// Writes a member. One with no `size` is a link or a device, and is left out.
    fn extract_member(&mut self, name: &Path, size: Option<u64>, content: impl Read) -> Result<()> {
        self.cx.check_stop()?;
        let display_name = name.display();
        let Some(size) = size else {
            self.cx
                .log_notice(format_args!("left out `{display_name}`, which is not a plain file"));
            return Ok(());
        };
        ensure!(
            is_contained_path(name),
            "`{display_name}` would be written outside the archive's directory"
        );
        ensure!(
            size <= self.remaining_bytes,
            "it holds more than {MAX_COMPRESSION_RATIO} times its own size, which is the limit"
        );
        self.remaining_bytes -= size;
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap_or(self.root))?;
        // Reading past the end makes a zip member check its checksum.
        let copied_bytes = io::copy(&mut content.take(size + 1), &mut File::create(path)?);
        ensure!(
            copied_bytes.with_context(|| format!("at `{display_name}`"))? == size,
            "`{display_name}` is truncated or damaged"
        );
        Ok(())
    }
}

/// Whether a path, joined to a directory, is guaranteed to be inside it.
pub fn is_contained_path(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
