//! The Transformer, with one embedding table for both sides. Without an encoder it is a language model.

use std::sync::Arc;

use crate::batch::{Batch, PackedSequences};
use crate::layers::{
    Attention, AttentionPositions, DropoutState, EncoderLayer, FeedForward, LayerConfig, LayerNorm,
};
use crate::ops::{
    self, Affine, Ancestry, AttentionLayout, Dropout, EmbeddingInput, Epilogue, IndexArray,
    Indices, KvCache, Loss, LossOptions, Matrix, OutputType, Parameter,
};
use crate::parameters::{
    Init, ParameterScope, ParameterSpec, build_layers, collect_specs, load_frozen,
};
use crate::positions::PositionTable;
use crate::{Compute, Config, Lora, Model, NormPosition, Positions};

struct DecoderLayer {
    attention: Attention,
    cross_attention: Option<Attention>,
    feed_forward: FeedForward,
}

const ENCODER: usize = 0;
const DECODER: usize = 1;

/// The parameters, arranged in layers.
struct Layers {
    embedding: Arc<Parameter>,
    /// The encoder's and the decoder's.
    embedding_norms: [Option<LayerNorm>; 2],
    encoder: Vec<EncoderLayer>,
    encoder_norm: Option<LayerNorm>,
    decoder: Vec<DecoderLayer>,
    decoder_norm: Option<LayerNorm>,
    output: Affine,
}

impl Layers {
    fn new(model_config: &Config, lora: Option<Lora>, mut scope: ParameterScope) -> Self {
        let Config { vocab_size, size, norm, variant, .. } = *model_config;
        let config = LayerConfig {
            dim: size.dim,
            head_count: size.heads,
            ffn_dim: size.ffn,
            norm,
            variant,
            lora,
        };
        let (has_encoder, has_final_norm) =
            (!model_config.is_language_model(), norm == NormPosition::Pre);
        let create_decoder_layer = |mut scope: ParameterScope| DecoderLayer {
            attention: Attention::new(scope.push_prefix("attention"), config),
            cross_attention: has_encoder
                .then(|| Attention::new(scope.push_prefix("cross_attention"), config)),
            feed_forward: FeedForward::new(scope.push_prefix("feed_forward"), config),
        };
        let table_shape = [vocab_size, size.dim];
        let embedding = scope.get_parameter("embedding.weight", &table_shape, Init::Embedding);
        Self {
            embedding_norms: ["encoder_embedding_norm", "decoder_embedding_norm"].map(|name| {
                variant.has_embedding_norm.then(|| LayerNorm::new(scope.push_prefix(name), config))
            }),
            encoder: (0..size.encoder_layers)
                .map(|index| {
                    EncoderLayer::new(scope.push_prefix(format_args!("encoder.{index}")), config)
                })
                .collect(),
            encoder_norm: (has_encoder && has_final_norm)
                .then(|| LayerNorm::new(scope.push_prefix("encoder_norm"), config)),
            decoder: (0..size.decoder_layers)
                .map(|index| {
                    create_decoder_layer(scope.push_prefix(format_args!("decoder.{index}")))
                })
                .collect(),
            decoder_norm: has_final_norm
                .then(|| LayerNorm::new(scope.push_prefix("decoder_norm"), config)),
            output: Affine {
                weight: match variant.is_untied {
                    true => scope.get_parameter("output.weight", &table_shape, Init::Embedding),
                    false => embedding.clone(),
                },
                bias: variant.has_output_bias.then(|| {
                    scope.get_parameter("output.bias", &[vocab_size], Init::Constant(0.0))
                }),
            },
            embedding,
        }
    }
}

impl Config {
    /// What a model stores: the parameters of its layers, then any position tables.
    pub(crate) fn list_specs(&self) -> Vec<ParameterSpec> {
        [self.list_layer_specs(None), self.list_table_specs()].concat()
    }

    pub fn count_parameters(&self) -> usize {
        self.list_specs().iter().map(|spec| spec.shape.iter().product::<usize>()).sum()
    }

    pub(crate) fn list_layer_specs(&self, lora: Option<Lora>) -> Vec<ParameterSpec> {
        collect_specs(|scope| Layers::new(self, lora, scope))
    }
}

/// An encoded source as the decoder reads it.
pub struct EncoderOutput<'a> {
    /// For each decoder layer.
    pub key_values: &'a [Matrix],
    /// Which of their rows each decoder row attends to.
    pub layout: AttentionLayout,
}

