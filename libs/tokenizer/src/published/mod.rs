//! The vocabulary of a published model: its own files, unchanged, and what torna adds to them.

mod codec;
mod export;
mod languages;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::codec::Codec;
use self::languages::{CodeStyle, find_code};
use crate::Side;

const FORMAT_VERSION: u32 = 1;
pub const SETTINGS_FILE: &str = "published.json";
const FILES_DIRECTORY: &str = "published";

/// What `clean_up_tokenization_spaces` makes `transformers` remove the spaces from, in its order.
const CLEANED_SPACES: [&str; 10] =
    [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

/// The files of a `transformers` model that may describe it or its tokeniser.
pub const PUBLISHED_FILE_NAMES: [&str; 11] = [
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "source.spm",
    "target.spm",
    "spiece.model",
    "sentencepiece.bpe.model",
];

/// The contents of those of [`PUBLISHED_FILE_NAMES`] that a model has.
pub type Files = BTreeMap<String, Vec<u8>>;

/// What a published model is told about its task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Languages {
    pub source_language: Option<String>,
    pub target_language: Option<String>,
    pub source_prefix: Option<String>,
}

impl Languages {
    pub fn swap_sides(self) -> Self {
        Self {
            source_language: self.target_language,
            target_language: self.source_language,
            ..self
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Settings {
    version: u32,
    #[serde(flatten)]
    languages: Languages,
    /// Their ids follow the model's own, and those of the tags follow theirs.
    added_language_codes: Vec<String>,
    tags: Vec<String>,
    /// Whether output loses [`CLEANED_SPACES`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cleans_spaces: bool,
}

pub struct PublishedVocab {
    files: Files,
    settings: Settings,
    /// Its `config.json`, overlaid with its `generation_config.json`.
    config: Value,
    codec: Codec,
    /// One for each id before the tags. The rows that a model has beyond its tokeniser's have empty ones.
    pub(crate) pieces: Vec<String>,
    /// The ids from this one on are unknown to the published tokeniser.
    tokenizer_size: usize,
    style: Option<CodeStyle>,
    codes: BTreeMap<String, u32>,
    pub(crate) unknown_id: Option<u32>,
}

/// The JSON in the file `name`, or null if there is no such file.
fn parse_json(files: &Files, name: &str) -> Result<Value> {
    let parsed = files.get(name).map(|bytes| serde_json::from_slice(bytes)).transpose();
    Ok(parsed.with_context(|| format!("cannot read its {name}"))?.unwrap_or_default())
}

/// Reads those of [`PUBLISHED_FILE_NAMES`] that `directory` has.
pub fn read_published_files(directory: &Path) -> Result<Files> {
    let present = PUBLISHED_FILE_NAMES.into_iter().filter(|name| directory.join(name).is_file());
    present.map(|name| Ok((name.into(), fs::read(directory.join(name))?))).collect()
}

impl PublishedVocab {
    pub(crate) fn new(files: Files) -> Result<Self> {
        let mut config = parse_json(&files, "config.json")?;
        ensure!(config.is_object(), "it has no config.json");
        for (key, value) in
            parse_json(&files, "generation_config.json")?.as_object().into_iter().flatten()
        {
            if !value.is_null() {
                config[key] = value.clone();
            }
        }
        let tokenizer_config = parse_json(&files, "tokenizer_config.json")?;
        let class = &tokenizer_config["tokenizer_class"];
        ensure!(
            !class.as_str().is_some_and(|class| class.starts_with("MBartTokenizer")),
            "it is the first mBART, which puts its language code last; use mBART-50"
        );
        let (codec, mut pieces) = Codec::load(&files)?;
        let vocab_size =
            config["vocab_size"].as_u64().context("its config.json has no `vocab_size`")? as usize;
        // BART's tokeniser has a mask token that some of its models lack.
        let tokenizer_size = pieces.len().min(vocab_size);
        ensure!(
            pieces.len() <= vocab_size + 1 && vocab_size <= 2 * pieces.len() + 1024,
            "its tokeniser has {} ids, but `vocab_size` in its config.json is {vocab_size}",
            pieces.len()
        );
        pieces.resize(vocab_size, String::new());

        let style = CodeStyle::from_model_type(config["model_type"].as_str().unwrap_or_default());
        let parse_code = |(piece, id): (&String, u32)| Some((style?.parse_code(piece)?.into(), id));
        let codes = pieces.iter().zip(0..).filter_map(parse_code).collect();
        let unknown_id = pieces.iter().position(|piece| piece == "<unk>").map(|id| id as u32);
        // `transformers` ignores the setting for a BPE tokenizer.json, which BART and NLLB have.
        let is_bpe = config["model_type"] == "bart"
            || config["model_type"] == "m2m_100" && !files.contains_key("vocab.json");
        let settings = Settings {
            cleans_spaces: tokenizer_config["clean_up_tokenization_spaces"] == true && !is_bpe,
            version: FORMAT_VERSION,
            languages: Languages::default(),
            added_language_codes: Vec::new(),
            tags: Vec::new(),
        };
        Ok(Self {
            files,
            settings,
            config,
            codec,
            pieces,
            tokenizer_size,
            style,
            codes,
            unknown_id,
        })
    }

    /// The vocabulary in a model directory, and its tags.
    pub(crate) fn load(directory: &Path) -> Result<(Self, Vec<String>)> {
        let settings: Settings = serde_json::from_slice(&fs::read(directory.join(SETTINGS_FILE))?)?;
        ensure!(
            settings.version == FORMAT_VERSION,
            "it has format {}; upgrade torna",
            settings.version
        );
        let mut vocab = Self::new(read_published_files(&directory.join(FILES_DIRECTORY))?)?;
        settings.added_language_codes.iter().for_each(|code| vocab.append_code(code));
        vocab.settings.languages = settings.languages;
        vocab.settings.cleans_spaces = settings.cleans_spaces;
        Ok((vocab, settings.tags))
    }

    pub(crate) fn save(&self, tags: &[String], directory: &Path) -> Result<()> {
        let settings = Settings { tags: tags.into(), ..self.settings.clone() };
        fs::write(directory.join(SETTINGS_FILE), serde_json::to_string_pretty(&settings)? + "\n")?;
        let directory = directory.join(FILES_DIRECTORY);
        fs::create_dir_all(&directory)?;
        Ok(self
            .files
            .iter()
            .try_for_each(|(name, bytes)| fs::write(directory.join(name), bytes))?)
    }

    /// Its `config.json`, overlaid with its `generation_config.json`.
    pub fn get_config(&self) -> &Value {
        &self.config
    }

    /// Its `config.json` as it was published.
    pub fn parse_original_config(&self) -> Result<Value> {
        parse_json(&self.files, "config.json")
    }

    /// Gives `code` the next id, and returns the id of `original`, whose embedding it should start as.
    pub fn add_language_code(&mut self, code: &str, original: &str) -> Result<u32> {
        ensure!(
            !self.codes.contains_key(code),
            "`added_language_codes` has `{code}`, which the model already has"
        );
        let original_id =
            find_code(&self.codes, &format!("added_language_codes.{code}"), original)?;
        self.append_code(code);
        Ok(original_id)
    }

    fn append_code(&mut self, code: &str) {
        // The new piece is spelt as the model's own codes are.
        let example = self.codes.iter().next();
        let piece = example
            .map_or(code.into(), |(known, &id)| self.pieces[id as usize].replacen(known, code, 1));
        self.codes.insert(code.into(), self.pieces.len() as u32);
        self.pieces.push(piece);
        self.settings.added_language_codes.push(code.into());
    }

    /// Replaces the settings that `overrides` has.
    pub fn set_languages(&mut self, overrides: &Languages) -> Result<()> {
        self.settings.languages = self.resolve_languages(overrides)?;
        Ok(())
    }

    /// The stored settings, with those that `overrides` has in their place.
    pub fn resolve_languages(&self, overrides: &Languages) -> Result<Languages> {
        let Languages { source_language, target_language, source_prefix } = overrides.clone();
        if let Some(code) =
            source_language.as_ref().filter(|_| self.style == Some(CodeStyle::EachSide))
        {
            find_code(&self.codes, "source_language", code)?;
        }
        // A Marian model of one direction has no codes, and its languages are only labels.
        let has_one_direction = self.style == Some(CodeStyle::TargetToken) && self.codes.is_empty();
        if let Some(code) = target_language.as_ref().filter(|_| !has_one_direction) {
            find_code(&self.codes, "target_language", code)?;
        }
        let stored = self.settings.languages.clone();
        Ok(Languages {
            source_language: source_language.or(stored.source_language),
            target_language: target_language.or(stored.target_language),
            source_prefix: source_prefix.or(stored.source_prefix),
        })
    }

    /// Keeps the spaces that the model writes before punctuation, which once it is tuned are its training text's.
    pub fn disable_space_cleanup(&mut self) {
        self.settings.cleans_spaces = false;
    }

    pub fn swap_languages(&mut self) -> Result<()> {
        let swapped = std::mem::take(&mut self.settings.languages).swap_sides();
        self.set_languages(&swapped)
    }

    pub fn get_languages(&self) -> &Languages {
        &self.settings.languages
    }

    /// Fails if the model needs a language that `languages` lacks.
    pub fn check_languages(&self, languages: &Languages) -> Result<()> {
        let Languages { source_language, target_language, .. } = languages;
        let Some(example) = self.codes.keys().next() else { return Ok(()) };
        let needs_source = self.style == Some(CodeStyle::EachSide) && source_language.is_none();
        let field = if needs_source { "source_language" } else { "target_language" };
        ensure!(
            !needs_source && target_language.is_some(),
            "the model knows {} languages, so it needs `{field}`, such as `{example}`",
            self.codes.len()
        );
        Ok(())
    }

    fn get_code_id(&self, code: &Option<String>) -> Option<u32> {
        self.codes.get(code.as_ref()?).copied()
    }

    fn get_id(&self, key: &str) -> Option<u32> {
        self.config[key]
            .as_u64()
            .map(|id| id as u32)
            .filter(|&id| (id as usize) < self.pieces.len())
    }

    /// The ids that start every output.
    pub fn get_forced_prefix(&self, languages: &Languages) -> Vec<u32> {
        let code = self.get_code_id(&languages.target_language);
        let code = code.filter(|_| self.style == Some(CodeStyle::EachSide));
        code.or(self.get_id("forced_bos_token_id")).into_iter().collect()
    }

    /// The ids that the model's generation settings ban.
    pub fn list_suppressed_ids(&self) -> Vec<u32> {
        let list = |key: &str| self.config[key].as_array().into_iter().flatten();
        let single_words =
            list("bad_words_ids").filter(|word| word.get(1).is_none()).map(|word| &word[0]);
        let ids = single_words.chain(list("suppress_tokens")).filter_map(Value::as_u64);
        ids.filter(|&id| (id as usize) < self.pieces.len()).map(|id| id as u32).collect()
    }

    /// The ids of a text alone.
    pub(crate) fn encode_text(&self, text: &str, side: Side) -> Vec<u32> {
        let mut ids = self.codec.encode(text, side);
        for id in ids.iter_mut().filter(|id| **id as usize >= self.tokenizer_size) {
            *id = self.unknown_id.unwrap_or_default();
        }
        ids
    }

    /// The ids of a line as the model reads or writes it, without EOS.
    pub fn encode_line(&self, line: &str, side: Side, languages: &Languages) -> Vec<u32> {
        if side == Side::Target {
            return [self.get_forced_prefix(languages), self.encode_text(line, side)].concat();
        }
        let Languages { source_language, target_language, source_prefix } = languages;
        let mut text = format!("{}{line}", source_prefix.as_deref().unwrap_or_default());
        let first_id = match (self.style, self.get_code_id(target_language)) {
            (None, _) => self.get_id("bos_token_id"),
            (Some(CodeStyle::EachSide), _) => self.get_code_id(source_language),
            (Some(CodeStyle::TargetText), Some(id)) if (id as usize) < self.tokenizer_size => {
                text = format!("{} {text}", self.pieces[id as usize]);
                None
            }
            (_, target_id) => target_id,
        };
        first_id.into_iter().chain(self.encode_text(&text, side)).collect()
    }

    pub(crate) fn decode(&self, ids: &[u32]) -> String {
        let is_text = |&id: &u32| {
            let piece = self.pieces[..self.tokenizer_size]
                .get(id as usize)
                .filter(|piece| !piece.is_empty());
            piece.is_some_and(|piece| {
                self.style != Some(CodeStyle::EachSide)
                    || CodeStyle::EachSide.parse_code(piece).is_none()
            })
        };
        let text = self
            .codec
            .decode(&ids.iter().copied().filter(is_text).collect::<Vec<_>>(), &self.pieces);
        let patterns = CLEANED_SPACES.iter().filter(|_| self.settings.cleans_spaces);
        patterns.fold(text, |text, pattern| text.replace(pattern, pattern.trim()))
    }
}

impl PartialEq for PublishedVocab {
    fn eq(&self, other: &Self) -> bool {
        (&self.pieces, &self.settings) == (&other.pieces, &other.settings)
    }
}
