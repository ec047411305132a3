//! Attention over sentences packed end to end. No score matrix is stored: a group of lanes holds one
//! head of one row in registers, and streams over the rows that it attends to.

mod backward;
mod forward;
mod lanes;

pub use backward::compute_gradients;
pub use forward::{Keys, compute_output};
use torna_kernels::Dropout;
use torna_kernels::attention::Segment;

use crate::Matrix;

#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// `[query rows, dim]`
    pub queries: &'a Matrix,
    /// `[key rows, 2 * dim]`: keys, then values.
    pub key_values: &'a Matrix,
    pub head_count: usize,
    /// A score is `scale * (query . key + bias)`.
    pub scale: f32,
    /// For self-attention: `[heads, distances]`, by a key's position minus its query's.
    pub relative_bias: Option<&'a Matrix>,
    pub dropout: Dropout,
}

impl Attention<'_> {
    /// Without a bias, a read-only `placeholder` is bound, and never read.
    fn get_bias_argument(&self, placeholder: &Matrix) -> cubecl::prelude::BufferArg {
        self.relative_bias.unwrap_or(placeholder).to_argument()
    }
}

/// For each query row, the start and end of the key rows that it sees. The segments' queries must
/// cover every row in order.
pub fn list_key_ranges(segments: &[Segment], is_causal: bool) -> Vec<u32> {
    let mut ranges = Vec::new();
    for Segment { queries, keys } in segments {
        assert_eq!(2 * queries.start, ranges.len());
        for position in 0..queries.len() {
            let end = if is_causal { keys.start + position + 1 } else { keys.end };
            ranges.extend([keys.start as u32, end as u32]);
        }
    }
    ranges
}

/// For each key row, the start and end of the query rows that see it, and its position. The
/// segments' keys must cover every row in order.
pub fn list_query_ranges(segments: &[Segment], is_causal: bool) -> Vec<u32> {
    let mut ranges = Vec::new();
    for Segment { queries, keys } in segments {
        assert_eq!(3 * keys.start, ranges.len());
        for position in 0..keys.len() {
            let start = queries.start + if is_causal { position } else { 0 };
            ranges.extend([start as u32, queries.end as u32, position as u32]);
        }
    }
    ranges
}

/// Writes `key_values` after the first `row_count` rows of `cache`, and returns the cache, which is
/// reallocated at twice the size when it is full.
pub fn append_to_cache(cache: Option<Matrix>, row_count: usize, key_values: &Matrix) -> Matrix {
    const INITIAL_STEP_COUNT: usize = 16;
    let required_count = row_count + key_values.row_count;
    let allocate = |capacity| {
        let shape = [capacity, key_values.column_count];
        Matrix::allocate(&key_values.client, shape, key_values.data_type)
    };
    let cache = match cache {
        None => allocate(INITIAL_STEP_COUNT * required_count),
        Some(cache) if cache.row_count >= required_count => cache,
        Some(cache) => {
            let larger = allocate(2 * required_count);
            cache.copy_to(&larger);
            larger
        }
    };
    key_values.copy_to_offset(&cache, row_count * key_values.column_count);
    cache
}
