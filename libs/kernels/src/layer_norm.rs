//! Layer normalisation and its gradient. Without a bias it is RMSNorm, which subtracts no mean.

use fearless_simd::prelude::*;

use crate::Matrix;
use crate::parallel::build_rows;
use crate::simd::{self, vectorized};

#[inline(always)]
fn compute_mean<S: Simd>(simd: S, row: &[f32], is_centered: bool) -> f32 {
    if is_centered { simd::sum(simd, row) / row.len() as f32 } else { 0.0 }
}

/// Writes a row with a mean square of 1, and returns what it was scaled by.
#[inline(always)]
fn standardize_row<S: Simd>(
    simd: S,
    row: &[f32],
    epsilon: f32,
    is_centered: bool,
    out: &mut [f32],
) -> f32 {
    let mean = compute_mean(simd, row, is_centered);
    for (out, value) in out.iter_mut().zip(row) {
        *out = value - mean;
    }
    let scale = (simd::dot(simd, out, out) / row.len() as f32 + epsilon).sqrt().recip();
    simd::scale(out, scale);
    scale
}

pub fn forward(x: Matrix, weight: &[f32], bias: Option<&[f32]>, epsilon: f32) -> Vec<f32> {
    const BLOCK_HEIGHT: usize = 32;
    build_rows(x.row_count(), BLOCK_HEIGHT, weight, |rows, out| {
        vectorized!(simd => {
            for (row, out) in x.slice_rows(rows).rows().zip(out.chunks_exact_mut(weight.len())) {
                standardize_row(simd, row, epsilon, bias.is_some(), out);
                for (value, weight) in out.iter_mut().zip(weight) {
                    *value *= weight;
                }
                simd::add(out, bias.unwrap_or_default());
            }
        });
    })
}

/// Turns the output's gradient into the input's, and returns those of the weight and the bias.
pub fn backward(
    x: Matrix,
    weight: &[f32],
    epsilon: f32,
    is_centered: bool,
    gradient: &mut [f32],
) -> [Vec<f32>; 2] {
    let columns = x.column_count();
    let [mut weight_gradient, mut bias_gradient, mut standard] =
        [(); 3].map(|()| vec![0.0; columns]);
    vectorized!(simd => {
        for (row, gradient) in x.rows().zip(gradient.chunks_exact_mut(columns)) {
            let scale = standardize_row(simd, row, epsilon, is_centered, &mut standard);
            simd::add(&mut bias_gradient, gradient);
            let terms = gradient.iter_mut().zip(&standard).zip(weight).zip(&mut weight_gradient);
            for (((gradient, standard), weight), total) in terms {
                *total += *gradient * standard;
                *gradient *= weight;
            }
            let mean = compute_mean(simd, gradient, is_centered);
            let projection = simd::dot(simd, gradient, &standard) / columns as f32;
            for (gradient, standard) in gradient.iter_mut().zip(&standard) {
                *gradient = (*gradient - mean - standard * projection) * scale;
            }
        }
    });
    [weight_gradient, bias_gradient]
}
