//! Splits one kernel among several threads. Every sum stays within one task, so the split changes no result.

use std::cell::Cell;
use std::ops::Range;

use rayon::prelude::*;

thread_local! {
    static TASK_COUNT: Cell<usize> = const { Cell::new(1) };
}

/// Runs `work`, whose large kernels each split into at least `task_count` tasks on rayon's pool.
pub fn with_task_count<T>(task_count: usize, work: impl FnOnce() -> T) -> T {
    let previous = TASK_COUNT.replace(task_count.max(1));
    let result = work();
    TASK_COUNT.set(previous);
    result
}

/// The number of items in each task, of `item_count` in all.
pub(crate) fn count_items_per_task(item_count: usize) -> usize {
    item_count.div_ceil(TASK_COUNT.get()).max(1)
}

pub(crate) fn run_tasks<T: Send>(tasks: impl Iterator<Item = T>, run: impl Fn(T) + Send + Sync) {
    if TASK_COUNT.get() == 1 {
        tasks.for_each(run);
    } else {
        tasks.collect::<Vec<_>>().into_par_iter().for_each(run);
    }
}

/// A matrix of `row_count` rows, in blocks of `block_height`. Each block is filled with copies of
/// `initial_row` just before `finish_block` gets it, so that it is in the cache.
pub(crate) fn build_rows(
    row_count: usize,
    block_height: usize,
    initial_row: &[f32],
    finish_block: impl Fn(Range<usize>, &mut [f32]) + Send + Sync,
) -> Vec<f32> {
    let (width, length) = (initial_row.len(), row_count * initial_row.len());
    let mut values = Vec::with_capacity(length);
    let blocks = values.spare_capacity_mut()[..length].chunks_mut(block_height * width);
    run_tasks((0..).step_by(block_height).zip(blocks), |(start, block)| {
        for row in block.chunks_exact_mut(width) {
            row.write_copy_of_slice(initial_row);
        }
        // SAFETY: a block is whole rows, and the loop above wrote each.
        finish_block(start..start + block.len() / width, unsafe { block.assume_init_mut() });
    });
    // SAFETY: the blocks cover the first `length` elements, and a panic in a task propagates.
    unsafe { values.set_len(length) };
    values
}
