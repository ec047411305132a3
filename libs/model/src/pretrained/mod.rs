//! Models in the layout of Hugging Face `transformers`: each family's configuration and tensor names,
//! mapped to and from the one Transformer.

mod bart;
mod checkpoint;
mod t5;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
pub(crate) use checkpoint::RowSource;
pub use checkpoint::{Checkpoint, FindFile, locate_weight_files};
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ops::Activation;
use crate::parameters::ParameterSpec;
use crate::tensor_file::write_tensors;
use crate::{Config, Model, SpecialTokens};

/// A `model_type` of `transformers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Marian,
    #[serde(rename = "m2m_100")]
    M2m100,
    Bart,
    Mbart,
    T5,
    Mt5,
}

/// Where one of torna's parameters is in a checkpoint.
enum Location {
    /// The tensors that are concatenated along their first dimension.
    Parts(Vec<String>),
    /// One tensor, under any of the names that checkpoints use for it. It is written under the first.
    AnyOf(&'static [&'static str]),
    /// A table of positions whose first two rows are unused.
    OffsetTable(String),
    /// Fixed values, which checkpoints need not hold.
    Computed(Vec<f32>),
}

/// The rows before the first position in BART's tables.
const POSITION_OFFSET: usize = 2;
const OUTPUT_WEIGHT: &str = "lm_head.weight";

impl Family {
    /// The family of a model with this `config.json`.
    pub fn detect(json: &Value) -> Result<Self> {
        Self::deserialize(&json["model_type"]).ok().with_context(|| {
            format!(
                "its `model_type` is {}. The supported families are Marian (OPUS-MT), M2M100 and NLLB, BART and mBART-50, and T5, mT5 and MADLAD",
                json["model_type"]
            )
        })
    }

    pub fn is_t5(self) -> bool {
        matches!(self, Self::T5 | Self::Mt5)
    }

    /// The family whose stock class computes what a model that torna trained from scratch does.
    pub fn find_equivalent(config: &Config) -> Option<Self> {
        bart::is_m2m100(config).then_some(Self::M2m100)
    }

    fn locate_parameter(self, config: &Config, name: &str) -> Location {
        match name {
            "output.weight" => Location::AnyOf(&[OUTPUT_WEIGHT]),
            _ if self.is_t5() => t5::locate_parameter(config, name),
            _ => bart::locate_parameter(self, config, name),
        }
    }

    /// Converts a model. `json` is its `config.json`, overlaid with its `generation_config.json`.
    pub fn import_model(self, json: &Value, checkpoint: &Checkpoint) -> Result<Model> {
        let mut config = if self.is_t5() {
            t5::parse_config(self, json)?
        } else {
            bart::parse_config(self, json)?
        };
        let eos = json["eos_token_id"].get(0).unwrap_or(&json["eos_token_id"]).as_u64();
        let eos = eos.context("its config.json has no `eos_token_id`")? as u32;
        let pad = get_field_or(json, "pad_token_id", u32::MAX)?;
        let default_start = if self.is_t5() || self == Self::Marian { pad } else { eos };
        let decoder_start = get_field_or(json, "decoder_start_token_id", default_start)?;
        config.variant.special_tokens = SpecialTokens { decoder_start, eos, pad };
        if let Some(error) = config.find_error() {
            bail!("in its config.json, {error}");
        }
        let layer_count = config.size.encoder_layers.saturating_add(config.size.decoder_layers);
        ensure!(
            layer_count <= checkpoint.count_tensors(),
            "its config.json has more layers than its weights"
        );
        self.check_no_extra_layers(&config, checkpoint)?;

        let read =
            |config: &Config, spec: &ParameterSpec| self.read_parameter(config, spec, checkpoint);
        // Tied checkpoints may hold the table twice, and some untied ones claim to be tied.
        if checkpoint.contains(OUTPUT_WEIGHT) {
            let embedding = &config.list_specs()[0];
            config.variant.is_untied =
                checkpoint.read(OUTPUT_WEIGHT, &embedding.shape)? != read(&config, embedding)?;
        }
        let specs = config.list_specs();
        let weights = specs.par_iter().map(|spec| read(&config, spec)).collect::<Result<_>>()?;
        Ok(Model { config, weights })
    }

    fn check_no_extra_layers(self, config: &Config, checkpoint: &Checkpoint) -> Result<()> {
        for (stack, count) in
            [("encoder", config.size.encoder_layers), ("decoder", config.size.decoder_layers)]
        {
            let name = format!("{stack}.{count}.attention.query.weight");
            ensure!(
                !matches!(self.locate_parameter(config, &name), Location::Parts(names) if checkpoint.contains(&names[0])),
                "its weights have more {stack} layers than the {count} in its config.json"
            );
        }
        Ok(())
    }

