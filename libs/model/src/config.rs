//! What a Transformer looks like: its sizes and the choices that change its layers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ops::Activation;
use crate::{EOS, PAD};

/// The longest sentence that any model reads or writes, not counting its EOS.
pub const MAX_TOKENS: usize = 1023;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    #[serde(flatten)]
    pub size: Size,
    pub norm: NormPosition,
    pub positions: Positions,
    #[serde(default, skip_serializing_if = "Variant::is_default")]
    pub variant: Variant,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub dim: usize,
    pub heads: usize,
    pub ffn: usize,
    /// Zero makes a language model.
    pub encoder_layers: usize,
    pub decoder_layers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NormPosition {
    /// Before each sublayer, and once at the end. Trains stably at high learning rates.
    Pre,
    /// After each residual sum, as in the original Transformer.
    Post,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Positions {
    /// Added to the embeddings, as in the original Transformer.
    Sinusoidal,
    /// Applied inside self-attention, which then sees only distances.
    Rotary,
    /// Rotary, and in attention to the source too, so a token can attend near its own position. It learns
    /// much faster where two languages have one word order.
    Aligned,
    /// A published model's table for each stack, which is added to the embeddings and never trained.
    #[schemars(skip)]
    Stored,
    /// T5's bias on the scores of self-attention, by buckets of distance. It is never trained.
    #[schemars(skip)]
    Relative { bucket_count: usize, max_distance: usize },
}

/// The ways in which published families differ from the models that torna trains from scratch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    #[serde(with = "ActivationName")]
    pub activation: Activation,
    /// The activation is multiplied by a second projection.
    pub is_gated: bool,
    /// Without biases, layer norms are RMSNorm.
    pub has_biases: bool,
    pub epsilon: f32,
    /// By default `dim / heads`.
    pub head_size: Option<usize>,
    /// Attention scores are divided by the root of the head size.
    pub scales_attention: bool,
    /// Embeddings are multiplied by the root of `dim`.
    pub scales_embeddings: bool,
    /// The decoder's output is divided by the root of `dim`.
    pub scales_output: bool,
    pub has_embedding_norm: bool,
    /// The output layer has a matrix of its own.
    pub is_untied: bool,
    pub has_output_bias: bool,
    /// At most [`MAX_TOKENS`].
    pub max_tokens: usize,
    pub special_tokens: SpecialTokens,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Activation", rename_all = "snake_case")]
enum ActivationName {
    Relu,
    Gelu,
    GeluTanh,
    Swish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpecialTokens {
    pub decoder_start: u32,
    /// Ends every sentence.
    pub eos: u32,
    /// The loss ignores it as a label.
    pub pad: u32,
}

impl Default for SpecialTokens {
    fn default() -> Self {
        Self { decoder_start: EOS, eos: EOS, pad: PAD }
    }
}

impl Default for Variant {
    fn default() -> Self {
        Self {
            activation: Activation::Relu,
            is_gated: false,
            has_biases: true,
            epsilon: 1e-5,
            head_size: None,
            scales_attention: true,
            scales_embeddings: true,
            scales_output: false,
            has_embedding_norm: false,
            is_untied: false,
            has_output_bias: false,
            max_tokens: MAX_TOKENS,
            special_tokens: SpecialTokens::default(),
        }
    }
}

impl Variant {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Config {
    pub fn is_language_model(&self) -> bool {
        self.size.encoder_layers == 0
    }

    pub fn get_head_size(&self) -> usize {
        self.variant.head_size.unwrap_or(self.size.dim / self.size.heads)
    }

    /// Why no model can have this configuration, if none can.
    pub fn find_error(&self) -> Option<String> {
        let Size { dim, heads, ffn, decoder_layers, .. } = self.size;
        let Variant { head_size, max_tokens, special_tokens, .. } = self.variant;
        let SpecialTokens { decoder_start, eos, .. } = special_tokens;
        let is_rotary = matches!(self.positions, Positions::Rotary | Positions::Aligned);
        if [dim, heads, ffn, decoder_layers].contains(&0) || head_size == Some(0) {
            Some("dim, heads, ffn and decoder_layers must each be at least 1".into())
        } else if head_size.is_none() && !dim.is_multiple_of(heads) {
            Some(format!("{heads} heads do not divide dim {dim}"))
        } else if is_rotary && !self.get_head_size().is_multiple_of(2) {
            Some(format!("rotary positions need an even dim / heads, and {dim} / {heads} is odd"))
        } else if !(1..=MAX_TOKENS).contains(&max_tokens) {
            Some(format!("`max_tokens` ({max_tokens}) must be from 1 to {MAX_TOKENS}"))
        } else if self.vocab_size > 0 && decoder_start.max(eos) as usize >= self.vocab_size {
            Some(format!("{special_tokens:?} exceed `vocab_size` ({})", self.vocab_size))
        } else if matches!(self.positions, Positions::Relative { bucket_count: ..4, .. }) {
            Some("relative positions need at least 4 buckets".into())
        } else {
            None
        }
    }
}
