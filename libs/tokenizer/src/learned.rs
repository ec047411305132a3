//! The vocabularies that torna learns: SentencePiece-style BPE with byte fallback, on the `tokenizers`
//! library. This file encodes, decodes and stores one; `trainer` learns its pieces.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Map, Value, json};
use tokenizers::{EncodeOptions, Tokenizer};

use crate::{describe_added_token, trainer, word_counts};

/// The id of `<s>`.
pub const BOS: u32 = 0;
/// The id of `<pad>`.
pub const PAD: u32 = 1;
/// The id of `</s>`.
pub const EOS: u32 = 2;
/// The id of `<unk>`, which `encode` never returns.
pub const UNK: u32 = 3;

const SPECIAL_TOKENS: [&str; 4] = ["<s>", "<pad>", "</s>", "<unk>"];
/// The special tokens and one piece for each byte come first in every vocabulary.
const RESERVED_COUNT: usize = SPECIAL_TOKENS.len() + 256;
/// The smallest valid size: the reserved pieces and the space.
pub const MIN_SIZE: usize = RESERVED_COUNT + 1;
/// The one file of a stored vocabulary.
pub const FILE_NAME: &str = "tokenizer.json";

/// A BPE vocabulary in which no text is unknown. `decode(encode(line))` is `line` itself if the
/// vocabulary preserves spelling, and otherwise `line` in NFC.
///
/// A word's first piece holds the space itself rather than SentencePiece's `▁`, and special tokens
/// and tags are never matched in text, so a literal `▁` or `<s>` needs no escaping.
pub struct LearnedVocab {
    pub json: String,
    tokenizer: Tokenizer,
    pub pieces: Vec<String>,
    /// Their ids follow those of `pieces`.
    pub tags: Vec<String>,
    pub preserves_spelling: bool,
}

