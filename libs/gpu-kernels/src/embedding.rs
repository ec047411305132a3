//! Token embeddings, and rotary position embeddings.

use cubecl::ir::ElemType;
use cubecl::prelude::*;
use torna_kernels::Dropout;

use crate::dropout::{DropoutMask, compute_dropout_factor, to_mask};
use crate::launch::{CUBE_SIZE, count_cubes};
use crate::{DataType, Matrix};

/// `dropout(scale * table[token_ids] + position_table[positions])`
pub fn forward(
    table: &Matrix,
    token_ids: &Matrix,
    scale: f32,
    position_table: Option<&Matrix>,
    positions: &Matrix,
    dropout: Dropout,
) -> Matrix {
    let shape = [token_ids.count_elements(), table.column_count];
    let output = Matrix::allocate(&table.client, shape, DataType::F32);
    // SAFETY: the kernel checks its index against the output's length, and ids are rows of the tables.
    unsafe {
        embedding_kernel::launch_unchecked(
            &table.client,
            count_cubes(output.count_elements(), CUBE_SIZE),
            CubeDim::new_1d(CUBE_SIZE as u32),
            table.to_argument(),
            token_ids.to_argument(),
            position_table.unwrap_or(table).to_argument(),
            positions.to_argument(),
            output.to_argument(),
            table.column_count,
            scale,
            to_mask(dropout),
            position_table.is_some(),
        );
    }
    output
}

#[cube(launch_unchecked)]
fn embedding_kernel(
    table: &[f32],
    token_ids: &[u32],
    position_table: &[f32],
    positions: &[u32],
    output: &mut [f32],
    column_count: usize,
    scale: f32,
    dropout: DropoutMask,
    #[comptime] adds_positions: bool,
) {
    if ABSOLUTE_POS < output.len() {
        let row = ABSOLUTE_POS / column_count;
        let column = ABSOLUTE_POS % column_count;
        let mut value = table[token_ids[row] as usize * column_count + column] * scale;
        if adds_positions {
            value += position_table[positions[row] as usize * column_count + column];
        }
        output[ABSOLUTE_POS] = value * compute_dropout_factor(&dropout, row, column);
    }
}

/// Each distinct token's id and range in the list of rows, followed by that list. Grouping on the host
/// gives each token's sum one order, and needs no atomics.
pub fn group_rows_by_token(token_ids: &[u32]) -> Vec<u32> {
    let mut rows: Vec<u32> = (0..token_ids.len() as u32).collect();
    rows.sort_by_key(|&row| token_ids[row as usize]);
    let (mut groups, mut start) = (Vec::new(), 0);
    for group in rows.chunk_by(|&a, &b| token_ids[a as usize] == token_ids[b as usize]) {
        groups.extend([token_ids[group[0] as usize], start, start + group.len() as u32]);
        start += group.len() as u32;
    }
    groups.extend(rows);
    groups
}

/// Adds the gradient of [`forward`] to `table_gradient`. `groups` is from [`group_rows_by_token`].
pub fn backward(
    gradient: &Matrix,
    groups: &Matrix,
    scale: f32,
    dropout: Dropout,
    table_gradient: &Matrix,
) {
    let group_count = (groups.count_elements() - gradient.row_count) / 3;
    // SAFETY: the kernel checks its group against `group_count`, and ids are rows of the table.
    unsafe {
        embedding_backward_kernel::launch_unchecked(
            &gradient.client,
            count_cubes(group_count * gradient.column_count, CUBE_SIZE),
            CubeDim::new_1d(CUBE_SIZE as u32),
            gradient.to_argument(),
            groups.to_argument(),
            table_gradient.to_argument(),
            group_count,
            gradient.column_count,
            scale,
            to_mask(dropout),
        );
    }
}

#[cube(launch_unchecked)]
fn embedding_backward_kernel(
    gradient: &[f32],
    groups: &[u32],
    table_gradient: &mut [f32],
    group_count: usize,
    column_count: usize,
    scale: f32,
    dropout: DropoutMask,
) {
    let group = ABSOLUTE_POS / column_count;
    let column = ABSOLUTE_POS % column_count;
    if group < group_count {
        let mut sum = 0.0f32;
        for index in groups[3 * group + 1] as usize..groups[3 * group + 2] as usize {
            let row = groups[3 * group_count + index] as usize;
            sum += gradient[row * column_count + column]
                * compute_dropout_factor(&dropout, row, column);
        }
        table_gradient[groups[3 * group] as usize * column_count + column] += sum * scale;
    }
}

/// Rotates the first `head_count` heads of each row by its position's angles times `direction`.
/// A row of `angles` holds the cosines, then the sines.
pub fn apply_rotary_embedding(
    input: &Matrix,
    positions: &Matrix,
    angles: &Matrix,
    head_count: usize,
    direction: f32,
) -> Matrix {
    let output = input.allocate_like(input.data_type);
    // SAFETY: the kernel checks its index against the length, and positions are rows of `angles`.
    unsafe {
        rotary_kernel::launch_unchecked(
            &input.client,
            count_cubes(input.count_elements(), CUBE_SIZE),
            CubeDim::new_1d(CUBE_SIZE as u32),
            input.to_argument(),
            positions.to_argument(),
            angles.to_argument(),
            output.to_argument(),
            input.column_count,
            head_count * angles.column_count,
            direction,
            angles.column_count,
            input.data_type.to_element(),
        );
    }
    output
}

#[cube(launch_unchecked)]
fn rotary_kernel<E: Float>(
    input: &[E],
    positions: &[u32],
    angles: &[f32],
    output: &mut [E],
    column_count: usize,
    rotated_count: usize,
    direction: f32,
    #[comptime] head_size: usize,
    #[define(E)] _type: ElemType,
) {
    if ABSOLUTE_POS < input.len() {
        let half = comptime![head_size / 2];
        let column = ABSOLUTE_POS % column_count;
        let mut value = f32::cast_from(input[ABSOLUTE_POS]);
        if column < rotated_count {
            let angle = positions[ABSOLUTE_POS / column_count] as usize * head_size + column % half;
            let is_first_half = column % head_size < half;
            let partner = select(is_first_half, ABSOLUTE_POS + half, ABSOLUTE_POS - half);
            let sine = angles[angle + half] * select(is_first_half, -direction, direction);
            value = value * angles[angle] + f32::cast_from(input[partner]) * sine;
        }
        output[ABSOLUTE_POS] = E::cast_from(value);
    }
}
