//! Large matrix products, cut into blocks that stay in the CPU's caches.

use crate::microkernel::{GemmBlock, LeftOperand, TILE_ROWS};
use crate::packed::Panel;
use crate::parallel::{build_rows, count_items_per_task};
use crate::simd::{self, vectorized};
use crate::{ComputeType, Matrix, PackedMatrix};

/// Adds `left * right` to `out`, for a block of [`choose_block_height`] rows.
pub fn gemm_accumulate(left: Matrix, right: &PackedMatrix, out: &mut [f32]) {
    assert_eq!(right.compute_type.count_words(left.column_count()), right.depth);
    // Padding keeps a tile's rows out of one cache set.
    let stride = right.depth + 16;
    let (mut words, mut quantization_scales) = (vec![0.0; left.row_count() * stride], Vec::new());
    right.compute_type.encode_rows(left, &mut words, stride, &mut quantization_scales);
    if right.compute_type == ComputeType::Int8 {
        append_int8_excess(&mut words, stride, right.depth);
    }
    multiply_panels(
        LeftOperand { words: &words, row_stride: stride, step_stride: 1 },
        &quantization_scales,
        right,
        out,
    );
}

/// Writes after each row what its products gain from the right operand's being raised by 128.
fn append_int8_excess(words: &mut [f32], stride: usize, depth: usize) {
    vectorized!(_ => {
        for row in words.chunks_exact_mut(stride) {
            let bytes = bytemuck::cast_slice::<_, i8>(&row[..depth]);
            let sum: i32 = bytes.iter().map(|&byte| i32::from(byte)).sum();
            row[depth] = f32::from_bits((128 * sum).cast_unsigned());
        }
    });
}

/// The rows in each block of `left`: about equally many, and few enough to stay in the second-level cache.
pub fn choose_block_height(left: Matrix, compute_type: ComputeType) -> usize {
    const BLOCK_WORDS: usize = 96 * 1024;
    // A lower block would spend its time reading the weights.
    const MIN_TASK_HEIGHT: usize = 4 * TILE_ROWS;
    let cache_limit = (BLOCK_WORDS / compute_type.count_words(left.column_count())).clamp(48, 192);
    let task_limit = count_items_per_task(left.row_count()).max(MIN_TASK_HEIGHT);
    let block_count = left.row_count().div_ceil(cache_limit.min(task_limit)).max(1);
    left.row_count().div_ceil(block_count).next_multiple_of(TILE_ROWS).max(1)
}

/// `left^T * right`: a weight's gradient, summed over the rows that the two share.
pub fn gemm_transposed(left: Matrix, right: Matrix, compute_type: ComputeType) -> Vec<f32> {
    const MAX_BLOCK_WIDTH: usize = 256;
    assert_eq!(left.row_count(), right.row_count());
    let right = PackedMatrix::new(right, compute_type);
    let block_width = count_items_per_task(left.column_count()).next_multiple_of(right.width);
    let (block_width, zeros) = (block_width.min(MAX_BLOCK_WIDTH), vec![0.0; right.columns]);
    build_rows(left.column_count(), block_width, &zeros, |columns, out| {
        let packed = PackedMatrix::from_columns(left, columns, compute_type);
        for (panel, out) in packed.panels().zip(out.chunks_mut(packed.width * right.columns)) {
            let left = LeftOperand { words: panel.words, row_stride: 1, step_stride: packed.width };
            multiply_panels(left, panel.quantization_scales, &right, out);
        }
    })
}

fn multiply_panels(left: LeftOperand, left_scales: &[f32], right: &PackedMatrix, out: &mut [f32]) {
    let (rows, width) = (out.len() / right.columns, right.width);
    let multiply = |panel: &Panel, out: (&mut [f32], usize)| {
        let block = GemmBlock::new(left, (panel.words, width), out, [rows, width, right.depth]);
        match right.compute_type {
            ComputeType::Fp32 => multiply_fp32(block),
            ComputeType::Bf16 => block.multiply_bf16(),
            ComputeType::Fp16 => unreachable!("no CPU has fp16"),
            ComputeType::Int16 => block.multiply_int16(left_scales, panel.quantization_scales),
            ComputeType::Int8 => block.multiply_int8(left_scales, panel.quantization_scales),
        }
    };
    for panel in right.panels() {
        let column = panel.first_column;
        if column + width <= right.columns {
            multiply(&panel, (&mut out[column..], right.columns));
        } else {
            let mut edge = vec![0.0; rows * width];
            multiply(&panel, (&mut edge, width));
            for (out, edge) in out.chunks_exact_mut(right.columns).zip(edge.chunks_exact(width)) {
                simd::add(&mut out[column..], edge);
            }
        }
    }
}

