//! The CPU's kernels: each operation hands its tensors' memory to `torna-kernels`.

use std::ops::Range;
use std::sync::Arc;

use burn::backend::flex::FlexTensor;
use burn::backend::{Flex, TensorMetadata};
use burn::tensor::{Tensor, TensorData};
use torna_kernels::attention::{Attention, Scoring};
use torna_kernels::{
    PackedMatrix, QuantizedRows, cached_attention, layer_norm, linear, optimizer, rotary, softmax,
};

use super::autodiff::to_primitive;
use super::kernels::Kernels;
use super::*;

/// A matrix in main memory whose values lie row by row.
#[derive(Clone)]
pub struct HostMatrix(FlexTensor);

impl HostMatrix {
    pub fn new(matrix: Matrix) -> Self {
        let tensor = to_primitive::<Flex>(matrix);
        let is_dense = tensor.layout().contiguous_offsets().is_some_and(|(start, _)| start == 0);
        Self(if is_dense { tensor } else { tensor.to_contiguous() })
    }

    pub fn count_columns(&self) -> usize {
        self.0.shape()[1]
    }

    pub fn as_slice(&self) -> &[f32] {
        &self.0.storage()[..self.0.layout().num_elements()]
    }

    /// Copies the values first if another tensor shares them.
    pub fn as_mut_slice(&mut self) -> &mut [f32] {
        let count = self.0.layout().num_elements();
        &mut self.0.storage_mut()[..count]
    }

    pub fn as_view(&self) -> torna_kernels::Matrix<'_> {
        torna_kernels::Matrix::new(self.as_slice(), self.count_columns())
    }

    pub fn into_tensor(self) -> Matrix {
        Tensor::from_primitive::<Flex>(self.0)
    }
}

/// Makes a tensor of `values` with no copy.
pub fn wrap_values(values: Vec<f32>, column_count: usize) -> Matrix {
    let shape = [values.len() / column_count, column_count];
    HostMatrix(FlexTensor::from_data(TensorData::new(values, shape))).into_tensor()
}

/// `is_trainable` also packs the weight for the backward pass.
pub fn pack_for_products(
    weight: &HostMatrix,
    compute_type: ComputeType,
    is_trainable: bool,
) -> PackedWeight {
    PackedWeight {
        forward: Arc::new(PackedMatrix::transposed(weight.as_view(), compute_type)),
        backward: is_trainable.then(|| Arc::new(PackedMatrix::new(weight.as_view(), compute_type))),
    }
}

fn add_accumulated(mut gradient: HostMatrix, accumulated: Option<Matrix>) -> Matrix {
    if let Some(accumulated) = accumulated.map(HostMatrix::new) {
        optimizer::accumulate(gradient.as_mut_slice(), &[accumulated.as_slice()]);
    }
    gradient.into_tensor()
}

fn add_parameter_gradient(parameter: &Parameter, values: Vec<f32>) {
    let gradient = HostMatrix::new(wrap_values(values, parameter.get_value().dims()[1]));
    let mut total = parameter.lock_gradient();
    *total = Some(add_accumulated(gradient, total.take()));
}

fn get_packed(layer: &Affine) -> &PackedWeight {
    layer.weight.packed.as_ref().expect("the CPU packs every weight matrix")
}

fn get_scoring<'a>(heads: &AttentionHeads, bias: &'a Option<HostMatrix>) -> Scoring<'a> {
    Scoring { scale: heads.scale, relative_bias: bias.as_ref().map(HostMatrix::as_view) }
}

fn with_attention<T>(input: &AttentionInput, run: impl FnOnce(Attention) -> T) -> T {
    let bias = input.heads.relative_bias.clone().map(HostMatrix::new);
    let [queries, key_values] =
        [&input.queries, &input.key_values].map(|x| HostMatrix::new(x.clone()));
    run(Attention {
        queries: queries.as_view(),
        key_values: key_values.as_view(),
        segments: &input.layout.segments,
        head_count: input.heads.count,
        scoring: get_scoring(&input.heads, &bias),
        is_causal: input.layout.is_causal,
        dropout: input.dropout,
    })
}

