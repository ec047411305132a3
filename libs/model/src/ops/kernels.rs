//! What each kind of device implements. No matrix here is in an autodiff graph.

use super::*;

/// A backward kernel adds to the gradient buffers of its trainable parameters, and returns the gradient of its
/// input plus `accumulated`.
pub trait Kernels: Sync {
    /// A frozen weight matrix, with the copy of it that products in `compute_type` read.
    fn pack_weight(
        &self,
        value: Matrix,
        compute_type: ComputeType,
        has_backward: bool,
    ) -> Parameter;

    fn embed(&self, table: &Matrix, input: &EmbeddingInput) -> Matrix;
    fn embed_backward(&self, gradient: Matrix, table: &Parameter, input: &EmbeddingInput);

    fn linear(
        &self,
        x: Matrix,
        layer: &Affine,
        epilogue: Epilogue,
        residual: Option<Matrix>,
    ) -> Matrix;
    fn linear_backward(
        &self,
        gradient: Matrix,
        layer: &Affine,
        saved: LinearState,
        accumulated: Option<Matrix>,
    ) -> Matrix;

    fn activate(&self, x: Matrix, activation: Activation, is_gated: bool) -> Matrix;
    fn activate_backward(&self, gradient: Matrix, x: Matrix, activation: Activation) -> Matrix;

    fn layer_norm(
        &self,
        x: Matrix,
        layer: &Affine,
        epsilon: f32,
        output_type: OutputType,
    ) -> Matrix;
    fn layer_norm_backward(
        &self,
        gradient: Matrix,
        x: Matrix,
        layer: &Affine,
        epsilon: f32,
        accumulated: Option<Matrix>,
    ) -> Matrix;

    /// A `direction` of -1 undoes the rotation, which is also its backward pass.
    fn rotate_heads(
        &self,
        x: Matrix,
        positions: &Indices,
        angles: &Matrix,
        head_count: usize,
        direction: f32,
    ) -> Matrix;

    /// The output, and whatever the backward kernel needs besides the input.
    fn attention(&self, input: &AttentionInput) -> (Matrix, Vec<Matrix>);
    /// The gradients of the queries, and of the keys and values.
    fn attention_backward(
        &self,
        gradient: Matrix,
        input: &AttentionInput,
        saved: Vec<Matrix>,
    ) -> [Matrix; 2];

    /// One step of a decoder's self-attention. It appends `key_values` to `cache`.
    fn cached_attention(
        &self,
        queries: Matrix,
        key_values: Matrix,
        cache: &mut KvCache,
        ancestry: &Ancestry,
        heads: &AttentionHeads,
    ) -> Matrix;

    /// One step of a decoder's cross-attention. The keys and values of `input` are the same at every step.
    fn cached_cross_attention(&self, input: &AttentionInput, _cache: &mut KvCache) -> Matrix {
        self.attention(input).0
    }

    /// The loss of the logits that `layer` makes of `hidden`, as `[1, 1]`. If `is_training`, it also runs
    /// the backward pass of `layer`, and returns the gradient of `hidden`.
    fn compute_output_loss(
        &self,
        hidden: Matrix,
        layer: &Affine,
        options: &LossOptions,
        is_training: bool,
    ) -> (Matrix, Option<Matrix>);

    /// Copies `arrays` to the device of `beside` in one piece, ahead of the kernels that read them.
    fn upload_indices(&self, _beside: &Matrix, _arrays: &[IndexArray]) {}

    /// Each row's `count` likeliest tokens with their log-probabilities, best first.
    fn find_top_k(&self, logits: Matrix, count: usize) -> Vec<Vec<(u32, f32)>>;

    /// The log-probability of each `(row, token)`.
    fn gather_log_probabilities(&self, logits: Matrix, requests: &[(usize, u32)]) -> Vec<f32>;

    /// The maximum, or else the mean, of each of the consecutive `spans` of rows.
    fn pool_rows(&self, x: Matrix, spans: &[std::ops::Range<usize>], is_max: bool) -> Matrix;
}

/// The kernels of the device that holds `matrix`.
pub fn get_kernels(
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))] matrix: &Matrix,
) -> &'static dyn Kernels {
    #[cfg(feature = "gpu")]
    if gpu::is_on_gpu(matrix) {
        return &gpu::GpuKernels;
    }
    &cpu::CpuKernels
}
