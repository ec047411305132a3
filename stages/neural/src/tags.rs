//! Tags, such as `<bt>`, at the start of source lines: those that a model is trained with, and those
//! that it accepts.

use std::collections::BTreeSet;

use itertools::Itertools;
use torna_text::split_tag;
use torna_tokenizer::Vocab;

/// More distinct first words than this are text and not tags.
const MAX_LITERAL_TAGS: usize = 1000;

/// Splits `line` into its leading tags, which are among `known_tags`, and its text. A tag that is
/// repeated consecutively is listed once.
pub fn parse_tags<'a, 't>(line: &'a str, known_tags: &'t [String]) -> (Vec<&'t String>, &'a str) {
    let (mut tags, mut text) = (Vec::new(), line);
    while let Some((tag, rest)) = known_tags.iter().find_map(|tag| {
        let (prefix, rest) = split_tag(text, std::slice::from_ref(tag));
        (!prefix.is_empty()).then_some((tag, rest))
    }) {
        tags.push(tag);
        text = rest;
    }
    (tags, text)
}

/// `declared_tags`, and the tags that have ids in `vocab`.
pub fn list_known_tags(declared_tags: &[String], vocab: &Vocab) -> Vec<String> {
    declared_tags.iter().chain(vocab.get_tags()).unique().cloned().collect()
}

/// Finds which tags start the source lines of a training corpus, and whether every line has one.
#[derive(Default)]
pub struct TagStatistics {
    tags: BTreeSet<String>,
    untagged_line_count: usize,
    /// First words of the form `<word>` that the corpus was read with, which are encoded as text.
    literal_tags: BTreeSet<String>,
    has_line_without_literal_tag: bool,
}

impl TagStatistics {
    /// `source` and `target` are the pair's texts after their known tags; `tags` are the source's.
    pub fn add_pair(&mut self, tags: &[&String], source: &str, target: &str) {
        self.untagged_line_count += usize::from(tags.is_empty());
        tags.iter().for_each(|tag| insert_tag(&mut self.tags, tag));
        if self.has_line_without_literal_tag {
            return;
        }
        // Markup starts the target too.
        let literal_tag = source.split_once(' ').map(|(word, _)| word).filter(|word| {
            word.starts_with('<') && word.ends_with('>') && !target.starts_with(word)
        });
        match literal_tag.filter(|_| self.literal_tags.len() < MAX_LITERAL_TAGS) {
            Some(tag) => insert_tag(&mut self.literal_tags, tag),
            None => self.has_line_without_literal_tag = true,
        }
    }

    pub fn get_untagged_line_count(&self) -> usize {
        if self.has_line_without_literal_tag { self.untagged_line_count } else { 0 }
    }

    pub fn into_tags(mut self) -> BTreeSet<String> {
        if !self.has_line_without_literal_tag {
            self.tags.append(&mut self.literal_tags);
        }
        self.tags
    }
}

fn insert_tag(tags: &mut BTreeSet<String>, tag: &str) {
    if !tags.contains(tag) {
        tags.insert(tag.into());
    }
}

/// The tags in backquotes, for messages.
pub fn format_tags<'a>(tags: impl IntoIterator<Item = &'a String>) -> String {
    tags.into_iter().map(|tag| format!("`{tag}`")).join(", ")
}
