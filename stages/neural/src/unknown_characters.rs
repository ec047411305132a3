//! Finds the characters of a corpus that a published vocabulary turns into `<unk>`.

use std::collections::HashMap;

use itertools::Itertools;
use torna_tokenizer::{Side, Vocab};

const MAX_LISTED_CHARACTERS: usize = 20;

#[derive(Default)]
pub struct UnknownCharacters {
    line_count: usize,
    /// Each character of the affected lines: its count if it is unknown, and `None` if it is known.
    counts: HashMap<char, Option<usize>>,
}

impl UnknownCharacters {
    /// `tokens` is the encoding of `text`.
    pub fn add_line(&mut self, vocab: &Vocab, text: &str, tokens: &[u32], side: Side) {
        if !vocab.contains_unknown(tokens) {
            return;
        }
        self.line_count += 1;
        for character in text.chars() {
            let is_unknown =
                || vocab.contains_unknown(&vocab.encode_line(&character.to_string(), side));
            if let Some(count) =
                self.counts.entry(character).or_insert_with(|| is_unknown().then_some(0))
            {
                *count += 1;
            }
        }
    }

    pub fn format_warning(&self, field: &str) -> Option<String> {
        let counts =
            self.counts.iter().filter_map(|(character, count)| Some(((*count)?, character)));
        let listed = counts.sorted().rev().take(MAX_LISTED_CHARACTERS);
        let listed = listed.map(|(count, character)| format!("{character:?} ({count})")).join(", ");
        (self.line_count > 0).then(|| {
            format!(
                "{} lines of `{field}` have characters that the vocabulary lacks, which the model reads as <unk> and can't write: {listed}; rewrite them with a `replace` stage",
                self.line_count
            )
        })
    }
}
