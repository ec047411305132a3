//! Rewrites the spaces, invisible characters and spellings that a model never saw into those that it did.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use itertools::Itertools;
use torna_text::normalize::to_nfc;
use torna_tokenizer::{Vocab, split_normalization_segments};

use crate::model_metadata::SideMetadata;

pub struct InputNormalizer {
    /// A published tokeniser has a normaliser of its own.
    is_enabled: bool,
    known_invisible_characters: BTreeSet<char>,
    keeps_extra_spaces: bool,
    /// `None` if the vocabulary normalises spelling itself, or the training text's is unknown.
    spellings: Option<BTreeMap<String, Vec<String>>>,
}

impl InputNormalizer {
    /// Without `side`, a model is assumed to know exactly the characters in its vocabulary's pieces.
    pub fn new(vocab: &Vocab, side: Option<&SideMetadata>) -> Self {
        let known_invisible_characters = match side {
            Some(side) => side.invisible_characters.clone(),
            None => {
                let characters = vocab.get_pieces().iter().flat_map(|piece| piece.chars());
                characters.filter(|&character| is_invisible(character)).collect()
            }
        };
        Self {
            is_enabled: vocab.as_published().is_none(),
            known_invisible_characters,
            keeps_extra_spaces: side.is_none_or(|side| side.has_extra_spaces),
            spellings: side
                .filter(|_| vocab.preserves_spelling())
                .map(|side| side.spellings.clone()),
        }
    }

    pub fn normalize<'a>(&self, line: &'a str) -> Cow<'a, str> {
        let is_unknown = |character| {
            is_invisible(character) && !self.known_invisible_characters.contains(&character)
        };
        let mut line = Cow::Borrowed(line);
        if !self.is_enabled {
            return line;
        }
        if line.contains(is_unknown) {
            let replace = |character| match is_unknown(character) {
                true => is_separator(character).then_some(' '),
                false => Some(character),
            };
            line = line.chars().filter_map(replace).collect();
        }
        if !self.keeps_extra_spaces && has_extra_spaces(&line) {
            line = line.split(' ').filter(|word| !word.is_empty()).join(" ").into();
        }
        if let Some(spellings) = self.spellings.as_ref().filter(|_| !line.is_ascii()) {
            let segments = split_normalization_segments(&line);
            line = segments
                .map(|segment| respell_segment(segment, spellings))
                .collect::<String>()
                .into();
        }
        line
    }
}

/// `segment` if the training text had it, or else its most frequent canonical equivalent there.
fn respell_segment<'a>(
    segment: &'a str,
    spellings: &'a BTreeMap<String, Vec<String>>,
) -> Cow<'a, str> {
    let normalized = to_nfc(segment);
    let seen = spellings.get(&*normalized).map_or(&[][..], Vec::as_slice);
    let spelling = seen.iter().find(|spelling| *spelling == segment).or(seen.first());
    spelling.map_or(normalized, Cow::from)
}

/// White space other than U+0020, a control character, or a character with no glyph.
pub fn is_invisible(character: char) -> bool {
    character.is_control()
        || !character.is_ascii()
            && (character.is_whitespace()
                || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character))
}

/// White space, or one of ASCII's four information separators.
fn is_separator(character: char) -> bool {
    character.is_whitespace() || ('\u{1C}'..='\u{1F}').contains(&character)
}

pub fn has_extra_spaces(line: &str) -> bool {
    line.starts_with(' ') || line.ends_with(' ') || line.contains("  ")
}
