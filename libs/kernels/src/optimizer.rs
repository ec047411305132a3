//! The passes over all weights that end a training step: summing gradients, and Adam.

use crate::simd::{self, vectorized};

/// The numbers of one update.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    pub rate: f32,
    /// Adam's two bias corrections, as one factor on the rate.
    pub correction: f32,
    pub betas: [f32; 2],
    pub epsilon: f32,
    /// What decoupled weight decay multiplies a weight by.
    pub decay_factor: f32,
}

impl Update {
    /// `clip` scales the gradient first.
    pub fn adam(
        self,
        weights: &mut [f32],
        [exp_avg, exp_avg_sq]: [&mut [f32]; 2],
        gradient: &[f32],
        clip: f32,
    ) {
        let Self { rate, correction, betas: [first, second], epsilon, decay_factor } = self;
        let step_size = rate * correction;
        vectorized!(_ => {
            for (((weight, mean), square), gradient) in weights.iter_mut().zip(exp_avg).zip(exp_avg_sq).zip(gradient) {
                let gradient = gradient * clip;
                *mean = first * *mean + (1.0 - first) * gradient;
                *square = second * *square + (1.0 - second) * gradient * gradient;
                *weight = *weight * decay_factor - step_size * *mean / (square.sqrt() + epsilon);
            }
        });
    }
}

/// Adds each of `others` to `total` in order, in one pass over `total`.
pub fn accumulate(total: &mut [f32], others: &[&[f32]]) {
    const CHUNK: usize = 1024;
    vectorized!(_ => {
        for (start, total) in (0..).step_by(CHUNK).zip(total.chunks_mut(CHUNK)) {
            for other in others {
                simd::add(total, &other[start..]);
            }
        }
    });
}

pub fn compute_squared_norm(values: &[f32]) -> f32 {
    vectorized!(simd => simd::dot(simd, values, values))
}
