//! The operations in plain Burn tensor code, which defines what each kernel must compute.

use burn::tensor::activation::{gelu, log_softmax, relu, silu, softmax};
use burn::tensor::{Tensor, s};
use torna_kernels::muon;

use super::cpu::wrap_values;
use super::*;

/// The factors that `dropout` applies to a matrix of `shape`.
fn create_dropout_mask(dropout: Dropout, [row_count, column_count]: [usize; 2]) -> Matrix {
    let mut mask = vec![1.0; row_count * column_count];
    dropout.apply(&mut mask, column_count);
    wrap_values(mask, column_count)
}

fn apply_dropout(x: Matrix, dropout: Dropout) -> Matrix {
    let mask = create_dropout_mask(dropout, x.dims());
    x * mask
}

pub fn embed(table: Matrix, input: &EmbeddingInput) -> Matrix {
    let mut x = gather_rows(table, &input.token_ids) * input.scale;
    if let Some(position_table) = input.position_table.clone() {
        x = x + gather_rows(position_table, &input.positions);
    }
    apply_dropout(x, input.dropout)
}

/// Without the residual sum.
pub fn linear(x: Matrix, weight: Matrix, bias: Matrix, epilogue: Epilogue) -> Matrix {
    let y = x.matmul(weight.transpose()) + bias;
    apply_dropout(epilogue.activation.into_iter().fold(y, activate), epilogue.dropout)
}

pub fn activate(x: Matrix, activation: Activation) -> Matrix {
    match activation {
        Activation::Relu => relu(x),
        Activation::Gelu => gelu(x),
        Activation::GeluTanh => {
            let inner = (x.clone() + x.clone() * x.clone() * x.clone() * 0.044715) * 0.797_884_6;
            x * (inner.tanh() + 1.0) * 0.5
        }
        Activation::Swish => silu(x),
    }
}

pub fn rms_norm(x: Matrix, weight: Matrix, epsilon: f32) -> Matrix {
    x.clone() / ((x.clone() * x).mean_dim(1) + epsilon).sqrt() * weight
}

pub fn layer_norm(x: Matrix, weight: Matrix, bias: Matrix, epsilon: f32) -> Matrix {
    rms_norm(x.clone() - x.mean_dim(1), weight, epsilon) + bias
}

pub fn apply_rotary_embedding(
    x: Matrix,
    positions: &[u32],
    angles: Matrix,
    head_count: usize,
) -> Matrix {
    let half = angles.dims()[1] / 2;
    let [cos, sin] = &gather_rows(angles, positions).split(half, 1)[..] else { unreachable!() };
    let mut halves = x.split(half, 1);
    for [first, second] in &mut halves.as_chunks_mut().0[..head_count] {
        (*first, *second) = (
            first.clone() * cos.clone() - second.clone() * sin.clone(),
            first.clone() * sin.clone() + second.clone() * cos.clone(),
        );
    }
    Tensor::cat(halves, 1)
}

pub fn varlen_attention(
    queries: Matrix,
    key_values: Matrix,
    layout: &AttentionLayout,
    heads: &AttentionHeads,
    dropout: Dropout,
) -> Matrix {
    let ([row_count, dim], head_count) = (queries.dims(), heads.count);
    let head_size = dim / head_count;
    let attend_segment = |segment: &Segment| {
        let (rows, keys) = (segment.queries.clone(), segment.keys.clone());
        let split_heads = |x: Matrix| {
            let length = x.dims()[0];
            x.reshape([length, head_count, head_size]).swap_dims(0, 1)
        };
        let query = split_heads(queries.clone().slice(s![rows.clone(), ..]));
        let key = split_heads(key_values.clone().slice(s![keys.clone(), ..dim]));
        let value = split_heads(key_values.clone().slice(s![keys.clone(), dim..]));
        let is_hidden = |index: usize| layout.is_causal && index % keys.len() > index / keys.len();
        let bias =
            (0..rows.len() * keys.len()).map(|index| if is_hidden(index) { -1e30 } else { 0.0 });
        let mut scores = query.matmul(key.transpose());
        if let Some(table) = &heads.relative_bias {
            // The last query is at the position of the last key.
            let get_row = |row| {
                let start = table.dims()[1] / 2 - (keys.len() - rows.len() + row);
                table.clone().narrow(1, start, keys.len())
            };
            scores = scores + Tensor::stack::<3>((0..rows.len()).map(get_row).collect(), 1);
        }
        let scores = scores * heads.scale + wrap_values(bias.collect(), keys.len()).unsqueeze();
        let mask = create_dropout_mask(dropout, [row_count * head_count, keys.len()]);
        let mask = mask
            .reshape([row_count, head_count, keys.len()])
            .slice(s![rows.clone()])
            .swap_dims(0, 1);
        (softmax(scores, 2) * mask).matmul(value).swap_dims(0, 1).reshape([rows.len(), dim])
    };
    Tensor::cat(layout.segments.iter().map(attend_segment).collect(), 0)
}

