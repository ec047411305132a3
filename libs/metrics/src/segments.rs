//! A translation or a reference in memory. The tokenisation depends on all of the references, and a
//! pipe can be read only once, so texts are loaded before they are scored.

use anyhow::{Result, ensure};
use torna_text::{Reader, split_tag};

/// The lines of one text, in one buffer.
pub struct Segments {
    name: String,
    buffer: String,
    /// The offset at which each line starts, then the length of `buffer`.
    offsets: Vec<usize>,
}

impl Segments {
    /// An empty text. `name` identifies it in error messages.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), buffer: String::new(), offsets: vec![0] }
    }

    pub fn from_lines(name: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut segments = Self::new(name);
        lines.into_iter().for_each(|line| segments.push(line.as_ref()));
        segments
    }

    /// Reads every line of `reader`, without any of `tags` that it starts with.
    pub fn read(mut reader: Reader, tags: &[String]) -> Result<Self> {
        let mut segments = Self::new(reader.name());
        while let Some(block) = reader.next_block()? {
            block.lines().for_each(|line| segments.push(split_tag(line, tags).1));
        }
        Ok(segments)
    }

    pub fn push(&mut self, line: &str) {
        self.buffer.push_str(line);
        self.offsets.push(self.buffer.len());
    }

    pub fn get_name(&self) -> &str {
        &self.name
    }

    pub fn get_line_count(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub fn get_line(&self, index: usize) -> &str {
        &self.buffer[self.offsets[index]..self.offsets[index + 1]]
    }

    pub fn iter_lines(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.get_line_count()).map(|index| self.get_line(index))
    }

    /// Fails unless `other` has the same number of lines.
    pub fn check_line_count(&self, other: &Self) -> Result<()> {
        let [count, other_count] = [self, other].map(Self::get_line_count);
        let format_count = |count| format!("{count} line{}", if count == 1 { "" } else { "s" });
        ensure!(
            count == other_count,
            "the line counts differ: {} has {} and {} has {}. Aligned texts need the same number of lines",
            self.name,
            format_count(count),
            other.name,
            format_count(other_count)
        );
        Ok(())
    }
}
