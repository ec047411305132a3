//! Operations on a row of logits: softmax, log-sum-exp and top-k.

use fearless_simd::prelude::*;

use crate::simd::{self, F32x16, LANES, for_each_vector, map_vectors, vectorized};

/// Replaces each value by `exp(scale * (value - largest))`, and returns their sum.
#[inline(always)]
pub(crate) fn exponentiate<S: Simd>(simd: S, row: &mut [f32], largest: f32, scale: f32) -> f32 {
    let mut total = F32x16::splat(simd, 0.0);
    map_vectors!(simd, row, f32::NEG_INFINITY, |vector| {
        let power = simd::exp(simd, (vector - largest) * scale);
        total += power;
        power
    });
    total.reduce_sum()
}

/// The softmax of `scale * row`, in place.
#[inline(always)]
pub(crate) fn softmax<S: Simd>(simd: S, row: &mut [f32], scale: f32) {
    let total = exponentiate(simd, row, simd::max(simd, row), scale);
    simd::scale(row, total.recip());
}

/// Turns logits into probabilities at a temperature.
pub fn convert_to_probabilities(row: &mut [f32], temperature: f32) {
    vectorized!(simd => softmax(simd, row, temperature.recip()));
}

/// `log(sum(exp(row)))`. A logit minus this is a log-probability.
pub fn log_sum_exp(row: &[f32]) -> f32 {
    vectorized!(simd => {
        let largest = simd::max(simd, row);
        let mut total = F32x16::splat(simd, 0.0);
        for_each_vector!(simd, row, f32::NEG_INFINITY, |vector| total += simd::exp(simd, vector - largest));
        largest + total.reduce_sum().ln()
    })
}

/// The `count` largest entries, best first and ties by index.
pub fn find_top_k(row: &[f32], count: usize) -> Vec<(u32, f32)> {
    let mut best = Vec::with_capacity(2 * count);
    vectorized!(simd => {
        let floor = find_top_k_threshold(row, count);
        let mut starts = (0..).step_by(LANES);
        for_each_vector!(simd, row, f32::NAN, |vector| {
            let start: u32 = starts.next().unwrap_or_default();
            let mut reached = vector.simd_ge(floor).to_bitmask();
            while reached != 0 {
                let index = start + reached.trailing_zeros();
                best.push((index, row[index as usize]));
                reached &= reached - 1;
            }
        });
    });
    best.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    best.truncate(count);
    best
}

/// A value that at least `count` entries reach and few others do: the row is split into strided groups,
/// and this is the `count`-th best of the groups' maxima.
#[inline(always)]
fn find_top_k_threshold(row: &[f32], count: usize) -> f32 {
    let mut maxima = vec![f32::NEG_INFINITY; (2 * count).next_multiple_of(4 * LANES)];
    for chunk in row.chunks(maxima.len()) {
        for (largest, value) in maxima.iter_mut().zip(chunk) {
            *largest = if *value > *largest { *value } else { *largest };
        }
    }
    *maxima.select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a)).1
}