pub fn compute_loss(logits: Matrix, options: &LossOptions) -> Matrix {
    let (loss, vocab_size) = (options.loss, logits.dims()[1]);
    let get_mass = |label: u32, token: usize| match label {
        _ if label == loss.ignore_index => 0.0,
        _ if label as usize == token => 1.0 - loss.label_smoothing,
        _ => loss.label_smoothing / (vocab_size - 1) as f32,
    };
    let masses = options
        .labels
        .iter()
        .flat_map(|&label| (0..vocab_size).map(move |token| get_mass(label, token)));
    let masses = wrap_values(masses.collect(), vocab_size);
    // Each row now holds all the copies of one label.
    let copies = log_softmax(logits, 1)
        .reshape([options.labels.len(), loss.count_copies() * vocab_size])
        .split(vocab_size, 1);
    let mut terms: Vec<_> = copies.iter().map(|copy| -copy.clone() * masses.clone()).collect();
    if let [p, q] = &copies[..] {
        let divergences = (p.clone().exp() - q.clone().exp()) * (p.clone() - q.clone());
        terms.push(divergences * masses.sum_dim(1) * (loss.rdrop_alpha / 2.0));
    }
    Tensor::cat(terms, 0).sum_dim(1).sum_dim(0) * loss.weight
}

/// The new weight and moments: by Adam if there is a second moment, and otherwise by Muon.
pub fn apply_update(
    weight: Matrix,
    exp_avg: Matrix,
    exp_avg_sq: Option<Matrix>,
    gradient: Matrix,
    update: Update,
) -> Vec<Matrix> {
    let [beta1, beta2] = update.betas;
    let (direction, moments) = match exp_avg_sq {
        Some(exp_avg_sq) => {
            let exp_avg = exp_avg * beta1 + gradient.clone() * (1.0 - beta1);
            let exp_avg_sq = exp_avg_sq * beta2 + gradient.clone() * gradient * (1.0 - beta2);
            let direction = exp_avg.clone() / (exp_avg_sq.clone().sqrt() + update.epsilon);
            (direction * update.correction, vec![exp_avg, exp_avg_sq])
        }
        None => {
            let exp_avg = exp_avg * muon::MOMENTUM + gradient.clone();
            let direction = orthogonalize(gradient + exp_avg.clone() * muon::MOMENTUM);
            (direction * muon::scale(exp_avg.dims()), vec![exp_avg])
        }
    };
    [vec![weight * update.decay_factor - direction * update.rate], moments].concat()
}

fn orthogonalize(x: Matrix) -> Matrix {
    let [a, b, c] = muon::POLYNOMIAL;
    let mut x = x.clone() / ((x.clone() * x).sum().sqrt().reshape([1, 1]) + muon::EPSILON);
    for _ in 0..muon::ITERATIONS {
        let gram = x.clone().transpose().matmul(x.clone());
        x = x.clone() * a + x.matmul(gram.clone() * b + gram.clone().matmul(gram) * c);
    }
    x
}
