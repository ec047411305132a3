//! The Muon update for a weight matrix: momentum, made nearly orthogonal by Newton-Schulz steps.

use crate::linear::{Epilogue, compute_weight_gradient, forward};
use crate::optimizer::{Update, compute_squared_norm};
use crate::simd::{self, vectorized};
use crate::transpose::transpose;
use crate::{ComputeType, Matrix, PackedMatrix};

pub const MOMENTUM: f32 = 0.95;
pub const ITERATIONS: usize = 5;
/// Each iteration maps a singular value s to `a s + b s^3 + c s^5`.
pub const POLYNOMIAL: [f32; 3] = [3.4445, -4.775, 2.0315];
/// Keeps a zero gradient from being divided by zero.
pub const EPSILON: f32 = 1e-12;

/// Gives an orthogonal update the size of a typical one of Adam's, so that one learning rate serves both.
pub fn scale([rows, columns]: [usize; 2]) -> f32 {
    0.2 * (rows.max(columns) as f32).sqrt()
}

pub fn apply(
    update: Update,
    weights: &mut [f32],
    exp_avg: &mut [f32],
    gradient: Matrix,
    clip: f32,
    compute_type: ComputeType,
) {
    let shape @ [rows, columns] = [gradient.row_count(), gradient.column_count()];
    let mut direction = gradient.values().to_vec();
    vectorized!(_ => {
        for (direction, mean) in direction.iter_mut().zip(exp_avg) {
            *mean = MOMENTUM * *mean + *direction * clip;
            *direction = *direction * clip + MOMENTUM * *mean;
        }
    });
    let direction = if rows >= columns {
        orthogonalize(direction, columns, compute_type)
    } else {
        transposed(
            &orthogonalize(transposed(&direction, shape), rows, compute_type),
            [columns, rows],
        )
    };
    let step = update.rate * scale(shape);
    vectorized!(_ => {
        for (weight, direction) in weights.iter_mut().zip(direction) {
            *weight = *weight * update.decay_factor - step * direction;
        }
    });
}

/// For a matrix at least as tall as it is wide.
fn orthogonalize(mut x: Vec<f32>, columns: usize, compute_type: ComputeType) -> Vec<f32> {
    let [a, b, c] = POLYNOMIAL;
    let norm = compute_squared_norm(&x).sqrt() + EPSILON;
    vectorized!(_ => simd::scale(&mut x, norm.recip()));
    let times = |left: &[f32], right: &[f32]| {
        let right = PackedMatrix::new(Matrix::new(right, columns), compute_type);
        forward(Matrix::new(left, columns), &right, Epilogue::default())
    };
    for _ in 0..ITERATIONS {
        let gram = compute_weight_gradient(
            Matrix::new(&x, columns),
            Matrix::new(&x, columns),
            compute_type,
        );
        let mut factor = times(&gram, &gram);
        vectorized!(_ => {
            for (factor, gram) in factor.iter_mut().zip(&gram) {
                *factor = c * *factor + b * gram;
            }
        });
        factor.iter_mut().step_by(columns + 1).for_each(|diagonal| *diagonal += a);
        x = times(&x, &factor);
    }
    x
}

fn transposed(values: &[f32], [rows, columns]: [usize; 2]) -> Vec<f32> {
    let mut out = vec![0.0; values.len()];
    transpose((values, columns), [rows, columns], (&mut out, rows));
    out
}
