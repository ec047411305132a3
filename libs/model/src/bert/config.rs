//! What a sentence-transformers model consists of, read from its list of modules.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const XLM_ROBERTA: &str = "xlm-roberta";

/// Finds one of the model's files, given its name within the model.
pub type Fetch<'a> = dyn FnMut(&str) -> Result<PathBuf> + 'a;

pub struct EncoderConfig {
    /// A `tokenizer.read_json`.
    pub tokenizer: PathBuf,
    /// The tokens that the model reads of a sentence, its two marks included.
    pub max_tokens: usize,
    pub lower_case: bool,
    pub(super) body: Body,
    pub(super) weights: PathBuf,
    pub(super) pooling: Pooling,
    pub(super) head: Vec<Head>,
}

#[derive(Clone, Deserialize)]
pub struct Body {
    pub hidden_size: usize,
    pub num_attention_heads: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub max_position_embeddings: usize,
    pub layer_norm_eps: f32,
    #[serde(default)]
    model_type: String,
}

impl Body {
    /// The rows before the first position. XLM-R counts from after its padding token's id.
    pub fn get_position_offset(&self) -> usize {
        if self.model_type == XLM_ROBERTA { 2 } else { 0 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    First,
    Mean,
    Max,
}

/// A module after the pooling.
pub enum Head {
    Dense { dense: Dense, weights: PathBuf, tanh: bool },
    Normalize,
}

#[derive(Deserialize)]
pub struct Dense {
    pub in_features: usize,
    pub out_features: usize,
    pub bias: bool,
    activation_function: String,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    fn fetch(&self, file: &str, fetch: &mut Fetch) -> Result<PathBuf> {
        fetch(format!("{}/{file}", self.path).trim_start_matches('/'))
    }
}

impl EncoderConfig {
    /// Fetches every file that decides the embeddings, and no other.
    pub fn read(fetch: &mut Fetch) -> Result<Self> {
        let modules: Vec<Module> = read_json(&fetch("modules.json")?)?;
        let classes: Vec<_> = modules.iter().map(|module| get_class_name(&module.class)).collect();
        ensure!(
            classes.starts_with(&["Transformer", "Pooling"]),
            "its modules are {classes:?}; torna needs a Transformer and then a Pooling"
        );
        let body = read_body(&modules[0].fetch("config.json", fetch)?)?;
        let settings: Value = read_json(&modules[0].fetch("sentence_bert_config.json", fetch)?)?;
        let limit = match settings["max_seq_length"].as_f64() {
            Some(limit) => Some(limit),
            None => read_json::<Value>(&modules[0].fetch("tokenizer_config.json", fetch)?)?["model_max_length"].as_f64(),
        };
        Ok(Self {
            max_tokens: limit
                .map_or(usize::MAX, |limit| limit as usize)
                .min(body.max_position_embeddings.saturating_sub(body.get_position_offset())),
            lower_case: settings["do_lower_case"] == true,
            pooling: read_pooling(&modules[1].fetch("config.json", fetch)?)?,
            head: modules[2..]
                .iter()
                .map(|module| read_head(module, fetch))
                .collect::<Result<_>>()?,
            tokenizer: modules[0].fetch("tokenizer.json", fetch)?,
            weights: modules[0].fetch("model.safetensors", fetch)?,
            body,
        })
    }
}

pub fn read_body(path: &Path) -> Result<Body> {
    let config: Value = read_json(path)?;
    for (key, supported) in [
        ("model_type", &["bert", XLM_ROBERTA][..]),
        ("hidden_act", &["gelu"]),
        ("position_embedding_type", &["absolute"]),
    ] {
        let actual = config[key].as_str().unwrap_or(supported[0]);
        ensure!(
            supported.contains(&actual),
            "its {key} is `{actual}`; torna runs only `{}`",
            supported.join("` and `")
        );
    }
    read_json(path)
}

fn read_pooling(path: &Path) -> Result<Pooling> {
    let config: serde_json::Map<String, Value> = read_json(path)?;
    // Older models set one flag for each mode; newer ones name theirs.
    let flags = config
        .iter()
        .filter(|(_, on)| **on == true)
        .filter_map(|(key, _)| key.strip_prefix("pooling_mode_"));
    let modes: Vec<_> = flags.chain(config.get("pooling_mode").and_then(Value::as_str)).collect();
    match modes[..] {
        ["cls" | "cls_token"] => Ok(Pooling::First),
        ["mean" | "mean_tokens"] => Ok(Pooling::Mean),
        ["max" | "max_tokens"] => Ok(Pooling::Max),
        _ => bail!("it pools by {modes:?}; torna pools by one of cls, mean and max"),
    }
}

fn read_head(module: &Module, fetch: &mut Fetch) -> Result<Head> {
    match get_class_name(&module.class) {
        "Normalize" => Ok(Head::Normalize),
        "Dense" => {
            let dense: Dense = read_json(&module.fetch("config.json", fetch)?)?;
            let tanh = match get_class_name(&dense.activation_function) {
                "Tanh" => true,
                "Identity" => false,
                other => bail!("its Dense module ends in {other}; torna runs Tanh and Identity"),
            };
            Ok(Head::Dense { dense, weights: module.fetch("model.safetensors", fetch)?, tanh })
        }
        other => bail!("it has a {other} module; after pooling, torna runs Dense and Normalize"),
    }
}

fn get_class_name(dotted: &str) -> &str {
    dotted.rsplit('.').next().unwrap_or(dotted)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parsed = std::fs::read(path)
        .map_err(anyhow::Error::from)
        .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    parsed.with_context(|| format!("cannot read {}", path.display()))
}
