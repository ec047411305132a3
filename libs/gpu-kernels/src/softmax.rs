//! Kernels over rows of logits, one cube a row: top-k and log-probabilities.

use cubecl::prelude::*;

use crate::launch::{CUBE_SIZE, count_cubes};
use crate::reduce::{LOWEST, reduce_cube};
use crate::{DataType, Matrix};

/// For each row, its `count` likeliest tokens as pairs of id and log-probability, best first. Ids count
/// down from the last, so that the zeros of a stub driver are an ordinary token, and search goes on.
pub fn find_top_k(logits: &Matrix, count: usize) -> Matrix {
    assert!(count <= logits.column_count && logits.data_type == DataType::F32);
    let output = Matrix::allocate(&logits.client, [logits.row_count, 2 * count], DataType::F32);
    // SAFETY: the kernel checks its row against `row_count`, and loops within a row.
    unsafe {
        top_k_kernel::launch_unchecked(
            &logits.client,
            count_cubes(logits.row_count, 1),
            CubeDim::new_1d(CUBE_SIZE as u32),
            logits.to_strided_argument(),
            output.to_argument(),
            logits.row_count,
            logits.column_count,
            logits.row_stride,
            count,
        );
    }
    output
}

/// The log-probability of each pair of row and token id in `requests`.
pub fn gather_log_probabilities(logits: &Matrix, requests: &Matrix) -> Matrix {
    assert_eq!(logits.data_type, DataType::F32);
    let output =
        Matrix::allocate(&logits.client, [1, requests.count_elements() / 2], DataType::F32);
    // SAFETY: the kernel checks its request against the output's length, and requests are in range.
    unsafe {
        log_probability_kernel::launch_unchecked(
            &logits.client,
            count_cubes(output.count_elements(), 1),
            CubeDim::new_1d(CUBE_SIZE as u32),
            logits.to_strided_argument(),
            requests.to_argument(),
            output.to_argument(),
            logits.column_count,
            logits.row_stride,
        );
    }
    output
}

#[cube]
pub(crate) fn compute_log_sum_exp<E: Float>(
    logits: &[E],
    start: usize,
    column_count: usize,
    scratch: &mut [f32],
) -> f32 {
    let mut largest = LOWEST.runtime();
    for column in range_stepped(UNIT_POS as usize, column_count, CUBE_SIZE) {
        largest = max(largest, f32::cast_from(logits[start + column]));
    }
    let row_largest = reduce_cube(largest, scratch, true);
    let mut sum = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, column_count, CUBE_SIZE) {
        sum += f32::exp(f32::cast_from(logits[start + column]) - row_largest);
    }
    row_largest + f32::ln(reduce_cube(sum, scratch, false))
}

/// Each unit holds the best of its own columns that has not been taken. Only the unit that wins a
/// rank reads its columns again.
#[cube(launch_unchecked)]
fn top_k_kernel(
    logits: &[f32],
    output: &mut [f32],
    row_count: usize,
    column_count: usize,
    row_stride: usize,
    count: usize,
) {
    let mut scratch = Shared::<[f32]>::new_slice(CUBE_SIZE);
    if CUBE_POS < row_count {
        let start = CUBE_POS * row_stride;
        let log_sum = compute_log_sum_exp::<f32>(logits, start, column_count, &mut scratch);
        let mut best_logit = (-LOWEST).runtime();
        let mut best_column = 0usize;
        let mut is_taken = true;
        for rank in 0..count {
            if is_taken {
                let taken_logit = best_logit;
                let taken_column = best_column;
                best_logit = LOWEST;
                best_column = column_count;
                for column in range_stepped(UNIT_POS as usize, column_count, CUBE_SIZE) {
                    let logit = logits[start + column];
                    let is_left =
                        logit < taken_logit || (logit == taken_logit && column > taken_column);
                    if is_left && logit > best_logit {
                        best_logit = logit;
                        best_column = column;
                    }
                }
            }
            let winning_logit = reduce_cube(best_logit, &mut scratch, true);
            // The lowest column wins a tie.
            let bid = select(best_logit == winning_logit, -f32::cast_from(best_column), LOWEST);
            let winning_bid = reduce_cube(bid, &mut scratch, true);
            is_taken = bid == winning_bid;
            if UNIT_POS == 0 {
                output[2 * (CUBE_POS * count + rank)] =
                    max(f32::cast_from(column_count - 1) + winning_bid, 0.0);
                output[2 * (CUBE_POS * count + rank) + 1] = winning_logit - log_sum;
            }
        }
    }
}

#[cube(launch_unchecked)]
fn log_probability_kernel(
    logits: &[f32],
    requests: &[u32],
    output: &mut [f32],
    column_count: usize,
    row_stride: usize,
) {
    let mut scratch = Shared::<[f32]>::new_slice(CUBE_SIZE);
    if CUBE_POS < output.len() {
        let start = requests[2 * CUBE_POS] as usize * row_stride;
        let log_sum = compute_log_sum_exp::<f32>(logits, start, column_count, &mut scratch);
        if UNIT_POS == 0 {
            output[CUBE_POS] = logits[start + requests[2 * CUBE_POS + 1] as usize] - log_sum;
        }
    }
}