pub struct CpuKernels;

impl Kernels for CpuKernels {
    fn pack_weight(
        &self,
        value: Matrix,
        compute_type: ComputeType,
        has_backward: bool,
    ) -> Parameter {
        let packed = pack_for_products(&HostMatrix::new(value.clone()), compute_type, has_backward);
        Parameter { packed: Some(packed), ..Parameter::new(value, compute_type) }
    }

    fn embed(&self, table: &Matrix, input: &EmbeddingInput) -> Matrix {
        let table = HostMatrix::new(table.clone());
        let position_table = input.position_table.clone().map(HostMatrix::new);
        let (table, position_table) =
            (table.as_view(), position_table.as_ref().map(HostMatrix::as_view));
        let mut output = Vec::with_capacity(input.token_ids.len() * table.column_count());
        for (&id, &position) in input.token_ids.iter().zip(input.positions.iter()) {
            let scaled = table.row(id as usize).iter().map(|value| value * input.scale);
            match position_table {
                Some(added) => output
                    .extend(scaled.zip(added.row(position as usize)).map(|(x, added)| x + added)),
                None => output.extend(scaled),
            }
        }
        input.dropout.apply(&mut output, table.column_count());
        wrap_values(output, table.column_count())
    }

    fn embed_backward(&self, gradient: Matrix, table: &Parameter, input: &EmbeddingInput) {
        let (mut gradient, [vocab_size, dim]) =
            (HostMatrix::new(gradient), table.get_value().dims());
        input.dropout.apply(gradient.as_mut_slice(), dim);
        let mut stored = table.lock_gradient();
        let create_zeros = || wrap_values(vec![0.0; vocab_size * dim], dim);
        let mut total = HostMatrix::new(stored.take().unwrap_or_else(create_zeros));
        let rows = total.as_mut_slice();
        for (&id, gradient) in input.token_ids.iter().zip(gradient.as_view().rows()) {
            for (total, gradient) in rows[id as usize * dim..].iter_mut().zip(gradient) {
                *total += gradient * input.scale;
            }
        }
        *stored = Some(total.into_tensor());
    }

    fn linear(
        &self,
        x: Matrix,
        layer: &Affine,
        epilogue: Epilogue,
        residual: Option<Matrix>,
    ) -> Matrix {
        let bias = layer.bias.as_ref().map(|bias| HostMatrix::new(bias.get_value()));
        let residual = residual.map(HostMatrix::new);
        let epilogue = linear::Epilogue {
            bias: bias.as_ref().map(HostMatrix::as_slice),
            activation: epilogue.activation,
            dropout: epilogue.dropout,
            residual: residual.as_ref().map(HostMatrix::as_view),
        };
        let output =
            linear::forward(HostMatrix::new(x).as_view(), &get_packed(layer).forward, epilogue);
        wrap_values(output, get_packed(layer).forward.column_count())
    }

    fn linear_backward(
        &self,
        gradient: Matrix,
        layer: &Affine,
        saved: LinearState,
        accumulated: Option<Matrix>,
    ) -> Matrix {
        let (mut gradient, input) = (HostMatrix::new(gradient), HostMatrix::new(saved.input));
        let column_count = gradient.count_columns();
        if saved.dropout.is_enabled() {
            saved.dropout.apply(gradient.as_mut_slice(), column_count);
        }
        if let Some(relu_output) = saved.relu_output.map(HostMatrix::new) {
            linear::relu_backward(gradient.as_mut_slice(), relu_output.as_slice());
        }
        let gradient = gradient.as_view();
        if let Some(bias) = layer.bias.as_ref().filter(|bias| bias.requires_grad()) {
            add_parameter_gradient(bias, linear::compute_bias_gradient(gradient));
        }
        if layer.weight.requires_grad() {
            let weight_gradient = linear::compute_weight_gradient(
                gradient,
                input.as_view(),
                layer.weight.compute_type,
            );
            add_parameter_gradient(&layer.weight, weight_gradient);
        }
        let packed =
            get_packed(layer).backward.as_ref().expect("a trainable weight is packed both ways");
        let input_gradient = linear::forward(gradient, packed, Default::default());
        add_accumulated(
            HostMatrix::new(wrap_values(input_gradient, input.count_columns())),
            accumulated,
        )
    }

