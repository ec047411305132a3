//! Splits text as a SentencePiece `.model` file specifies: its normalisation, then unigram or BPE.
//! The `tokenizers` library reads no such file, and its port of the normaliser differs on combining marks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use prost::Message;
use yada::DoubleArray;

/// The fields of SentencePiece's protocol buffer that encoding depends on.
#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<PieceProto>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<TrainerSpec>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<NormalizerSpec>,
}

#[derive(Message)]
struct PieceProto {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    kind: Option<i32>,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, optional, tag = "3", default = "1")]
    model_type: Option<i32>,
    #[prost(bool, tag = "24")]
    treat_whitespace_as_suffix: bool,
    #[prost(bool, tag = "35")]
    byte_fallback: bool,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes = "vec", tag = "2")]
    precompiled_charsmap: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    remove_extra_whitespaces: Option<bool>,
}

const UNIGRAM: i32 = 1;
const BPE: i32 = 2;
const NORMAL_PIECE: i32 = 1;
const USER_PIECE: i32 = 4;
const UNUSED_PIECE: i32 = 5;
/// How far below the least likely piece an unknown character scores.
const UNKNOWN_PENALTY: f32 = 10.0;

pub struct SentencePiece {
    hash: blake3::Hash,
    pieces: Vec<String>,
    trainer: TrainerSpec,
    normalizer: NormalizerSpec,
    /// A trie from text to an offset in the NUL-separated replacements.
    rules: Option<(DoubleArray<Vec<u8>>, String)>,
    /// Every prefix of a piece, with its score if it is a piece itself.
    prefixes: HashMap<Box<str>, Option<f32>>,
    /// User-defined symbols, which are never split, longest first.
    user_pieces: Vec<String>,
    unknown_score: f32,
}

impl SentencePiece {
    pub fn load(path: &Path) -> Result<Self> {
        let model =
            std::fs::read(path).map_err(anyhow::Error::from).and_then(|bytes| Self::parse(&bytes));
        model.with_context(|| format!("cannot use {} as a SentencePiece model", path.display()))
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let file = ModelProto::decode(bytes)?;
        let (trainer, normalizer) = file
            .trainer
            .zip(file.normalizer)
            .context("`trainer_spec` or `normalizer_spec` is missing")?;
        ensure!(
            matches!(trainer.model_type(), UNIGRAM | BPE)
                && !trainer.treat_whitespace_as_suffix
                && file.pieces.iter().all(|piece| piece.kind() != UNUSED_PIECE),
            "only unigram and BPE models are supported, with no unused pieces and with `▁` before words"
        );
        let mut rules = None;
        if let Some((size, rest)) = normalizer.precompiled_charsmap.split_first_chunk() {
            let (trie, replacements) = rest
                .split_at_checked(u32::from_le_bytes(*size) as usize)
                .context("`precompiled_charsmap` is truncated")?;
            rules =
                Some((DoubleArray::new(trie.to_vec())?, String::from_utf8(replacements.to_vec())?));
        }

        let (mut prefixes, mut user_pieces, mut min_score) =
            (HashMap::default(), Vec::new(), f32::MAX);
        for piece in file.pieces.iter().filter(|piece| !piece.text.is_empty()) {
            let score = match piece.kind() {
                NORMAL_PIECE => {
                    min_score = min_score.min(piece.score);
                    piece.score
                }
                USER_PIECE => {
                    user_pieces.push(piece.text.clone());
                    0.1 * (piece.text.len() - 1) as f32
                }
                _ => continue,
            };
            for (end, _) in piece.text.char_indices().skip(1) {
                prefixes.entry(piece.text[..end].into()).or_insert(None);
            }
            prefixes.insert(piece.text.as_str().into(), Some(score));
        }
        user_pieces.sort_by_key(|piece| Reverse(piece.len()));
        let (hash, unknown_score) = (blake3::hash(bytes), min_score - UNKNOWN_PENALTY);
        let pieces = file.pieces.into_iter().map(|piece| piece.text).collect();
        Ok(Self { hash, pieces, trainer, normalizer, rules, prefixes, user_pieces, unknown_score })
    }

    /// Every piece, in id order.
    pub fn get_pieces(&self) -> &[String] {
        &self.pieces
    }

    /// Names the model by its content, for signatures.
    pub fn format_signature(&self) -> String {
        format!("spm-{}", &self.hash.to_hex()[..8])
    }

    /// The line's pieces, with a space before each.
    pub fn tokenize_line(&self, line: &str) -> String {
        let text = self.normalize(line);
        let ends = if self.trainer.model_type() == BPE {
            self.encode_bpe(&text)
        } else {
            self.encode_unigram(&text)
        };
        let (mut output, mut start, mut after_unknown) = (String::new(), 0, false);
        for end in ends {
            let piece = &text[start..end];
            let unknown = self.get_score(piece).is_none();
            if unknown && self.trainer.byte_fallback {
                piece.bytes().for_each(|byte| {
                    write!(output, " <0x{byte:02X}>").expect("a String takes any text")
                });
            } else {
                // A run of unknown characters is one piece.
                output.extend([if unknown && after_unknown { "" } else { " " }, piece]);
            }
            (start, after_unknown) = (end, unknown);
        }
        output
    }

