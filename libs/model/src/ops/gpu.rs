//! A GPU's kernels: each operation hands its tensors' buffers to `torna-gpu-kernels`.

use std::ops::Range;

use burn::backend::{Cube, DispatchDevice};
use burn::tensor::{DType, Shape};
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::tensor::CubeTensor;
use torna_gpu_kernels::attention::{self, Attention, Keys};
use torna_gpu_kernels::gemm::{self, Addend};
use torna_gpu_kernels::optimizer::VECTOR_SLICE_COUNT;
use torna_gpu_kernels::{
    DataType, Matrix as Buffer, activation, embedding, layer_norm, linear, loss, softmax,
};

use super::autodiff::to_primitive;
use super::gpu_indices::upload_together;
use super::kernels::Kernels;
use super::*;
use crate::gpu::{find_gpu, get_gpu};
use crate::replicas::collect_in_order;

/// About the most logits that the loss holds at once. Tests use few, to reach a second chunk.
const MAX_CHUNK_LOGITS: usize = if cfg!(test) { 1 << 18 } else { 1 << 26 };
const DATA_TYPES: [(DataType, DType); 3] =
    [(DataType::F32, DType::F32), (DataType::Bf16, DType::BF16), (DataType::F16, DType::F16)];

pub fn is_on_gpu(matrix: &Matrix) -> bool {
    !matches!(matrix.device().without_autodiff().as_dispatch(), DispatchDevice::Flex(_))
}

pub fn get_operand_type(compute_type: ComputeType) -> DataType {
    match compute_type {
        ComputeType::Bf16 => DataType::Bf16,
        ComputeType::Fp16 => DataType::F16,
        _ => DataType::F32,
    }
}

fn to_data_type(dtype: DType) -> DataType {
    DATA_TYPES.into_iter().find(|pair| pair.1 == dtype).expect("a matrix holds floats").0
}

fn get_output_type(output_type: OutputType, layer: &Affine) -> DataType {
    match output_type {
        OutputType::Operand => get_operand_type(layer.weight.compute_type),
        OutputType::Fp32 => DataType::F32,
    }
}

fn unwrap_tensor(tensor: CubeTensor) -> Buffer {
    let (shape, strides) = (tensor.meta.shape(), tensor.meta.strides());
    let (row_count, column_count) = (shape[0], shape[1]);
    Buffer {
        row_count,
        column_count,
        row_stride: if tensor.is_contiguous() { column_count } else { strides[0] },
        data_type: to_data_type(tensor.dtype),
        client: tensor.client,
        handle: tensor.handle,
    }
}

/// The matrix as a contiguous buffer, which is a copy only if Burn's own kernels padded its rows.
pub fn to_buffer(matrix: Matrix) -> Buffer {
    unwrap_tensor(into_contiguous(to_primitive::<Cube>(matrix)))
}

/// As [`to_buffer`], for a kernel that accepts padded rows.
fn to_strided_buffer(matrix: Matrix) -> Buffer {
    let tensor = to_primitive::<Cube>(matrix);
    let (shape, strides) = (tensor.meta.shape(), tensor.meta.strides());
    let is_padded = strides[1] == 1
        && strides[0] > shape[1]
        && tensor.handle.size_in_used() as usize >= shape[0] * strides[0] * tensor.elem_size();
    let row_stride = strides[0];
    if is_padded {
        Buffer { row_stride, ..unwrap_tensor(tensor) }
    } else {
        unwrap_tensor(into_contiguous(tensor))
    }
}

pub fn to_tensor(buffer: Buffer) -> Matrix {
    let dtype = DATA_TYPES
        .into_iter()
        .find(|pair| pair.0 == buffer.data_type)
        .expect("a matrix holds floats")
        .1;
    let (shape, device) =
        (Shape::from(buffer.get_shape()), find_gpu(&buffer.client).device.clone());
    let mut tensor = CubeTensor::new_contiguous(buffer.client, device, shape, buffer.handle, dtype);
    tensor.meta.strides_mut()[0] = buffer.row_stride;
    Matrix::from_primitive::<Cube>(tensor)
}

pub fn upload_values(device_index: usize, values: Vec<f32>, column_count: usize) -> Matrix {
    let (client, shape) =
        (get_gpu(device_index).get_client(), [values.len() / column_count, column_count]);
    let handle = client.create(burn::tensor::Bytes::from_elems(values));
    to_tensor(Buffer::from_handle(client, handle, shape, DataType::F32))
}

