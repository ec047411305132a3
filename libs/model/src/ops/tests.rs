//! Holds each device's kernels to the reference, gradients included, at odd and at aligned sizes.

use std::sync::Mutex;

use burn::tensor::activation::log_softmax;
use burn::tensor::{DType, Tensor};

use super::cpu::wrap_values;
use super::*;
use crate::parameters::{Init, ParameterSpec};
use crate::store::{ParameterGroup, ParameterState, StepState, create_store};
use crate::testing::{assert_close, generate_numbers, test_on_each_device};
use crate::{Compute, Device, PAD};

const DROPOUT: Dropout = Dropout { rate: 0.3, seed: 0xdead_beef };
const FP32_TOLERANCE: f32 = 2e-5;

test_on_each_device!(
    linear_layers_match,
    the_output_layer_and_its_loss_match,
    activations_match,
    separate_and_gated_activations_match,
    rms_norm_matches,
    layer_norm_matches,
    an_embedding_that_is_used_twice_matches,
    rotary_embeddings_match,
    attention_matches,
    cached_attention_follows_a_reordered_beam,
    top_k_and_log_probabilities_match,
    pooling_matches,
    optimizers_match,
    only_an_overflow_in_fp16_skips_an_update,
);

fn generate_matrix([row_count, column_count]: [usize; 2], seed: u64) -> Matrix {
    wrap_values(generate_numbers(row_count * column_count, seed), column_count)
}

fn move_to(compute: Compute, matrix: Matrix) -> Matrix {
    let column_count = matrix.dims()[1];
    compute.upload(download(matrix), column_count)
}

/// The type in which a GPU holds queries, keys and values.
fn to_operand(compute: Compute, x: Matrix) -> Matrix {
    match (compute.device, compute.compute_type) {
        (Device::Gpu, ComputeType::Bf16) => x.cast(DType::BF16),
        (Device::Gpu, ComputeType::Fp16) => x.cast(DType::F16),
        _ => x,
    }
}

fn get_tolerance(compute: Compute) -> f32 {
    match compute.compute_type {
        ComputeType::Fp32 => FP32_TOLERANCE,
        ComputeType::Bf16 | ComputeType::Int8 => 1.5e-2,
        ComputeType::Fp16 | ComputeType::Int16 => 2e-3,
    }
}

/// The tolerance of an operation that only a GPU runs in the type of products.
fn get_activation_tolerance(compute: Compute) -> f32 {
    if compute.device == Device::Gpu { get_tolerance(compute) } else { FP32_TOLERANCE }
}

/// A parameter of one row is a vector.
fn create_state(matrix: Matrix, is_vector: bool) -> ParameterState {
    let [row_count, column_count] = matrix.dims();
    let (shape, group) = match is_vector {
        true => (vec![column_count], ParameterGroup::Vector),
        false => (vec![row_count, column_count], ParameterGroup::AdamMatrix),
    };
    let spec = ParameterSpec { name: String::new(), shape, init: Init::Constant(0.0) };
    ParameterState { spec, group, weight: download(matrix), exp_avg: None, exp_avg_sq: None }
}

fn create_affine(parameters: &[Arc<Parameter>]) -> Affine {
    Affine { weight: parameters[0].clone(), bias: parameters.get(1).cloned() }
}

/// Compares the output and every gradient. A parameter shape of one row stands for a vector.
#[track_caller]
fn assert_matches_reference<const N: usize, const P: usize>(
    compute: Compute,
    (input_shapes, parameter_shapes): ([[usize; 2]; N], [[usize; 2]; P]),
    tolerance: f32,
    fused: impl Fn([Matrix; N], &[Arc<Parameter>]) -> Matrix + Sync,
    reference: impl Fn([Matrix; N], [Matrix; P]) -> Matrix,
) {
    let generate_inputs =
        || std::array::from_fn(|index| generate_matrix(input_shapes[index], index as u64));
    let parameters: [_; P] =
        std::array::from_fn(|index| generate_matrix(parameter_shapes[index], 50 + index as u64));
    let track = |matrix: Matrix| matrix.autodiff().require_grad();
    let backpropagate = |output: Matrix, upstream: Matrix, leaves: &[Matrix]| {
        let gradients = (output.clone().cast(DType::F32) * upstream).sum().backward();
        let gradients = leaves.iter().map(|leaf| download(leaf.grad(&gradients).unwrap()));
        std::iter::once(download(output)).chain(gradients).collect::<Vec<_>>()
    };

    let (inputs, leaves) = (generate_inputs().map(track), parameters.clone().map(track));
    let output = reference(inputs.clone(), leaves.clone());
    let upstream = generate_matrix(output.dims(), 99);
    let expected = backpropagate(output, upstream.clone(), &[&inputs[..], &leaves[..]].concat());

    let states = parameters.map(|matrix| create_state(matrix.clone(), matrix.dims()[0] == 1));
    let placeholder = (P == 0).then(|| create_state(generate_matrix([1, 1], 0), true));
    let mut store = create_store(states.into_iter().chain(placeholder).collect(), compute);
    let actual = Mutex::new(Vec::new());
    store.compute_gradients(1, &|_, parameters| {
        let inputs = generate_inputs().map(|input| track(move_to(compute, input)));
        let output = fused(inputs.clone(), &parameters);
        *actual.lock().unwrap() =
            backpropagate(output, move_to(compute, upstream.clone()), &inputs);
        compute.upload(vec![0.0], 1)
    });
    let actual = [actual.into_inner().unwrap(), store.download_gradients()[..P].to_vec()].concat();
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(expected) {
        assert_close(actual, &expected, tolerance);
    }
}

