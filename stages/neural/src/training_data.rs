//! Encodes the text files of a training or validation corpus, and collects their metadata.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use indexmap::IndexMap;
use itertools::{Itertools, izip};
use torna_model::MAX_TOKENS;
use torna_model::train::Corpus;
use torna_stage::{Context, Input};
use torna_text::AlignedReader;
use torna_tokenizer::{Languages, Side, Vocab};

use crate::model_metadata::{ModelMetadata, SideStatistics};
use crate::tags::{TagStatistics, list_known_tags, parse_tags};
use crate::unknown_characters::UnknownCharacters;

/// A corpus as a model reads it: the source and then the target, or a language model's one text.
pub struct CorpusFiles<'a> {
    paths: Vec<PathBuf>,
    side_tags: Vec<&'a [String]>,
}

/// For a published model, the languages of the lines that have each tag.
pub type LanguagesByTag = IndexMap<String, Languages>;

pub struct EncodedPair<'a> {
    pub source: &'a [u32],
    pub target: &'a [u32],
    pub target_text: &'a str,
    /// Its first tag, on either side.
    pub tag: Option<&'a String>,
}

pub struct EncodedCorpus {
    pub corpus: Corpus,
    pub metadata: ModelMetadata,
    /// Rows that were excluded as blank or too long.
    pub excluded_count: usize,
    pub untagged_count: usize,
}

impl<'a> CorpusFiles<'a> {
    pub fn new<T>(input: &'a Input<T>, reverse: bool) -> Self {
        let (mut paths, mut side_tags) = (input.get_side_paths(), input.get_side_tags());
        if reverse {
            paths.reverse();
            side_tags.reverse();
        }
        Self { paths, side_tags }
    }

    pub fn get_source_tags(&self) -> &'a [String] {
        if let [source_tags, _] = self.side_tags[..] { source_tags } else { &[] }
    }

    /// Encodes the rows that are not blank and have at most `max_length` tokens on each side. A
    /// source's tags are kept if they have ids in `vocab`, and a target's are removed.
    pub fn encode(
        &self,
        cx: &Context,
        field: &str,
        vocab: &Vocab,
        languages_by_tag: &LanguagesByTag,
        max_length: usize,
        mut on_pair: impl FnMut(EncodedPair),
    ) -> Result<EncodedCorpus> {
        let known_tags =
            self.side_tags.iter().map(|tags| list_known_tags(tags, vocab)).collect_vec();
        let (mut corpus, mut blank_count, mut long_count) = (Corpus::default(), 0, 0);
        let mut side_statistics = [SideStatistics::new(vocab), SideStatistics::new(vocab)];
        let mut tag_statistics = TagStatistics::default();
        let mut unknown_characters = UnknownCharacters::default();
        let mut reader = AlignedReader::open(&self.paths)?;
        while let Some(blocks) = reader.next_blocks()? {
            cx.check_stop()?;
            let side_names = &[Side::Source, Side::Target][2 - blocks.len()..];
            let parsed: Vec<(Vec<_>, Vec<_>)> = izip!(&blocks, &known_tags)
                .map(|(block, known_tags)| {
                    block.lines().map(|line| parse_tags(line, known_tags)).unzip()
                })
                .collect();
            let list_tags =
                |row: usize| parsed.iter().flat_map(move |(tags, _)| tags[row].iter().copied());
            let find_languages = |row| list_tags(row).find_map(|tag| languages_by_tag.get(tag));
            if (0..blocks[0].len()).any(|row| find_languages(row).is_none()) {
                vocab.check_languages().with_context(|| {
                    format!("for the lines of `{field}` that `languages_by_tag` does not cover")
                })?;
            }
            let sides = parsed.iter().zip(side_names).map(|((tags, texts), &side)| {
                izip!(
                    tags.iter().cloned(),
                    texts.iter().copied(),
                    vocab.encode_batch(texts, side, find_languages)
                )
            });
            let mut sides = sides.collect_vec();
            let targets = sides.pop().expect("a corpus has a side");
            let mut sources = sides.pop();
            for (row, (_, target_text, target_tokens)) in targets.enumerate() {
                let (mut tags, source_text, text_tokens) =
                    sources.as_mut().and_then(Iterator::next).unwrap_or_default();
                tags.retain(|tag| vocab.get_tags().contains(tag));
                if target_text.trim().is_empty()
                    || sources.is_some() && source_text.trim().is_empty()
                {
                    blank_count += 1;
                } else if target_tokens.len().max(tags.len() + text_tokens.len()) > max_length {
                    long_count += 1;
                } else {
                    tag_statistics.add_pair(&tags, source_text, target_text);
                    side_statistics[0].add_line(source_text, &text_tokens);
                    side_statistics[1].add_line(target_text, &target_tokens);
                    unknown_characters.add_line(vocab, source_text, &text_tokens, Side::Source);
                    unknown_characters.add_line(vocab, target_text, &target_tokens, Side::Target);
                    let mut source_tokens = text_tokens;
                    source_tokens.splice(..0, tags.iter().flat_map(|tag| vocab.encode_tag(tag)));
                    on_pair(EncodedPair {
                        source: &source_tokens,
                        target: &target_tokens,
                        target_text,
                        tag: list_tags(row).next(),
                    });
                    corpus.push(&source_tokens, &target_tokens);
                }
            }
        }

        let excluded =
            format!("{blank_count} blank lines, and {long_count} of more than {max_length} tokens");
        ensure!(!corpus.is_empty(), "`{field}` has no lines to use: it has {excluded}");
        if blank_count + long_count > 0 {
            let advice = match long_count {
                0 => "",
                _ if max_length < MAX_TOKENS => "; raise `max_length` to use them",
                _ => "; split them into sentences to use them",
            };
            cx.record_warning(format_args!("left out of `{field}`: {excluded}{advice}"));
        }
        unknown_characters.format_warning(field).inspect(|message| cx.record_warning(message));
        let untagged_count = tag_statistics.get_untagged_line_count();
        let sides = side_statistics.map(SideStatistics::into_metadata);
        Ok(EncodedCorpus {
            corpus,
            metadata: ModelMetadata::new(tag_statistics.into_tags(), untagged_count == 0, sides),
            excluded_count: blank_count + long_count,
            untagged_count,
        })
    }
}
