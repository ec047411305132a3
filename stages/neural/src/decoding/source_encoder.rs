//! From an input line to the token sequences that a model translates: normalised, split, and tagged.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use torna_tokenizer::{Side, Vocab};

use super::splitting::{LineSplitter, Segment};
use crate::input_normalizer::InputNormalizer;
use crate::model_metadata::ModelMetadata;
use crate::tags::{format_tags, list_known_tags, parse_tags};

/// The length of the parts of a long sentence, for a model with no metadata.
const DEFAULT_PART_TOKENS: usize = 64;

pub struct SourceEncoder {
    pub vocab: Vocab,
    normalizer: InputNormalizer,
    /// The tags that are recognised at the start of a line.
    known_tags: Vec<String>,
    /// Those of them that the models were trained with.
    model_tags: Vec<String>,
    requires_tag: bool,
    /// The most tokens that the models can read.
    readable_tokens: usize,
    /// The length of their longest training line.
    max_tokens: usize,
    part_tokens: usize,
    /// The tokens of a published model's language code and `source_prefix`.
    prefix_length: usize,
    split_sentences: Option<bool>,
}

/// A line after normalisation, with its tags separated.
pub struct SourceLine<'a> {
    pub text: Cow<'a, str>,
    tag_tokens: Vec<u32>,
    /// Whether it had a tag, although the models were trained with none.
    pub has_ignored_tag: bool,
}

impl SourceEncoder {
    /// `models` has the metadata of each model of the ensemble that has any, and `input_tags` are
    /// the tags that the graph declares for the input.
    pub fn new(
        vocab: Vocab,
        models: &[ModelMetadata],
        readable_tokens: usize,
        input_tags: &[String],
        split_sentences: Option<bool>,
    ) -> Self {
        let mut known_tags = list_known_tags(input_tags, &vocab);
        let model_tags = match models {
            [] if vocab.as_published().is_some() => vocab.get_tags().into(),
            // A model from before tags had ids may have learnt any of them as text.
            [] => known_tags.clone(),
            [first, others @ ..] => {
                let is_shared =
                    |tag: &&String| others.iter().all(|other| other.tags.contains(*tag));
                first.tags.iter().filter(is_shared).cloned().collect()
            }
        };
        known_tags.extend_from_slice(&model_tags);
        let sources = || models.iter().map(|model| &model.source);
        Self {
            normalizer: InputNormalizer::new(&vocab, sources().next()),
            prefix_length: vocab.encode_line("", Side::Source).len(),
            vocab,
            known_tags,
            model_tags,
            requires_tag: models.iter().any(|model| model.requires_tag),
            readable_tokens,
            max_tokens: sources().map(|side| side.max_tokens).fold(readable_tokens, usize::min),
            part_tokens: sources()
                .map(|side| side.typical_tokens)
                .min()
                .unwrap_or(DEFAULT_PART_TOKENS),
            split_sentences,
        }
    }

    /// Fails if `line` lacks a required tag, or has one that the models were not trained with.
    pub fn parse_line<'a>(&self, line: &'a str) -> Result<SourceLine<'a>> {
        let mut normalized = self.normalizer.normalize(line);
        let (tags, text) = parse_tags(&normalized, &self.known_tags);
        ensure!(
            !self.requires_tag || !tags.is_empty() || text.trim().is_empty(),
            "the model was trained with a tag on every line, and this line has no tag or an unknown one. The model's tags are {}; start the line with one and a space, as `concat` does with `tags`",
            format_tags(&self.model_tags)
        );
        let has_ignored_tag = !tags.is_empty() && self.model_tags.is_empty() && !self.requires_tag;
        let mut tag_tokens = Vec::new();
        for tag in tags.into_iter().filter(|_| !has_ignored_tag) {
            ensure!(
                self.model_tags.contains(tag),
                "the model was not trained with the tag `{tag}`; its tags are {}",
                format_tags(&self.model_tags)
            );
            tag_tokens.extend(self.vocab.encode_tag(tag));
        }
        // They are repeated on every segment, so they must leave room for text.
        let limit = self.readable_tokens.div_ceil(4);
        ensure!(
            tag_tokens.len() + self.prefix_length <= limit,
            "the line's tags and `source_prefix` exceed the limit of {limit} tokens"
        );
        if let prefix_length @ 1.. = normalized.len() - text.len() {
            normalized.to_mut().drain(..prefix_length);
        }
        Ok(SourceLine { text: normalized, tag_tokens, has_ignored_tag })
    }

    /// The segments to translate, each starting with the line's tags. A blank line has none.
    pub fn encode_line(&self, line: &SourceLine) -> Vec<Segment> {
        let SourceLine { text, tag_tokens, .. } = line;
        if text.trim().is_empty() {
            return Vec::new();
        }
        let readable_tokens = self.readable_tokens - tag_tokens.len();
        let max_tokens = self.max_tokens.min(readable_tokens);
        let tokens = self.vocab.encode_line(text, Side::Source);
        let is_split = match self.split_sentences {
            Some(true) => true,
            Some(false) => tokens.len() > readable_tokens,
            None => tokens.len() > max_tokens,
        };
        let mut segments = if is_split {
            let encode = &|span: &str| self.vocab.encode_line(span, Side::Source);
            LineSplitter {
                line: text,
                encode,
                max_tokens,
                part_tokens: self.part_tokens + self.prefix_length,
            }
            .split_line()
        } else {
            vec![Segment { range: 0..text.len(), tokens, ends_sentence: true }]
        };
        for segment in &mut segments {
            segment.tokens.splice(..0, tag_tokens.iter().copied());
        }
        segments
    }
}
