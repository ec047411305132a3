//! Transposing a matrix in registers, sixteen by sixteen.

use fearless_simd::prelude::*;

use crate::simd::{F32x16, LANES, load, store, vectorized};

/// Writes the transpose of a `[rows, columns]` matrix. Each matrix comes with its row stride.
/// Padding in the rows of `out` may be set to zero.
pub fn transpose(
    (values, stride): (&[f32], usize),
    [rows, columns]: [usize; 2],
    (out, out_stride): (&mut [f32], usize),
) {
    vectorized!(simd => {
        let zero = F32x16::splat(simd, 0.0);
        for row in (0..rows).step_by(LANES) {
            for column in (0..columns).step_by(LANES) {
                let (values, out) = (&values[row * stride + column..], &mut out[column * out_stride + row..]);
                let (height, width, capacity) = (rows - row, columns - column, out_stride - row);
                // The loads run on past `width` where they can: those lanes become rows that are not stored.
                let mut square = [zero; LANES];
                for (index, lanes) in square.iter_mut().enumerate() {
                    if index < height {
                        *lanes = load(simd, &values[index * stride..], 0.0);
                    }
                }
                let square = shuffle(shuffle(shuffle(shuffle(square))));
                if width >= LANES && capacity >= LANES {
                    for (index, lanes) in square.iter().enumerate() {
                        lanes.store_slice(&mut out[index * out_stride..][..LANES]);
                    }
                } else {
                    for (index, lanes) in square.into_iter().enumerate().take(width) {
                        store(lanes, &mut out[index * out_stride..][..capacity.min(LANES)]);
                    }
                }
            }
        }
    });
}

/// A perfect shuffle of the two halves. Four of them transpose the square.
#[inline(always)]
fn shuffle<S: Simd>(mut square: [F32x16<S>; LANES]) -> [F32x16<S>; LANES] {
    let before = square;
    for index in 0..LANES / 2 {
        (square[2 * index], square[2 * index + 1]) =
            before[index].interleave(before[index + LANES / 2]);
    }
    square
}
