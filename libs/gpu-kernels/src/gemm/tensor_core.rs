//! The product in bf16 or fp16 on tensor cores, summed in fp32. A cube computes a 128 x 128 tile. While it
//! multiplies one pair of operand tiles in shared memory, the next pair is on its way to registers.

use cubecl::cmma::{self, MatrixIdent, MatrixLayout};
use cubecl::ir::ElemType;
use cubecl::prelude::*;

use super::epilogue::{EpilogueOptions, store_output};
use super::{Dimensions, DimensionsLaunch, Epilogue, Operand, VECTOR_SIZE};
use crate::Matrix;

pub const PLANE_SIZE: usize = 32;
pub const TILE_SIZE: usize = 128;
pub const TILE_DEPTH: usize = 32;
const FRAGMENT_SIZE: usize = 16;
/// Elements after each row in shared memory, against bank conflicts.
const PADDING: usize = 8;
/// The elements of one operand tile in shared memory, in the layout that needs more.
const STAGE_LENGTH: usize = TILE_SIZE * (TILE_DEPTH + PADDING);
/// Cubes sweep this many rows of tiles together, so that both operands stay in the L2 cache.
const GROUP_HEIGHT: usize = 8;
/// A plane's part of the tile is this many fragments high.
const FRAGMENT_ROWS: usize = 4;
const FRAGMENT_COLUMNS: usize = 2;
const PLANE_ROWS: usize = TILE_SIZE / FRAGMENT_SIZE / FRAGMENT_ROWS;
const UNIT_COUNT: usize = PLANE_ROWS * TILE_SIZE / FRAGMENT_SIZE / FRAGMENT_COLUMNS * PLANE_SIZE;

