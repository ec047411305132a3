//! Writes a stored text: UTF-8 lines, each ended by LF.
//! One line in is always one line out, whatever it holds.

use std::{
    fs::File,
    io::{BufWriter, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::Block;

const BUFFER_BYTES: usize = 256 << 10;

/// A text being written. Call [`Writer::finish`], or a failed write may go unnoticed.
pub struct Writer {
    path: PathBuf,
    file: BufWriter<File>,
    line_count: u64,
}

impl Writer {
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let file = File::create(&path).with_context(|| describe_write_error(&path))?;
        Ok(Self { path, file: BufWriter::with_capacity(BUFFER_BYTES, file), line_count: 0 })
    }

    /// Writes one line. An LF or NUL in it, which a model can emit, becomes a space.
    pub fn write_line(&mut self, line: &str) -> Result<()> {
        let line = line.trim_end_matches('\r');
        match memchr::memchr2(0, b'\n', line.as_bytes()) {
            None => self.write(line, 0)?,
            Some(_) => self.write(&line.replace(['\0', '\n'], " "), 0)?,
        }
        self.write("\n", 1)
    }

    /// Copies all the lines of a block.
    pub fn write_block(&mut self, block: &Block) -> Result<()> {
        self.write_rows(block, 0..block.len())
    }

    /// Copies some consecutive lines of a block.
    pub fn write_rows(&mut self, block: &Block, rows: Range<usize>) -> Result<()> {
        self.write(block.span(rows.clone()), rows.len())
    }

    /// How many lines have been written.
    pub fn get_line_count(&self) -> u64 {
        self.line_count
    }

    /// Flushes the text, and returns its number of lines.
    pub fn finish(mut self) -> Result<u64> {
        let flushed = self.file.flush();
        flushed.with_context(|| describe_write_error(&self.path))?;
        Ok(self.line_count)
    }

    fn write(&mut self, text: &str, line_count: usize) -> Result<()> {
        self.line_count += line_count as u64;
        let written = self.file.write_all(text.as_bytes());
        written.with_context(|| describe_write_error(&self.path))
    }
}

fn describe_write_error(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
