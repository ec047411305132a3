//! Attention's forward pass, with an online softmax.

use cubecl::ir::ElemType;
use cubecl::prelude::*;

use super::Attention;
use super::lanes::*;
use crate::dropout::{DropoutMask, compute_dropout_factor, to_mask};
use crate::reduce::LOWEST;
use crate::{DataType, Matrix};

/// Which key rows each query row sees.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    /// From [`list_key_ranges`](super::list_key_ranges).
    Ranges(&'a Matrix),
    /// Equally many rows of a decoder's cache for each query row.
    Rows(&'a Matrix),
}

/// The output, and the log of each row's and head's softmax denominator.
pub fn compute_output(attention: Attention, keys: Keys) -> (Matrix, Matrix) {
    let Attention { queries, key_values, head_count, dropout, .. } = attention;
    let (Keys::Ranges(indices) | Keys::Rows(indices)) = keys;
    let output = queries.allocate_like(queries.data_type);
    let log_sums =
        Matrix::allocate(&queries.client, [queries.row_count, head_count], DataType::F32);
    let layout = HeadLayout::new(attention);
    let (grid, cube) = layout.plan_launch(queries.row_count);
    // SAFETY: the kernel clamps its row to `row_count`, and `indices` holds rows of `key_values`.
    unsafe {
        attention_kernel::launch_unchecked(
            &queries.client,
            grid,
            cube,
            layout.vector_size,
            queries.to_argument(),
            key_values.to_argument(),
            indices.to_argument(),
            attention.get_bias_argument(indices),
            output.to_argument(),
            log_sums.to_argument(),
            queries.row_count,
            to_mask(dropout),
            layout,
            matches!(keys, Keys::Rows(_)),
            queries.data_type.to_element(),
        );
    }
    (output, log_sums)
}

#[cube(launch_unchecked)]
fn attention_kernel<E: Float, N: Size>(
    queries: &[Vector<E, N>],
    key_values: &[Vector<E, N>],
    indices: &[u32],
    bias: &[f32],
    output: &mut [Vector<E, N>],
    log_sums: &mut [f32],
    row_count: usize,
    dropout: DropoutMask,
    #[comptime] layout: HeadLayout,
    #[comptime] lists_rows: bool,
    #[define(E)] _type: ElemType,
) {
    let row_length = comptime![layout.get_row_length()];
    let row = get_row(row_count, layout);
    let offset = get_lane_offset(layout);
    let head_row = row * layout.head_count + CUBE_POS_Y as usize;
    let key_count = if lists_rows {
        indices.len() / row_count
    } else {
        (indices[2 * row + 1] - indices[2 * row]) as usize
    };
    let first_key = if lists_rows { row * key_count } else { indices[2 * row] as usize };

    let query_index = if lists_rows { first_key + key_count - 1 } else { row };

    let query = load_head::<E, N>(queries, row * row_length + offset, layout);
    let mut sum = create_zero_head::<N>(layout);
    let mut largest = LOWEST.runtime();
    let mut denominator = 0.0f32;
    for position in 0..plane_max(key_count as u32) as usize {
        let key_index = first_key + min(position, key_count - 1);
        let key_row = if lists_rows { indices[key_index] as usize } else { key_index };
        let start = 2 * key_row * row_length + offset;
        let key = load_head::<E, N>(key_values, start, layout);
        let value = load_head::<E, N>(key_values, start + row_length, layout);
        let score = compute_score::<N>(&query, &key, bias, query_index, key_index, layout);
        let new_largest = max(largest, score);
        let decay = f32::exp(largest - new_largest);
        let weight = select(position < key_count, f32::exp(score - new_largest), 0.0);
        let kept_weight = weight * compute_dropout_factor(&dropout, head_row, position);
        accumulate_head::<N>(&mut sum, decay, &value, kept_weight, layout);
        denominator = denominator * decay + weight;
        largest = new_largest;
    }
    store_head::<E, N>(&sum, 1.0 / denominator, output, row * row_length + offset, layout);
    log_sums[head_row] = largest + f32::ln(denominator);
}
