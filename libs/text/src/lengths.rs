//! Measures a line for the length and ratio rules, without rewriting it.
//! A token is a punctuation mark, or a run of letters and digits within one [word](crate::segment).

use std::sync::LazyLock;

use unicode_normalization::char::is_combining_mark;

use crate::normalize::to_nfc;
use crate::segment::{is_unspaced, is_word_separator, split_words};

/// The lengths of one line, in characters of its NFC form.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lengths {
    pub token_count: usize,
    /// The characters of all the tokens, so not the spaces.
    pub char_count: usize,
    /// As `char_count`, without combining marks, such as the vowel signs of Indic scripts.
    pub base_char_count: usize,
    /// The most base characters in one token.
    pub max_token_length: usize,
}

// A character's class is a set of bit flags, so that the loop over a line needs no branch on it.
const COUNTED: u8 = 1;
/// It starts a token, unless it and the base character before it are both `IN_WORD`.
const BASE: u8 = 2;
const IN_WORD: u8 = 4;
const UNSPACED: u8 = 8;
const SPACE: u8 = 0;
const MARK: u8 = COUNTED;
const PUNCTUATION: u8 = COUNTED | BASE;
const LETTER: u8 = COUNTED | BASE | IN_WORD;

/// The classes of the characters up to U+FFFF, as Unicode's tables are slow to search.
static CLASSES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..=0xFFFF).map(|code| char::from_u32(code).map_or(PUNCTUATION, classify_character)).collect()
});

impl Lengths {
    pub fn measure_line(line: &str) -> Self {
        let line = to_nfc(line);
        let mut lengths = Self::default();
        if lengths.add_tokens(&line) & UNSPACED != 0 {
            lengths = Self::default();
            for word in split_words(&line).flat_map(|word| word.split(is_word_separator)) {
                lengths.add_tokens(word);
            }
        }
        lengths
    }

    /// Adds the tokens of `text`, and returns the union of its characters' classes.
    #[inline]
    fn add_tokens(&mut self, text: &str) -> u8 {
        let classes = CLASSES.as_slice();
        let mut lengths = *self;
        let (mut token_length, mut previous_class, mut class_union) = (0, SPACE, SPACE);
        for character in text.chars() {
            let class = classes.get(character as usize).copied();
            let class = class.unwrap_or_else(|| classify_character(character));
            let is_base = usize::from((class & BASE) >> 1);
            let starts_token = is_base & !usize::from((class & previous_class & IN_WORD) >> 2);
            token_length = (token_length & starts_token.wrapping_sub(1)) + is_base;
            lengths.token_count += starts_token;
            lengths.char_count += usize::from(class & COUNTED);
            lengths.base_char_count += is_base;
            lengths.max_token_length = lengths.max_token_length.max(token_length);
            class_union |= class;
            if class != MARK {
                previous_class = class;
            }
        }
        *self = lengths;
        class_union
    }
}

fn classify_character(character: char) -> u8 {
    let script_flag = if is_unspaced(character) { UNSPACED } else { 0 };
    match character {
        // The soft hyphen and the joiners sit inside words.
        '\u{AD}' | '\u{200C}' | '\u{200D}' => MARK,
        _ if character.is_whitespace() => SPACE,
        _ if is_combining_mark(character) => MARK,
        _ if character.is_alphanumeric() => LETTER | script_flag,
        _ => PUNCTUATION | script_flag,
    }
}

/// Whether a character is a letter, or a mark on one.
pub fn is_letter(character: char) -> bool {
    character.is_alphabetic() || !character.is_ascii() && is_combining_mark(character)
}

/// The runs of letters in `word`, none of them empty.
pub fn split_letter_runs(word: &str) -> impl Iterator<Item = &str> {
    word.split(|character| !is_letter(character)).filter(|run| !run.is_empty())
}

#[cfg(test)]
mod tests {
    use super::Lengths;

    #[test]
    fn tokens_are_words_and_punctuation_marks() {
        for (line, token_count, char_count, base_char_count, max_token_length) in [
            ("", 0, 0, 0, 0),
            (" \t\u{a0}", 0, 0, 0, 0),
            ("¿Qué tal?", 4, 8, 8, 3),
            ("¿Que\u{301} tal?", 4, 8, 8, 3),
            ("d'o pueblo...", 7, 12, 12, 6),
            ("नमस्ते दुनिया", 2, 12, 7, 4),
            ("我们喜欢torna。", 4, 10, 10, 5),
            ("ฉันชอบ\u{200B}แมว", 3, 9, 8, 3),
            ("བོད་སྐད།", 3, 7, 5, 2),
            ("𝐚𝐛 😀😀", 3, 4, 4, 2),
        ] {
            let expected = Lengths { token_count, char_count, base_char_count, max_token_length };
            assert_eq!(Lengths::measure_line(line), expected, "{line}");
        }
    }
}
