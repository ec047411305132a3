//! A trained model as a self-contained directory: its weights, configuration, vocabulary and metadata.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use torna_model::{EOS, FIRST_WORD, Model, PAD};
use torna_tokenizer::Vocab;

use crate::model_metadata::ModelMetadata;
use crate::pretrained::import_model;

const _: () = assert!(
    PAD == torna_tokenizer::PAD
        && EOS == torna_tokenizer::EOS
        && FIRST_WORD == torna_tokenizer::UNK + 1
);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Translation,
    LanguageModeling,
}

pub struct ModelDirectory {
    pub model: Model,
    pub vocab: Vocab,
    /// `None` for a model from a release that recorded none.
    pub metadata: Option<ModelMetadata>,
}

impl ModelDirectory {
    /// Also converts a `transformers` directory. `field` names the model in messages.
    pub fn load(field: &str, path: &Path, task: Task) -> Result<Self> {
        if task == Task::Translation && Model::is_foreign(path) {
            return import_model(path, &Default::default());
        }
        let (model, vocab) = (Model::load(path)?, Vocab::load(path)?);
        let (expected, kind) = match task {
            Task::Translation => ("a translation model", "train"),
            Task::LanguageModeling => ("a language model", "train_lm"),
        };
        ensure!(
            model.config.is_language_model() == (task == Task::LanguageModeling),
            "`{field}` is not {expected}; create one with `{kind}`"
        );
        ensure!(
            model.config.vocab_size == vocab.len(),
            "in {}, tokenizer.json has {} ids but `vocab_size` in config.json is {}; restore the vocabulary that the model was trained with",
            path.display(),
            vocab.len(),
            model.config.vocab_size
        );
        Ok(Self { model, vocab, metadata: ModelMetadata::load(path)? })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        self.model.save(path)?;
        self.metadata.iter().try_for_each(|metadata| metadata.save(path))?;
        self.vocab.save(path)
    }
}

/// Whether two model directories contain identical weights. Reading stops at the first difference.
pub fn has_same_weights(first: &Path, second: &Path) -> Result<bool> {
    let open = |directory: &Path| File::open(directory.join("model.safetensors"));
    let read_bytes = |file| BufReader::new(file).bytes().map_while(Result::ok);
    Ok(read_bytes(open(first)?).eq(read_bytes(open(second)?)))
}
