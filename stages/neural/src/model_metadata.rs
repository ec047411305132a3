//! What a model records about its training text. It is stored in the model directory as the cache's
//! sidecar file, which is outside the model's content hash.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use torna_cache::SIDECAR_FILE_NAME;
use torna_model::MAX_TOKENS;
use torna_text::normalize::to_nfc;
use torna_tokenizer::{Vocab, split_normalization_segments};

use crate::input_normalizer::{has_extra_spaces, is_invisible};
use crate::language_profile::LanguageProfile;

const FORMAT_VERSION: u32 = 1;
/// A character that occurs less than once in this many lines counts as never seen.
const MAX_LINES_PER_OCCURRENCE: u64 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct ModelMetadata {
    version: u32,
    /// The tags that started its source lines.
    pub tags: BTreeSet<String>,
    /// Whether every source line had a tag.
    pub requires_tag: bool,
    /// Describes no lines in a language model.
    pub source: SideMetadata,
    pub target: SideMetadata,
}

/// Statistics of one side's training lines, without their tags.
#[derive(Clone, Serialize, Deserialize)]
pub struct SideMetadata {
    /// The length of the longest line.
    pub max_tokens: usize,
    /// The 90th percentile of the lines' lengths.
    pub typical_tokens: usize,
    /// Whether lines had leading, trailing or repeated spaces.
    pub has_extra_spaces: bool,
    /// The [invisible characters](is_invisible) that the model has learnt.
    pub invisible_characters: BTreeSet<char>,
    /// For each NFC segment that also or only occurred in other spellings: all of them, most frequent first.
    pub spellings: BTreeMap<String, Vec<String>>,
    pub profile: LanguageProfile,
}

impl ModelMetadata {
    pub fn new(tags: BTreeSet<String>, requires_tag: bool, sides: [SideMetadata; 2]) -> Self {
        let [source, target] = sides;
        Self { version: FORMAT_VERSION, tags, requires_tag, source, target }
    }

    /// Returns `None` if `directory` has no metadata file.
    pub fn load(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(SIDECAR_FILE_NAME);
        let parse = |bytes: Vec<u8>| -> Result<Self> {
            let json: serde_json::Value = serde_json::from_slice(&bytes)?;
            let version = &json["version"];
            ensure!(
                *version == FORMAT_VERSION,
                "its `version` is {version}, and this torna reads {FORMAT_VERSION}; upgrade torna"
            );
            Ok(serde_json::from_value(json)?)
        };
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => bytes.map_err(Into::into).and_then(parse).map(Some),
        }
        .with_context(|| format!("cannot read the model metadata {}", path.display()))
    }

    pub fn save(&self, directory: &Path) -> Result<()> {
        let path = directory.join(SIDECAR_FILE_NAME);
        fs::write(&path, serde_json::to_string(self)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Adds what a fine-tuned model has learnt from its `init` model. If that has no metadata, its
    /// longest line is unknown.
    pub fn inherit_from(&mut self, init: Option<Self>) {
        let Some(init) = init else {
            self.source.max_tokens = MAX_TOKENS;
            self.target.max_tokens = MAX_TOKENS;
            return;
        };
        self.tags.extend(init.tags);
        for (side, inherited) in [(&mut self.source, init.source), (&mut self.target, init.target)]
        {
            side.max_tokens = side.max_tokens.max(inherited.max_tokens);
            side.typical_tokens = side.typical_tokens.max(inherited.typical_tokens);
            side.has_extra_spaces |= inherited.has_extra_spaces;
            side.invisible_characters.extend(inherited.invisible_characters);
            for (normalized, spellings) in inherited.spellings {
                side.spellings.entry(normalized).or_insert(spellings);
            }
        }
    }
}

/// Accumulates the [`SideMetadata`] of a stream of lines.
pub struct SideStatistics<'a> {
    vocab: &'a Vocab,
    /// Indexed by token id.
    token_counts: Vec<u64>,
    /// Indexed by length in tokens.
    line_counts: Vec<u64>,
    extra_space_line_count: u64,
    segment_counts: HashMap<String, u64>,
}

impl<'a> SideStatistics<'a> {
    pub fn new(vocab: &'a Vocab) -> Self {
        Self {
            vocab,
            token_counts: vec![0; vocab.len()],
            line_counts: vec![0; MAX_TOKENS + 1],
            extra_space_line_count: 0,
            segment_counts: HashMap::new(),
        }
    }

    /// `tokens` is the encoding of `text`, and has at most [`MAX_TOKENS`] ids.
    pub fn add_line(&mut self, text: &str, tokens: &[u32]) {
        self.line_counts[tokens.len()] += 1;
        self.extra_space_line_count += u64::from(has_extra_spaces(text));
        for &id in tokens {
            self.token_counts[id as usize] += 1;
        }
        if self.vocab.preserves_spelling() {
            for segment in split_normalization_segments(text).filter(|text| !text.is_ascii()) {
                match self.segment_counts.get_mut(segment) {
                    Some(count) => *count += 1,
                    None => drop(self.segment_counts.insert(segment.into(), 1)),
                }
            }
        }
    }

    pub fn into_metadata(self) -> SideMetadata {
        let line_count: u64 = self.line_counts.iter().sum();
        let is_learnt = |count: u64| count > 0 && count * MAX_LINES_PER_OCCURRENCE >= line_count;
        let mut cumulative_count = 0;
        let typical_tokens = self.line_counts.iter().position(|count| {
            cumulative_count += count;
            10 * cumulative_count >= 9 * line_count
        });

        let mut invisible_counts: BTreeMap<char, u64> = BTreeMap::new();
        for (piece, count) in self.vocab.get_pieces().iter().zip(&self.token_counts) {
            for character in piece.chars().filter(|&character| is_invisible(character)) {
                *invisible_counts.entry(character).or_default() += count;
            }
        }
        invisible_counts.retain(|_, count| is_learnt(*count));

        let mut spellings: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let ranked = self.segment_counts.into_iter().map(|(text, count)| (count, text)).sorted();
        for (_, segment) in ranked.rev() {
            spellings.entry(to_nfc(&segment).into_owned()).or_default().push(segment);
        }
        spellings.retain(|normalized, seen| seen.iter().any(|spelling| spelling != normalized));

        SideMetadata {
            max_tokens: self.line_counts.iter().rposition(|&count| count > 0).unwrap_or(0),
            typical_tokens: typical_tokens.unwrap_or(0),
            has_extra_spaces: is_learnt(self.extra_space_line_count),
            invisible_characters: invisible_counts.into_keys().collect(),
            spellings,
            profile: LanguageProfile::from_token_counts(self.vocab, &self.token_counts),
        }
    }
}
