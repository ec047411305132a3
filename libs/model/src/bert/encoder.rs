//! The body of a BERT or XLM-R, built from the Transformer's own layers.

use anyhow::{Result, ensure};

use super::config::Body;
use super::weights::read_parameter;
use crate::batch::{PackedSequences, deduplicate};
use crate::layers::{AttentionPositions, DropoutState, EncoderLayer, LayerConfig, LayerNorm};
use crate::ops::{
    Activation, AttentionLayout, Dropout, EmbeddingInput, Matrix, OutputType, Segment, gather_rows,
    get_kernels,
};
use crate::parameters::{ParameterScope, build_layers, collect_specs};
use crate::pretrained::{Checkpoint, RowSource};
use crate::{Compute, NormPosition, Variant};

struct Layers {
    norm: LayerNorm,
    layers: Vec<EncoderLayer>,
}

impl Layers {
    fn new(body: &Body, mut scope: ParameterScope) -> Self {
        let config = LayerConfig {
            dim: body.hidden_size,
            head_count: body.num_attention_heads,
            ffn_dim: body.intermediate_size,
            norm: NormPosition::Post,
            variant: Variant {
                epsilon: body.layer_norm_eps,
                activation: Activation::Gelu,
                ..Variant::default()
            },
            lora: None,
        };
        Self {
            norm: LayerNorm::new(scope.push_prefix("embeddings.LayerNorm"), config),
            layers: (0..body.num_hidden_layers)
                .map(|n| {
                    EncoderLayer::new(scope.push_prefix(format_args!("encoder.layer.{n}")), config)
                })
                .collect(),
        }
    }
}

pub struct Encoder {
    /// A text uses few rows of the word embeddings, so they stay off the device.
    words: RowSource,
    /// The position embeddings, each with that of the first token type added.
    positions: Matrix,
    body: Layers,
    compute: Compute,
}

impl Encoder {
    /// `prefix` starts the names of its tensors in `checkpoint`.
    pub fn load(
        body: &Body,
        checkpoint: Checkpoint,
        prefix: &str,
        compute: Compute,
    ) -> Result<Self> {
        let dim = body.hidden_size;
        ensure!(
            body.num_hidden_layers > 0,
            "`num_hidden_layers` in its config.json must be positive"
        );
        ensure!(
            dim > 0 && dim.is_multiple_of(body.num_attention_heads),
            "`hidden_size` ({dim}) must be a positive multiple of `num_attention_heads` ({})",
            body.num_attention_heads
        );
        ensure!(
            !checkpoint.contains(&format!(
                "{prefix}encoder.layer.{}.output.dense.weight",
                body.num_hidden_layers
            )),
            "its weights have more layers than `num_hidden_layers` ({}) in its config.json",
            body.num_hidden_layers
        );
        let weights = compute.map_items(collect_specs(|scope| Layers::new(body, scope)), |spec| {
            Ok(spec.load(read_parameter(&checkpoint, prefix, &spec)?, compute, false))
        });
        let format_name = |table| format!("{prefix}embeddings.{table}_embeddings.weight");
        let mut positions =
            checkpoint.read(&format_name("position"), &[body.max_position_embeddings, dim])?;
        positions.drain(..positions.len().min(body.get_position_offset() * dim));
        let token_types = checkpoint.read_any_shape(&format_name("token_type"))?;
        for (value, added) in positions.iter_mut().zip(token_types.iter().take(dim).cycle()) {
            *value += added;
        }
        Ok(Self {
            positions: compute.upload(positions, dim),
            body: build_layers(weights.into_iter().collect::<Result<_>>()?, |scope| {
                Layers::new(body, scope)
            }),
            words: checkpoint.into_row_source(&format_name("word"))?,
            compute,
        })
    }

    pub fn count_layers(&self) -> usize {
        self.body.layers.len()
    }

    /// `[rows, dim]`
    pub fn embed_tokens(&self, tokens: &PackedSequences) -> Result<Matrix> {
        let dim = self.positions.dims()[1];
        let (distinct_ids, indices) = deduplicate(tokens.input_ids.iter().map(|&id| id as usize));
        let mut table = Vec::with_capacity(distinct_ids.len() * dim);
        for id in distinct_ids {
            table.extend(self.words.read_values(id * dim..(id + 1) * dim)?);
        }
        let input = EmbeddingInput {
            token_ids: indices.into_iter().map(|index| index as u32).collect(),
            scale: 1.0,
            positions: tokens.positions.clone(),
            position_table: Some(self.positions.clone()),
            dropout: Dropout::default(),
        };
        let table = self.compute.upload(table, dim);
        Ok(self.body.norm.forward(get_kernels(&table).embed(&table, &input), OutputType::Fp32))
    }

    pub fn run_layer(&self, index: usize, x: Matrix, tokens: &PackedSequences) -> Matrix {
        self.body.layers[index].forward(
            x,
            get_positions(tokens),
            &tokens.layout,
            &DropoutState::default(),
        )
    }

    /// The last layer's output for each sentence's first row. The other rows only give keys and values.
    pub fn run_last_layer_on_first_rows(&self, x: Matrix, tokens: &PackedSequences) -> Matrix {
        let (layer, dropout) =
            (&self.body.layers[self.count_layers() - 1], DropoutState::default());
        let spans = tokens.spans.iter().enumerate();
        let segments =
            spans.map(|(row, span)| Segment { queries: row..row + 1, keys: span.clone() });
        let first_rows = layer.attention.forward_cross_attention(
            gather_first_rows(x.clone(), tokens),
            get_positions(tokens),
            layer.attention.project_key_values(x, get_positions(tokens)),
            &AttentionLayout::new(segments, false),
            &dropout,
        );
        layer.feed_forward.forward(first_rows, &dropout)
    }
}

pub fn gather_first_rows(x: Matrix, tokens: &PackedSequences) -> Matrix {
    gather_rows(x, &tokens.spans.iter().map(|span| span.start as u32).collect::<Vec<_>>())
}

fn get_positions(tokens: &PackedSequences) -> AttentionPositions<'_> {
    AttentionPositions { positions: &tokens.positions, angles: None, relative_bias: None }
}
