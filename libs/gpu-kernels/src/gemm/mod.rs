//! Matrix products with a fused epilogue: on tensor cores in 16 bits, or by plain arithmetic.

mod epilogue;
mod simt;
mod tensor_core;

use cubecl::client::Client;
use cubecl::ir::features::MmaConfig;
use cubecl::prelude::*;
pub use epilogue::{Addend, Epilogue};

use crate::{DataType, Matrix};

/// Elements in one 16-byte load of 16-bit floats. Row strides that are multiples of it take the fast path.
pub const VECTOR_SIZE: usize = 8;

/// One factor of a product.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    matrix: &'a Matrix,
    is_transposed: bool,
}

impl Matrix {
    pub fn as_operand(&self) -> Operand<'_> {
        Operand { matrix: self, is_transposed: false }
    }

    pub fn as_transposed(&self) -> Operand<'_> {
        Operand { matrix: self, is_transposed: true }
    }
}

impl Operand<'_> {
    fn get_shape(self) -> [usize; 2] {
        let [row_count, column_count] = self.matrix.get_shape();
        if self.is_transposed { [column_count, row_count] } else { [row_count, column_count] }
    }
}

/// The sizes of `[m, k] x [k, n]`. Slice `CUBE_POS_Z` sums over `slice_depth` of the k terms.
#[derive(CubeType, CubeLaunch)]
struct Dimensions {
    m: usize,
    n: usize,
    k: usize,
    slice_depth: usize,
    left_stride: usize,
    right_stride: usize,
}

/// Whether the device has tensor cores that multiply `data_type` and sum in fp32.
pub fn has_tensor_cores(client: &Client, data_type: DataType) -> bool {
    let (input, sum) = (data_type.to_element(), DataType::F32.to_element());
    let config = MmaConfig { a_type: input, b_type: input, cd_type: sum, m: 16, n: 16, k: 16 };
    let hardware = &client.properties().hardware;
    client.features().matmul.cmma.contains(&config)
        && [hardware.plane_size_min, hardware.plane_size_max] == [tensor_core::PLANE_SIZE as u32; 2]
}

/// How many slices a product with an output of `shape` needs, to keep a large GPU busy.
pub fn choose_slice_count([m, n]: [usize; 2]) -> usize {
    const TARGET_CUBE_COUNT: usize = 256;
    let tile_count = m.div_ceil(tensor_core::TILE_SIZE) * n.div_ceil(tensor_core::TILE_SIZE);
    (TARGET_CUBE_COUNT / tile_count).clamp(1, 16)
}

/// Writes `epilogue(left x right)` to `output`. An output of several `[m, n]` slices, one below the
/// other, splits the sum over k among them.
pub fn multiply(left: Operand, right: Operand, output: &Matrix, epilogue: &Epilogue) {
    let ([m, k], [right_k, n]) = (left.get_shape(), right.get_shape());
    assert_eq!((k, left.matrix.data_type), (right_k, right.matrix.data_type));
    assert!(output.column_count == n && output.row_count.is_multiple_of(m));
    let slice_count = output.row_count / m;
    let slice_depth = k.div_ceil(slice_count).next_multiple_of(tensor_core::TILE_DEPTH);
    let (left_stride, right_stride) = (left.matrix.row_stride, right.matrix.row_stride);
    let dimensions = DimensionsLaunch::new(m, n, k, slice_depth, left_stride, right_stride);
    let count_tiles = |tile_size: usize| {
        let [rows, columns] = [m, n].map(|size| size.div_ceil(tile_size) as u32);
        CubeCount::Static(columns, rows, slice_count as u32)
    };
    if has_tensor_cores(&output.client, left.matrix.data_type) {
        let grid = count_tiles(tensor_core::TILE_SIZE);
        tensor_core::launch(grid, left, right, output, dimensions, epilogue);
    } else {
        simt::launch(count_tiles(simt::TILE_SIZE), left, right, output, dimensions, epilogue);
    }
}

/// As [`multiply`], into a new matrix.
pub fn compute_product(
    left: Operand,
    right: Operand,
    data_type: DataType,
    epilogue: &Epilogue,
) -> Matrix {
    let (m, n) = (left.get_shape()[0], right.get_shape()[1]);
    let output = Matrix::allocate(&left.matrix.client, [m, n], data_type);
    multiply(left, right, &output, epilogue);
    output
}