fn linear_layers_match(compute: Compute) {
    let epilogue =
        Epilogue { dropout: DROPOUT, output_type: OutputType::Fp32, ..Epilogue::default() };
    for [rows, inputs, outputs] in
        [[1, 1, 2], [7, 33, 65], [205, 131, 300], [12, 64, 128], [1100, 72, 264]]
    {
        assert_matches_reference(
            compute,
            ([[rows, inputs], [rows, outputs]], [[outputs, inputs], [1, outputs]]),
            get_tolerance(compute),
            // Using the input twice also checks the accumulation of its gradient.
            |[x, residual], parameters| {
                let layer = create_affine(parameters);
                linear(
                    x.clone(),
                    &layer,
                    epilogue,
                    Some(linear(x, &layer, epilogue, Some(residual))),
                )
            },
            |[x, residual], [weight, bias]| {
                residual + reference::linear(x, weight, bias, epilogue) * 2.0
            },
        );
    }
}

fn the_output_layer_and_its_loss_match(compute: Compute) {
    let labels = &[4, PAD, 36, 0, 2].into_iter().collect::<Vec<_>>();
    // On a GPU, the last case takes several chunks.
    for (vocab_size, dim, label_count, rdrop_alpha) in
        [(37, 9, 5, 0.0), (1003, 16, 5, 3.0), (1003, 8, 300, 3.0)]
    {
        let loss = Loss { ignore_index: PAD, label_smoothing: 0.1, rdrop_alpha, weight: 0.25 };
        let labels = &labels.iter().copied().cycle().take(label_count).collect();
        let options = LossOptions { labels, loss, loss_scale: 1.0 };
        let [x, weight] = [[label_count * loss.count_copies(), dim], [vocab_size, dim]]
            .map(|shape| generate_matrix(shape, shape[0] as u64));
        let mut store = create_store(vec![create_state(weight.clone(), false)], compute);
        let input_gradient = Mutex::new(Vec::new());
        let losses = store.compute_gradients(2, &|_, parameters| {
            let x = move_to(compute, x.clone());
            let (loss, gradient) =
                get_kernels(&x).compute_output_loss(x, &create_affine(&parameters), &options, true);
            *input_gradient.lock().unwrap() = download(gradient.unwrap());
            loss
        });
        let [x, weight] = [x, weight].map(|leaf| leaf.autodiff().require_grad());
        let loss = reference::compute_loss(x.clone().matmul(weight.clone().transpose()), &options);
        let (gradients, tolerance) = (loss.backward(), get_tolerance(compute));
        assert_close(&download_scalars(losses)[1..], &download(loss), tolerance);
        assert_close(
            &input_gradient.into_inner().unwrap(),
            &download(x.grad(&gradients).unwrap()),
            tolerance,
        );
        assert_close(
            &store.download_gradients()[0],
            &download(weight.grad(&gradients).unwrap() * 2.0),
            tolerance,
        );
    }
}

