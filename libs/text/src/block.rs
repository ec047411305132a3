//! A run of consecutive lines that share one buffer.
//! Blocks are how stages stream: cheap to split, to clone and to hand to another thread.

use std::{ops::Range, sync::Arc};

/// Lines, each ended by LF, with the offset at which each starts and the offset of the end.
#[derive(Debug)]
struct Buffer {
    text: String,
    starts: Vec<usize>,
}

/// One or more consecutive lines of a text.
///
/// Where a text is cut into blocks depends on how it was stored: no result may depend on it.
#[derive(Clone, Debug)]
pub struct Block {
    buffer: Arc<Buffer>,
    /// The lines of the buffer that belong to this block.
    rows: Range<usize>,
    /// How many lines of the text come before the buffer.
    offset: u64,
}

impl Block {
    /// Indexes `text`, which ends with LF and follows `offset` earlier lines.
    pub(super) fn new(text: String, offset: u64) -> Self {
        let mut starts = vec![0];
        starts.extend(memchr::memchr_iter(b'\n', text.as_bytes()).map(|end| end + 1));
        Self { rows: 0..starts.len() - 1, buffer: Arc::new(Buffer { text, starts }), offset }
    }

    /// The number of lines.
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// How many lines of the text come before this block.
    pub fn offset(&self) -> u64 {
        self.offset + self.rows.start as u64
    }

    /// The block's line at `index`, without its line end.
    #[inline]
    pub fn line(&self, index: usize) -> &str {
        let line = self.span(index..index + 1);
        &line[..line.len() - 1]
    }

    /// The block's lines, without their line ends.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|index| self.line(index))
    }

    /// Some of the block's lines as one string, line ends included.
    #[inline]
    pub fn span(&self, rows: Range<usize>) -> &str {
        let starts = &self.buffer.starts[self.rows.start..=self.rows.end];
        &self.buffer.text[starts[rows.start]..starts[rows.end]]
    }

    /// The whole block as one string, line ends included.
    pub fn as_str(&self) -> &str {
        self.span(0..self.len())
    }

    /// Removes the first `count` lines and returns them.
    pub(super) fn split_off_front(&mut self, count: usize) -> Self {
        let mut front = self.clone();
        self.rows.start += count;
        front.rows.end = self.rows.start;
        front
    }
}
