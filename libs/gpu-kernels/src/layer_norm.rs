//! Layer normalisation of fp32 rows, one plane a row. Without a bias it is RMSNorm.

use cubecl::ir::ElemType;
use cubecl::prelude::*;

use crate::launch::{CUBE_SIZE, count_cubes};
use crate::reduce::{COLUMN_LANES, ROW_LANES, accumulate_column, plan_column_sum};
use crate::{DataType, Matrix};

fn count_row_cubes(input: &Matrix) -> CubeCount {
    let plane_size = input.client.properties().hardware.plane_size_max as usize;
    count_cubes(input.row_count, CUBE_SIZE / plane_size)
}

pub fn forward(
    input: &Matrix,
    weight: &Matrix,
    bias: Option<&Matrix>,
    epsilon: f32,
    data_type: DataType,
) -> Matrix {
    assert_eq!(input.data_type, DataType::F32);
    let output = input.allocate_like(data_type);
    // SAFETY: the kernel checks its row against the input's length, and loops within a row.
    unsafe {
        layer_norm_kernel::launch_unchecked(
            &input.client,
            count_row_cubes(input),
            CubeDim::new_1d(CUBE_SIZE as u32),
            input.to_argument(),
            weight.to_argument(),
            bias.unwrap_or(weight).to_argument(),
            output.to_argument(),
            epsilon,
            input.column_count,
            bias.is_some(),
            data_type.to_element(),
        );
    }
    output
}

/// The gradient of `input`, plus `addend`. The gradients of the weight and the bias are added to
/// the rows of `parameter_gradients`.
pub fn backward(
    gradient: &Matrix,
    input: &Matrix,
    weight: &Matrix,
    epsilon: f32,
    is_centered: bool,
    addend: Option<&Matrix>,
    [weight_gradient, bias_gradient]: [&Matrix; 2],
) -> Matrix {
    let output = input.allocate_like(DataType::F32);
    let statistics = Matrix::allocate(&input.client, [input.row_count, 2], DataType::F32);
    assert_eq!(weight_gradient.get_shape(), bias_gradient.get_shape());
    let (grid, cube) = plan_column_sum(input.column_count, weight_gradient.row_count);
    // SAFETY: both kernels check rows and columns against the shape that the matrices share.
    unsafe {
        layer_norm_input_gradient_kernel::launch_unchecked(
            &input.client,
            count_row_cubes(input),
            CubeDim::new_1d(CUBE_SIZE as u32),
            gradient.to_argument(),
            input.to_argument(),
            weight.to_argument(),
            addend.unwrap_or(input).to_argument(),
            output.to_argument(),
            statistics.to_argument(),
            epsilon,
            input.column_count,
            is_centered,
            addend.is_some(),
            gradient.data_type.to_element(),
        );
        layer_norm_parameter_gradient_kernel::launch_unchecked(
            &input.client,
            grid,
            cube,
            gradient.to_argument(),
            input.to_argument(),
            statistics.to_argument(),
            weight_gradient.to_argument(),
            bias_gradient.to_argument(),
            input.row_count,
            input.column_count,
            gradient.data_type.to_element(),
        );
    }
    output
}

#[cube]
fn get_plane_row() -> usize {
    CUBE_POS * (CUBE_DIM / PLANE_DIM) as usize + (UNIT_POS / PLANE_DIM) as usize
}

/// The mean and the reciprocal standard deviation of the row at `start`.
#[cube]
fn compute_statistics(
    input: &[f32],
    start: usize,
    epsilon: f32,
    #[comptime] column_count: usize,
    #[comptime] is_centered: bool,
) -> (f32, f32) {
    let count = comptime![column_count as f32];
    let mut sum = 0.0f32;
    if is_centered {
        for column in range_stepped(UNIT_POS_PLANE as usize, column_count, PLANE_DIM as usize) {
            sum += input[start + column];
        }
    }
    let mean = plane_sum(sum) / count;
    let mut squares = 0.0f32;
    for column in range_stepped(UNIT_POS_PLANE as usize, column_count, PLANE_DIM as usize) {
        let centred = input[start + column] - mean;
        squares += centred * centred;
    }
    (mean, 1.0 / f32::sqrt(plane_sum(squares) / count + epsilon))
}