/// The value of each `[1, 1]` matrix, with one wait for each device.
pub fn download_scalars(matrices: Vec<Matrix>) -> Vec<f32> {
    let mut buffers: Vec<_> = matrices.into_iter().map(to_buffer).enumerate().collect();
    let mut by_device = Vec::new();
    while let Some(client) = buffers.first().map(|(_, buffer)| buffer.client.clone()) {
        let local =
            buffers.extract_if(.., |(_, buffer)| buffer.client.service_id() == client.service_id());
        let (indices, handles): (Vec<_>, Vec<_>) =
            local.map(|(index, buffer)| (index, buffer.handle)).unzip();
        let values = client.read(handles).unwrap_or_else(|error| panic!("{error}"));
        let values = values.iter().map(|bytes| bytemuck::pod_read_unaligned(&bytes[..4]));
        by_device.push(indices.into_iter().zip(values).collect());
    }
    collect_in_order(by_device)
}

fn get_operand(layer: &Affine) -> &Buffer {
    layer.weight.gpu_operand.as_ref().expect("every weight matrix has an operand")
}

fn get_gradient(parameter: &Parameter) -> Buffer {
    to_buffer(parameter.lock_gradient().clone().expect("a GPU's gradients are allocated"))
}

/// The gradient buffer of a trainable vector, or else a scratch buffer for the column sums of `rows`.
fn get_vector_gradient(vector: Option<&Arc<Parameter>>, rows: &Buffer) -> Buffer {
    match vector.filter(|vector| vector.requires_grad()) {
        Some(vector) => get_gradient(vector),
        None => {
            Buffer::allocate(&rows.client, [VECTOR_SLICE_COUNT, rows.column_count], DataType::F32)
        }
    }
}

fn with_attention<T>(input: &AttentionInput, run: impl FnOnce(Attention) -> T) -> T {
    let [queries, key_values] = &[&input.queries, &input.key_values].map(|x| to_buffer(x.clone()));
    let AttentionHeads { count: head_count, scale, relative_bias } = input.heads.clone();
    let relative_bias = relative_bias.map(to_buffer);
    let relative_bias = relative_bias.as_ref();
    run(Attention { queries, key_values, head_count, scale, relative_bias, dropout: input.dropout })
}

pub struct GpuKernels;

impl Kernels for GpuKernels {
    fn pack_weight(&self, value: Matrix, compute_type: ComputeType, _: bool) -> Parameter {
        let value = to_buffer(value);
        let gpu_operand = Some(value.clone().cast(get_operand_type(compute_type)));
        Parameter { gpu_operand, ..Parameter::new(to_tensor(value), compute_type) }
    }

    fn embed(&self, table: &Matrix, input: &EmbeddingInput) -> Matrix {
        let (table, position_table) =
            (to_buffer(table.clone()), input.position_table.clone().map(to_buffer));
        let [token_ids, positions] = [&input.token_ids, &input.positions]
            .map(|x| IndexArray::Values(x).get_buffer(&table.client));
        to_tensor(embedding::forward(
            &table,
            token_ids,
            input.scale,
            position_table.as_ref(),
            positions,
            input.dropout,
        ))
    }

    fn embed_backward(&self, gradient: Matrix, table: &Parameter, input: &EmbeddingInput) {
        let gradient = to_buffer(gradient);
        embedding::backward(
            &gradient,
            IndexArray::TokenGroups(&input.token_ids).get_buffer(&gradient.client),
            input.scale,
            input.dropout,
            &get_gradient(table),
        );
    }

    fn linear(
        &self,
        x: Matrix,
        layer: &Affine,
        epilogue: Epilogue,
        residual: Option<Matrix>,
    ) -> Matrix {
        let weight = get_operand(layer);
        let x = to_buffer(x).cast(weight.data_type);
        let bias = layer.bias.as_ref().map(|bias| to_buffer(bias.get_value()));
        let residual = residual.map(to_buffer);
        // Padded rows keep the logits of any vocabulary on the vectorised path.
        let column_count = weight.row_count;
        let row_stride = match (&bias, &residual) {
            (None, None) => column_count.next_multiple_of(gemm::VECTOR_SIZE),
            _ => column_count,
        };
        let data_type = get_output_type(epilogue.output_type, layer);
        let output = Buffer {
            column_count,
            ..Buffer::allocate(&x.client, [x.row_count, row_stride], data_type)
        };
        let epilogue = gemm::Epilogue {
            bias: bias.as_ref(),
            activation: epilogue.activation,
            dropout: epilogue.dropout,
            addend: residual.as_ref().map_or(Addend::None, Addend::Matrix),
            ..Default::default()
        };
        gemm::multiply(x.as_operand(), weight.as_transposed(), &output, &epilogue);
        to_tensor(output)
    }

