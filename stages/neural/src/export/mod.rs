//! The `export` stage: a model as a directory that another tool loads.

mod ctranslate2;
mod transformers;

use std::path::Path;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use torna_model::Config;
use torna_model::ctranslate2::find_export_error;
use torna_stage::{
    Context, Input, OutputSchema, ResourceClass, Stage, Type, ValidationError, artifact,
};

use crate::model_directory::{ModelDirectory, Task};
use crate::training::CONFIG_PROPERTY;

/// Write a model for another tool.
///
/// The result is a directory with the weights in fp32, the tokeniser, and the model's start, forced and banned tokens.
#[derive(Deserialize, JsonSchema)]
pub struct Export {
    /// A translation model.
    model: Input<artifact::Model>,
    /// The tool that will load it.
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    /// For `AutoModelForSeq2SeqLM.from_pretrained`. A model that no stock class matches needs `trust_remote_code=True`.
    Transformers,
    /// For `ctranslate2.Translator`. It has no layer for `positions: aligned`.
    Ctranslate2,
}

impl Export {
    fn find_error(&self, config: &Config) -> Option<&'static str> {
        find_export_error(config).filter(|_| self.format == Format::Ctranslate2)
    }
}

impl Stage for Export {
    const KIND: &str = "export";
    const VERSION: u32 = 1;
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Heavy;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::directory(Type::Untyped)
    }

    fn validate(&self) -> Result<(), ValidationError> {
        let config = self.model.get_schema().get_property(CONFIG_PROPERTY);
        config.and_then(|config| self.find_error(&config)).map_or(Ok(()), |message| {
            Err(ValidationError::new("format", message)
                .with_help("export to `transformers`, or train with `positions: rotary`"))
        })
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let source = ModelDirectory::load("model", self.model.get_path(), Task::Translation)?;
        if let Some(message) = self.find_error(&source.model.config) {
            bail!("{message}; export to `transformers`");
        }
        let output_directory = cx.get_output_path();
        source.vocab.export_files(&output_directory)?;
        let lacks_extra_spaces =
            source.metadata.as_ref().is_some_and(|metadata| !metadata.source.has_extra_spaces);
        if lacks_extra_spaces && source.vocab.as_published().is_none() {
            add_space_normalizer(&output_directory)?;
        }
        match self.format {
            Format::Transformers => transformers::write_directory(&source, &output_directory),
            Format::Ctranslate2 => ctranslate2::write_directory(&source, &output_directory),
        }
    }
}

/// Makes the exported tokeniser remove leading, trailing and repeated spaces, as `InputNormalizer` does.
fn add_space_normalizer(directory: &Path) -> Result<()> {
    const FILE_NAME: &str = "tokenizer.json";
    let mut tokenizer: Value = serde_json::from_slice(&std::fs::read(directory.join(FILE_NAME))?)?;
    let replace =
        json!({"type": "Replace", "pattern": {"Regex": "^ +| +$| +(?= )"}, "content": ""});
    let normalizers = [replace, tokenizer["normalizer"].take()];
    tokenizer["normalizer"] = json!({"type": "Sequence", "normalizers": normalizers});
    write_json(directory, FILE_NAME, &tokenizer)
}

/// The ids that search never emits, tags included.
fn list_suppressed_ids(source: &ModelDirectory) -> Vec<u32> {
    let generation = crate::decoding::create_generation_config(&source.vocab);
    generation.suppressed_ids.into_iter().chain(source.vocab.get_tag_ids()).collect()
}

fn write_json(directory: &Path, name: &str, json: &Value) -> Result<()> {
    Ok(std::fs::write(directory.join(name), format!("{json:#}\n"))?)
}
