//! Reductions in a fixed order: over a cube, over a column, over a buffer and over spans of rows.

use cubecl::prelude::*;

use crate::launch::{CUBE_SIZE, count_cubes};
use crate::{DataType, Matrix};

/// A cube of a column sum is this wide, and `CUBE_SIZE / COLUMN_LANES` high.
pub(crate) const COLUMN_LANES: usize = 32;
pub(crate) const ROW_LANES: usize = CUBE_SIZE / COLUMN_LANES;
/// Lower than any logit or score, and finite, as WGSL requires.
pub(crate) const LOWEST: f32 = -3e38;

/// The sum or maximum of `value` over the cube. `scratch` holds `CUBE_SIZE` elements.
#[cube]
pub(crate) fn reduce_cube(value: f32, scratch: &mut [f32], #[comptime] is_max: bool) -> f32 {
    let partial = if is_max { plane_max(value) } else { plane_sum(value) };
    sync_cube();
    if UNIT_POS_PLANE == 0 {
        scratch[(UNIT_POS / PLANE_DIM) as usize] = partial;
    }
    sync_cube();
    let mut total = scratch[0];
    for index in 1..(CUBE_DIM / PLANE_DIM) as usize {
        if is_max {
            total = max(total, scratch[index]);
        } else {
            total += scratch[index];
        }
    }
    total
}

/// Adds the sum of `value` over the cube's row lanes to `slices[CUBE_POS_Y][column]`.
#[cube]
pub(crate) fn accumulate_column(
    value: f32,
    scratch: &mut [f32],
    slices: &mut [f32],
    column: usize,
    column_count: usize,
) {
    sync_cube();
    scratch[UNIT_POS as usize] = value;
    sync_cube();
    if UNIT_POS_Y == 0 && column < column_count {
        let mut total = 0.0f32;
        #[unroll]
        for lane in 0..ROW_LANES {
            total += scratch[lane * COLUMN_LANES + UNIT_POS_X as usize];
        }
        slices[CUBE_POS_Y as usize * column_count + column] += total;
    }
}

/// The geometry of a kernel that calls [`accumulate_column`] for each of `slice_count` slices.
pub(crate) fn plan_column_sum(column_count: usize, slice_count: usize) -> (CubeCount, CubeDim) {
    (
        CubeCount::Static(column_count.div_ceil(COLUMN_LANES) as u32, slice_count as u32, 1),
        CubeDim::new_2d(COLUMN_LANES as u32, ROW_LANES as u32),
    )
}

/// `cube_count` partial sums of the elements of `input`, or of their squares.
pub(crate) fn sum_elements(input: &Matrix, cube_count: usize, is_squared: bool) -> Matrix {
    let output = Matrix::allocate(&input.client, [1, cube_count], DataType::F32);
    // SAFETY: the kernel loops within the input's length, and each cube has an output element.
    unsafe {
        sum_kernel::launch_unchecked(
            &input.client,
            CubeCount::Static(cube_count as u32, 1, 1),
            CubeDim::new_1d(CUBE_SIZE as u32),
            input.to_argument(),
            output.to_argument(),
            is_squared,
        );
    }
    output
}

#[cube(launch_unchecked)]
fn sum_kernel(input: &[f32], output: &mut [f32], #[comptime] is_squared: bool) {
    let mut scratch = Shared::<[f32]>::new_slice(CUBE_SIZE);
    let mut sum = 0.0f32;
    for index in range_stepped(ABSOLUTE_POS, input.len(), output.len() * CUBE_SIZE) {
        let value = input[index];
        if is_squared {
            sum += value * value;
        } else {
            sum += value;
        }
    }
    let total = reduce_cube(sum, &mut scratch, false);
    if UNIT_POS == 0 {
        output[CUBE_POS] = total;
    }
}

/// The mean or maximum of each span of rows. Span N is `offsets[N]..offsets[N + 1]`.
pub fn pool_rows(input: &Matrix, offsets: &Matrix, is_max: bool) -> Matrix {
    let shape = [offsets.count_elements() - 1, input.column_count];
    let output = Matrix::allocate(&input.client, shape, DataType::F32);
    // SAFETY: the kernel checks its index against the output's length, and spans lie in `input`.
    unsafe {
        pool_kernel::launch_unchecked(
            &input.client,
            count_cubes(output.count_elements(), CUBE_SIZE),
            CubeDim::new_1d(CUBE_SIZE as u32),
            input.to_argument(),
            offsets.to_argument(),
            output.to_argument(),
            input.column_count,
            is_max,
        );
    }
    output
}

#[cube(launch_unchecked)]
fn pool_kernel(
    input: &[f32],
    offsets: &[u32],
    output: &mut [f32],
    column_count: usize,
    #[comptime] is_max: bool,
) {
    if ABSOLUTE_POS < output.len() {
        let column = ABSOLUTE_POS % column_count;
        let start = offsets[ABSOLUTE_POS / column_count] as usize;
        let end = offsets[ABSOLUTE_POS / column_count + 1] as usize;
        let mut pooled = input[start * column_count + column];
        for row in start + 1..end {
            if is_max {
                pooled = max(pooled, input[row * column_count + column]);
            } else {
                pooled += input[row * column_count + column];
            }
        }
        output[ABSOLUTE_POS] = if is_max { pooled } else { pooled / f32::cast_from(end - start) };
    }
}
