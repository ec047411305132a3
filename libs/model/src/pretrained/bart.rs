//! The families that share BART's configuration and tensor names: Marian, M2M100 and NLLB, BART and mBART.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Family, Location, get_field, get_field_or, parse_activation, split_layer_name};
use crate::positions::compute_sinusoids;
use crate::{Config, MAX_TOKENS, NormPosition, Positions, Size, SpecialTokens, Variant};

pub fn parse_config(family: Family, json: &Value) -> Result<Config> {
    let get_shared = |name: &str| {
        let [encoder, decoder] = ["encoder", "decoder"].map(|stack| format!("{stack}_{name}"));
        ensure!(
            json[&encoder] == json[&decoder],
            "its `{encoder}` and `{decoder}` differ, which torna does not support"
        );
        get_field(json, &encoder)
    };
    ensure!(
        json["share_encoder_decoder_embeddings"] != false,
        "it has separate source and target vocabularies, which torna does not support"
    );
    let is_m2m100 = family == Family::M2m100;
    let default_activation = if is_m2m100 { "relu" } else { "gelu" };
    let position_count: usize = get_field_or(json, "max_position_embeddings", 1024)?;
    Ok(Config {
        vocab_size: get_field(json, "vocab_size")?,
        size: Size {
            dim: get_field(json, "d_model")?,
            heads: get_shared("attention_heads")?,
            ffn: get_shared("ffn_dim")?,
            encoder_layers: get_field(json, "encoder_layers")?,
            decoder_layers: get_field(json, "decoder_layers")?,
        },
        norm: if is_m2m100 || family == Family::Mbart {
            NormPosition::Pre
        } else {
            NormPosition::Post
        },
        positions: if is_m2m100 { Positions::Sinusoidal } else { Positions::Stored },
        variant: Variant {
            activation: parse_activation(
                json["activation_function"].as_str().unwrap_or(default_activation),
            )?,
            scales_embeddings: get_field_or(json, "scale_embedding", is_m2m100)?,
            has_embedding_norm: matches!(family, Family::Bart | Family::Mbart),
            has_output_bias: !is_m2m100,
            max_tokens: position_count.saturating_sub(1).min(MAX_TOKENS),
            ..Variant::default()
        },
    })
}

pub fn locate_parameter(family: Family, config: &Config, name: &str) -> Location {
    let (module, kind) = name.rsplit_once('.').expect("a name has a module");
    let stack = &module[..module.len().min("encoder".len())];
    let single = |module: &str| Location::Parts(vec![format!("model.{stack}.{module}.{kind}")]);
    match module {
        "embedding" => Location::AnyOf(&[
            "model.shared.weight",
            "model.encoder.embed_tokens.weight",
            "model.decoder.embed_tokens.weight",
            "lm_head.weight",
        ]),
        "output" => Location::AnyOf(&["final_logits_bias"]),
        "encoder_norm" | "decoder_norm" => single("layer_norm"),
        "encoder_embedding_norm" | "decoder_embedding_norm" => single("layernorm_embedding"),
        "encoder_positions" | "decoder_positions" if family == Family::Marian => {
            let dim = config.size.dim;
            let mut table = compute_sinusoids(dim, dim / 2, 0, [f64::sin, f64::cos]);
            table.truncate((config.variant.max_tokens + 1) * dim);
            Location::Computed(table)
        }
        "encoder_positions" | "decoder_positions" => {
            Location::OffsetTable(format!("model.{stack}.embed_positions.weight"))
        }
        _ => {
            let [stack, index, part, kind] = split_layer_name(name);
            let (sublayer, part) = part.split_once('.').expect("a part has a sublayer");
            let attention = if sublayer == "attention" { "self_attn" } else { "encoder_attn" };
            let modules = match (sublayer, part) {
                ("feed_forward", "input") => vec!["fc1".into()],
                ("feed_forward", "output") => vec!["fc2".into()],
                ("feed_forward", _) => vec!["final_layer_norm".into()],
                (_, "query") => vec![format!("{attention}.q_proj")],
                (_, "key_value") => {
                    vec![format!("{attention}.k_proj"), format!("{attention}.v_proj")]
                }
                (_, "output") => vec![format!("{attention}.out_proj")],
                _ => vec![format!("{attention}_layer_norm")],
            };
            let format_name =
                |module: &String| format!("model.{stack}.layers.{index}.{module}.{kind}");
            Location::Parts(modules.iter().map(format_name).collect())
        }
    }
}

/// M2M100 is fairseq's pre-norm Transformer.
pub fn is_m2m100(config: &Config) -> bool {
    (config.norm, config.positions) == (NormPosition::Pre, Positions::Sinusoidal)
        && config.variant.is_default()
        && config.size.dim >= 4
}

pub fn describe_m2m100(config: &Config) -> Value {
    let Size { dim, heads, ffn, encoder_layers, decoder_layers } = config.size;
    let SpecialTokens { decoder_start, eos, pad } = config.variant.special_tokens;
    json!({
        "model_type": Family::M2m100,
        "architectures": ["M2M100ForConditionalGeneration"],
        "is_encoder_decoder": true,
        "d_model": dim,
        "encoder_layers": encoder_layers,
        "decoder_layers": decoder_layers,
        "encoder_attention_heads": heads,
        "decoder_attention_heads": heads,
        "encoder_ffn_dim": ffn,
        "decoder_ffn_dim": ffn,
        "encoder_layerdrop": 0.0,
        "decoder_layerdrop": 0.0,
        "activation_function": "relu",
        "scale_embedding": true,
        "max_position_embeddings": MAX_TOKENS + 1,
        "decoder_start_token_id": decoder_start,
        "eos_token_id": eos,
        "pad_token_id": pad,
    })
}
