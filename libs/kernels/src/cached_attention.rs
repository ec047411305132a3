//! Attention for one step of decoding: each query attends to its own list of cached rows.
//! Hypotheses with a common prefix share its rows, so reordering a beam copies no keys or values.

use fearless_simd::prelude::*;

use crate::Matrix;
use crate::attention::Scoring;
use crate::microkernel::prefetch;
use crate::simd::{self, F32x16, LANES, vectorized};
use crate::softmax::softmax;

/// One token's keys, then its values. Each half is `head_count` heads.
pub trait CachedRow: Copy {
    fn prefetch(self);
    /// The product of `query` and the head that starts at column `start`, before its scale.
    fn dot<S: Simd>(self, simd: S, start: usize, query: &[f32]) -> f32;
    /// Sixteen columns from `start`, before their scale. Those past the row's end are arbitrary.
    fn load<S: Simd>(self, simd: S, start: usize) -> F32x16<S>;
    /// The scale of a head, counted through both halves.
    fn get_scale(self, head: usize) -> f32;
}

impl CachedRow for &[f32] {
    #[inline(always)]
    fn prefetch(self) {
        prefetch(self);
    }

    #[inline(always)]
    fn dot<S: Simd>(self, simd: S, start: usize, query: &[f32]) -> f32 {
        simd::dot(simd, query, &self[start..start + query.len()])
    }

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, start: usize) -> F32x16<S> {
        simd::load(simd, &self[start..], 0.0)
    }

    #[inline(always)]
    fn get_scale(self, _: usize) -> f32 {
        1.0
    }
}

/// `list_rows` gives the rows that the query of an index sees. With a relative bias, the last is its own.
pub fn forward<R: CachedRow, I: Iterator<Item = R>>(
    queries: Matrix,
    list_rows: impl Fn(usize) -> I,
    head_count: usize,
    scoring: Scoring,
) -> Vec<f32> {
    let dim = queries.column_count();
    let size = dim / head_count;
    let mut out = vec![0.0; queries.values().len()];
    let (mut weights, mut rows, mut next_rows) =
        (Vec::new(), Vec::new(), Vec::from_iter(list_rows(0)));
    vectorized!(simd => {
        for (index, (query, out)) in queries.rows().zip(out.chunks_exact_mut(dim)).enumerate() {
            std::mem::swap(&mut rows, &mut next_rows);
            next_rows.clear();
            if index + 1 < queries.row_count() {
                next_rows.extend(list_rows(index + 1));
            }
            let stride = rows.len().next_multiple_of(LANES);
            weights.clear();
            weights.resize(head_count * stride, f32::NEG_INFINITY);
            for (position, row) in rows.iter().enumerate() {
                if let Some(next) = next_rows.get(position) {
                    next.prefetch();
                }
                for (head, query) in query.chunks_exact(size).enumerate() {
                    weights[head * stride + position] = row.dot(simd, head * size, query) * row.get_scale(head);
                }
            }
            for (head, (weights, out)) in weights.chunks_exact_mut(stride).zip(out.chunks_exact_mut(size)).enumerate() {
                scoring.add_bias(head, rows.len() - 1, weights);
                softmax(simd, weights, scoring.scale);
                for (weight, row) in weights.iter_mut().zip(&rows) {
                    *weight *= row.get_scale(head_count + head);
                }
                let mut written_count = 0;
                while written_count < size {
                    let (start, out) = (dim + head * size + written_count, &mut out[written_count..]);
                    written_count += match out.len() / LANES {
                        4.. => sum_weighted_rows::<4, _>(simd, &rows, weights, start, out),
                        2.. => sum_weighted_rows::<2, _>(simd, &rows, weights, start, out),
                        _ => sum_weighted_rows::<1, _>(simd, &rows, weights, start, out),
                    };
                }
            }
        }
    });
    out
}

/// The weighted sum of the rows, for `VECTORS` vectors from `start`. Returns the columns covered.
#[inline(always)]
fn sum_weighted_rows<const VECTORS: usize, S: Simd>(
    simd: S,
    rows: &[impl CachedRow],
    weights: &[f32],
    start: usize,
    out: &mut [f32],
) -> usize {
    let mut sums = [F32x16::splat(simd, 0.0); VECTORS];
    for (row, weight) in rows.iter().zip(weights) {
        for (vector, sum) in sums.iter_mut().enumerate() {
            *sum = row.load(simd, start + vector * LANES).mul_add(*weight, *sum);
        }
    }
    for (sum, out) in sums.into_iter().zip(out.chunks_mut(LANES)) {
        simd::store(sum, out);
    }
    VECTORS * LANES
}