    fn get_score(&self, piece: &str) -> Option<f32> {
        self.prefixes.get(piece).copied().flatten()
    }

    fn match_user_piece(&self, text: &str) -> Option<&str> {
        self.user_pieces.iter().map(String::as_str).find(|piece| text.starts_with(piece))
    }

    /// The normalised form of a prefix of the non-empty `text`, and the remainder.
    fn normalize_prefix<'a>(&'a self, text: &'a str) -> (&'a str, &'a str) {
        let apply_rule = || {
            let (trie, replacements) = self.rules.as_ref()?;
            let (offset, length) = trie.common_prefix_search(text).last()?;
            Some((replacements.get(offset as usize..)?.split('\0').next()?, text.get(length..)?))
        };
        match self.match_user_piece(text) {
            Some(piece) => text.split_at(piece.len()),
            None => apply_rule().unwrap_or_else(|| text.split_at(text.ceil_char_boundary(1))),
        }
    }

    fn normalize<'a>(&'a self, mut line: &'a str) -> String {
        let collapse_spaces = self.normalizer.remove_extra_whitespaces();
        let mut text = String::from(if self.normalizer.add_dummy_prefix() && !line.is_empty() {
            " "
        } else {
            ""
        });
        while !line.is_empty() {
            let (start, rest) = self.normalize_prefix(line);
            let after_space = text.is_empty() || text.ends_with(' ');
            text.push_str(if collapse_spaces && after_space {
                start.trim_start_matches(' ')
            } else {
                start
            });
            line = rest;
        }
        if collapse_spaces { text.trim_end_matches([' ', '▁']) } else { &text }.replace(' ', "▁")
    }

    /// Unigram: where each piece ends in the split with the highest summed score.
    fn encode_unigram(&self, text: &str) -> Vec<usize> {
        // For each end, the best score up to it and where its last piece starts.
        let mut best = vec![(f32::NEG_INFINITY, 0); text.len() + 1];
        best[0].0 = 0.0;
        for (start, first) in text.char_indices() {
            let prefix_score = best[start].0;
            for (offset, c) in text[start..].char_indices() {
                let end = start + offset + c.len_utf8();
                let entry = self.prefixes.get(&text[start..end]);
                let unknown = (end == start + first.len_utf8()).then_some(self.unknown_score);
                if let Some(score) = entry.copied().flatten().or(unknown)
                    && prefix_score + score > best[end].0
                {
                    best[end] = (prefix_score + score, start);
                }
                if entry.is_none() {
                    break;
                }
            }
        }
        let backtrace = std::iter::successors(Some(text.len()), |&end| Some(best[end].1));
        let mut ends: Vec<usize> = backtrace.take_while(|&end| end > 0).collect();
        ends.reverse();
        ends
    }

    /// BPE: where each piece ends after merging adjacent pairs, best score first and leftmost on a tie.
    fn encode_bpe(&self, text: &str) -> Vec<usize> {
        // Unmerged symbols form a doubly linked list, indexed by byte offset.
        let (mut end_of, mut start_of) = (vec![None; text.len() + 1], vec![None; text.len() + 1]);
        let (mut start, mut ends) = (0, Vec::new());
        while start < text.len() {
            let user_symbol = self.match_user_piece(&text[start..]);
            let end = user_symbol
                .map_or_else(|| text.ceil_char_boundary(start + 1), |piece| start + piece.len());
            if user_symbol.is_none() {
                (end_of[start], start_of[end]) = (Some(end), Some(start));
            }
            ends.push(end);
            start = end;
        }

        let build_merge = |middle: usize, start: Option<usize>, end: Option<usize>| {
            let (start, end) = start.zip(end)?;
            // The bits of a float order it once the negative ones are flipped.
            let bits = self.get_score(&text[start..end])?.to_bits() as i32;
            Some((if bits < 0 { bits ^ i32::MAX } else { bits }, Reverse(start), middle, end))
        };
        let mut queue: BinaryHeap<_> = ends
            .iter()
            .filter_map(|&offset| build_merge(offset, start_of[offset], end_of[offset]))
            .collect();
        let mut is_merged = vec![false; text.len() + 1];
        while let Some((_, Reverse(start), middle, end)) = queue.pop() {
            if (start_of[middle], end_of[middle]) == (Some(start), Some(end)) {
                (start_of[middle], end_of[middle], is_merged[middle]) = (None, None, true);
                (end_of[start], start_of[end]) = (Some(end), Some(start));
                queue.extend(
                    [start, end]
                        .into_iter()
                        .filter_map(|offset| build_merge(offset, start_of[offset], end_of[offset])),
                );
            }
        }
        ends.retain(|&end| !is_merged[end]);
        ends
    }
}