pub struct Transformer {
    pub config: Config,
    layers: Layers,
    /// The encoder's and the decoder's.
    positions: [PositionTable; 2],
    is_training: bool,
}

impl Transformer {
    /// `parameters` are in the order of [`Config::list_layer_specs`].
    pub fn new(
        config: Config,
        lora: Option<Lora>,
        parameters: Vec<Arc<Parameter>>,
        positions: [PositionTable; 2],
    ) -> Self {
        Self {
            config,
            is_training: parameters.iter().any(|parameter| parameter.requires_grad()),
            layers: build_layers(parameters, |scope| Layers::new(&config, lora, scope)),
            positions,
        }
    }

    /// Puts `model` on the device, ready for inference.
    pub fn load(model: Model, compute: Compute) -> Self {
        let compute = compute.adapt_to_model(&model.config);
        let positions = PositionTable::create_pair(&model, compute);
        let specs = model.config.list_layer_specs(None);
        let parameters = load_frozen(specs, model.weights, compute, false);
        Self::new(model.config, None, parameters, positions)
    }

    fn embed(
        &self,
        stack: usize,
        token_ids: &Indices,
        positions: &Indices,
        dropout: &DropoutState,
    ) -> Matrix {
        let Config { size, variant, .. } = self.config;
        let input = EmbeddingInput {
            token_ids: token_ids.clone(),
            scale: if variant.scales_embeddings { (size.dim as f32).sqrt() } else { 1.0 },
            positions: positions.clone(),
            position_table: self.positions[stack].get_additive().cloned(),
            // BART drops values after its embedding norm. Before it, they would distort the norm.
            dropout: if variant.has_embedding_norm {
                Dropout::default()
            } else {
                dropout.draw_dropout()
            },
        };
        let x = ops::embed(&self.layers.embedding, input, self.is_training);
        match &self.layers.embedding_norms[stack] {
            Some(norm) => norm.forward(x, OutputType::Fp32),
            None => x,
        }
    }

