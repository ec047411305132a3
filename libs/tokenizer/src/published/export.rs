//! Writes a published tokeniser's files again, with what torna added, for `transformers` to load.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{CodeStyle, PublishedVocab, parse_json};
use crate::describe_added_token;

impl PublishedVocab {
    /// `names` has a distinct name for every id, tags included.
    pub(crate) fn export_files(&self, names: &[String], directory: &Path) -> Result<()> {
        let is_tokenizer_file =
            |name: &str| !["config.json", "generation_config.json"].contains(&name);
        for (name, bytes) in self.files.iter().filter(|(name, _)| is_tokenizer_file(name)) {
            fs::write(directory.join(name), bytes)?;
        }
        let mut config = parse_json(&self.files, "tokenizer_config.json")?;
        if let Some(flag) = config.get_mut("clean_up_tokenization_spaces") {
            *flag = json!(self.settings.cleans_spaces);
        }
        let languages = &self.settings.languages;
        if self.style == Some(CodeStyle::EachSide) {
            // Tokenisers that keep a fixed list of codes refuse to load with another.
            let can_name = |code: &&String| {
                self.files.contains_key("tokenizer.json")
                    || !self.settings.added_language_codes.contains(code)
            };
            for (key, code) in
                [("src_lang", &languages.source_language), ("tgt_lang", &languages.target_language)]
            {
                if let Some(code) = code.as_ref().filter(can_name) {
                    config[key] = json!(code);
                }
            }
        }

        // Ids are assigned in order, so the model's unused rows before a new token need tokens too.
        if Some(names.len() as u64) != self.config["vocab_size"].as_u64() {
            let mut tokenizer = parse_json(&self.files, "tokenizer.json")?;
            let mut tokens = tokenizer["added_tokens"].as_array().cloned().unwrap_or_default();
            let new_names = names.iter().enumerate().skip(self.tokenizer_size);
            tokens.extend(new_names.map(|(id, name)| describe_added_token(name, id as u32)));
            // `added_tokens_decoder` replaces the list in tokenizer.json, so it needs all of them.
            for mut token in tokens.iter().cloned() {
                let id = token.as_object_mut().and_then(|fields| fields.remove("id"));
                config["added_tokens_decoder"][id.unwrap_or_default().to_string()] = token;
            }
            if self.files.contains_key("tokenizer.json") {
                tokenizer["added_tokens"] = tokens.into();
                fs::write(directory.join("tokenizer.json"), tokenizer.to_string())?;
            }
        }
        if config.is_object() {
            fs::write(directory.join("tokenizer_config.json"), format!("{config:#}\n"))?;
        }
        Ok(())
    }
}