pub fn multiply_fp32(block: GemmBlock) {
    vectorized!(simd => block.multiply_fp32(simd));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::linear::{Epilogue, forward};

    fn list_supported_types() -> impl Iterator<Item = ComputeType> {
        [ComputeType::Fp32, ComputeType::Bf16, ComputeType::Int16]
            .into_iter()
            .filter(|compute_type| compute_type.is_supported())
    }

    fn dot(left: &[f32], right: &[f32], compute_type: ComputeType) -> [f32; 2] {
        let weight = PackedMatrix::transposed(Matrix::new(right, right.len()), compute_type);
        [
            forward(Matrix::new(left, left.len()), &weight, Epilogue::default())[0],
            gemm_transposed(Matrix::new(left, 1), Matrix::new(right, 1), compute_type)[0],
        ]
    }

    #[test]
    fn no_sum_overflows_or_underflows() {
        for compute_type in list_supported_types() {
            for (value, count) in
                [(1.0, 1), (-3.0, 2), (1e15, 3), (1e-12, 65), (0.5, 65_536), (0.0, 5)]
            {
                let (values, expected) = (vec![value; count], value * value * count as f32);
                for actual in dot(&values, &values, compute_type) {
                    assert!(
                        (actual - expected).abs() <= 0.01 * expected,
                        "{compute_type:?}: {actual}, not {expected}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_number_that_is_not_finite_shows_in_the_result() {
        for compute_type in list_supported_types() {
            for value in [f32::NAN, f32::INFINITY] {
                let actual = [
                    dot(&[1.0, value], &[1.0, 1.0], compute_type),
                    dot(&[1.0, 1.0], &[value, 1.0], compute_type),
                ];
                assert!(
                    actual.as_flattened().iter().all(|actual| !actual.is_finite()),
                    "{compute_type:?}: {actual:?}"
                );
            }
        }
    }

    #[test]
    fn int8_products_are_exact_for_integers_and_keep_nan() {
        if !ComputeType::Int8.is_supported() {
            let mut stderr = std::io::stderr();
            return std::io::Write::write_all(
                &mut stderr,
                b"NOT RUN in Int8, which this CPU lacks\n",
            )
            .unwrap();
        }
        // Each row starts with a multiple of 127, which makes that multiple its scale.
        let generate = |row_count: usize, depth: usize, scale: f32| -> Vec<f32> {
            let value = |index: usize| if index.is_multiple_of(depth) { 127 } else { index * 37 % 255 } as f32;
            (0..row_count * depth)
                .map(|index| {
                    scale * (value(index) - if index.is_multiple_of(depth) { 0.0 } else { 127.0 })
                })
                .collect()
        };
        for [row_count, depth, column_count] in [[1, 1, 1], [7, 33, 65], [200, 130, 128]] {
            let (mut left, right) =
                (generate(row_count, depth, 2.0), generate(column_count, depth, -0.25));
            let multiply = |left: &[f32], compute_type| {
                let weight = PackedMatrix::transposed(Matrix::new(&right, depth), compute_type);
                forward(Matrix::new(left, depth), &weight, Epilogue::default())
            };
            assert_eq!(multiply(&left, ComputeType::Int8), multiply(&left, ComputeType::Fp32));
            left[depth - 1] = f32::NAN;
            assert!(multiply(&left, ComputeType::Int8)[0].is_nan());
        }
    }

    #[test]
    fn a_matrix_and_its_transpose_pack_alike() {
        let (rows, columns) = (37, 83);
        let value = |row: usize, column: usize| (row * 5 + column) as f32 % 17.0 - 8.0;
        let matrix: Vec<_> =
            (0..rows * columns).map(|index| value(index / columns, index % columns)).collect();
        let transposed_values: Vec<_> =
            (0..rows * columns).map(|index| value(index % rows, index / rows)).collect();
        let words = |packed: PackedMatrix| {
            packed
                .panels()
                .flat_map(|panel| panel.words)
                .map(|word| word.to_bits())
                .collect::<Vec<_>>()
        };
        for compute_type in [ComputeType::Fp32, ComputeType::Bf16, ComputeType::Int16] {
            assert!(
                words(PackedMatrix::new(Matrix::new(&matrix, columns), compute_type))
                    == words(PackedMatrix::transposed(
                        Matrix::new(&transposed_values, rows),
                        compute_type
                    )),
                "{compute_type:?}"
            );
        }
    }
}
