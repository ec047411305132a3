//! Seeded random choices that depend only on the seed and a row's index.
//! They are a fixed hash and not a library's generator, so no upgrade can change a cached result.

use std::ops::RangeInclusive;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The random number for `index` under `seed`.
pub fn hash_index(seed: u64, index: usize) -> u64 {
    xxh3_64_with_seed(&(index as u64).to_le_bytes(), seed)
}

/// A number in `range` for `index` under `seed`.
pub fn sample_range(range: RangeInclusive<usize>, seed: u64, index: usize) -> usize {
    range.start() + (hash_index(seed, index) % ((range.end() - range.start()) as u64 + 1)) as usize
}

/// Puts `indices` in random order. Any two keep their order, whichever others are among them.
pub fn shuffle(indices: &mut [usize], seed: u64) {
    indices.sort_by_cached_key(|&index| hash_index(seed, index));
}

pub fn default_seed() -> u64 {
    1
}