    fn get_self_positions<'a>(
        &'a self,
        stack: usize,
        positions: &'a Indices,
    ) -> AttentionPositions<'a> {
        let table = &self.positions[stack];
        AttentionPositions {
            positions,
            angles: table.get_angles(),
            relative_bias: table.get_bias(),
        }
    }

    fn get_cross_positions<'a>(&'a self, positions: &'a Indices) -> AttentionPositions<'a> {
        let is_aligned = self.config.positions == Positions::Aligned;
        let angles = self.positions[DECODER].get_angles().filter(|_| is_aligned);
        AttentionPositions { positions, angles, relative_bias: None }
    }

    /// The source's keys and values for each decoder layer. A language model has none.
    pub fn encode(&self, source: &PackedSequences, dropout: &DropoutState) -> Vec<Matrix> {
        if self.config.is_language_model() {
            return Vec::new();
        }
        dropout.first_row.set(source.first_row);
        let mut x = self.embed(ENCODER, &source.input_ids, &source.positions, dropout);
        let encoding = self.get_self_positions(ENCODER, &source.positions);
        for layer in &self.layers.encoder {
            x = layer.forward(x, encoding, &source.layout, dropout);
        }
        let x = apply_final_norm(&self.layers.encoder_norm, x);
        let attentions = self.layers.decoder.iter().flat_map(|layer| &layer.cross_attention);
        let encoding = self.get_cross_positions(&source.positions);
        attentions.map(|attention| attention.project_key_values(x.clone(), encoding)).collect()
    }

    /// The decoder up to its first cross-attention, so one result serves every source.
    pub fn start_decoder(&self, target: &PackedSequences, dropout: &DropoutState) -> Matrix {
        dropout.first_row.set(target.first_row);
        let x = self.embed(DECODER, &target.input_ids, &target.positions, dropout);
        let encoding = self.get_self_positions(DECODER, &target.positions);
        self.layers.decoder[0].attention.forward_self_attention(
            x,
            encoding,
            &target.layout,
            dropout,
        )
    }

    /// The rest of the decoder, from the result `x` of [`Self::start_decoder`].
    pub fn finish_decoder(
        &self,
        mut x: Matrix,
        target: &PackedSequences,
        encoded: &EncoderOutput,
        dropout: &DropoutState,
    ) -> Matrix {
        let encoding = self.get_self_positions(DECODER, &target.positions);
        let cross_encoding = self.get_cross_positions(&target.positions);
        for (index, layer) in self.layers.decoder.iter().enumerate() {
            if index > 0 {
                x = layer.attention.forward_self_attention(x, encoding, &target.layout, dropout);
            }
            if let Some(attention) = &layer.cross_attention {
                let key_values = encoded.key_values[index].clone();
                x = attention.forward_cross_attention(
                    x,
                    cross_encoding,
                    key_values,
                    &encoded.layout,
                    dropout,
                );
            }
            x = layer.feed_forward.forward(x, dropout);
        }
        apply_final_norm(&self.layers.decoder_norm, x)
    }

    /// The decoder's output for every row of `batch`.
    pub fn forward(&self, batch: &Batch, dropout: &DropoutState) -> Matrix {
        self.upload_indices(&batch.list_index_arrays(self.is_training));
        let Batch { source, decoder_input: target, cross_layout, .. } = batch;
        let encoded = EncoderOutput {
            key_values: &self.encode(source, dropout),
            layout: cross_layout.clone(),
        };
        self.finish_decoder(self.start_decoder(target, dropout), target, &encoded, dropout)
    }

    /// The loss, as `[1, 1]`. In training it also adds `loss_scale` times its gradient to the parameters'.
    pub fn compute_loss(
        &self,
        batch: &Batch,
        dropout: &DropoutState,
        loss: Loss,
        loss_scale: f32,
    ) -> Matrix {
        let mut hidden = self.scale_output(self.forward(batch, dropout));
        if loss.count_copies() > 1 {
            hidden = ops::permute_rows(hidden, &batch.interleave_copies());
        }
        let options = LossOptions { labels: &batch.labels, loss, loss_scale };
        ops::backpropagate_output_loss(hidden, &self.layers.output, &options)
    }

    fn upload_indices(&self, arrays: &[IndexArray]) {
        let table = self.layers.embedding.get_value();
        ops::get_kernels(&table).upload_indices(&table, arrays);
    }

    /// The logits of the token after each of `token_ids`. `caches` holds one cache a decoder layer.
    pub fn decode_step(
        &self,
        token_ids: &Indices,
        ancestry: &Ancestry,
        encoded: &EncoderOutput,
        caches: &mut Vec<KvCache>,
    ) -> Matrix {
        let position = ancestry.count_steps() as u32 - 1;
        let positions = std::iter::repeat_n(position, token_ids.len()).collect();
        let (dropout, encoding) =
            (DropoutState::default(), self.get_self_positions(DECODER, &positions));
        self.upload_indices(&[
            IndexArray::Values(token_ids),
            IndexArray::Values(&positions),
            IndexArray::KeyRanges(&encoded.layout),
            IndexArray::CacheRows(ancestry),
        ]);
        caches.resize(self.layers.decoder.len(), KvCache::new(self.layers.embedding.compute_type));
        let cross_encoding = self.get_cross_positions(&positions);
        let mut x = self.embed(DECODER, token_ids, &positions, &dropout);
        for (index, (layer, cache)) in self.layers.decoder.iter().zip(caches).enumerate() {
            x = layer.attention.forward_cached(x, encoding, cache, ancestry);
            if let Some(attention) = &layer.cross_attention {
                let key_values = encoded.key_values[index].clone();
                x = attention.forward_cached_cross_attention(
                    x,
                    cross_encoding,
                    key_values,
                    &encoded.layout,
                    cache,
                );
            }
            x = layer.feed_forward.forward(x, &dropout);
        }
        self.compute_logits(apply_final_norm(&self.layers.decoder_norm, x))
    }

    /// `[rows, dim] -> [rows, vocabulary]`
    pub fn compute_logits(&self, hidden: Matrix) -> Matrix {
        let epilogue = Epilogue { output_type: OutputType::Fp32, ..Epilogue::default() };
        ops::linear(self.scale_output(hidden), &self.layers.output, epilogue, None)
    }

    fn scale_output(&self, hidden: Matrix) -> Matrix {
        let Config { size, variant, .. } = self.config;
        if variant.scales_output { hidden * (size.dim as f32).sqrt().recip() } else { hidden }
    }
}

fn apply_final_norm(norm: &Option<LayerNorm>, x: Matrix) -> Matrix {
    match norm {
        Some(norm) => norm.forward(x, OutputType::Operand),
        None => x,
    }
}
