//! Attention's backward pass. One kernel sums over keys and one over queries, so neither needs atomics.

use cubecl::ir::ElemType;
use cubecl::prelude::*;

use super::Attention;
use super::lanes::*;
use crate::dropout::{DropoutMask, compute_dropout_factor, to_mask};
use crate::{DataType, Matrix};

/// The gradients of the queries and of the keys and values, given both results of the forward pass.
pub fn compute_gradients(
    attention: Attention,
    gradient: &Matrix,
    [output, log_sums]: [&Matrix; 2],
    [key_ranges, query_ranges]: [&Matrix; 2],
) -> [Matrix; 2] {
    let Attention { queries, key_values, dropout, .. } = attention;
    assert_eq!(gradient.data_type, queries.data_type);
    assert_eq!(query_ranges.count_elements(), 3 * key_values.row_count);
    let gradients = [queries, key_values].map(|input| input.allocate_like(input.data_type));
    let expectations = log_sums.allocate_like(DataType::F32);
    let layout = HeadLayout::new(attention);
    let (query_grid, cube) = layout.plan_launch(queries.row_count);
    let (key_grid, _) = layout.plan_launch(key_values.row_count);
    // SAFETY: each kernel clamps its row to its row count, and the ranges hold rows of the other side.
    unsafe {
        attention_query_gradient_kernel::launch_unchecked(
            &queries.client,
            query_grid,
            cube,
            layout.vector_size,
            queries.to_argument(),
            key_values.to_argument(),
            attention.get_bias_argument(log_sums),
            gradient.to_argument(),
            output.to_argument(),
            log_sums.to_argument(),
            key_ranges.to_argument(),
            gradients[0].to_argument(),
            expectations.to_argument(),
            queries.row_count,
            to_mask(dropout),
            layout,
            queries.data_type.to_element(),
        );
        attention_key_gradient_kernel::launch_unchecked(
            &queries.client,
            key_grid,
            cube,
            layout.vector_size,
            queries.to_argument(),
            key_values.to_argument(),
            attention.get_bias_argument(log_sums),
            gradient.to_argument(),
            log_sums.to_argument(),
            expectations.to_argument(),
            query_ranges.to_argument(),
            gradients[1].to_argument(),
            key_values.row_count,
            to_mask(dropout),
            layout,
            queries.data_type.to_element(),
        );
    }
    gradients
}

/// Also writes `expectations`: the mean of the weights' gradient under each row's softmax.
#[cube(launch_unchecked)]
fn attention_query_gradient_kernel<E: Float, N: Size>(
    queries: &[Vector<E, N>],
    key_values: &[Vector<E, N>],
    bias: &[f32],
    gradient: &[Vector<E, N>],
    output: &[Vector<E, N>],
    log_sums: &[f32],
    key_ranges: &[u32],
    query_gradient: &mut [Vector<E, N>],
    expectations: &mut [f32],
    row_count: usize,
    dropout: DropoutMask,
    #[comptime] layout: HeadLayout,
    #[define(E)] _type: ElemType,
) {
    let row_length = comptime![layout.get_row_length()];
    let scale = comptime![layout.get_score_scale()];
    let row = get_row(row_count, layout);
    let offset = get_lane_offset(layout);
    let head_row = row * layout.head_count + CUBE_POS_Y as usize;
    let first_key = key_ranges[2 * row] as usize;
    let key_count = key_ranges[2 * row + 1] as usize - first_key;

    let query = load_head::<E, N>(queries, row * row_length + offset, layout);
    let upstream = load_head::<E, N>(gradient, row * row_length + offset, layout);
    let attended = load_head::<E, N>(output, row * row_length + offset, layout);
    let expectation = compute_dot_product::<N>(&upstream, &attended, layout);
    let log_sum = log_sums[head_row];
    let mut sum = create_zero_head::<N>(layout);
    for position in 0..plane_max(key_count as u32) as usize {
        let key_row = first_key + min(position, key_count - 1);
        let start = 2 * key_row * row_length + offset;
        let key = load_head::<E, N>(key_values, start, layout);
        let value = load_head::<E, N>(key_values, start + row_length, layout);
        let score = compute_score::<N>(&query, &key, bias, row, key_row, layout);
        let weight = select(position < key_count, f32::exp(score - log_sum), 0.0);
        let factor = compute_dropout_factor(&dropout, head_row, position);
        let weight_gradient = compute_dot_product::<N>(&upstream, &value, layout) * factor;
        accumulate_head::<N>(&mut sum, 1.0, &key, weight * (weight_gradient - expectation), layout);
    }
    store_head::<E, N>(&sum, scale, query_gradient, row * row_length + offset, layout);
    expectations[head_row] = expectation;
}

#[cube(launch_unchecked)]
fn attention_key_gradient_kernel<E: Float, N: Size>(
    queries: &[Vector<E, N>],
    key_values: &[Vector<E, N>],
    bias: &[f32],
    gradient: &[Vector<E, N>],
    log_sums: &[f32],
    expectations: &[f32],
    query_ranges: &[u32],
    key_value_gradient: &mut [Vector<E, N>],
    row_count: usize,
    dropout: DropoutMask,
    #[comptime] layout: HeadLayout,
    #[define(E)] _type: ElemType,
) {
    let row_length = comptime![layout.get_row_length()];
    let scale = comptime![layout.get_score_scale()];
    let row = get_row(row_count, layout);
    let offset = get_lane_offset(layout);
    let first_query = query_ranges[3 * row] as usize;
    let query_count = query_ranges[3 * row + 1] as usize - first_query;
    let position = query_ranges[3 * row + 2] as usize;

    let start = 2 * row * row_length + offset;
    let key = load_head::<E, N>(key_values, start, layout);
    let value = load_head::<E, N>(key_values, start + row_length, layout);
    let mut key_sum = create_zero_head::<N>(layout);
    let mut value_sum = create_zero_head::<N>(layout);
    for index in 0..plane_max(query_count as u32) as usize {
        let query_row = first_query + min(index, query_count - 1);
        let head_row = query_row * layout.head_count + CUBE_POS_Y as usize;
        let query = load_head::<E, N>(queries, query_row * row_length + offset, layout);
        let upstream = load_head::<E, N>(gradient, query_row * row_length + offset, layout);
        let score = compute_score::<N>(&query, &key, bias, query_row, row, layout);
        let weight = select(index < query_count, f32::exp(score - log_sums[head_row]), 0.0);
        let factor = compute_dropout_factor(&dropout, head_row, position);
        let weight_gradient = compute_dot_product::<N>(&upstream, &value, layout) * factor;
        let score_gradient = weight * (weight_gradient - expectations[head_row]);
        accumulate_head::<N>(&mut key_sum, 1.0, &query, score_gradient, layout);
        accumulate_head::<N>(&mut value_sum, 1.0, &upstream, weight * factor, layout);
    }
    store_head::<E, N>(&key_sum, scale, key_value_gradient, start, layout);
    store_head::<E, N>(&value_sum, 1.0, key_value_gradient, start + row_length, layout);
}
