//! Streams the rows of a corpus, each with all its sides, in batches that threads can share.
//! Stages see whole rows and never one side alone, which is what keeps the sides aligned.

use crate::{Context, Input, Progress};
use anyhow::Result;
use rayon::prelude::*;
use torna_text::{AlignedReader, Block, Reader, Writer};

/// Enough work to share between threads, and little enough to stay in the processor's cache.
const BATCH_BYTES: usize = 2 << 20;

/// The same lines of each side.
pub type SideBlocks = Vec<Block>;

/// One line of each side.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    sides: &'a [Block],
    index: usize,
}

impl<'a> Row<'a> {
    pub fn iterate(sides: &'a [Block]) -> impl Iterator<Item = Self> {
        (0..sides[0].len()).map(move |index| Self { sides, index })
    }

    pub fn lines(self) -> impl ExactSizeIterator<Item = &'a str> {
        self.sides.iter().map(move |side| side.line(self.index))
    }

    pub fn source(self) -> &'a str {
        self.sides[0].line(self.index)
    }

    /// The last side, which for a text is the only one.
    pub fn target(self) -> &'a str {
        self.sides[self.sides.len() - 1].line(self.index)
    }

    /// The zero-based index of the row in the corpus.
    pub fn get_index(self) -> usize {
        self.sides[0].offset() as usize + self.index
    }
}

/// A side of a parallel corpus. A text is both.
#[derive(Clone, Copy, PartialEq, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Source,
    Target,
}

impl Side {
    pub fn source() -> Self {
        Self::Source
    }

    pub fn target() -> Self {
        Self::Target
    }

    /// The line of `row` on this side.
    pub fn of(self, row: Row<'_>) -> &str {
        match self {
            Self::Source => row.source(),
            Self::Target => row.target(),
        }
    }
}

/// A reader for each side of `input`, which errors call by its name in the spec.
pub fn open_readers<T>(input: &Input<T>) -> Result<Vec<Reader>> {
    let open = |path| Ok(Reader::open(path)?.named(format!("`{}`", input.get_name())));
    input.get_side_paths().into_iter().map(open).collect()
}

/// A writer for each side of the result's part `name`, or of the result itself if that is empty.
pub fn create_writers(cx: &Context, name: &str) -> Result<Vec<Writer>> {
    cx.get_side_paths(name).into_iter().map(Writer::create).collect()
}

/// Finishes the writers of one corpus, and returns its number of rows.
pub fn finish_writers(writers: Vec<Writer>) -> Result<u64> {
    writers.into_iter().try_fold(0, |_, side| side.finish())
}

/// One pass over a corpus. It advances the stage's progress bar, and checks for a stop request between batches.
pub struct RowStream<'a> {
    cx: &'a Context,
    sides: AlignedReader,
    progress: Progress,
}

impl<'a> RowStream<'a> {
    pub fn open<T>(cx: &'a Context, input: &Input<T>) -> Result<Self> {
        let mut bytes = 0;
        for side in input.get_side_paths() {
            bytes += side.metadata()?.len();
        }
        Ok(Self::new(cx, open_readers(input)?, cx.start_progress(bytes, "bytes")))
    }

    pub fn new(cx: &'a Context, readers: Vec<Reader>, progress: Progress) -> Self {
        let sides = AlignedReader::new(readers);
        Self { cx, sides, progress }
    }

    /// Passes each batch to `consume`, in order, while the next one is read.
    pub fn for_each_batch(
        mut self,
        mut consume: impl FnMut(&[SideBlocks]) -> Result<()> + Send,
    ) -> Result<()> {
        let mut batch = self.read_batch()?;
        while !batch.is_empty() {
            let (consumed, next) = rayon::join(|| consume(&batch), || self.read_batch());
            consumed?;
            batch = next?;
        }
        Ok(())
    }

    /// Passes each row to `consume`, in order.
    pub fn for_each_row(self, mut consume: impl FnMut(Row) -> Result<()> + Send) -> Result<()> {
        self.for_each_batch(|batch| {
            let mut rows = batch.iter().flat_map(|sides| Row::iterate(sides));
            rows.try_for_each(&mut consume)
        })
    }

    /// The result of `measure` for each row, in order.
    pub fn map_rows<T: Send>(self, measure: impl Fn(Row) -> T + Sync) -> Result<Vec<T>> {
        let mut measurements = Vec::new();
        self.for_each_batch(|batch| {
            measurements.extend(measure_rows(batch, &measure).into_iter().flatten());
            Ok(())
        })?;
        Ok(measurements)
    }

    /// Appends every row to `writers`.
    pub fn copy_to(self, writers: &mut [Writer]) -> Result<()> {
        self.for_each_batch(|batch| {
            let writers = writers.par_iter_mut().enumerate();
            writers.try_for_each(|(side, writer)| {
                batch.iter().try_for_each(|sides| writer.write_block(&sides[side]))
            })
        })
    }

    fn read_batch(&mut self) -> Result<Vec<SideBlocks>> {
        self.cx.check_stop()?;
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(sides) = self.sides.next_blocks()?
        {
            bytes += sides.iter().map(|side| side.as_str().len()).sum::<usize>();
            batch.push(sides);
        }
        self.progress.advance(bytes as u64);
        Ok(batch)
    }
}

/// Measures a batch's rows on all threads. The result has a list for each of its blocks.
pub fn measure_rows<T: Send>(
    batch: &[SideBlocks],
    measure: impl Fn(Row) -> T + Sync,
) -> Vec<Vec<T>> {
    let measure_block = |sides: &SideBlocks| Row::iterate(sides).map(&measure).collect();
    batch.par_iter().map(measure_block).collect()
}
