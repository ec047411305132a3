//! Rotary position embedding: each head's two halves are rotated by angles proportional to the position.

use fearless_simd::{f32x8, prelude::*};

use crate::Matrix;
use crate::simd::vectorized;

/// Rotates the first `head_count` heads of each row. A `direction` of -1 is the inverse, and the backward pass.
/// Row p of `angles` holds position p's cosines, then its sines.
pub fn rotate(
    values: &mut [f32],
    positions: &[u32],
    angles: Matrix,
    head_count: usize,
    direction: f32,
) {
    let (columns, half) = (values.len() / positions.len(), angles.column_count() / 2);
    vectorized!(simd => {
        for (row, &position) in values.chunks_exact_mut(columns).zip(positions) {
            let (cosines, sines) = angles.row(position as usize).split_at(half);
            for head in 0..head_count {
                let (xs, ys) = row[2 * half * head..][..2 * half].split_at_mut(half);
                // Halves are short, so they go eight at a time.
                for start in (0..half / 8).map(|vector| 8 * vector) {
                    let load = |values: &[f32]| f32x8::from_slice(simd, &values[start..start + 8]);
                    let (x, y, cos, sin) = (load(xs), load(ys), load(cosines), load(sines) * direction);
                    (x * cos - y * sin).store_slice(&mut xs[start..start + 8]);
                    (x * sin + y * cos).store_slice(&mut ys[start..start + 8]);
                }
                for start in half / 8 * 8..half {
                    let (x, y, cos, sin) = (xs[start], ys[start], cosines[start], sines[start] * direction);
                    (xs[start], ys[start]) = (x * cos - y * sin, x * sin + y * cos);
                }
            }
        }
    });
}
