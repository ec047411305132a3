//! The options that tell a published model its task, for a spec and for the command line.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_tokenizer::{Languages, Vocab};

#[derive(Clone, Default, Deserialize, JsonSchema, clap::Args)]
pub struct LanguageOptions {
    /// For a published model, its code for the source language, such as NLLB's `spa_Latn`. It replaces the code that the model has stored.
    #[arg(long, value_name = "CODE")]
    source_language: Option<String>,
    /// Likewise for the target language: NLLB's `arg_Latn`, M2M100's `ast`, mBART-50's `es_XX`, or `ast` for Marian's `>>ast<<` and MADLAD's `<2ast>`.
    #[arg(long, value_name = "CODE")]
    target_language: Option<String>,
    /// For a published model, a text to put before every source line, such as T5's `translate English to German: `.
    #[arg(long, value_name = "TEXT")]
    source_prefix: Option<String>,
}

impl LanguageOptions {
    pub fn to_languages(&self) -> Languages {
        let Self { source_language, target_language, source_prefix } = self.clone();
        Languages { source_language, target_language, source_prefix }
    }

    /// Replaces the settings of `vocab` by those that are set here.
    pub fn apply_to(&self, vocab: &mut Vocab) -> Result<()> {
        let languages = self.to_languages();
        if let Some(published) = vocab.as_published_mut() {
            return published.set_languages(&languages);
        }
        ensure!(
            languages == Languages::default(),
            "`source_language`, `target_language` and `source_prefix` are for models that descend from `pretrained`; for others, use `concat`'s `tags`"
        );
        Ok(())
    }
}
