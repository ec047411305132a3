//! The `pretrained` stage: a Hugging Face model, converted to a model like any other.

mod files;
mod languages;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use indexmap::IndexMap;
pub use languages::LanguageOptions;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_model::pretrained::{Checkpoint, Family, locate_weight_files};
use torna_stage::{
    Context, ExternalDependencies, OutputSchema, ResourceClass, SpecPath, Stage, Type,
    ValidationError,
};
use torna_tokenizer::Vocab;

use self::files::{PublishedFiles, find_in_directory};
use crate::model_directory::ModelDirectory;
use crate::model_source::{ModelSource, apply_to_source, get_default_revision};

/// The schema property that is true of a model that descends from `pretrained`.
pub(crate) const PRETRAINED_PROPERTY: &str = "pretrained";

/// Bring in a published model, to translate with or to fine-tune.
///
/// The families are Marian (OPUS-MT), M2M100 and NLLB, BART and mBART-50, and T5, mT5 and MADLAD. The key holds
/// the contents of the model's files. It reports the model's `revision` and `license`.
#[derive(Deserialize, JsonSchema)]
pub struct Pretrained {
    /// The model's name on Hugging Face, or a directory if it starts with `.` or `/`.
    model: SpecPath,
    /// The branch, tag or commit of a model on Hugging Face.
    #[serde(default = "get_default_revision")]
    #[schemars(extend("x-unkeyed" = true))]
    revision: String,
    #[serde(flatten)]
    languages: LanguageOptions,
    /// Codes that the model lacks, each with the code whose embedding it starts as: `{arg_Latn: spa_Latn}`.
    #[serde(default)]
    added_language_codes: IndexMap<String, String>,
}

impl Stage for Pretrained {
    const KIND: &str = "pretrained";
    const VERSION: u32 = 2;
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Heavy;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::directory(Type::Model).with_property(PRETRAINED_PROPERTY, true)
    }

    fn fetch_dependencies(&self) -> Result<()> {
        let files = apply_to_source(
            "model",
            &self.model,
            &self.revision,
            ModelSource::fetch_published_files,
        )?;
        // A wrong code is an error in the spec, so it is found before any work.
        let check_languages = || {
            let mut vocab = Vocab::import_published(&files.directory)?;
            add_language_codes(&mut vocab, &self.added_language_codes)?;
            self.languages.apply_to(&mut vocab)
        };
        check_languages()
            .map_err(|error| ValidationError::new("model", format!("{error:#}")).into())
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        for (name, path) in self.locate_files()?.paths {
            dependencies.add_file(&format!("model.{name}"), &path)?;
        }
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let files = self.locate_files()?;
        let mut directory = import_model(&files.directory, &self.added_language_codes)?;
        self.languages.apply_to(&mut directory.vocab)?;
        let license = files.read_license().unwrap_or("unknown".into());
        let revision = files.commit.map_or(String::new(), |commit| {
            cx.record_metric("revision", &commit);
            format!(" at {commit}")
        });
        cx.set_summary(format!("{}{revision}, licence {license}", self.model.written));
        cx.record_metric("license", license);
        cx.record_metric("parameters", directory.model.config.count_parameters());
        directory.save(&cx.get_output_path())
    }
}

impl Pretrained {
    fn locate_files(&self) -> Result<PublishedFiles> {
        apply_to_source("model", &self.model, &self.revision, ModelSource::locate_published_files)
    }
}

/// Adds each code to `vocab`, and returns the ids whose embeddings they start as.
fn add_language_codes(vocab: &mut Vocab, codes: &IndexMap<String, String>) -> Result<Vec<u32>> {
    let published = vocab.as_published_mut().expect("it was imported");
    codes.iter().map(|(code, original)| published.add_language_code(code, original)).collect()
}

/// Converts the `transformers` model in `directory`.
pub(crate) fn import_model(
    directory: &Path,
    added_language_codes: &IndexMap<String, String>,
) -> Result<ModelDirectory> {
    let import = || {
        let mut vocab = Vocab::import_published(directory)?;
        let config = vocab.as_published().expect("it was imported").get_config();
        let checkpoint =
            Checkpoint::open(&locate_weight_files(&mut find_in_directory(directory))?)?;
        let mut model = Family::detect(config)?.import_model(config, &checkpoint)?;
        for original_id in add_language_codes(&mut vocab, added_language_codes)? {
            model.append_token_copy(original_id);
        }
        anyhow::Ok(ModelDirectory { model, vocab, metadata: None })
    };
    import().with_context(|| format!("cannot use the model in {}", directory.display()))
}

/// Downloads the hub's model `name` unless it is cached, and returns its directory.
pub fn fetch_hub_model(name: &str, revision: &str) -> Result<PathBuf> {
    let model = SpecPath { written: name.into(), base: PathBuf::new() };
    let files =
        ModelSource::new(&model, revision).and_then(|source| source.fetch_published_files());
    Ok(files.with_context(|| format!("cannot use the model `{name}`"))?.directory)
}
