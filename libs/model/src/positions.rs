//! The fixed tables that encode each token's position.

use crate::ops::Matrix;
use crate::parameters::{Init, ParameterSpec};
use crate::{Compute, Config, MAX_TOKENS, Model, Positions};

/// The table of the encoder or of the decoder.
#[derive(Clone)]
pub enum PositionTable {
    /// `[positions, dim]`, added to the embeddings.
    Additive(Matrix),
    /// `[positions, head size]`: the cosines, then the sines, of the angles that rotate queries and keys.
    Rotary(Matrix),
    /// `[heads, distances]`, added to the scores of self-attention.
    Bias(Matrix),
}

impl Config {
    /// The encoder's and the decoder's table, for the kinds of position that store theirs.
    pub(crate) fn list_table_specs(&self) -> Vec<ParameterSpec> {
        let (name, shape) = match self.positions {
            Positions::Stored => ("positions", vec![self.variant.max_tokens + 1, self.size.dim]),
            Positions::Relative { bucket_count, .. } => {
                ("relative_bias", vec![bucket_count, self.size.heads])
            }
            _ => return Vec::new(),
        };
        let create_spec = |stack| ParameterSpec {
            name: format!("{stack}_{name}.weight"),
            shape: shape.clone(),
            init: Init::Uniform(0.1),
        };
        ["encoder", "decoder"].map(create_spec).into()
    }
}

impl PositionTable {
    /// The encoder's table and the decoder's.
    pub fn create_pair(model: &Model, compute: Compute) -> [Self; 2] {
        let (config, dim) = (&model.config, model.config.size.dim);
        let get_stored = |stack: usize| &model.weights[model.weights.len() - 2 + stack];
        let shared = match config.positions {
            // As in fairseq: the lowest frequency is exactly 1 / 10000, and the first position is 2.
            Positions::Sinusoidal => {
                let table = compute_sinusoids(dim, (dim / 2).max(2) - 1, 2, [f64::sin, f64::cos]);
                Self::Additive(compute.upload(table, dim))
            }
            Positions::Rotary | Positions::Aligned => {
                let head_size = config.get_head_size();
                let table = compute_sinusoids(head_size, head_size / 2, 0, [f64::cos, f64::sin]);
                Self::Rotary(compute.upload(table, head_size))
            }
            Positions::Stored => {
                return [0, 1]
                    .map(|stack| Self::Additive(compute.upload(get_stored(stack).clone(), dim)));
            }
            Positions::Relative { bucket_count, max_distance } => {
                let (head_count, radius) = (config.size.heads, MAX_TOKENS as isize);
                return [0, 1].map(|stack| {
                    let buckets: Vec<_> = (-radius..=radius)
                        .map(|distance| {
                            find_bucket(distance, stack == 0, bucket_count, max_distance)
                        })
                        .collect();
                    let rows = (0..head_count).flat_map(|head| {
                        buckets
                            .iter()
                            .map(move |bucket| get_stored(stack)[bucket * head_count + head])
                    });
                    Self::Bias(compute.upload(rows.collect(), buckets.len()))
                });
            }
        };
        [shared.clone(), shared]
    }

    pub fn get_additive(&self) -> Option<&Matrix> {
        if let Self::Additive(table) = self { Some(table) } else { None }
    }

    pub fn get_angles(&self) -> Option<&Matrix> {
        if let Self::Rotary(table) = self { Some(table) } else { None }
    }

    pub fn get_bias(&self) -> Option<&Matrix> {
        if let Self::Bias(table) = self { Some(table) } else { None }
    }
}

/// T5's bucket for a key `distance` positions after its query. Half of a direction's buckets hold one
/// distance each, and the others widen logarithmically up to `max_distance`.
fn find_bucket(
    distance: isize,
    is_bidirectional: bool,
    bucket_count: usize,
    max_distance: usize,
) -> usize {
    let (count, magnitude) = match is_bidirectional {
        true => (bucket_count / 2, distance.unsigned_abs()),
        false => (bucket_count, distance.min(0).unsigned_abs()),
    };
    let exact_count = count / 2;
    // In fp32, as the models were trained: a bucket's edge can fall exactly on a distance.
    let range = (max_distance as f64 / exact_count as f64).ln() as f32;
    let fraction = (magnitude as f32 / exact_count as f32).ln() / range;
    let logarithmic =
        exact_count + (fraction * (count - exact_count) as f32).min(count as f32) as usize;
    let bucket = if magnitude < exact_count { magnitude } else { logarithmic.min(count - 1) };
    bucket + if is_bidirectional && distance > 0 { count } else { 0 }
}

/// Each half of a row holds one of `functions` at the frequencies `10000^(-i / span)`.
pub fn compute_sinusoids(
    width: usize,
    span: usize,
    first_position: usize,
    functions: [fn(f64) -> f64; 2],
) -> Vec<f32> {
    let frequencies: Vec<_> =
        (0..width / 2).map(|i| 10_000f64.powf(-(i as f64) / span as f64)).collect();
    let mut table = Vec::new();
    for position in first_position..=first_position + MAX_TOKENS {
        for function in functions {
            table.extend(
                frequencies.iter().map(|frequency| function(position as f64 * frequency) as f32),
            );
        }
        table.resize(table.len() + width % 2, 0.0);
    }
    table
}
