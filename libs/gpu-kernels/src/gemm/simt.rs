//! The product in fp32 arithmetic, which needs no tensor cores. Each unit sums a 4 x 4 block.

use cubecl::ir::ElemType;
use cubecl::prelude::*;

use super::epilogue::{EpilogueOptions, store_output};
use super::{Dimensions, DimensionsLaunch, Epilogue, Operand};
use crate::Matrix;
use crate::launch::CUBE_SIZE;

pub const TILE_SIZE: usize = 64;
const TILE_DEPTH: usize = 16;
/// Odd, so that a transposing store meets no bank conflicts.
const TILE_STRIDE: usize = TILE_SIZE + 1;
const BLOCK_SIZE: usize = 4;
const UNITS_PER_SIDE: usize = TILE_SIZE / BLOCK_SIZE;

pub fn launch(
    grid: CubeCount,
    left: Operand,
    right: Operand,
    output: &Matrix,
    dimensions: DimensionsLaunch,
    epilogue: &Epilogue,
) {
    let (bias, addend, options) = epilogue.to_arguments(output, left.matrix);
    // SAFETY: the kernel checks every row and column against `dimensions`.
    unsafe {
        simt_gemm_kernel::launch_unchecked(
            &output.client,
            grid,
            CubeDim::new_1d(CUBE_SIZE as u32),
            1,
            left.matrix.to_strided_argument(),
            right.matrix.to_strided_argument(),
            bias,
            addend,
            output.to_strided_argument(),
            dimensions,
            options,
            !left.is_transposed,
            right.is_transposed,
            [left.matrix.data_type.to_element(), output.data_type.to_element()],
        );
    }
}

/// Fills `tile[k][m or n]`, with zeros past the operand's ends.
#[cube]
fn load_tile<E: Float>(
    source: &[E],
    tile: &mut [f32],
    stride: usize,
    start: usize,
    end: usize,
    k_start: usize,
    k_end: usize,
    #[comptime] is_k_contiguous: bool,
) {
    #[unroll]
    for round in 0..TILE_SIZE * TILE_DEPTH / CUBE_SIZE {
        let index = round * CUBE_SIZE + UNIT_POS as usize;
        let k_offset = if is_k_contiguous { index % TILE_DEPTH } else { index / TILE_SIZE };
        let offset = if is_k_contiguous { index / TILE_DEPTH } else { index % TILE_SIZE };
        let k = k_start + k_offset;
        let line = start + offset;
        let mut value = 0.0f32;
        if k < k_end && line < end {
            let source_index = if is_k_contiguous { line * stride + k } else { k * stride + line };
            value = f32::cast_from(source[source_index]);
        }
        tile[k_offset * TILE_STRIDE + offset] = value;
    }
}

#[cube(launch_unchecked)]
fn simt_gemm_kernel<E: Float, O: Float, N: Size>(
    left: &[E],
    right: &[E],
    bias: &[Vector<f32, N>],
    addend: &[Vector<O, N>],
    output: &mut [Vector<O, N>],
    size: Dimensions,
    options: EpilogueOptions,
    #[comptime] is_left_k_contiguous: bool,
    #[comptime] is_right_k_contiguous: bool,
    #[define(E, O)] _types: [ElemType; 2],
) {
    let m_start = CUBE_POS_Y as usize * TILE_SIZE;
    let n_start = CUBE_POS_X as usize * TILE_SIZE;
    let k_start = CUBE_POS_Z as usize * size.slice_depth;
    let k_end = min(k_start + size.slice_depth, size.k);
    let unit_row = UNIT_POS as usize / UNITS_PER_SIDE;
    let unit_column = UNIT_POS as usize % UNITS_PER_SIDE;

    let mut left_tile = Shared::<[f32]>::new_slice(TILE_DEPTH * TILE_STRIDE);
    let mut right_tile = Shared::<[f32]>::new_slice(TILE_DEPTH * TILE_STRIDE);
    let mut sums = Array::<f32>::new(BLOCK_SIZE * BLOCK_SIZE);
    #[unroll]
    for index in 0..BLOCK_SIZE * BLOCK_SIZE {
        sums[index] = 0.0;
    }
    for k in range_stepped(k_start, k_end, TILE_DEPTH) {
        let (left_stride, right_stride) = (size.left_stride, size.right_stride);
        load_tile::<E>(
            left,
            &mut left_tile,
            left_stride,
            m_start,
            size.m,
            k,
            k_end,
            is_left_k_contiguous,
        );
        load_tile::<E>(
            right,
            &mut right_tile,
            right_stride,
            n_start,
            size.n,
            k,
            k_end,
            is_right_k_contiguous,
        );
        sync_cube();
        for depth in 0..TILE_DEPTH {
            #[unroll]
            for row in 0..BLOCK_SIZE {
                let factor = left_tile[depth * TILE_STRIDE + row * UNITS_PER_SIDE + unit_row];
                #[unroll]
                for column in 0..BLOCK_SIZE {
                    let offset = column * UNITS_PER_SIDE + unit_column;
                    sums[row * BLOCK_SIZE + column] +=
                        factor * right_tile[depth * TILE_STRIDE + offset];
                }
            }
        }
        sync_cube();
    }
    for index in 0..BLOCK_SIZE * BLOCK_SIZE {
        let row = m_start + index / BLOCK_SIZE * UNITS_PER_SIDE + unit_row;
        let column = n_start + index % BLOCK_SIZE * UNITS_PER_SIDE + unit_column;
        if row < size.m && column < size.n {
            let output_row = CUBE_POS_Z as usize * size.m + row;
            let sum = Vector::<f32, N>::new(sums[index]);
            store_output::<O, N>(sum, output_row, column, bias, addend, output, &options);
        }
    }
}
