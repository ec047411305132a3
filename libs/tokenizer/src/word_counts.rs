//! Counts the words of a training text, and decides whether its vocabulary normalises to NFC.

use std::borrow::Cow;

use foldhash::HashMap;
use torna_text::normalize::to_nfc;
use unicode_normalization::char::is_combining_mark;

/// Text without spaces is counted in spans of this many characters, since merging is quadratic in
/// a span's length.
const MAX_WORD_CHARACTERS: usize = 32;
/// Below this fraction of lines, decomposed Latin accents are encoding noise and not an orthography.
const MIN_DECOMPOSED_LATIN_FRACTION: f64 = 0.02;
/// Below this fraction of lines, non-NFC text in other scripts is a stray quotation.
const MIN_OTHER_NON_NFC_FRACTION: f64 = 0.0001;

pub type WordCounts = HashMap<String, u64>;

/// Returns the word counts, and whether they preserve the text's spelling instead of being in NFC.
pub fn count_words(lines: impl IntoIterator<Item = impl AsRef<str>>) -> (WordCounts, bool) {
    // A non-NFC line is counted in both spellings, since the decision needs the whole text.
    let [mut counts, mut original_counts, mut normalized_counts] = <[WordCounts; 3]>::default();
    let (mut line_count, mut latin_count, mut other_count) = (0.0, 0.0, 0.0);
    let mut buffer = String::new();
    for line in lines {
        let line = line.as_ref();
        if line.is_empty() {
            continue;
        }
        line_count += 1.0;
        match to_nfc(line) {
            Cow::Owned(normalized) if normalized != line => {
                add_words(&mut original_counts, line, &mut buffer);
                add_words(&mut normalized_counts, &normalized, &mut buffer);
                if is_only_latin_respelled(line) {
                    latin_count += 1.0;
                } else {
                    other_count += 1.0;
                }
            }
            _ => add_words(&mut counts, line, &mut buffer),
        }
    }
    let preserves_spelling = latin_count > line_count * MIN_DECOMPOSED_LATIN_FRACTION
        || other_count > line_count * MIN_OTHER_NON_NFC_FRACTION;
    for (word, count) in if preserves_spelling { original_counts } else { normalized_counts } {
        *counts.entry(word).or_default() += count;
    }
    (counts, preserves_spelling)
}

fn is_only_latin_respelled(line: &str) -> bool {
    crate::split_normalization_segments(line).all(|segment| {
        let is_latin = |first| matches!(first, '\0'..='\u{2AF}' | '\u{1E00}'..='\u{1EFF}');
        segment.starts_with(is_latin) || to_nfc(segment) == segment
    })
}

fn add_words(counts: &mut WordCounts, line: &str, buffer: &mut String) {
    buffer.clear();
    buffer.extend([" ", line]);
    for_each_word(buffer, |word| match counts.get_mut(word) {
        Some(count) => *count += 1,
        None => {
            counts.insert(word.to_owned(), 1);
        }
    });
}

#[derive(Clone, Copy, PartialEq)]
enum CharacterClass {
    Space,
    Letter,
    Digit,
    Other,
}

/// Splits `text` into the spans that a piece may cover: a run of letters, a run of symbols, or one
/// digit, each with its preceding space. So no piece can spell `<s>` or `<0x41>`, and a model copies
/// a number digit by digit.
fn for_each_word(text: &str, mut visit: impl FnMut(&str)) {
    use CharacterClass::{Digit, Letter, Other, Space};
    let (mut start, mut length, mut previous) = (0, 0, Space);
    for (offset, character) in text.char_indices() {
        let class = match character {
            ' ' => Space,
            _ if character.is_numeric() => Digit,
            _ if character.is_alphabetic() => Letter,
            _ if !character.is_ascii() && is_combining_mark(character) => Letter,
            _ => Other,
        };
        let continues_word =
            class != Space && (previous == Space || (class == previous && class != Digit));
        if offset > start && (!continues_word || length == MAX_WORD_CHARACTERS) {
            visit(&text[start..offset]);
            (start, length) = (offset, 0);
        }
        length += 1;
        previous = class;
    }
    visit(&text[start..]);
}