    fn activate(&self, x: Matrix, activation: Activation, is_gated: bool) -> Matrix {
        let x = HostMatrix::new(x);
        let width = x.count_columns() / (1 + usize::from(is_gated));
        wrap_values(activation.forward(x.as_view(), is_gated), width)
    }

    fn activate_backward(&self, gradient: Matrix, x: Matrix, activation: Activation) -> Matrix {
        let [gradient, x] = [gradient, x].map(HostMatrix::new);
        wrap_values(activation.backward(x.as_view(), gradient.as_view()), x.count_columns())
    }

    fn layer_norm(&self, x: Matrix, layer: &Affine, epsilon: f32, _: OutputType) -> Matrix {
        let [x, weight] = [x, layer.weight.get_value()].map(HostMatrix::new);
        let bias = layer.bias.as_ref().map(|bias| HostMatrix::new(bias.get_value()));
        let bias = bias.as_ref().map(HostMatrix::as_slice);
        wrap_values(
            layer_norm::forward(x.as_view(), weight.as_slice(), bias, epsilon),
            x.count_columns(),
        )
    }

    fn layer_norm_backward(
        &self,
        gradient: Matrix,
        x: Matrix,
        layer: &Affine,
        epsilon: f32,
        accumulated: Option<Matrix>,
    ) -> Matrix {
        let [x, weight, mut gradient] =
            [x, layer.weight.get_value(), gradient].map(HostMatrix::new);
        let gradients = layer_norm::backward(
            x.as_view(),
            weight.as_slice(),
            epsilon,
            layer.bias.is_some(),
            gradient.as_mut_slice(),
        );
        for (parameter, values) in std::iter::once(&layer.weight).chain(&layer.bias).zip(gradients)
        {
            if parameter.requires_grad() {
                add_parameter_gradient(parameter, values);
            }
        }
        add_accumulated(gradient, accumulated)
    }

    fn rotate_heads(
        &self,
        x: Matrix,
        positions: &Indices,
        angles: &Matrix,
        head_count: usize,
        direction: f32,
    ) -> Matrix {
        let (mut x, angles) = (HostMatrix::new(x), HostMatrix::new(angles.clone()));
        rotary::rotate(x.as_mut_slice(), positions, angles.as_view(), head_count, direction);
        x.into_tensor()
    }

    fn attention(&self, input: &AttentionInput) -> (Matrix, Vec<Matrix>) {
        let output = with_attention(input, |attention| attention.forward());
        (wrap_values(output, input.queries.dims()[1]), Vec::new())
    }

    fn attention_backward(
        &self,
        gradient: Matrix,
        input: &AttentionInput,
        _: Vec<Matrix>,
    ) -> [Matrix; 2] {
        let gradient = HostMatrix::new(gradient);
        let [queries, key_values] =
            with_attention(input, |attention| attention.backward(gradient.as_view()));
        let dim = gradient.count_columns();
        [wrap_values(queries, dim), wrap_values(key_values, 2 * dim)]
    }

