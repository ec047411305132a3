//! A model in main memory and on disk, where it is the same for every device: `config.json` and `model.safetensors`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Config;
use crate::tensor_file::{NamedTensor, TensorFile, name_tensors, write_tensors};

/// Version 2 adds `variant` and stored positions. A model with neither is still written as version 1.
const FORMAT_VERSION: u32 = 2;
const CONFIG_FILE: &str = "config.json";
const WEIGHTS_FILE: &str = "model.safetensors";

#[derive(Clone)]
pub struct Model {
    pub config: Config,
    /// In the order of the configuration's specs.
    pub(crate) weights: Vec<Vec<f32>>,
}

#[derive(Serialize, Deserialize)]
struct StoredConfig {
    torna_model_format: u32,
    #[serde(flatten)]
    config: Config,
}

impl Model {
    pub fn random(config: Config, seed: u64) -> Self {
        Self {
            config,
            weights: config.list_specs().par_iter().map(|spec| spec.initialize(seed)).collect(),
        }
    }

    /// Appends rows for new tokens, initialised as in [`Self::random`], until there are `vocab_size`.
    pub fn extend_vocabulary(&mut self, vocab_size: usize, seed: u64) {
        self.config.vocab_size = self.config.vocab_size.max(vocab_size);
        for (spec, values) in self.config.list_specs().iter().zip(&mut self.weights) {
            if values.len() < spec.shape.iter().product() {
                values.extend_from_slice(&spec.initialize(seed)[values.len()..]);
            }
        }
    }

    /// Appends a token whose rows are copies of those of `original_id`.
    pub fn append_token_copy(&mut self, original_id: u32) {
        self.config.vocab_size += 1;
        for (spec, values) in self.config.list_specs().iter().zip(&mut self.weights) {
            let width = spec.shape.iter().product::<usize>() - values.len();
            let start = original_id as usize * width;
            values.reserve_exact(width);
            values.extend_from_within(start..start + width);
        }
    }

    /// Whether `directory` holds a model in another tool's layout.
    pub fn is_foreign(directory: &Path) -> bool {
        read_json(directory).is_ok_and(|json| {
            json["torna_model_format"].is_null() && json["model_type"].is_string()
        })
    }

    pub fn load(directory: &Path) -> Result<Self> {
        let config = read_config(directory).with_context(|| {
            format!(
                "{} is not a model directory that this torna can read ({CONFIG_FILE})",
                directory.display()
            )
        })?;
        let file = TensorFile::open(&directory.join(WEIGHTS_FILE))?;
        check_tensor_names(config, &file).with_context(|| {
            format!("in {}, {CONFIG_FILE} does not describe {WEIGHTS_FILE}; restore both from one model", directory.display())
        })?;
        Ok(Self { config, weights: file.read_all(&config.list_specs())? })
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        let is_basic =
            self.config.variant.is_default() && self.config.list_table_specs().is_empty();
        let version = if is_basic { 1 } else { FORMAT_VERSION };
        let stored = StoredConfig { torna_model_format: version, config: self.config };
        fs::write(directory.join(CONFIG_FILE), serde_json::to_string_pretty(&stored)? + "\n")?;
        write_tensors(&directory.join(WEIGHTS_FILE), self.list_tensors(), None)
    }

    pub(crate) fn list_tensors(&self) -> impl Iterator<Item = NamedTensor<'_>> {
        name_tensors(self.config.list_specs(), &self.weights)
    }
}

/// Refuses a file with other tensors than `config` needs. Unused ones mean that a layer would be skipped.
fn check_tensor_names(config: Config, file: &TensorFile) -> Result<()> {
    let mut names: BTreeSet<_> = file.list_names().into_iter().collect();
    let layer_count = config.size.encoder_layers.saturating_add(config.size.decoder_layers);
    ensure!(
        layer_count <= names.len(),
        "it has {layer_count} layers, but there are only {} tensors",
        names.len()
    );
    for spec in config.list_specs() {
        ensure!(names.remove(&spec.name), "the tensor `{}` is missing", spec.name);
    }
    match names.first() {
        Some(name) => bail!("it leaves {} tensors unused, such as `{name}`", names.len()),
        None => Ok(()),
    }
}

fn read_json(directory: &Path) -> Result<serde_json::Value> {
    Ok(serde_json::from_slice(&fs::read(directory.join(CONFIG_FILE))?)?)
}

fn read_config(directory: &Path) -> Result<Config> {
    let json = read_json(directory)?;
    match json["torna_model_format"].as_u64() {
        None => bail!("torna's `train` or `train_lm` did not write it"),
        Some(version) => {
            ensure!(version <= u64::from(FORMAT_VERSION), "it has format {version}; upgrade torna")
        }
    }
    let StoredConfig { config, .. } = serde_json::from_value(json)?;
    config.find_error().map_or(Ok(config), |message| bail!(message))
}
