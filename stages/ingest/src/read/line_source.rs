//! Adapts a text reader to `BufRead`, one line at a time, so that a parser gets valid UTF-8 and
//! its errors have a line number.

use std::io::{self, BufRead, Read};

use torna_text::{Block, Reader};

pub struct LineSource {
    reader: Reader,
    block: Option<Block>,
    /// The current line's index in the block, and how many of its bytes have been consumed.
    row: usize,
    column: usize,
    line_number: usize,
}

impl LineSource {
    pub fn new(reader: Reader) -> Self {
        Self { reader, block: None, row: 0, column: 0, line_number: 0 }
    }

    /// The number of the line that the parser last took bytes from.
    pub fn get_line_number(&self) -> usize {
        self.line_number.max(1)
    }

    /// An error at that line.
    pub fn build_error(&self, message: impl std::fmt::Display) -> anyhow::Error {
        anyhow::anyhow!("{}, line {}: {message}", self.reader.name(), self.get_line_number())
    }

    fn get_line_remainder(&self) -> &[u8] {
        match &self.block {
            Some(block) => &block.span(self.row..self.row + 1).as_bytes()[self.column..],
            None => &[],
        }
    }
}

impl BufRead for LineSource {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.get_line_remainder().is_empty() {
            (self.row, self.column) = (self.row + 1, 0);
            if self.block.as_ref().is_none_or(|block| self.row >= block.len()) {
                (self.row, self.block) = (0, None);
                self.block = self.reader.next_block().map_err(io::Error::other)?;
            }
            self.line_number += usize::from(self.block.is_some());
        }
        Ok(self.get_line_remainder())
    }

    fn consume(&mut self, byte_count: usize) {
        self.column += byte_count;
    }
}

impl Read for LineSource {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.fill_buf()?.read(buffer)?;
        self.consume(byte_count);
        Ok(byte_count)
    }
}