    fn read_parameter(
        self,
        config: &Config,
        spec: &ParameterSpec,
        checkpoint: &Checkpoint,
    ) -> Result<Vec<f32>> {
        match self.locate_parameter(config, &spec.name) {
            Location::Parts(names) => checkpoint.read_parts(&names, spec),
            Location::AnyOf(names) => match names.iter().find(|name| checkpoint.contains(name)) {
                None if !spec.is_matrix() => Ok(vec![0.0; spec.shape[0]]),
                name => checkpoint.read(name.unwrap_or(&names[0]), &spec.shape),
            },
            Location::OffsetTable(name) => {
                let (table, width) = (checkpoint.read_any_shape(&name)?, spec.count_columns());
                let rows =
                    table.get(POSITION_OFFSET * width..(POSITION_OFFSET + spec.shape[0]) * width);
                Ok(rows.with_context(|| format!("`{name}` has too few rows"))?.into())
            }
            Location::Computed(values) => Ok(values),
        }
    }

    /// Writes `model.safetensors`, and returns the `config.json` that goes with it. `original` is that
    /// of the published model that `model` descends from.
    pub fn export_model(
        self,
        model: &Model,
        original: Option<Value>,
        directory: &Path,
    ) -> Result<Value> {
        let config = &model.config;
        let mut tables = Vec::new();
        let mut tensors = Vec::new();
        for (spec, values) in config.list_specs().iter().zip(&model.weights) {
            match self.locate_parameter(config, &spec.name) {
                Location::Parts(names) => {
                    let (shape, parts) = (
                        get_part_shape(spec, names.len()),
                        values.chunks(values.len() / names.len()),
                    );
                    tensors.extend(
                        names
                            .into_iter()
                            .zip(parts)
                            .map(|(name, part)| (name, shape.clone(), part)),
                    );
                }
                Location::AnyOf(names) => {
                    let shape = vec![values.len() / spec.count_columns(), spec.count_columns()];
                    tensors.push((names[0].into(), shape, values));
                }
                Location::OffsetTable(name) => {
                    let shape = vec![POSITION_OFFSET + spec.shape[0], spec.shape[1]];
                    tables.push((
                        name,
                        shape,
                        [&vec![0.0; POSITION_OFFSET * spec.shape[1]], &values[..]].concat(),
                    ));
                }
                Location::Computed(_) => {}
            }
        }
        let tables =
            tables.iter().map(|(name, shape, values)| (name.clone(), shape.clone(), &values[..]));
        let metadata = Some(("format", "pt".into()));
        write_tensors(
            &directory.join("model.safetensors"),
            tensors.into_iter().chain(tables),
            metadata,
        )?;

        let mut json = original.unwrap_or_else(|| bart::describe_m2m100(config));
        json["vocab_size"] = config.vocab_size.into();
        json["tie_word_embeddings"] = (!config.variant.is_untied).into();
        for key in ["dtype", "torch_dtype"] {
            json[key] = "float32".into();
        }
        match self {
            Self::Marian => json["decoder_vocab_size"] = config.vocab_size.into(),
            Self::Bart | Self::Mbart => {
                json["max_position_embeddings"] = (config.variant.max_tokens + 1).into()
            }
            // `transformers` infers this from `tie_word_embeddings`, unless it is given.
            Self::T5 => json["scale_decoder_outputs"] = config.variant.scales_output.into(),
            Self::M2m100 | Self::Mt5 => {}
        }
        Ok(json)
    }
}

fn get_part_shape(spec: &ParameterSpec, part_count: usize) -> Vec<usize> {
    [&[spec.shape[0] / part_count], &spec.shape[1..]].concat()
}

/// Splits `decoder.3.attention.query.weight` into `decoder`, `3`, `attention.query` and `weight`.
fn split_layer_name(name: &str) -> [&str; 4] {
    let split = || {
        let (stack, rest) = name.split_once('.')?;
        let (index, rest) = rest.split_once('.')?;
        let (part, kind) = rest.rsplit_once('.')?;
        Some([stack, index, part, kind])
    };
    split().expect("the caller handled the parameters outside the layers")
}

fn get_field<T: DeserializeOwned>(json: &Value, key: &str) -> Result<T> {
    T::deserialize(&json[key]).with_context(|| format!("its config.json has no valid `{key}`"))
}

fn get_field_or<T: DeserializeOwned>(json: &Value, key: &str, default: T) -> Result<T> {
    if json[key].is_null() { Ok(default) } else { get_field(json, key) }
}

fn parse_activation(name: &str) -> Result<Activation> {
    Ok(match name {
        "relu" => Activation::Relu,
        "gelu" => Activation::Gelu,
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Activation::GeluTanh,
        "swish" | "silu" => Activation::Swish,
        _ => bail!("its activation is `{name}`; torna has relu, gelu, gelu_new and swish"),
    })
}
