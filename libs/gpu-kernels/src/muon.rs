//! The Muon update of one matrix: its direction is made nearly orthogonal by Newton-Schulz steps.

use cubecl::ir::ElemType;
use cubecl::prelude::*;
use torna_kernels::muon::{self, EPSILON, ITERATIONS, POLYNOMIAL};
use torna_kernels::optimizer::Update;

use crate::gemm::{Addend, Epilogue, compute_product};
use crate::launch::{CUBE_SIZE, count_cubes};
use crate::optimizer::ParameterViews;
use crate::reduce::sum_elements;
use crate::{DataType, Matrix};

const PARTIAL_SUM_COUNT: usize = 32;

/// The first slice of the gradient holds the direction, and is zeroed.
pub(crate) fn apply_update(parameter: &ParameterViews, update: Update) {
    let ParameterViews { weight, operand, .. } = parameter;
    let direction = parameter.gradient.create_view(0, weight.get_shape());
    let squares = sum_elements(&direction, PARTIAL_SUM_COUNT, true);
    let normalized = direction.allocate_like(operand.data_type);
    let count_grid = || count_cubes(weight.count_elements(), CUBE_SIZE);
    let cube = CubeDim::new_1d(CUBE_SIZE as u32);
    // SAFETY: the kernel checks its index against the length that the matrices share.
    unsafe {
        normalize_kernel::launch_unchecked(
            &weight.client,
            count_grid(),
            cube,
            squares.to_argument(),
            direction.to_argument(),
            normalized.to_argument(),
            operand.data_type.to_element(),
        );
    }
    // SAFETY: as above.
    unsafe {
        muon_step_kernel::launch_unchecked(
            &weight.client,
            count_grid(),
            cube,
            orthogonalize(normalized).to_argument(),
            weight.to_argument(),
            update.decay_factor,
            update.rate * muon::scale(weight.get_shape()),
            operand.data_type.to_element(),
        );
    }
    if operand.data_type != DataType::F32 {
        weight.copy_to(operand);
    }
}

fn orthogonalize(mut x: Matrix) -> Matrix {
    let [a, b, c] = POLYNOMIAL;
    let (data_type, is_tall) = (x.data_type, x.row_count >= x.column_count);
    for _ in 0..ITERATIONS {
        let [left, right] = match is_tall {
            true => [x.as_transposed(), x.as_operand()],
            false => [x.as_operand(), x.as_transposed()],
        };
        let gram = compute_product(left, right, data_type, &Epilogue::default());
        let addend = Addend::Matrix(&gram);
        let epilogue = Epilogue { scale: c, addend, addend_scale: b, ..Epilogue::default() };
        let factor = compute_product(gram.as_operand(), gram.as_operand(), data_type, &epilogue);
        let [left, right] = if is_tall { [&x, &factor] } else { [&factor, &x] };
        let epilogue =
            Epilogue { addend: Addend::Matrix(&x), addend_scale: a, ..Epilogue::default() };
        x = compute_product(left.as_operand(), right.as_operand(), data_type, &epilogue);
    }
    x
}

#[cube(launch_unchecked)]
fn normalize_kernel<O: Float>(
    squares: &[f32],
    direction: &mut [f32],
    output: &mut [O],
    #[define(O)] _type: ElemType,
) {
    if ABSOLUTE_POS < direction.len() {
        let mut squared_norm = 0.0f32;
        for index in 0..PARTIAL_SUM_COUNT {
            squared_norm += squares[index];
        }
        output[ABSOLUTE_POS] =
            O::cast_from(direction[ABSOLUTE_POS] / (f32::sqrt(squared_norm) + EPSILON));
        direction[ABSOLUTE_POS] = 0.0;
    }
}

#[cube(launch_unchecked)]
fn muon_step_kernel<D: Float>(
    direction: &[D],
    weight: &mut [f32],
    decay: f32,
    step_size: f32,
    #[define(D)] _type: ElemType,
) {
    if ABSOLUTE_POS < weight.len() {
        weight[ABSOLUTE_POS] =
            weight[ABSOLUTE_POS] * decay - step_size * f32::cast_from(direction[ABSOLUTE_POS]);
    }
}