fn activations_match(compute: Compute) {
    let with = |activation| Epilogue { activation: Some(activation), ..Epilogue::default() };
    // Biases far from zero keep rounding from flipping ReLU's mask.
    let shapes = ([[9, 8]], [[40, 8], [1, 40]]);
    assert_matches_reference(
        compute,
        shapes,
        get_tolerance(compute),
        |[x], parameters| {
            linear(x * 1e-4, &create_affine(parameters), with(Activation::Relu), None)
        },
        |[x], [weight, bias]| reference::linear(x * 1e-4, weight, bias, with(Activation::Relu)),
    );
    let [x, weight, bias] =
        [[9, 24], [40, 24], [1, 40]].map(|shape| generate_matrix(shape, shape[0] as u64));
    let store = create_store(
        vec![create_state(weight.clone(), false), create_state(bias.clone(), true)],
        compute,
    );
    let actual = linear(
        move_to(compute, x.clone()),
        &create_affine(&store.get_parameters()),
        with(Activation::Gelu),
        None,
    );
    let expected = reference::linear(x, weight, bias, with(Activation::Gelu));
    assert_close(&download(actual), &download(expected), get_tolerance(compute));
}

fn separate_and_gated_activations_match(compute: Compute) {
    for activation in [Activation::Relu, Activation::Gelu, Activation::GeluTanh, Activation::Swish]
    {
        for is_gated in [false, true] {
            assert_matches_reference(
                compute,
                ([[5, 42]], []),
                get_activation_tolerance(compute),
                |[x], _| activate(to_operand(compute, x * 4.0), activation, is_gated),
                |[x], []| match &(x.clone() * 4.0).split(21, 1)[..] {
                    [input, factor] if is_gated => {
                        reference::activate(input.clone(), activation) * factor.clone()
                    }
                    _ => reference::activate(x * 4.0, activation),
                },
            );
        }
    }
}

fn rms_norm_matches(compute: Compute) {
    assert_matches_reference(
        compute,
        ([[70, 45]], [[1, 45]]),
        get_activation_tolerance(compute),
        |[x], parameters| layer_norm(x, &create_affine(parameters), 1e-6, OutputType::Operand),
        |[x], [weight]| reference::rms_norm(x, weight, 1e-6),
    );
}

/// The heads for the reference, and for the device of `compute`.
fn create_heads(compute: Compute, count: usize, has_bias: bool) -> [AttentionHeads; 2] {
    let bias = has_bias.then(|| generate_matrix([count, 81], 8) * 4.0);
    [bias.clone(), bias.map(|bias| move_to(compute, bias))].map(|relative_bias| AttentionHeads {
        count,
        scale: 0.2,
        relative_bias,
    })
}

fn layer_norm_matches(compute: Compute) {
    for [rows, dim] in [[5, 3], [5, 16], [700, 45]] {
        assert_matches_reference(
            compute,
            ([[rows, dim]], [[1, dim], [1, dim]]),
            get_activation_tolerance(compute),
            |[x], parameters| {
                layer_norm(x.clone(), &create_affine(parameters), 1e-5, OutputType::Operand)
                    .cast(DType::F32)
                    + x
            },
            |[x], [weight, bias]| reference::layer_norm(x.clone(), weight, bias, 1e-5) + x,
        );
    }
}

fn an_embedding_that_is_used_twice_matches(compute: Compute) {
    let create_inputs = |position_table: Matrix| {
        [[4, 0, 4, 6], [1, 4, 5, 5]].map(|token_ids| EmbeddingInput {
            token_ids: token_ids.into_iter().collect(),
            scale: 2.5,
            positions: [0, 1, 2, 0].into_iter().collect(),
            position_table: Some(position_table.clone()),
            dropout: DROPOUT,
        })
    };
    let position_table = generate_matrix([3, 19], 7);
    assert_matches_reference(
        compute,
        ([], [[7, 19]]),
        FP32_TOLERANCE,
        |[], parameters| {
            let [first, second] = create_inputs(move_to(compute, position_table.clone()));
            embed(&parameters[0], first, true) * embed(&parameters[0], second, true)
        },
        |[], [table]| {
            let [first, second] = create_inputs(position_table.clone());
            reference::embed(table.clone(), &first) * reference::embed(table, &second)
        },
    );
}

fn rotary_embeddings_match(compute: Compute) {
    let (positions, angles) = (Indices::from_iter([0, 1, 2, 0, 3]), generate_matrix([4, 10], 5));
    for column_count in [30, 60] {
        assert_matches_reference(
            compute,
            ([[5, column_count]], []),
            get_activation_tolerance(compute),
            |[x], _| {
                apply_rotary_embedding(
                    to_operand(compute, x),
                    &positions,
                    &move_to(compute, angles.clone()),
                    3,
                )
            },
            |[x], []| reference::apply_rotary_embedding(x, &positions, angles.clone(), 3),
        );
    }
}