    fn cached_attention(
        &self,
        queries: Matrix,
        key_values: Matrix,
        cache: &mut KvCache,
        ancestry: &Ancestry,
        heads: &AttentionHeads,
    ) -> Matrix {
        let bias = heads.relative_bias.clone().map(HostMatrix::new);
        let (queries, scoring) = (HostMatrix::new(queries), get_scoring(heads, &bias));
        let step_count = ancestry.count_steps();
        let list_ancestors =
            |query: usize| ancestry.histories[query * step_count..].iter().map(|&row| row as usize);
        let output = if let Some(QuantizedCache { steps, .. }) = &mut cache.quantized {
            steps.push(QuantizedRows::new(HostMatrix::new(key_values).as_view(), heads.count));
            let list_rows = |query| {
                steps.iter().zip(list_ancestors(query)).map(|(step, row)| step.get_row(row))
            };
            cached_attention::forward(queries.as_view(), list_rows, heads.count, scoring)
        } else {
            cache.blocks.push(key_values);
            let steps: Vec<_> = cache.blocks.iter().cloned().map(HostMatrix::new).collect();
            let steps: Vec<_> = steps.iter().map(HostMatrix::as_view).collect();
            let list_rows =
                |query| steps.iter().zip(list_ancestors(query)).map(|(step, row)| step.row(row));
            cached_attention::forward(queries.as_view(), list_rows, heads.count, scoring)
        };
        wrap_values(output, queries.count_columns())
    }

    fn cached_cross_attention(&self, input: &AttentionInput, cache: &mut KvCache) -> Matrix {
        let Some(QuantizedCache { source, .. }) = &mut cache.quantized else {
            return self.attention(input).0;
        };
        let output = with_attention(input, |attention| {
            let Attention { queries, key_values, segments, head_count, scoring, .. } = attention;
            let source = &*source.get_or_insert_with(|| QuantizedRows::new(key_values, head_count));
            let list_rows = |query| {
                let segment =
                    &segments[segments.partition_point(|segment| segment.queries.end <= query)];
                segment.keys.clone().map(|row| source.get_row(row))
            };
            cached_attention::forward(queries, list_rows, head_count, scoring)
        });
        wrap_values(output, input.queries.dims()[1])
    }

    fn compute_output_loss(
        &self,
        hidden: Matrix,
        layer: &Affine,
        options: &LossOptions,
        is_training: bool,
    ) -> (Matrix, Option<Matrix>) {
        let mut logits =
            HostMatrix::new(self.linear(hidden.clone(), layer, Epilogue::default(), None));
        let loss = options.loss.compute(logits.as_mut_slice(), options.labels);
        let saved = LinearState::from_input(hidden);
        let gradient =
            is_training.then(|| self.linear_backward(logits.into_tensor(), layer, saved, None));
        (wrap_values(vec![loss], 1), gradient)
    }

    fn find_top_k(&self, logits: Matrix, count: usize) -> Vec<Vec<(u32, f32)>> {
        let find_in_row = |row: &[f32]| {
            let (best, log_sum) = (softmax::find_top_k(row, count), softmax::log_sum_exp(row));
            best.into_iter().map(|(token, logit)| (token, logit - log_sum)).collect()
        };
        HostMatrix::new(logits).as_view().rows().map(find_in_row).collect()
    }

    fn gather_log_probabilities(&self, logits: Matrix, requests: &[(usize, u32)]) -> Vec<f32> {
        let logits = HostMatrix::new(logits);
        let logits = logits.as_view();
        let by_row = requests.chunk_by(|a, b| a.0 == b.0).flat_map(|requests| {
            let row = logits.row(requests[0].0);
            let log_sum = softmax::log_sum_exp(row);
            requests.iter().map(move |&(_, token)| row[token as usize] - log_sum)
        });
        by_row.collect()
    }

    fn pool_rows(&self, x: Matrix, spans: &[Range<usize>], is_max: bool) -> Matrix {
        let pool_span = |span: &Range<usize>| {
            let rows = x.clone().narrow(0, span.start, span.len());
            if is_max { rows.max_dim(0) } else { rows.mean_dim(0) }
        };
        Tensor::cat(spans.iter().map(pool_span).collect(), 0)
    }
}
