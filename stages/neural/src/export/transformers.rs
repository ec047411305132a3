//! The directory that `transformers` loads: with a stock class where one matches, or else with a modelling file.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use torna_model::SpecialTokens;
use torna_model::pretrained::Family;

use super::{list_suppressed_ids, write_json};
use crate::decoding::create_generation_config;
use crate::model_directory::ModelDirectory;

const MODELING_FILE: &str = include_str!("modeling_torna.py");

pub fn write_directory(source: &ModelDirectory, directory: &Path) -> Result<()> {
    let ModelDirectory { model, vocab, .. } = source;
    let config = match (vocab.as_published(), Family::find_equivalent(&model.config)) {
        (Some(published), _) => {
            let original = published.parse_original_config()?;
            Family::detect(&original)?.export_model(model, Some(original), directory)?
        }
        (None, Some(family)) => family.export_model(model, None, directory)?,
        (None, None) => write_custom_model(source, directory)?,
    };
    write_json(directory, "config.json", &config)?;

    let variant = model.config.variant;
    let SpecialTokens { decoder_start, eos, pad } = variant.special_tokens;
    let (generation, suppressed_ids) =
        (create_generation_config(vocab), list_suppressed_ids(source));
    let mut settings = json!({
        "decoder_start_token_id": decoder_start,
        "eos_token_id": eos,
        "pad_token_id": pad,
        "max_length": variant.max_tokens + 1,
        "forced_bos_token_id": generation.forced_prefix.first(),
        "suppress_tokens": (!suppressed_ids.is_empty()).then_some(suppressed_ids),
        "begin_suppress_tokens": (!generation.allows_empty).then_some([eos]),
        "use_cache": config["use_cache"],
    });
    settings.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
    write_json(directory, "generation_config.json", &settings)
}

/// Writes the weights under torna's own names, and returns the `config.json` for the modelling file.
fn write_custom_model(source: &ModelDirectory, directory: &Path) -> Result<Value> {
    source.model.save(directory)?;
    std::fs::write(directory.join("modeling_torna.py"), MODELING_FILE)?;
    let SpecialTokens { decoder_start, eos, pad } = source.model.config.variant.special_tokens;
    let mut config = json!({
        "model_type": "torna",
        "architectures": ["TornaForConditionalGeneration"],
        "auto_map": {
            "AutoConfig": "modeling_torna.TornaConfig",
            "AutoModelForSeq2SeqLM": "modeling_torna.TornaForConditionalGeneration",
        },
        "is_encoder_decoder": true,
        "use_cache": false,
        "decoder_start_token_id": decoder_start,
        "eos_token_id": eos,
        "pad_token_id": pad,
    });
    for (key, value) in json!(source.model.config).as_object().into_iter().flatten() {
        config[key] = value.clone();
    }
    Ok(config)
}