fn attention_matches(compute: Compute) {
    let query_spans = [0..1, 1..20, 20..57, 57..60];
    let other_spans = [0..5, 5..6, 6..23, 23..61];
    for (key_spans, is_causal) in
        [(&query_spans, true), (&query_spans, false), (&other_spans, false)]
    {
        for (dim, head_count, dropout) in
            [(15, 3, DROPOUT), (96, 2, Dropout::default()), (128, 2, DROPOUT)]
        {
            let has_bias = key_spans == &query_spans && dim != 128;
            let [reference_heads, heads] = create_heads(compute, head_count, has_bias);
            let spans = query_spans.iter().cloned().zip(key_spans.iter().cloned());
            let layout = AttentionLayout::new(
                spans.map(|(queries, keys)| Segment { queries, keys }),
                is_causal,
            );
            assert_matches_reference(
                compute,
                ([[60, dim], [key_spans[3].end, 2 * dim]], []),
                get_activation_tolerance(compute),
                |inputs, _| {
                    let [queries, key_values] = inputs.map(|x| to_operand(compute, x));
                    varlen_attention(queries, key_values, &layout, heads.clone(), dropout)
                },
                |[queries, key_values], []| {
                    reference::varlen_attention(
                        queries,
                        key_values,
                        &layout,
                        &reference_heads,
                        dropout,
                    )
                },
            );
        }
    }
}

fn cached_attention_follows_a_reordered_beam(compute: Compute) {
    check_cached_attention(compute, KvCache::default(), get_activation_tolerance(compute));
}

#[test]
fn attention_over_a_quantized_cache_is_close() {
    let (compute, cache) = (crate::testing::get_fp32_compute(), KvCache::new(ComputeType::Int8));
    check_cached_attention(compute, cache.clone(), 0.01);
    let segments = [(0..3, 5..40), (3..4, 0..5)].map(|(queries, keys)| Segment { queries, keys });
    let input = AttentionInput {
        queries: generate_matrix([4, 57], 1),
        key_values: generate_matrix([40, 114], 2),
        layout: AttentionLayout::new(segments, false),
        heads: AttentionHeads { count: 3, scale: 2.0, relative_bias: None },
        dropout: Dropout::default(),
    };
    let kernels = get_kernels(&input.queries);
    let actual = kernels.cached_cross_attention(&input, &mut { cache });
    assert_close(&download(actual), &download(kernels.attention(&input).0), 0.02);
}

fn check_cached_attention(compute: Compute, mut cache: KvCache, tolerance: f32) {
    let mut ancestry = Ancestry::new(1);
    let mut histories = vec![Vec::new()];
    // Enough steps that a GPU's cache has to grow.
    let reorderings = [vec![0, 0], vec![1, 1, 0], vec![2, 0, 0, 1], vec![3, 0]];
    for (seed, parents) in (0..12).zip(reorderings.iter().cycle()) {
        let [reference_heads, heads] = create_heads(compute, 3, seed % 2 == 0);
        let row_count = histories.len();
        let (queries, key_values) =
            (generate_matrix([row_count, 57], seed), generate_matrix([row_count, 114], seed + 20));
        for (history, row) in histories.iter_mut().zip(key_values.clone().split(1, 0)) {
            history.push(row);
        }
        let step_count = ancestry.count_steps();
        let segments = (0..row_count).map(|row| Segment {
            queries: row..row + 1,
            keys: row * step_count..(row + 1) * step_count,
        });
        let (all_steps, layout) =
            (Tensor::cat(histories.concat(), 0), AttentionLayout::new(segments, false));
        let expected = reference::varlen_attention(
            queries.clone(),
            all_steps,
            &layout,
            &reference_heads,
            Dropout::default(),
        );
        let [queries, key_values] =
            [queries, key_values].map(|x| to_operand(compute, move_to(compute, x)));
        let actual = get_kernels(&queries)
            .cached_attention(queries, key_values, &mut cache, &ancestry, &heads);
        assert_close(&download(actual), &download(expected), tolerance);
        histories = parents.iter().map(|&parent| histories[parent].clone()).collect();
        ancestry = ancestry.advance(parents);
    }
}

