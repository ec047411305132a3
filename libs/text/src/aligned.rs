//! Reads several texts in step, so that line N of one always comes with line N of the others.
//! Texts of unequal length end in an error that gives each one's count.

use std::path::Path;

use anyhow::{Result, bail};

use super::{Block, Reader};

/// Texts that must have the same number of lines.
pub struct AlignedReader {
    readers: Vec<Reader>,
    /// For each text, lines that were read ahead of the others.
    lookahead: Vec<Option<Block>>,
}

impl AlignedReader {
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let readers = paths.iter().map(Reader::open).collect::<Result<_>>()?;
        Ok(Self::new(readers))
    }

    pub fn new(readers: Vec<Reader>) -> Self {
        let lookahead = vec![None; readers.len()];
        Self { readers, lookahead }
    }

    /// The next lines of each text, equally many of each, or `None` when all have ended.
    pub fn next_blocks(&mut self) -> Result<Option<Vec<Block>>> {
        for (reader, lookahead) in self.readers.iter_mut().zip(&mut self.lookahead) {
            if lookahead.as_ref().is_none_or(Block::is_empty) {
                *lookahead = reader.next_block()?;
            }
        }
        let Some(count) = self.lookahead.iter().flatten().map(Block::len).min() else {
            return Ok(None);
        };
        if self.lookahead.iter().any(Option::is_none) {
            return self.finish_unequal_texts().map(|()| None);
        }
        let blocks = self.lookahead.iter_mut().flatten();
        Ok(Some(blocks.map(|block| block.split_off_front(count)).collect()))
    }

    /// Ends texts of unequal length: an error, unless only optional blank lines remain.
    fn finish_unequal_texts(&mut self) -> Result<()> {
        let line_counts: Vec<_> =
            self.readers.iter_mut().map(Reader::skip_to_end).collect::<Result<_>>()?;
        let last_line = self.readers[0].last_nonblank_line;
        if last_line.is_some()
            && self.readers.iter().all(|reader| reader.last_nonblank_line == last_line)
        {
            self.lookahead.fill(None);
            return Ok(());
        }
        let descriptions = self.readers.iter().zip(&line_counts).map(|(reader, &count)| {
            format!("{} has {count} line{}", reader.name(), if count == 1 { "" } else { "s" })
        });
        bail!(
            "the line counts differ: {}, so line {} has no partner. \
             Aligned texts need the same number of lines",
            descriptions.collect::<Vec<_>>().join(" and "),
            line_counts.iter().min().unwrap_or(&0) + 1
        )
    }
}
