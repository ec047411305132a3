//! The tokenisations of sacreBLEU. Each inserts spaces into a line, and `split_tokens` then splits at them.
//! sacreBLEU defines them as passes of regular expressions. Scores depend on their edge cases, so the passes are kept.

use std::borrow::Cow;

use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup};

/// Python's whitespace, which has four control characters more than Rust's.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

pub fn split_tokens(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_space).filter(|word| !word.is_empty())
}

pub fn lowercase_if(lowercase: bool, text: &str) -> Cow<'_, str> {
    if lowercase { text.to_lowercase().into() } else { text.into() }
}

pub fn tokenize_13a(line: &str) -> String {
    let line: Cow<str> =
        if line.contains('<') { line.replace("<skipped>", "").into() } else { line.into() };
    split_numeric_punctuation(&split_ascii_symbols(&pad_and_unescape(&line)))
}

/// TER's normalisation: 13a, with the English possessive split off too.
pub fn normalize_tercom(line: &str) -> String {
    split_numeric_punctuation(&split_ascii_symbols(&pad_and_unescape(line)).replace("'s ", " 's "))
}

/// The punctuation that TER's Asian support splits off or removes.
pub fn is_asian_punctuation(c: char) -> bool {
    matches!(c as u32,
        0x3001 | 0x3002 | 0x3008..=0x3011 | 0x3014..=0x301F | 0x30FB | 0xFF61..=0xFF65
        | 0xFF01 | 0xFF02 | 0xFF08 | 0xFF09 | 0xFF0C | 0xFF0E | 0xFF1A | 0xFF1B | 0xFF1F)
}

/// TER's Asian normalisation. Runs of kana stay whole: sacreBLEU's patterns for them are anchored at
/// the start of a line that always begins with a space.
pub fn normalize_asian(line: &str) -> String {
    isolate_characters(line, |c| {
        is_asian_punctuation(c)
            || matches!(c as u32,
                0x2E80..=0x2EFF | 0x31C0..=0x31EF | 0x3200..=0x4DBF | 0x4E00..=0x9FFF
                | 0xF900..=0xFAFF | 0xFE30..=0xFE4F)
    })
}

pub fn tokenize_international(line: &str) -> String {
    let category = CodePointMapData::<GeneralCategory>::new();
    let is_in = |group: GeneralCategoryGroup| move |c| group.contains(category.get(c));
    let (is_number, is_punctuation) =
        (is_in(GeneralCategoryGroup::Number), is_in(GeneralCategoryGroup::Punctuation));
    isolate_characters(
        &split_outside_numbers(line, is_punctuation, is_number),
        is_in(GeneralCategoryGroup::Symbol),
    )
}

pub fn tokenize_characters(line: &str) -> String {
    isolate_characters(line, |_| true)
}

pub fn tokenize_chinese(line: &str) -> String {
    // sacreBLEU takes U+2001 to U+2A6D where it means the second ideographic plane.
    let is_chinese = |c: char| {
        matches!(c as u32,
            0x2001..=0x2A6D | 0x2E80..=0x2FDF | 0x2FF0..=0x303F | 0x3100..=0x312F | 0x31A0..=0x31EF
            | 0x3200..=0x4DB5 | 0x4E00..=0x9FBB | 0xF900..=0xFA2D | 0xFA30..=0xFA6A | 0xFA70..=0xFAD9
            | 0xFE10..=0xFE1F | 0xFE30..=0xFE4F | 0xFF00..=0xFFEF)
    };
    split_numeric_punctuation(&split_ascii_symbols(&isolate_characters(
        line.trim_matches(is_space),
        is_chinese,
    )))
}

fn pad_and_unescape(line: &str) -> String {
    let padded = [" ", line, " "].concat();
    if !line.contains('&') {
        return padded;
    }
    let entities = [("&quot;", "\""), ("&amp;", "&"), ("&lt;", "<"), ("&gt;", ">")];
    entities.iter().fold(padded, |text, (entity, character)| text.replace(entity, character))
}

fn split_ascii_symbols(text: &str) -> String {
    isolate_characters(text, |c| c.is_ascii_punctuation() && !matches!(c, '\'' | '-' | '.' | ','))
}

/// Splits off punctuation that may be part of a number: `.` and `,` unless between digits, `-` after one.
fn split_numeric_punctuation(text: &str) -> String {
    let is_digit = |c: char| c.is_ascii_digit();
    let text = split_outside_numbers(text, |c| c == '.' || c == ',', is_digit);
    split_pairs(&text, |first, second| second == '-' && is_digit(first), PairMember::Second)
}

fn split_outside_numbers(
    text: &str,
    is_punctuation: impl Fn(char) -> bool,
    is_digit: impl Fn(char) -> bool,
) -> String {
    let text = split_pairs(
        text,
        |first, second| is_punctuation(second) && !is_digit(first),
        PairMember::Second,
    );
    split_pairs(
        &text,
        |first, second| is_punctuation(first) && !is_digit(second),
        PairMember::First,
    )
}

/// Puts spaces around each character that satisfies `predicate`.
fn isolate_characters(text: &str, predicate: impl Fn(char) -> bool) -> String {
    let mut inserter = SpaceInserter::new(text);
    for (offset, c) in text.char_indices().filter(|&(_, c)| predicate(c)) {
        inserter.insert_around(offset, c);
    }
    inserter.finish()
}

enum PairMember {
    First,
    Second,
}

/// Puts spaces around one character of each adjacent pair that satisfies `predicate`. Pairs never overlap.
fn split_pairs(
    text: &str,
    predicate: impl Fn(char, char) -> bool,
    isolated_member: PairMember,
) -> String {
    let mut inserter = SpaceInserter::new(text);
    let mut previous = None;
    for (offset, second) in text.char_indices() {
        previous = match previous {
            Some(first) if predicate(first, second) => {
                match isolated_member {
                    PairMember::First => inserter.insert_around(offset - first.len_utf8(), first),
                    PairMember::Second => inserter.insert_around(offset, second),
                }
                None
            }
            _ => Some(second),
        };
    }
    inserter.finish()
}

/// Copies `text` to `output` from left to right, inserting spaces.
struct SpaceInserter<'a> {
    text: &'a str,
    copied_length: usize,
    output: String,
}

impl<'a> SpaceInserter<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, copied_length: 0, output: String::with_capacity(text.len() + 32) }
    }

    fn insert_around(&mut self, offset: usize, c: char) {
        self.output.push_str(&self.text[self.copied_length..offset]);
        self.output.extend([' ', c, ' ']);
        self.copied_length = offset + c.len_utf8();
    }

    fn finish(self) -> String {
        self.output + &self.text[self.copied_length..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalize_spaces(text: String) -> String {
        split_tokens(&text).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_tokenization_splits_its_own_punctuation() {
        let line = "¿d'o 3,5-4 &amp; «km/h», 2024.";
        assert_eq!(normalize_spaces(tokenize_13a(line)), "¿d'o 3,5 - 4 & «km / h» , 2024 .");
        assert_eq!(
            normalize_spaces(tokenize_international(line)),
            "¿ d ' o 3,5-4 & amp ; « km / h » , 2024."
        );
        assert_eq!(normalize_spaces(tokenize_characters("é a\u{a0}\x1f!")), "é a !");
        assert_eq!(normalize_spaces(tokenize_chinese("他说ok。")), "他 说 ok 。");
    }
}
