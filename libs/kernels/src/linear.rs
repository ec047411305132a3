//! A linear layer with what follows it: `residual + dropout(activation(x W^T + bias))`.
//! The epilogue is applied to each block of rows while it is still in the cache.

use std::borrow::Cow;

use crate::activation::Activation;
use crate::gemm::{choose_block_height, gemm_accumulate};
use crate::parallel::build_rows;
use crate::simd::{self, vectorized};
use crate::{Dropout, Matrix, PackedMatrix};

pub use crate::gemm::gemm_transposed as compute_weight_gradient;

#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub activation: Option<Activation>,
    pub dropout: Dropout,
    pub residual: Option<Matrix<'a>>,
}

pub fn forward(x: Matrix, weight: &PackedMatrix, epilogue: Epilogue) -> Vec<f32> {
    let initial_row = epilogue.bias.map_or_else(|| vec![0.0; weight.columns].into(), Cow::from);
    let block_height = choose_block_height(x, weight.compute_type);
    build_rows(x.row_count(), block_height, &initial_row, |rows, out| {
        gemm_accumulate(x.slice_rows(rows.clone()), weight, out);
        vectorized!(simd => {
            for (row, values) in rows.zip(out.chunks_exact_mut(weight.columns)) {
                if let Some(activation) = epilogue.activation {
                    activation.apply_to_row(simd, values);
                }
                epilogue.dropout.apply_to_row(row, values);
                if let Some(residual) = epilogue.residual {
                    simd::add(values, residual.row(row));
                }
            }
        });
    })
}

/// The backward pass of ReLU, given its `output`.
pub fn relu_backward(gradient: &mut [f32], output: &[f32]) {
    vectorized!(_ => {
        for (gradient, output) in gradient.iter_mut().zip(output) {
            *gradient = if *output > 0.0 { *gradient } else { 0.0 };
        }
    });
}

pub fn compute_bias_gradient(gradient: Matrix) -> Vec<f32> {
    let mut total = vec![0.0; gradient.column_count()];
    vectorized!(_ => {
        for row in gradient.rows() {
            simd::add(&mut total, row);
        }
    });
    total
}