    fn linear_backward(
        &self,
        gradient: Matrix,
        layer: &Affine,
        saved: LinearState,
        accumulated: Option<Matrix>,
    ) -> Matrix {
        let (weight, input) = (get_operand(layer), to_buffer(saved.input));
        let has_epilogue = saved.relu_output.is_some()
            || saved.dropout.is_enabled()
            || layer.bias.as_ref().is_some_and(|bias| bias.requires_grad())
            || to_data_type(gradient.dtype()) != weight.data_type;
        let gradient = if has_epilogue {
            let gradient = to_buffer(gradient);
            linear::compute_epilogue_gradient(
                &gradient,
                saved.relu_output.map(to_buffer).as_ref(),
                saved.dropout,
                &get_vector_gradient(layer.bias.as_ref(), &gradient),
                weight.data_type,
            )
        } else {
            to_strided_buffer(gradient)
        };
        let add_to = |addend| gemm::Epilogue { addend, ..Default::default() };
        if layer.weight.requires_grad() {
            gemm::multiply(
                gradient.as_transposed(),
                input.clone().cast(weight.data_type).as_operand(),
                &get_gradient(&layer.weight),
                &add_to(Addend::Output),
            );
        }
        let accumulated = accumulated.map(to_buffer);
        let epilogue = add_to(accumulated.as_ref().map_or(Addend::None, Addend::Matrix));
        to_tensor(gemm::compute_product(
            gradient.as_operand(),
            weight.as_operand(),
            input.data_type,
            &epilogue,
        ))
    }

    fn activate(&self, x: Matrix, activation: Activation, is_gated: bool) -> Matrix {
        to_tensor(activation::forward(&to_buffer(x), activation, is_gated))
    }

    fn activate_backward(&self, gradient: Matrix, x: Matrix, activation: Activation) -> Matrix {
        to_tensor(activation::backward(&to_buffer(x), &to_buffer(gradient), activation))
    }

    fn layer_norm(
        &self,
        x: Matrix,
        layer: &Affine,
        epsilon: f32,
        output_type: OutputType,
    ) -> Matrix {
        let [x, weight] = [x, layer.weight.get_value()].map(to_buffer);
        let bias = layer.bias.as_ref().map(|bias| to_buffer(bias.get_value()));
        to_tensor(layer_norm::forward(
            &x,
            &weight,
            bias.as_ref(),
            epsilon,
            get_output_type(output_type, layer),
        ))
    }

    fn layer_norm_backward(
        &self,
        gradient: Matrix,
        x: Matrix,
        layer: &Affine,
        epsilon: f32,
        accumulated: Option<Matrix>,
    ) -> Matrix {
        let [gradient, x, weight] = [gradient, x, layer.weight.get_value()].map(to_buffer);
        let parameter_gradients = [Some(&layer.weight), layer.bias.as_ref()]
            .map(|vector| get_vector_gradient(vector, &x));
        let accumulated = accumulated.map(to_buffer);
        to_tensor(layer_norm::backward(
            &gradient,
            &x,
            &weight,
            epsilon,
            layer.bias.is_some(),
            accumulated.as_ref(),
            parameter_gradients.each_ref(),
        ))
    }

    fn rotate_heads(
        &self,
        x: Matrix,
        positions: &Indices,
        angles: &Matrix,
        head_count: usize,
        direction: f32,
    ) -> Matrix {
        let [x, angles] = [x, angles.clone()].map(to_buffer);
        to_tensor(embedding::apply_rotary_embedding(
            &x,
            IndexArray::Values(positions).get_buffer(&x.client),
            &angles,
            head_count,
            direction,
        ))
    }

    fn attention(&self, input: &AttentionInput) -> (Matrix, Vec<Matrix>) {
        let (output, log_sums) = with_attention(input, |operands| {
            attention::compute_output(
                operands,
                Keys::Ranges(
                    IndexArray::KeyRanges(&input.layout).get_buffer(&operands.queries.client),
                ),
            )
        });
        let output = to_tensor(output);
        (output.clone(), vec![output, to_tensor(log_sums)])
    }

