//! The differentiable operations that models are built from. Each runs a fused kernel of its input's
//! device, and enters the matching backward kernel in Burn's autodiff graph.

mod autodiff;
pub mod cpu;
#[cfg(feature = "gpu")]
pub mod gpu;
#[cfg(feature = "gpu")]
mod gpu_indices;
mod kernels;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
mod types;

use std::sync::Arc;

use burn::tensor::{Int, Tensor, TensorData};
pub use kernels::get_kernels;
pub use torna_kernels::activation::Activation;
pub use torna_kernels::attention::Segment;
pub use torna_kernels::optimizer::Update;
pub use torna_kernels::{ComputeType, Dropout, Loss};
pub use types::*;

use self::autodiff::{record, record_accumulating};

/// One row a token, with sentences packed end to end.
pub type Matrix = Tensor<2>;

pub fn download(matrix: Matrix) -> Vec<f32> {
    matrix.into_data().convert::<f32>().try_into_vec().expect("the data was converted to fp32")
}

/// The value of each `[1, 1]` matrix.
pub fn download_scalars(matrices: Vec<Matrix>) -> Vec<f32> {
    #[cfg(feature = "gpu")]
    if matrices.first().is_some_and(gpu::is_on_gpu) {
        return gpu::download_scalars(matrices);
    }
    matrices.into_iter().flat_map(download).collect()
}

/// As [`gather_rows`] for an `order` that has each row once, with a backward pass that needs no sums.
pub fn permute_rows(x: Matrix, order: &[u32]) -> Matrix {
    let mut inverse = vec![0; order.len()];
    (0..).zip(order).for_each(|(index, &row)| inverse[row as usize] = index);
    record([x], |[x]| {
        (gather_rows(x, order), move |gradient| [Some(gather_rows(gradient, &inverse))])
    })
}

/// The rows of `x` at `indices`, in that order.
pub fn gather_rows(x: Matrix, indices: &[u32]) -> Matrix {
    let data = TensorData::new(bytemuck::cast_slice::<_, i32>(indices).to_vec(), [indices.len()]);
    let indices = Tensor::<1, Int>::from_data(data, &x.device());
    x.select(0, indices)
}

/// `dropout(scale * table[token_ids] + position_table[positions])`. `is_training` starts an autodiff graph.
pub fn embed(table: &Arc<Parameter>, input: EmbeddingInput, is_training: bool) -> Matrix {
    let (kernels, table) = (get_kernels(&table.get_value()), table.clone());
    let output = kernels.embed(&table.get_value(), &input);
    if !is_training {
        return output;
    }
    // Kernels add parameters' gradients to their own buffers. This leaf only starts the graph.
    record([table.get_value().autodiff().require_grad()], |_| {
        (output, move |gradient| {
            if table.requires_grad() {
                kernels.embed_backward(gradient, &table, &input);
            }
            [None]
        })
    })
}

/// `residual + dropout(activation(x W^T + bias))`
pub fn linear(x: Matrix, layer: &Affine, epilogue: Epilogue, residual: Option<Matrix>) -> Matrix {
    let kernels = get_kernels(&x);
    if !x.is_autodiff() {
        return kernels.linear(x, layer, epilogue, residual);
    }
    let (layer, has_residual) = (layer.clone(), residual.is_some());
    assert!(
        epilogue.activation.is_none_or(|kind| kind == Activation::Relu && !has_residual),
        "the backward kernels read the activation's mask from the output"
    );
    record_accumulating([x.clone(), residual.unwrap_or(x)], |[input, residual]| {
        let output =
            kernels.linear(input.clone(), &layer, epilogue, has_residual.then_some(residual));
        let relu_output = epilogue.activation.map(|_| output.clone());
        (output, move |gradient: Matrix, accumulated| {
            let residual_gradient = has_residual.then(|| gradient.clone());
            let saved = LinearState { input, relu_output, dropout: epilogue.dropout };
            [Some(kernels.linear_backward(gradient, &layer, saved, accumulated)), residual_gradient]
        })
    })
}

/// If `is_gated`, the first half of each row is activated, and multiplied by the second half.
pub fn activate(x: Matrix, activation: Activation, is_gated: bool) -> Matrix {
    let kernels = get_kernels(&x);
    record([x], |[x]| {
        (kernels.activate(x.clone(), activation, is_gated), move |gradient| {
            [Some(kernels.activate_backward(gradient, x, activation))]
        })
    })
}

pub fn layer_norm(x: Matrix, layer: &Affine, epsilon: f32, output_type: OutputType) -> Matrix {
    let (kernels, layer) = (get_kernels(&x), layer.clone());
    record_accumulating([x], |[x]| {
        (
            kernels.layer_norm(x.clone(), &layer, epsilon, output_type),
            move |gradient, accumulated| {
                [Some(kernels.layer_norm_backward(gradient, x, &layer, epsilon, accumulated))]
            },
        )
    })
}

/// Rotates the first `head_count` heads of each row by the `angles` of its position.
pub fn apply_rotary_embedding(
    x: Matrix,
    positions: &Indices,
    angles: &Matrix,
    head_count: usize,
) -> Matrix {
    let (kernels, positions, angles) = (get_kernels(&x), positions.clone(), angles.clone());
    record([x], |[x]| {
        (kernels.rotate_heads(x, &positions, &angles, head_count, 1.0), move |gradient| {
            [Some(kernels.rotate_heads(gradient, &positions, &angles, head_count, -1.0))]
        })
    })
}

/// `queries` is `[rows, dim]`, and `key_values` is `[other rows, 2 * dim]`: keys, then values.
pub fn varlen_attention(
    queries: Matrix,
    key_values: Matrix,
    layout: &AttentionLayout,
    heads: AttentionHeads,
    dropout: Dropout,
) -> Matrix {
    let kernels = get_kernels(&queries);
    record([queries, key_values], |[queries, key_values]| {
        let input = AttentionInput { queries, key_values, layout: layout.clone(), heads, dropout };
        let (output, saved) = kernels.attention(&input);
        (output, move |gradient| kernels.attention_backward(gradient, &input, saved).map(Some))
    })
}

/// The loss of the logits that `layer` makes of `hidden`, as `[1, 1]`. If `hidden` is in an autodiff
/// graph, this also runs its backward pass.
pub fn backpropagate_output_loss(hidden: Matrix, layer: &Affine, options: &LossOptions) -> Matrix {
    let (kernels, is_training) = (get_kernels(&hidden), hidden.is_autodiff());
    let loss = record([hidden], |[hidden]| {
        let (loss, gradient) = kernels.compute_output_loss(hidden, layer, options, is_training);
        // The loss is the root, so its own gradient is 1.
        (loss, move |_| [gradient])
    });
    if is_training {
        loss.backward();
    }
    loss.without_autodiff()
}
