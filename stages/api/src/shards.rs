//! Resumable work in fixed-size shards, each committed atomically to the work directory.
//! A shard's bytes depend on its items alone, so threads, kills and job arrays can't change the result.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use crate::Context;

/// One task of a job array: it computes the shards with `shard.index % count == index`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ArrayTask {
    pub index: usize,
    pub count: usize,
}

/// Ends a task of a job array, whose shards a later job concatenates. Stages propagate it like any error.
#[derive(Debug, thiserror::Error)]
#[error("this task's shards are done")]
pub struct ArrayTaskDone;

#[derive(Clone, Debug)]
pub struct Shard {
    pub index: usize,
    /// The items that it covers, counted from zero.
    pub items: Range<usize>,
}

/// Shards waiting to be run, from [`Context::plan_shards`]. They update the progress bar and check for a stop request.
pub struct Shards<'a> {
    cx: &'a Context,
    name: String,
    item_count: usize,
    shard_size: usize,
    unit: String,
}

impl<'a> Shards<'a> {
    pub(crate) fn new(
        cx: &'a Context,
        name: &str,
        item_count: usize,
        shard_size: usize,
        unit: &str,
    ) -> Self {
        Self { cx, name: name.into(), item_count, shard_size, unit: unit.into() }
    }

    /// Computes each missing shard with `compute`, sequentially and in ascending order.
    pub fn run(
        self,
        mut compute: impl FnMut(&Shard) -> Result<Vec<u8>>,
    ) -> Result<CompletedShards> {
        for shard in self.list_missing_shards()? {
            self.cx.check_stop()?;
            self.commit_shard(&shard, &compute(&shard)?)?;
        }
        self.finish()
    }

    /// As [`run`](Self::run), with up to `concurrency` shards in progress, each on a thread of its own.
    pub fn run_parallel(
        self,
        concurrency: usize,
        compute: impl Fn(&Shard) -> Result<Vec<u8>> + Sync,
    ) -> Result<CompletedShards> {
        let missing = self.list_missing_shards()?;
        let next_index = AtomicUsize::new(0);
        let process_queue = || -> Result<()> {
            while let Some(shard) = missing.get(next_index.fetch_add(1, Ordering::Relaxed)) {
                self.cx.check_stop()?;
                compute(shard)
                    .and_then(|bytes| self.commit_shard(shard, &bytes))
                    .inspect_err(|_| next_index.store(missing.len(), Ordering::Relaxed))?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..concurrency.max(1)).map(|_| scope.spawn(process_queue)).collect();
            threads.into_iter().try_for_each(|thread| {
                thread.join().unwrap_or_else(|e| std::panic::resume_unwind(e))
            })
        })?;
        self.finish()
    }

    fn iterate_shards(&self) -> impl Iterator<Item = Shard> {
        let (item_count, size) = (self.item_count, self.shard_size);
        (0..item_count.div_ceil(size)).map(move |index| Shard {
            index,
            items: index * size..item_count.min((index + 1) * size),
        })
    }

    fn get_shard_path(&self, shard: &Shard) -> io::Result<PathBuf> {
        Ok(self
            .cx
            .get_work_directory()?
            .join(format!("{}-{}-{}", self.name, shard.items.start, shard.items.end)))
    }

    fn list_missing_shards(&self) -> Result<Vec<Shard>> {
        let is_assigned = |shard: &Shard| {
            self.cx.allocation.share.is_none_or(|share| shard.index % share.count == share.index)
        };
        let (done, missing): (Vec<_>, Vec<_>) = self
            .iterate_shards()
            .filter(is_assigned)
            .partition(|shard| self.get_shard_path(shard).is_ok_and(|path| path.exists()));
        let count =
            |shards: &[Shard]| shards.iter().map(|shard| shard.items.len() as u64).sum::<u64>();
        let (done, total) = (count(&done), count(&done) + count(&missing));
        self.cx.start_progress(total, &self.unit).set(done);
        if done > 0 {
            self.cx.log_notice(format_args!("resumed at {done} of {total} {}", self.unit));
        }
        Ok(missing)
    }

    fn commit_shard(&self, shard: &Shard, bytes: &[u8]) -> Result<()> {
        let path = self.get_shard_path(shard)?;
        torna_cache::write_atomically(&path, bytes)
            .with_context(|| format!("cannot write {}", path.display()))?;
        self.cx.progress.advance(shard.items.len() as u64);
        Ok(())
    }

    fn finish(self) -> Result<CompletedShards> {
        if self.cx.allocation.share.is_some() {
            return Err(ArrayTaskDone.into());
        }
        Ok(CompletedShards {
            paths: self
                .iterate_shards()
                .map(|shard| self.get_shard_path(&shard))
                .collect::<io::Result<_>>()?,
        })
    }
}

/// Every shard's file, in order.
pub struct CompletedShards {
    pub paths: Vec<PathBuf>,
}

impl CompletedShards {
    /// Writes the shards, one after another, to the file `destination`.
    pub fn concatenate(&self, destination: &Path) -> Result<()> {
        let mut output = File::create(destination)?;
        for path in &self.paths {
            io::copy(&mut File::open(path)?, &mut output)?;
        }
        Ok(())
    }
}