#[cube(launch_unchecked)]
fn layer_norm_kernel<O: Float>(
    input: &[f32],
    weight: &[f32],
    bias: &[f32],
    output: &mut [O],
    epsilon: f32,
    #[comptime] column_count: usize,
    #[comptime] is_centered: bool,
    #[define(O)] _type: ElemType,
) {
    let start = get_plane_row() * column_count;
    if start < input.len() {
        let (mean, scale) = compute_statistics(input, start, epsilon, column_count, is_centered);
        for column in range_stepped(UNIT_POS_PLANE as usize, column_count, PLANE_DIM as usize) {
            let mut value = (input[start + column] - mean) * scale * weight[column];
            if is_centered {
                value += bias[column];
            }
            output[start + column] = O::cast_from(value);
        }
    }
}

#[cube(launch_unchecked)]
fn layer_norm_input_gradient_kernel<G: Float>(
    gradient: &[G],
    input: &[f32],
    weight: &[f32],
    addend: &[f32],
    output: &mut [f32],
    statistics: &mut [f32],
    epsilon: f32,
    #[comptime] column_count: usize,
    #[comptime] is_centered: bool,
    #[comptime] has_addend: bool,
    #[define(G)] _type: ElemType,
) {
    let row = get_plane_row();
    let start = row * column_count;
    if start < input.len() {
        let (mean, scale) = compute_statistics(input, start, epsilon, column_count, is_centered);
        let mut sum = 0.0f32;
        let mut projection = 0.0f32;
        for column in range_stepped(UNIT_POS_PLANE as usize, column_count, PLANE_DIM as usize) {
            let weighted = f32::cast_from(gradient[start + column]) * weight[column];
            if is_centered {
                sum += weighted;
            }
            projection += weighted * (input[start + column] - mean) * scale;
        }
        let count = comptime![column_count as f32];
        let mean_gradient = plane_sum(sum) / count;
        let mean_projection = plane_sum(projection) / count;
        for column in range_stepped(UNIT_POS_PLANE as usize, column_count, PLANE_DIM as usize) {
            let weighted = f32::cast_from(gradient[start + column]) * weight[column];
            let normalized = (input[start + column] - mean) * scale;
            let mut value = (weighted - mean_gradient - normalized * mean_projection) * scale;
            if has_addend {
                value += addend[start + column];
            }
            output[start + column] = value;
        }
        if UNIT_POS_PLANE == 0 {
            statistics[2 * row] = mean;
            statistics[2 * row + 1] = scale;
        }
    }
}

#[cube(launch_unchecked)]
fn layer_norm_parameter_gradient_kernel<G: Float>(
    gradient: &[G],
    input: &[f32],
    statistics: &[f32],
    weight_gradient: &mut [f32],
    bias_gradient: &mut [f32],
    row_count: usize,
    column_count: usize,
    #[define(G)] _type: ElemType,
) {
    let mut scratch = Shared::<[f32]>::new_slice(CUBE_SIZE);
    let column = CUBE_POS_X as usize * COLUMN_LANES + UNIT_POS_X as usize;
    let first_row = CUBE_POS_Y as usize * ROW_LANES + UNIT_POS_Y as usize;
    let mut weight_sum = 0.0f32;
    let mut bias_sum = 0.0f32;
    if column < column_count {
        for row in range_stepped(first_row, row_count, CUBE_COUNT_Y as usize * ROW_LANES) {
            let index = row * column_count + column;
            let value = f32::cast_from(gradient[index]);
            weight_sum += value * (input[index] - statistics[2 * row]) * statistics[2 * row + 1];
            bias_sum += value;
        }
    }
    accumulate_column(weight_sum, &mut scratch, weight_gradient, column, column_count);
    accumulate_column(bias_sum, &mut scratch, bias_gradient, column, column_count);
}