    fn attention_backward(
        &self,
        gradient: Matrix,
        input: &AttentionInput,
        saved: Vec<Matrix>,
    ) -> [Matrix; 2] {
        let (gradient, saved) =
            (to_buffer(gradient), [0, 1].map(|index| to_buffer(saved[index].clone())));
        let ranges = [IndexArray::KeyRanges(&input.layout), IndexArray::QueryRanges(&input.layout)]
            .map(|array| array.get_buffer(&gradient.client));
        with_attention(input, |operands| {
            attention::compute_gradients(operands, &gradient, saved.each_ref(), ranges)
        })
        .map(to_tensor)
    }

    fn cached_attention(
        &self,
        queries: Matrix,
        key_values: Matrix,
        cache: &mut KvCache,
        ancestry: &Ancestry,
        heads: &AttentionHeads,
    ) -> Matrix {
        let relative_bias = heads.relative_bias.clone().map(to_buffer);
        let [queries, key_values] = [queries, key_values].map(to_buffer);
        let cache_rows = IndexArray::CacheRows(ancestry).get_buffer(&queries.client);
        let cached_count = ancestry.row_counts.iter().rev().skip(1).sum();
        let buffer = attention::append_to_cache(
            cache.blocks.pop().map(to_buffer),
            cached_count,
            &key_values,
        );
        let operands = Attention {
            queries: &queries,
            key_values: &buffer,
            head_count: heads.count,
            scale: heads.scale,
            relative_bias: relative_bias.as_ref(),
            dropout: Dropout::default(),
        };
        let (output, _) = attention::compute_output(operands, Keys::Rows(cache_rows));
        cache.blocks.push(to_tensor(buffer));
        to_tensor(output)
    }

    fn compute_output_loss(
        &self,
        hidden: Matrix,
        layer: &Affine,
        options: &LossOptions,
        is_training: bool,
    ) -> (Matrix, Option<Matrix>) {
        let hidden = to_buffer(hidden);
        let [row_count, dim] = hidden.get_shape();
        let labels = IndexArray::Values(options.labels).get_buffer(&hidden.client);
        let losses = labels.allocate_like(DataType::F32);
        let chunk_height =
            (MAX_CHUNK_LOGITS / get_operand(layer).row_count).max(1).next_multiple_of(256);
        let mut gradients = Vec::new();
        for start in (0..row_count).step_by(chunk_height) {
            let height = chunk_height.min(row_count - start);
            let chunk = to_tensor(hidden.create_view(start * dim, [height, dim]));
            let logits =
                to_strided_buffer(self.linear(chunk.clone(), layer, Epilogue::default(), None));
            let first_label = start / options.loss.count_copies();
            loss::compute_losses(
                &logits,
                labels,
                first_label,
                options.loss,
                options.loss_scale,
                &losses,
            );
            if is_training {
                let saved = LinearState::from_input(chunk);
                gradients.push(to_buffer(self.linear_backward(
                    to_tensor(logits),
                    layer,
                    saved,
                    None,
                )));
            }
        }
        (to_tensor(loss::sum_losses(&losses)), Buffer::concatenate(gradients).map(to_tensor))
    }

    fn upload_indices(&self, beside: &Matrix, arrays: &[IndexArray]) {
        upload_together(&to_primitive::<Cube>(beside.clone()).client, arrays);
    }

    fn find_top_k(&self, logits: Matrix, count: usize) -> Vec<Vec<(u32, f32)>> {
        let last_id = logits.dims()[1] as u32 - 1;
        let pairs = download(to_tensor(softmax::find_top_k(&to_strided_buffer(logits), count)));
        let rows = pairs.as_chunks().0.chunks(count);
        rows.map(|row| row.iter().map(|&[token, score]| (last_id - token as u32, score)).collect())
            .collect()
    }

    fn gather_log_probabilities(&self, logits: Matrix, requests: &[(usize, u32)]) -> Vec<f32> {
        let logits = to_strided_buffer(logits);
        let requests: Vec<_> =
            requests.iter().flat_map(|&(row, token)| [row as u32, token]).collect();
        let requests = Buffer::upload_indices(&logits.client, &requests);
        download(to_tensor(softmax::gather_log_probabilities(&logits, &requests)))
    }

    fn pool_rows(&self, x: Matrix, spans: &[Range<usize>], is_max: bool) -> Matrix {
        let x = to_buffer(x);
        let offsets: Vec<_> =
            std::iter::once(0).chain(spans.iter().map(|span| span.end as u32)).collect();
        to_tensor(torna_gpu_kernels::pool_rows(
            &x,
            &Buffer::upload_indices(&x.client, &offsets),
            is_max,
        ))
    }
}
