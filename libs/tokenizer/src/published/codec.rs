//! Text to ids and back, as `transformers` does it, from either kind of file that models ship.

use anyhow::{Context, Result, anyhow, bail};
use foldhash::HashMap;
use serde_json::Value;
use tokenizers::{DecodeOptions, EncodeOptions, Override, Tokenizer};
use torna_sentencepiece::SentencePiece;

use super::{Files, Side, parse_json};

const UNKNOWN_PIECE: &str = "<unk>";
/// fairseq's first ids. They take the place of SentencePiece's first three, which shifts the rest by one.
const FAIRSEQ_PIECES: [&str; 4] = ["<s>", "<pad>", "</s>", UNKNOWN_PIECE];

pub enum Codec {
    Json(Box<Tokenizer>),
    /// A model for each side, or one for both.
    SentencePiece {
        models: Vec<SentencePiece>,
        ids: HashMap<String, u32>,
    },
}

impl Codec {
    /// The codec, and its pieces in id order.
    pub fn load(files: &Files) -> Result<(Self, Vec<String>)> {
        let load_model = |name: &str| {
            let bytes = files.get(name).with_context(|| format!("it has no {name}"))?;
            SentencePiece::parse(bytes).with_context(|| format!("cannot read its {name}"))
        };
        let has = |name: &str| files.contains_key(name);
        let (models, mut pieces) = if has("source.spm") {
            (vec![load_model("source.spm")?, load_model("target.spm")?], read_pieces(files)?)
        } else if has("sentencepiece.bpe.model") && has("vocab.json") {
            (vec![load_model("sentencepiece.bpe.model")?], read_pieces(files)?)
        } else if let Some(bytes) = files.get("tokenizer.json") {
            let tokenizer = tokenizers::from_bytes(bytes)
                .map_err(|error| anyhow!("cannot read its tokenizer.json: {error}"))?;
            let pieces = order_pieces(tokenizer.get_vocab(true))?;
            return Ok((Self::Json(tokenizer.into()), pieces));
        } else if has("spiece.model") {
            let model = load_model("spiece.model")?;
            let pieces = model.get_pieces().to_vec();
            (vec![model], pieces)
        } else if has("sentencepiece.bpe.model") {
            let model = load_model("sentencepiece.bpe.model")?;
            let ordinary = model.get_pieces().iter().skip(FAIRSEQ_PIECES.len() - 1).cloned();
            let pieces = FAIRSEQ_PIECES.map(String::from).into_iter().chain(ordinary).collect();
            (vec![model], pieces)
        } else {
            bail!("it has no tokenizer.json and no SentencePiece model");
        };
        for token in list_extra_tokens(files)? {
            if !pieces.contains(&token) {
                pieces.push(token);
            }
        }
        let ids: HashMap<_, _> = pieces.iter().cloned().zip(0..).collect();
        ids.get(UNKNOWN_PIECE).context("its vocabulary has no <unk>")?;
        Ok((Self::SentencePiece { models, ids }, pieces))
    }

    /// The ids of `text`, with no special token added.
    pub fn encode(&self, text: &str, side: Side) -> Vec<u32> {
        match self {
            Self::Json(tokenizer) => {
                let (mut options, mut tokens) = (EncodeOptions::no_specials(), Vec::new());
                (options.padding, options.truncation) = (Override::Off, Override::Off);
                tokenizer
                    .encode_into(text, &options, &mut tokens)
                    .expect("the vocabulary has <unk> or bytes");
                tokens.into_iter().map(u32::from).collect()
            }
            Self::SentencePiece { models, ids } => {
                let pieces = models[side as usize % models.len()].tokenize_line(text);
                pieces
                    .split(' ')
                    .skip(1)
                    .map(|piece| *ids.get(piece).unwrap_or(&ids[UNKNOWN_PIECE]))
                    .collect()
            }
        }
    }

    /// The text of `ids`, which are indices of `pieces`, without special tokens.
    pub fn decode(&self, ids: &[u32], pieces: &[String]) -> String {
        if let Self::Json(tokenizer) = self {
            return tokenizer
                .decode(ids, &DecodeOptions::default())
                .expect("the ids are in the vocabulary");
        }
        let mut bytes = Vec::new();
        for piece in ids.iter().map(|&id| pieces[id as usize].as_str()) {
            let digits = piece.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
            match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
                Some(byte) => bytes.push(byte),
                None if FAIRSEQ_PIECES.contains(&piece) => {}
                None => bytes.extend(piece.bytes()),
            }
        }
        String::from_utf8_lossy(&bytes).replace('▁', " ").trim_matches(' ').into()
    }
}

fn read_pieces(files: &Files) -> Result<Vec<String>> {
    let ids: HashMap<String, u32> = serde_json::from_value(parse_json(files, "vocab.json")?)
        .context("its vocab.json does not map pieces to ids")?;
    order_pieces(ids.into_iter())
}

/// An id that no piece has gets an empty one.
fn order_pieces(ids: impl Iterator<Item = (String, u32)>) -> Result<Vec<String>> {
    const MAX_ID: u32 = 1 << 24;
    let mut pieces = Vec::new();
    for (piece, id) in ids {
        if id > MAX_ID {
            bail!("the id of `{piece}` ({id}) exceeds the limit of {MAX_ID}");
        }
        pieces.resize(pieces.len().max(id as usize + 1), String::new());
        pieces[id as usize] = piece;
    }
    Ok(pieces)
}

/// The tokens, such as language codes, that follow a SentencePiece vocabulary.
fn list_extra_tokens(files: &Files) -> Result<Vec<String>> {
    let mut tokens = Vec::new();
    for name in ["special_tokens_map.json", "tokenizer_config.json"] {
        let json = parse_json(files, name)?;
        for key in ["additional_special_tokens", "extra_special_tokens"] {
            let entries = json[key].as_array().into_iter().flatten();
            let get_text =
                |entry: &Value| entry.as_str().or(entry["content"].as_str()).map(String::from);
            tokens.extend(entries.filter_map(get_text));
        }
    }
    Ok(tokens)
}