impl LearnedVocab {
    /// Learns a vocabulary of `size` pieces in total, or fewer if the text has too few repeated pairs.
    /// Only the counts of distinct words are kept in memory.
    pub fn train(lines: impl IntoIterator<Item = impl AsRef<str>>, size: usize) -> Result<Self> {
        ensure!(
            size >= MIN_SIZE,
            "`size` ({size}) must be at least {MIN_SIZE}, since {RESERVED_COUNT} pieces are reserved for bytes and special tokens"
        );
        let (word_counts, preserves_spelling) = word_counts::count_words(lines);
        let model = trainer::train_bpe(&word_counts, size - RESERVED_COUNT)?;
        let ids: Map<String, Value> = list_reserved_pieces()
            .chain(model.vocab.into_iter().map(|(piece, _)| piece))
            .enumerate()
            .map(|(id, piece)| (piece, id.into()))
            .collect();
        let nfc = (!preserves_spelling).then(|| json!({"type": "NFC"}));
        let normalizers: Vec<_> =
            nfc.into_iter().chain([json!({"type": "Prepend", "prepend": " "})]).collect();
        Self::from_config(&json!({
            "version": "1.0",
            "truncation": null,
            "padding": null,
            "added_tokens": [],
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer":
                {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithNext", "invert": false},
            "post_processor": null,
            "decoder": {"type": "Sequence", "decoders": [
                {"type": "ByteFallback"},
                {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ]},
            "model": {
                "type": "BPE",
                "dropout": null,
                "unk_token": SPECIAL_TOKENS[UNK as usize],
                "continuing_subword_prefix": null,
                "end_of_word_suffix": null,
                "fuse_unk": false,
                "byte_fallback": true,
                "ignore_merges": false,
                "vocab": ids,
                "merges": model.merges,
            },
        }))
    }

    /// Replaces the tags, which are stored as `added_tokens`.
    pub fn with_tags(&self, tags: &[String]) -> Result<Self> {
        let mut config: Value = serde_json::from_str(&self.json)?;
        let tags = tags.iter().zip(self.pieces.len() as u32..);
        config["added_tokens"] = tags.map(|(tag, id)| describe_added_token(tag, id)).collect();
        Self::from_config(&config)
    }

    fn from_config(config: &Value) -> Result<Self> {
        Self::from_json(serde_json::to_string_pretty(config)? + "\n")
    }

    pub fn from_json(json: String) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Header {
            added_tokens: Vec<AddedToken>,
            normalizer: Value,
        }
        #[derive(serde::Deserialize)]
        struct AddedToken {
            content: String,
        }
        let Header { added_tokens, normalizer } = serde_json::from_str(&json)?;
        // The library would match a tag anywhere in a line, so it is loaded without them.
        let tokenizer = if added_tokens.is_empty() {
            tokenizers::from_str(&json)
        } else {
            let mut config: Value = serde_json::from_str(&json)?;
            config["added_tokens"] = json!([]);
            tokenizers::from_str(config.to_string().as_str())
        };
        let tokenizer = tokenizer.map_err(|error| anyhow!(error))?;
        let pieces: Vec<String> = (0..).map_while(|id| tokenizer.id_to_token(id)).collect();
        ensure!(
            pieces.iter().take(RESERVED_COUNT).cloned().eq(list_reserved_pieces()),
            "it does not start with torna's special tokens and byte pieces; create it with a `vocab` stage"
        );
        Ok(Self {
            json,
            tokenizer,
            pieces,
            tags: added_tokens.into_iter().map(|token| token.content).collect(),
            preserves_spelling: normalizer["normalizers"][0]["type"] != "NFC",
        })
    }

    /// For each piece, the two that were merged into it.
    pub fn list_merges(&self) -> Result<Vec<Option<[u32; 2]>>> {
        let mut config: Value = serde_json::from_str(&self.json)?;
        let pairs: Vec<[String; 2]> = serde_json::from_value(config["model"]["merges"].take())?;
        let ids: HashMap<_, _> = self.pieces.iter().zip(0..).collect();
        let mut merges = vec![None; self.pieces.len()];
        for [left, right] in &pairs {
            if let [Some(&merged), Some(&left), Some(&right)] =
                [&format!("{left}{right}"), left, right].map(|piece| ids.get(piece))
            {
                merges[merged as usize].get_or_insert([left, right]);
            }
        }
        Ok(merges)
    }

    pub fn encode(&self, line: &str) -> Vec<u32> {
        let mut tokens = Vec::new();
        self.tokenizer
            .encode_into(line, &EncodeOptions::no_specials(), &mut tokens)
            .expect("byte fallback encodes any text");
        tokens.into_iter().map(u32::from).collect()
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let mut bytes = Vec::new();
        for id in ids.iter().map(|&id| id as usize) {
            if (SPECIAL_TOKENS.len()..RESERVED_COUNT).contains(&id) {
                bytes.push((id - SPECIAL_TOKENS.len()) as u8);
            } else if (RESERVED_COUNT..self.pieces.len()).contains(&id) {
                bytes.extend_from_slice(self.pieces[id].as_bytes());
            }
        }
        String::from_utf8_lossy(bytes.strip_prefix(b" ").unwrap_or(&bytes)).into_owned()
    }

    /// Writes the files from which `transformers` loads a tokeniser that ends each line with EOS.
    pub fn export_files(&self, directory: &Path) -> Result<()> {
        let [bos, pad, eos, unk] = SPECIAL_TOKENS;
        let mut tokenizer: Value = serde_json::from_str(&self.json)?;
        let single = json!([{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": eos, "type_id": 0}}]);
        tokenizer["post_processor"] = json!({
            "type": "TemplateProcessing",
            "single": single,
            "pair": [single[0], {"Sequence": {"id": "B", "type_id": 0}}, single[1]],
            "special_tokens": {eos: {"id": eos, "ids": [EOS], "tokens": [eos]}},
        });
        let config = json!({
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": false,
            "bos_token": bos, "pad_token": pad, "eos_token": eos, "unk_token": unk,
        });
        fs::write(directory.join(FILE_NAME), format!("{tokenizer:#}\n"))?;
        Ok(fs::write(directory.join("tokenizer_config.json"), format!("{config:#}\n"))?)
    }
}

fn list_reserved_pieces() -> impl Iterator<Item = String> {
    let bytes = (0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>"));
    SPECIAL_TOKENS.into_iter().map(String::from).chain(bytes)
}