pub fn launch(
    grid: CubeCount,
    left: Operand,
    right: Operand,
    output: &Matrix,
    dimensions: DimensionsLaunch,
    epilogue: &Epilogue,
) {
    let matrices = [left.matrix, right.matrix, output];
    let is_aligned = matrices.iter().all(|matrix| matrix.row_stride.is_multiple_of(VECTOR_SIZE));
    let (bias, addend, options) = epilogue.to_arguments(output, left.matrix);
    // SAFETY: the kernel checks every row and column against `dimensions`. A vector that starts in
    // a row ends within that row's stride.
    unsafe {
        tensor_core_gemm_kernel::launch_unchecked(
            &output.client,
            grid,
            CubeDim::new_1d(UNIT_COUNT as u32),
            if is_aligned { VECTOR_SIZE } else { 1 },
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

/// Reads this unit's part of an operand tile into `registers`, with zeros past the operand's ends.
#[cube]
fn read_tile<E: Float, N: Size>(
    source: &[Vector<E, N>],
    registers: &mut Array<Vector<E, N>>,
    stride: usize,
    start: usize,
    end: usize,
    k_start: usize,
    k_end: usize,
    #[comptime] is_k_contiguous: bool,
) {
    let vector_size = source.vector_size();
    let width = comptime![if is_k_contiguous { TILE_DEPTH } else { TILE_SIZE }];
    let row_start = if is_k_contiguous { start } else { k_start };
    let row_end = if is_k_contiguous { end } else { k_end };
    let column_start = if is_k_contiguous { k_start } else { start };
    let column_end = if is_k_contiguous { k_end } else { end };
    #[unroll]
    for round in 0..comptime![TILE_SIZE * TILE_DEPTH / UNIT_COUNT / vector_size] {
        let offset = (round * UNIT_COUNT + UNIT_POS as usize) * vector_size;
        let row = row_start + offset / width;
        let column = column_start + offset % width;
        registers[round] = Vector::new(E::from_int(0));
        if row < row_end && column < column_end {
            registers[round] = source[row * (stride / vector_size) + column / vector_size];
        }
    }
}

/// Moves `registers` to shared memory. Only the first `depth` values along k belong to the operand.
#[cube]
fn write_tile<E: Float, N: Size>(
    registers: &Array<Vector<E, N>>,
    tiles: &mut [Vector<E, N>],
    stage_start: usize,
    depth: usize,
    #[comptime] is_k_contiguous: bool,
) {
    let vector_size = tiles.vector_size();
    let width = comptime![if is_k_contiguous { TILE_DEPTH } else { TILE_SIZE }];
    #[unroll]
    for round in 0..comptime![TILE_SIZE * TILE_DEPTH / UNIT_COUNT / vector_size] {
        let offset = (round * UNIT_COUNT + UNIT_POS as usize) * vector_size;
        let column = offset % width;
        let index = (stage_start + offset / width * (width + PADDING) + column) / vector_size;
        tiles[index] = registers[round];
        // The end of a row may fall inside a vector, whose remainder is uninitialised padding.
        if comptime![is_k_contiguous && vector_size > 1] {
            if column < depth && depth < column + vector_size {
                let mut masked = registers[round];
                #[unroll]
                for lane in 1..vector_size {
                    let value = select(column + lane < depth, masked.extract(lane), E::from_int(0));
                    masked.insert(lane, value);
                }
                tiles[index] = masked;
            }
        }
    }
}

/// Loads the fragment at `offset` along m or n, and `k_offset` along k.
#[cube]
fn load_fragment<E: Float, N: Size>(
    tiles: &[Vector<E, N>],
    stage_start: usize,
    offset: usize,
    k_offset: usize,
    #[comptime] ident: MatrixIdent,
    #[comptime] is_k_contiguous: bool,
) -> cmma::Matrix<E> {
    let vector_size = tiles.vector_size();
    let stride = comptime![PADDING + if is_k_contiguous { TILE_DEPTH } else { TILE_SIZE }];
    let is_row_major = comptime![is_k_contiguous == (ident == MatrixIdent::A)];
    let layout =
        comptime![if is_row_major { MatrixLayout::RowMajor } else { MatrixLayout::ColMajor }];
    let within =
        if is_k_contiguous { offset * stride + k_offset } else { k_offset * stride + offset };
    // SAFETY: the next line initialises it.
    let mut fragment = unsafe {
        cmma::Matrix::<E>::uninitialized(ident, FRAGMENT_SIZE, FRAGMENT_SIZE, FRAGMENT_SIZE, layout)
    };
    let start = (stage_start + within) / vector_size;
    cmma::load(&mut fragment, &tiles[start..tiles.len()], comptime![stride as u32]);
    fragment
}

#[cube(launch_unchecked)]
fn tensor_core_gemm_kernel<E: Float, O: Float, N: Size>(
    left: &[Vector<E, N>],
    right: &[Vector<E, N>],
    bias: &[Vector<f32, N>],
    addend: &[Vector<O, N>],
    output: &mut [Vector<O, N>],
    size: Dimensions,
    options: EpilogueOptions,
    #[comptime] is_left_k_contiguous: bool,
    #[comptime] is_right_k_contiguous: bool,
    #[define(E, O)] _types: [ElemType; 2],
) {
    let vector_size = left.vector_size();
    let tile_index = (CUBE_POS_Y * CUBE_COUNT_X + CUBE_POS_X) as usize;
    let group_length = GROUP_HEIGHT * CUBE_COUNT_X as usize;
    let group_row = tile_index / group_length * GROUP_HEIGHT;
    let group_height = min(CUBE_COUNT_Y as usize - group_row, GROUP_HEIGHT);
    let m_start = (group_row + tile_index % group_length % group_height) * TILE_SIZE;
    let n_start = tile_index % group_length / group_height * TILE_SIZE;
    let k_start = CUBE_POS_Z as usize * size.slice_depth;
    let k_end = min(k_start + size.slice_depth, size.k);
    let plane = UNIT_POS as usize / PLANE_SIZE;
    let plane_width = comptime![FRAGMENT_COLUMNS * FRAGMENT_SIZE];
    let plane_row = plane % PLANE_ROWS * FRAGMENT_ROWS * FRAGMENT_SIZE;
    let plane_column = plane / PLANE_ROWS * plane_width;

    let tiles_length = comptime![2 * STAGE_LENGTH / vector_size];
    let mut left_tiles = Shared::<[Vector<E, N>]>::new_aligned_slice(tiles_length, 128usize);
    let mut right_tiles = Shared::<[Vector<E, N>]>::new_aligned_slice(tiles_length, 128usize);
    let register_count = comptime![TILE_SIZE * TILE_DEPTH / UNIT_COUNT / vector_size];
    let mut left_registers = Array::<Vector<E, N>>::new(register_count);
    let mut right_registers = Array::<Vector<E, N>>::new(register_count);
    let mut sums = Sequence::<cmma::Matrix<f32>>::new();
    #[unroll]
    for _ in 0..comptime![FRAGMENT_ROWS * FRAGMENT_COLUMNS] {
        sums.push(cmma::Matrix::<f32>::from_value(
            MatrixIdent::Accumulator,
            FRAGMENT_SIZE,
            FRAGMENT_SIZE,
            FRAGMENT_SIZE,
            MatrixLayout::Undefined,
            0.0,
        ));
    }

    let (left_stride, right_stride) = (size.left_stride, size.right_stride);
    read_tile::<E, N>(
        left,
        &mut left_registers,
        left_stride,
        m_start,
        size.m,
        k_start,
        k_end,
        is_left_k_contiguous,
    );
    read_tile::<E, N>(
        right,
        &mut right_registers,
        right_stride,
        n_start,
        size.n,
        k_start,
        k_end,
        is_right_k_contiguous,
    );
    for k in range_stepped(k_start, k_end, TILE_DEPTH) {
        let stage_start = k / TILE_DEPTH % 2 * STAGE_LENGTH;
        write_tile::<E, N>(
            &left_registers,
            &mut left_tiles,
            stage_start,
            k_end - k,
            is_left_k_contiguous,
        );
        write_tile::<E, N>(
            &right_registers,
            &mut right_tiles,
            stage_start,
            k_end - k,
            is_right_k_contiguous,
        );
        let next_k = k + TILE_DEPTH;
        read_tile::<E, N>(
            left,
            &mut left_registers,
            left_stride,
            m_start,
            size.m,
            next_k,
            k_end,
            is_left_k_contiguous,
        );
        read_tile::<E, N>(
            right,
            &mut right_registers,
            right_stride,
            n_start,
            size.n,
            next_k,
            k_end,
            is_right_k_contiguous,
        );
        sync_cube();
        #[unroll]
        for depth in 0..TILE_DEPTH / FRAGMENT_SIZE {
            let k_offset = depth * FRAGMENT_SIZE;
            let mut right_fragments = Sequence::<cmma::Matrix<E>>::new();
            #[unroll]
            for column in 0..FRAGMENT_COLUMNS {
                let offset = plane_column + column * FRAGMENT_SIZE;
                right_fragments.push(load_fragment::<E, N>(
                    &right_tiles,
                    stage_start,
                    offset,
                    k_offset,
                    MatrixIdent::B,
                    is_right_k_contiguous,
                ));
            }
            #[unroll]
            for row in 0..FRAGMENT_ROWS {
                let offset = plane_row + row * FRAGMENT_SIZE;
                let left_fragment = load_fragment::<E, N>(
                    &left_tiles,
                    stage_start,
                    offset,
                    k_offset,
                    MatrixIdent::A,
                    is_left_k_contiguous,
                );
                #[unroll]
                for column in 0..FRAGMENT_COLUMNS {
                    let sum = &sums[comptime![row * FRAGMENT_COLUMNS + column]];
                    cmma::execute(&left_fragment, &right_fragments[column], sum, sum);
                }
            }
        }
    }

    // A fragment's layout is opaque, so each row of fragments reaches the epilogue through shared memory.
    let strip_stride = comptime![plane_width + PADDING];
    let strip_length = comptime![FRAGMENT_SIZE * strip_stride / vector_size];
    let strips_length = comptime![UNIT_COUNT / PLANE_SIZE * strip_length];
    let mut strips = Shared::<[Vector<f32, N>]>::new_aligned_slice(strips_length, 128usize);
    let strip_start = plane * strip_length;
    for strip in 0..FRAGMENT_ROWS {
        sync_plane();
        #[unroll]
        for row in 0..FRAGMENT_ROWS {
            if strip == row {
                #[unroll]
                for column in 0..FRAGMENT_COLUMNS {
                    let start = strip_start + column * FRAGMENT_SIZE / vector_size;
                    cmma::store(
                        &mut strips[start..strip_start + strip_length],
                        &sums[comptime![row * FRAGMENT_COLUMNS + column]],
                        comptime![strip_stride as u32],
                        MatrixLayout::RowMajor,
                    );
                }
            }
        }
        sync_plane();
        for round in 0..comptime![FRAGMENT_SIZE * plane_width / PLANE_SIZE / vector_size] {
            let offset = (round * PLANE_SIZE + UNIT_POS as usize % PLANE_SIZE) * vector_size;
            let row = m_start + plane_row + strip * FRAGMENT_SIZE + offset / plane_width;
            let column = n_start + plane_column + offset % plane_width;
            if row < size.m && column < size.n {
                let within = offset / plane_width * strip_stride + offset % plane_width;
                let sum = strips[strip_start + within / vector_size];
                let output_row = CUBE_POS_Z as usize * size.m + row;
                store_output::<O, N>(sum, output_row, column, bias, addend, output, &options);
            }
        }
    }
}
