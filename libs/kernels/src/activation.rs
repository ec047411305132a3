//! The activation functions of a feed-forward sublayer, optionally gated, and their derivatives.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use fearless_simd::prelude::*;

use crate::Matrix;
use crate::simd::{self, F32x16, LANES, map_vectors, vectorized};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    Relu,
    Gelu,
    /// GELU's approximation by tanh: `x * sigmoid(TANH_SCALE * (x + TANH_CUBIC * x^3))`.
    GeluTanh,
    Swish,
}

pub const TANH_SCALE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
pub const TANH_CUBIC: f32 = 0.044_715;
/// The standard normal density at zero.
pub const NORMAL_PEAK: f32 = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

impl Activation {
    #[inline(always)]
    pub(crate) fn apply_to_row<S: Simd>(self, simd: S, values: &mut [f32]) {
        if self == Self::Relu {
            for value in values {
                *value = if *value < 0.0 { 0.0 } else { *value };
            }
        } else {
            map_vectors!(simd, values, 0.0, |x| self.evaluate(simd, x).0);
        }
    }

    /// The value and the derivative.
    #[inline(always)]
    fn evaluate<S: Simd>(self, simd: S, x: F32x16<S>) -> (F32x16<S>, F32x16<S>) {
        let (zero, one) = (F32x16::splat(simd, 0.0), F32x16::splat(simd, 1.0));
        match self {
            Self::Relu => (x.simd_lt(0.0).select(zero, x), x.simd_gt(0.0).select(one, zero)),
            Self::Gelu => {
                // The normal tail is formula 7.1.26 of Abramowitz and Stegun.
                let z = x.abs() * FRAC_1_SQRT_2;
                let t = one / z.mul_add(0.327_591_1, 1.0);
                let mut series = F32x16::splat(simd, 1.061_405_4);
                for coefficient in [-1.453_152, 1.421_413_7, -0.284_496_74, 0.254_829_6] {
                    series = series.mul_add(t, coefficient);
                }
                let density = simd::exp(simd, -(z * z));
                let tail = series * t * density * 0.5;
                let cumulative = x.simd_lt(0.0).select(tail, one - tail);
                (x.max(0.0) - x.abs() * tail, cumulative + x * density * NORMAL_PEAK)
            }
            Self::GeluTanh | Self::Swish => {
                let (z, slope) = if self == Self::Swish {
                    (x, one)
                } else {
                    let cubic = x * x * TANH_CUBIC;
                    (x * (cubic + 1.0) * TANH_SCALE, cubic.mul_add(3.0, 1.0) * TANH_SCALE)
                };
                let power = simd::exp(simd, -z.abs());
                let sigmoid = z.simd_lt(0.0).select(power, one) / (power + 1.0);
                (x * sigmoid, sigmoid + x * sigmoid * (one - sigmoid) * slope)
            }
        }
    }

    /// If `is_gated`, the first half of each row is activated, and multiplied by the second half.
    pub fn forward(self, x: Matrix, is_gated: bool) -> Vec<f32> {
        let width = x.column_count() / (1 + usize::from(is_gated));
        let mut out = Vec::with_capacity(x.row_count() * width);
        vectorized!(simd => {
            for row in x.rows() {
                let start = out.len();
                out.extend_from_slice(&row[..width]);
                self.apply_to_row(simd, &mut out[start..]);
                for (value, factor) in out[start..].iter_mut().zip(&row[width..]) {
                    *value *= factor;
                }
            }
        });
        out
    }

    /// The gradient of `x`, which is gated if it is wider than `gradient`.
    pub fn backward(self, x: Matrix, gradient: Matrix) -> Vec<f32> {
        let width = gradient.column_count();
        let mut out = vec![0.0; x.values().len()];
        vectorized!(simd => {
            for ((row, gradient), out) in x.rows().zip(gradient.rows()).zip(out.chunks_exact_mut(x.column_count())) {
                let (input_gradient, factor_gradient) = out.split_at_mut(width);
                for start in (0..width).step_by(LANES) {
                    let (value, derivative) = self.evaluate(simd, simd::load(simd, &row[start..], 0.0));
                    let mut upstream = simd::load(simd, &gradient[start..], 0.0);
                    if !factor_gradient.is_empty() {
                        simd::store(upstream * value, &mut factor_gradient[start..]);
                        upstream *= simd::load(simd, &row[width + start..], 0.0);
                    }
                    simd::store(upstream * derivative, &mut input_gradient[start..]);
                }
            }
        });
        out
    }
}
