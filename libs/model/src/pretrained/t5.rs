//! T5, Flan-T5, mT5 and MADLAD.

use anyhow::Result;
use serde_json::Value;

use super::{Family, Location, get_field, get_field_or, parse_activation, split_layer_name};
use crate::{Config, MAX_TOKENS, NormPosition, Positions, Size, Variant};

pub fn parse_config(family: Family, json: &Value) -> Result<Config> {
    let default_projection = if family == Family::Mt5 { "gated-gelu" } else { "relu" };
    let projection = json["feed_forward_proj"].as_str().unwrap_or(default_projection);
    let activation = match projection {
        "gated-gelu" => "gelu_new",
        _ => projection.trim_start_matches("gated-"),
    };
    let encoder_layers = get_field(json, "num_layers")?;
    // Version 4 of `transformers` recorded the scale only as the tying of the embeddings.
    let is_originally_tied = family == Family::T5 && json["tie_word_embeddings"] != false;
    Ok(Config {
        vocab_size: get_field(json, "vocab_size")?,
        size: Size {
            dim: get_field(json, "d_model")?,
            heads: get_field(json, "num_heads")?,
            ffn: get_field(json, "d_ff")?,
            encoder_layers,
            decoder_layers: get_field_or(json, "num_decoder_layers", encoder_layers)?,
        },
        norm: NormPosition::Pre,
        positions: Positions::Relative {
            bucket_count: get_field_or(json, "relative_attention_num_buckets", 32)?,
            max_distance: get_field_or(json, "relative_attention_max_distance", 128)?,
        },
        variant: Variant {
            activation: parse_activation(activation)?,
            is_gated: projection.starts_with("gated-"),
            has_biases: false,
            epsilon: get_field_or(json, "layer_norm_epsilon", 1e-6)?,
            head_size: Some(get_field(json, "d_kv")?),
            scales_attention: false,
            scales_embeddings: false,
            scales_output: get_field_or(json, "scale_decoder_outputs", is_originally_tied)?,
            max_tokens: get_field_or(json, "n_positions", 512usize)?
                .saturating_sub(1)
                .min(MAX_TOKENS),
            ..Variant::default()
        },
    })
}

pub fn locate_parameter(config: &Config, name: &str) -> Location {
    let stack = &name[.."encoder".len()];
    match name.trim_end_matches(".weight") {
        "embedding" => Location::AnyOf(&[
            "shared.weight",
            "encoder.embed_tokens.weight",
            "decoder.embed_tokens.weight",
            "lm_head.weight",
        ]),
        "encoder_norm" | "decoder_norm" => {
            Location::Parts(vec![format!("{stack}.final_layer_norm.weight")])
        }
        "encoder_relative_bias" | "decoder_relative_bias" => Location::Parts(vec![format!(
            "{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        )]),
        _ => {
            let [stack, index, part, _] = split_layer_name(name);
            let (sublayer, part) = part.split_once('.').expect("a part has a sublayer");
            let (sublayer_index, module) = match sublayer {
                "attention" => (0, "SelfAttention"),
                "cross_attention" => (1, "EncDecAttention"),
                _ => (1 + usize::from(stack == "decoder"), "DenseReluDense"),
            };
            let prefix = format!("{stack}.block.{index}.layer.{sublayer_index}");
            let matrices: &[&str] = match part {
                "norm" => return Location::Parts(vec![format!("{prefix}.layer_norm.weight")]),
                "query" => &["q"],
                "key_value" => &["k", "v"],
                "input" if config.variant.is_gated => &["wi_0", "wi_1"],
                "input" => &["wi"],
                _ if sublayer == "feed_forward" => &["wo"],
                _ => &["o"],
            };
            Location::Parts(
                matrices
                    .iter()
                    .map(|matrix| format!("{prefix}.{module}.{matrix}.weight"))
                    .collect(),
            )
        }
    }
}
