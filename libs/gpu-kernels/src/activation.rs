//! The activation functions that a product's epilogue lacks, or that need a backward pass of their own.

use cubecl::ir::ElemType;
use cubecl::prelude::*;
use torna_kernels::activation::{Activation, NORMAL_PEAK, TANH_CUBIC, TANH_SCALE};

use crate::Matrix;
use crate::launch::{CUBE_SIZE, count_cubes};

const FRAC_1_SQRT_2: f32 = std::f32::consts::FRAC_1_SQRT_2;

/// If `is_gated`, the first half of each row is activated, and multiplied by the second half.
pub fn forward(input: &Matrix, activation: Activation, is_gated: bool) -> Matrix {
    let shape = [input.row_count, input.column_count / (1 + usize::from(is_gated))];
    let output = Matrix::allocate(&input.client, shape, input.data_type);
    // SAFETY: the kernel checks its index against the output's length, and `input` has as many rows.
    unsafe {
        activation_kernel::launch_unchecked(
            &input.client,
            count_cubes(output.count_elements(), CUBE_SIZE),
            CubeDim::new_1d(CUBE_SIZE as u32),
            input.to_argument(),
            output.to_argument(),
            output.column_count,
            activation,
            is_gated,
            input.data_type.to_element(),
        );
    }
    output
}

/// The gradient of `input`, which is gated if it is wider than `gradient`.
pub fn backward(input: &Matrix, gradient: &Matrix, activation: Activation) -> Matrix {
    assert_eq!((input.row_count, input.data_type), (gradient.row_count, gradient.data_type));
    let output = input.allocate_like(input.data_type);
    // SAFETY: the kernel checks its index against the gradient's length, and the others have as many rows.
    unsafe {
        activation_backward_kernel::launch_unchecked(
            &input.client,
            count_cubes(gradient.count_elements(), CUBE_SIZE),
            CubeDim::new_1d(CUBE_SIZE as u32),
            input.to_argument(),
            gradient.to_argument(),
            output.to_argument(),
            gradient.column_count,
            activation,
            input.column_count > gradient.column_count,
            input.data_type.to_element(),
        );
    }
    output
}

/// Every activation is `x * factor(x)`. This returns the factor and its derivative.
#[cube]
fn compute_factor(x: f32, #[comptime] activation: Activation) -> (f32, f32) {
    let mut factor = select(x > 0.0, 1.0f32, 0.0f32);
    let mut derivative = 0.0f32;
    if comptime![activation == Activation::Gelu] {
        factor = (<f32 as Erf>::erf(x * FRAC_1_SQRT_2) + 1.0f32) * 0.5f32;
        derivative = f32::exp(-(x * x * 0.5f32)) * NORMAL_PEAK;
    } else if comptime![activation != Activation::Relu] {
        let mut z = x;
        let mut slope = 1.0f32;
        if comptime![activation == Activation::GeluTanh] {
            z = x * (x * x * TANH_CUBIC + 1.0) * TANH_SCALE;
            slope = (x * x * TANH_CUBIC * 3.0 + 1.0) * TANH_SCALE;
        }
        let power = f32::exp(-f32::abs(z));
        factor = select(z < 0.0, power, 1.0f32) / (power + 1.0);
        derivative = factor * (1.0f32 - factor) * slope;
    }
    (factor, derivative)
}

#[cube(launch_unchecked)]
fn activation_kernel<E: Float>(
    input: &[E],
    output: &mut [E],
    width: usize,
    #[comptime] activation: Activation,
    #[comptime] is_gated: bool,
    #[define(E)] _type: ElemType,
) {
    if ABSOLUTE_POS < output.len() {
        let mut index = ABSOLUTE_POS;
        let mut multiplier = 1.0f32;
        if is_gated {
            index += ABSOLUTE_POS / width * width;
            multiplier = f32::cast_from(input[index + width]);
        }
        let x = f32::cast_from(input[index]);
        let (factor, _derivative) = compute_factor(x, activation);
        output[ABSOLUTE_POS] = E::cast_from(x * factor * multiplier);
    }
}

#[cube(launch_unchecked)]
fn activation_backward_kernel<E: Float>(
    input: &[E],
    gradient: &[E],
    output: &mut [E],
    width: usize,
    #[comptime] activation: Activation,
    #[comptime] is_gated: bool,
    #[define(E)] _type: ElemType,
) {
    if ABSOLUTE_POS < gradient.len() {
        let mut index = ABSOLUTE_POS;
        if is_gated {
            index += ABSOLUTE_POS / width * width;
        }
        let x = f32::cast_from(input[index]);
        let (factor, derivative) = compute_factor(x, activation);
        let mut upstream = f32::cast_from(gradient[ABSOLUTE_POS]);
        if is_gated {
            output[index + width] = E::cast_from(upstream * x * factor);
            upstream *= f32::cast_from(input[index + width]);
        }
        output[index] = E::cast_from(upstream * (factor + x * derivative));
    }
}