fn top_k_and_log_probabilities_match(compute: Compute) {
    for (vocab_size, count) in [(5, 5), (37, 9), (1003, 54)] {
        let logits = generate_matrix([3, vocab_size], 3) * 8.0;
        let expected = download(log_softmax(logits.clone(), 1));
        let logits = move_to(compute, logits);
        let kernels = get_kernels(&logits);
        for (actual, row) in
            kernels.find_top_k(logits.clone(), count).into_iter().zip(expected.chunks(vocab_size))
        {
            let mut ranked: Vec<(u32, f32)> = (0..).zip(row.iter().copied()).collect();
            ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
            let [actual, expected]: [(Vec<_>, Vec<_>); 2] =
                [&actual[..], &ranked[..count]].map(|pairs| pairs.iter().copied().unzip());
            assert_eq!(actual.0, expected.0);
            assert_close(&actual.1, &expected.1, FP32_TOLERANCE);
        }
        let requests = [(0, 4), (0, 1), (2, 3)];
        let expected = requests.map(|(row, token)| expected[row * vocab_size + token as usize]);
        assert_close(
            &kernels.gather_log_probabilities(logits, &requests),
            &expected,
            FP32_TOLERANCE,
        );
    }
}

fn pooling_matches(compute: Compute) {
    let x = compute.upload(vec![1.0, -2.0, 3.0, -6.0, 5.0, -4.0], 2);
    let pool = |is_max| download(get_kernels(&x).pool_rows(x.clone(), &[0..1, 1..3], is_max));
    assert_eq!([pool(false), pool(true)], [[1.0, -2.0, 4.0, -5.0], [1.0, -2.0, 5.0, -4.0]]);
}

fn only_an_overflow_in_fp16_skips_an_update(compute: Compute) {
    let weight = generate_matrix([9, 8], 1);
    let mut store = create_store(vec![create_state(weight.clone(), false)], compute);
    let update =
        Update { rate: 0.1, correction: 1.0, betas: [0.9, 0.98], epsilon: 1e-3, decay_factor: 1.0 };
    for (loss_scale, expects_update) in
        [(1e9, compute.compute_type != ComputeType::Fp16), (1.0, true)]
    {
        store.compute_gradients(1, &|_, parameters| {
            let x = move_to(compute, generate_matrix([2, 8], 2)).autodiff().require_grad();
            let loss =
                Loss { ignore_index: PAD, label_smoothing: 0.0, rdrop_alpha: 0.0, weight: 1.0 };
            let options = LossOptions { labels: &Indices::from_iter([0, 3]), loss, loss_scale };
            backpropagate_output_loss(x, &create_affine(&parameters), &options)
        });
        assert_eq!(
            store.apply_update(StepState { update, clip_norm: 1.0, loss_scale }),
            expects_update
        );
        let actual = store.download_weights().remove(0);
        assert!(actual.iter().all(|value| value.is_finite()));
        assert_eq!(actual != download(weight.clone()), expects_update);
    }
}

fn optimizers_match(compute: Compute) {
    let update = Update {
        rate: 1.0,
        correction: 0.7,
        betas: [0.9, 0.98],
        epsilon: 1e-3,
        decay_factor: 0.99,
    };
    let (adam, muon) = (ParameterGroup::AdamMatrix, ParameterGroup::MuonMatrix);
    for (shape, group) in [([70, 45], adam), ([7, 45], muon), ([70, 33], muon), ([64, 16], muon)] {
        let [weight, exp_avg, exp_avg_sq] = [0, 1, 2].map(|seed| generate_matrix(shape, seed));
        let exp_avg_sq = (group == adam).then(|| exp_avg_sq.abs());
        let state = ParameterState {
            group,
            exp_avg: Some(download(exp_avg.clone())),
            exp_avg_sq: exp_avg_sq.clone().map(download),
            ..create_state(weight.clone(), false)
        };
        let mut store = create_store(vec![state], compute);
        store.compute_gradients(3, &|index, parameters| {
            let x = move_to(compute, generate_matrix([2, shape[1]], index as u64))
                .autodiff()
                .require_grad();
            let loss =
                Loss { ignore_index: PAD, label_smoothing: 0.0, rdrop_alpha: 0.0, weight: 1.0 };
            let options =
                LossOptions { labels: &Indices::from_iter([0, 3]), loss, loss_scale: 1.0 };
            backpropagate_output_loss(x, &create_affine(&parameters), &options)
        });
        let gradient = store.download_gradients().remove(0);
        let norm = gradient.iter().map(|value| value * value).sum::<f32>().sqrt();
        assert!(store.apply_update(StepState {
            update,
            clip_norm: f64::from(norm) / 2.0,
            loss_scale: 1.0
        }));
        let clipped = wrap_values(gradient, shape[1]) * 0.5;
        let expected = reference::apply_update(weight, exp_avg, exp_avg_sq, clipped, update);
        let actual = store.download_weights().into_iter().chain(store.download_moments(0));
        for (actual, expected) in actual.zip(expected) {
            // Each of Muon's five iterations rounds again.
            assert_close(&actual, &download(expected), 5.0 * get_tolerance(compute));
        }
    }
}
