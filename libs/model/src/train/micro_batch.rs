//! Splits the batches of one update into micro-batches: for the CPU's threads, or for several GPUs.

use super::corpus::{Example, count_rows};
use super::sampler::get_cost;
use crate::{Compute, Device};

/// The most tokens in a micro-batch on the CPU. Its activations should fit in a core's part of the caches.
const MICRO_BATCH_TOKENS: usize = 640;

pub struct MicroBatch {
    pub examples: Vec<Example>,
    /// With the seed and the step, it selects the dropout masks.
    pub mask_index: usize,
    /// The rows of those masks at which its sources and its targets start.
    pub first_rows: [usize; 2],
}

/// Each example will have `copy_count` copies. Micro-batch N is for device N modulo their count.
pub fn split_batches(
    batches: Vec<Vec<Example>>,
    copy_count: usize,
    compute: Compute,
) -> Vec<MicroBatch> {
    if compute.device == Device::Gpu {
        let split =
            |(index, batch)| split_among_devices(batch, index, copy_count, compute.device_count);
        return batches.into_iter().enumerate().flat_map(split).collect();
    }
    let parts = batches.into_iter().flat_map(|batch| split_among_threads(batch, copy_count));
    let create = |(mask_index, examples)| MicroBatch { examples, mask_index, first_rows: [0; 2] };
    parts.enumerate().map(create).collect()
}

fn count_all_rows(example: &Example) -> usize {
    count_rows(example).iter().sum()
}

/// Consecutive parts, each with its own rows of the batch's masks, so that `device_count` changes no mask.
fn split_among_devices(
    batch: Vec<Example>,
    mask_index: usize,
    copy_count: usize,
    device_count: usize,
) -> Vec<MicroBatch> {
    let total: usize = batch.iter().map(count_all_rows).sum();
    let (mut examples, mut rows) = (batch.into_iter().peekable(), [0; 2]);
    let take_part = |device: usize| {
        let (first_rows, mut part) = (rows.map(|row| row * copy_count), Vec::new());
        while let Some(example) =
            examples.next_if(|_| (rows[0] + rows[1]) * device_count < total * (device + 1))
        {
            rows = [0, 1].map(|side| rows[side] + count_rows(&example)[side]);
            part.push(example);
        }
        MicroBatch { examples: part, mask_index, first_rows }
    };
    (0..device_count).map(take_part).collect()
}

/// Parts of about equal work. Their number is a power of two, which divides well among most thread
/// counts without depending on any.
fn split_among_threads(mut batch: Vec<Example>, copy_count: usize) -> Vec<Vec<Example>> {
    let tokens = copy_count * batch.iter().map(get_cost).sum::<usize>();
    let count = tokens.div_ceil(MICRO_BATCH_TOKENS).next_power_of_two().max(2).min(batch.len());
    batch.sort_by_key(|example| std::cmp::Reverse(count_all_rows(example)));
    let mut parts = vec![(0, Vec::new()); count];
    for example in batch {
        let smallest = parts.iter_mut().min_by_key(|part| part.0).expect("`count` is positive");
        smallest.0 += count_all_rows(&example);
        smallest.1.push(example);
    }
    parts.into_iter().map(|part| part.1).collect()
}
