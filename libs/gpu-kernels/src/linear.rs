//! The backward pass of a linear layer's epilogue.

use cubecl::ir::ElemType;
use cubecl::prelude::*;
use torna_kernels::Dropout;

use crate::dropout::{DropoutMask, compute_dropout_factor, to_mask};
use crate::launch::CUBE_SIZE;
use crate::reduce::{COLUMN_LANES, ROW_LANES, accumulate_column, plan_column_sum};
use crate::{DataType, Matrix};

/// The gradient before dropout and ReLU, in `data_type`. Its column sums are added to the rows of
/// `bias_gradient`. `relu_output` is the layer's output if it has a ReLU.
pub fn compute_epilogue_gradient(
    gradient: &Matrix,
    relu_output: Option<&Matrix>,
    dropout: Dropout,
    bias_gradient: &Matrix,
    data_type: DataType,
) -> Matrix {
    let output = gradient.allocate_like(data_type);
    assert_eq!(bias_gradient.column_count, gradient.column_count);
    assert!(relu_output.is_none_or(|relu| relu.data_type == gradient.data_type));
    let (grid, cube) = plan_column_sum(gradient.column_count, bias_gradient.row_count);
    // SAFETY: the kernel checks rows and columns against the shape that the matrices share.
    unsafe {
        epilogue_backward_kernel::launch_unchecked(
            &gradient.client,
            grid,
            cube,
            gradient.to_argument(),
            relu_output.unwrap_or(gradient).to_argument(),
            output.to_argument(),
            bias_gradient.to_argument(),
            gradient.row_count,
            gradient.column_count,
            to_mask(dropout),
            relu_output.is_some(),
            [gradient.data_type.to_element(), data_type.to_element()],
        );
    }
    output
}

#[cube(launch_unchecked)]
fn epilogue_backward_kernel<G: Float, O: Float>(
    gradient: &[G],
    relu_output: &[G],
    output: &mut [O],
    bias_gradient: &mut [f32],
    row_count: usize,
    column_count: usize,
    dropout: DropoutMask,
    #[comptime] has_relu: bool,
    #[define(G, O)] _types: [ElemType; 2],
) {
    let mut scratch = Shared::<[f32]>::new_slice(CUBE_SIZE);
    let column = CUBE_POS_X as usize * COLUMN_LANES + UNIT_POS_X as usize;
    let first_row = CUBE_POS_Y as usize * ROW_LANES + UNIT_POS_Y as usize;
    let mut sum = 0.0f32;
    if column < column_count {
        for row in range_stepped(first_row, row_count, CUBE_COUNT_Y as usize * ROW_LANES) {
            let index = row * column_count + column;
            let mut value =
                f32::cast_from(gradient[index]) * compute_dropout_factor(&dropout, row, column);
            if has_relu {
                value = select(f32::cast_from(relu_output[index]) > 0.0, value, 0.0);
            }
            output[index] = O::cast_from(value);
            sum += value;
        }
    }
    accumulate_column(sum, &mut scratch, bias_gradient, column, column_count);
}
