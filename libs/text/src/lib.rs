//! Text files: the one place where bytes become lines, and lines become a stored text.
//! Users' files, standard input and other stages' results all pass the same checks.

mod aligned;
mod archive;
mod block;
mod decompress;
mod format;
pub mod lengths;
pub mod normalize;
mod reader;
pub mod segment;
mod tag;
#[cfg(test)]
mod tests;
mod writer;

use std::path::Path;

use anyhow::{Result, bail};

pub use aligned::AlignedReader;
pub use block::Block;
pub use decompress::{COMPRESSED_EXTENSIONS, decompress};
pub use encoding_rs::Encoding;
pub use format::FileFormat;
pub use reader::Reader;
pub use tag::split_tag;
pub use writer::Writer;

/// The number of lines in a file.
pub fn count_lines(path: impl AsRef<Path>) -> Result<u64> {
    Reader::open(path)?.skip_to_end()
}

/// Copies a file as its user saved it to a stored text, and returns its number of lines.
pub fn import(from: &Path, to: &Path) -> Result<u64> {
    let mut reader = Reader::open(from)?;
    // JSON Lines has one record a line, so line-wise stages apply to it.
    if let Some(format) = FileFormat::detect_from_content(reader.peek_bytes())
        && format != FileFormat::JsonLines
    {
        bail!("it is {format}, not a text with one sentence a line");
    }
    let mut writer = Writer::create(to)?;
    while let Some(block) = reader.next_block()? {
        writer.write_block(&block)?;
    }
    writer.finish()
}

/// Writes a whole text, and returns its number of lines.
pub fn write_lines(
    path: impl AsRef<Path>,
    lines: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<u64> {
    let mut writer = Writer::create(path)?;
    for line in lines {
        writer.write_line(line.as_ref())?;
    }
    writer.finish()
}
