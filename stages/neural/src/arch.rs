//! The `arch` parameter: a preset or explicit sizes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torna_model::{NormPosition, Positions, Size};

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Arch {
    Preset(Preset),
    Sizes(Sizes),
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    /// dim 128, 4 heads, ffn 512, 2 + 2 layers.
    Tiny,
    /// dim 256, 4 heads, ffn 1024, 3 + 3 layers.
    Small,
    /// dim 512, 8 heads, ffn 2048, 6 + 6 layers: fairseq's `transformer` and `transformer_lm`.
    Base,
    /// dim 1024, 16 heads, ffn 4096, 6 + 6 layers: fairseq's `transformer_wmt_en_de_big`.
    Big,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Sizes {
    /// The width of the embeddings and of every layer.
    #[schemars(range(min = 2, max = 16384))]
    dim: usize,
    /// Attention heads; they must divide `dim`.
    #[schemars(range(min = 1))]
    heads: usize,
    /// The width inside a feed-forward sublayer.
    #[schemars(range(min = 1, max = 65536))]
    ffn: usize,
    /// A language model has none, whatever this says.
    #[serde(default)]
    #[schemars(range(max = 256))]
    encoder_layers: usize,
    /// Layers of the decoder.
    #[schemars(range(min = 1, max = 256))]
    decoder_layers: usize,
}

impl Arch {
    pub fn get_size(self) -> Size {
        let preset = |dim, heads, layers| Size {
            dim,
            heads,
            ffn: 4 * dim,
            encoder_layers: layers,
            decoder_layers: layers,
        };
        match self {
            Self::Preset(Preset::Tiny) => preset(128, 4, 2),
            Self::Preset(Preset::Small) => preset(256, 4, 3),
            Self::Preset(Preset::Base) => preset(512, 8, 6),
            Self::Preset(Preset::Big) => preset(1024, 16, 6),
            Self::Sizes(Sizes { dim, heads, ffn, encoder_layers, decoder_layers }) => {
                Size { dim, heads, ffn, encoder_layers, decoder_layers }
            }
        }
    }

    /// The default `norm` and `positions`. `base` and `big` follow fairseq, whose language model is pre-norm.
    pub fn get_default_layout(self, is_language_model: bool) -> (NormPosition, Positions) {
        match self {
            Self::Preset(Preset::Base | Preset::Big) if is_language_model => {
                (NormPosition::Pre, Positions::Sinusoidal)
            }
            Self::Preset(Preset::Base | Preset::Big) => (NormPosition::Post, Positions::Sinusoidal),
            _ => (NormPosition::Pre, Positions::Rotary),
        }
    }
}
