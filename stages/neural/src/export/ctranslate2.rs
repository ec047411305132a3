//! The directory that `ctranslate2.Translator` loads.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use torna_model::SpecialTokens;
use torna_model::ctranslate2::write_model;

use super::{list_suppressed_ids, write_json};
use crate::model_directory::ModelDirectory;

pub fn write_directory(source: &ModelDirectory, directory: &Path) -> Result<()> {
    let (variant, names) = (source.model.config.variant, source.vocab.list_token_names());
    let SpecialTokens { decoder_start, eos, .. } = variant.special_tokens;
    let config = json!({
        "add_source_bos": false,
        "add_source_eos": false,
        "bos_token": names[decoder_start as usize],
        "decoder_start_token": names[decoder_start as usize],
        "eos_token": names[eos as usize],
        "unk_token": "<unk>",
        "layer_norm_epsilon": variant.epsilon,
        "multi_query_attention": false,
        // T5's residual stream exceeds the range of fp16.
        "requires_float32_activations": !variant.has_biases,
    });
    write_json(directory, "config.json", &config)?;
    write_json(directory, "shared_vocabulary.json", &json!(names))?;
    write_model(&source.model, &list_suppressed_ids(source), &directory.join("model.bin"))
}
