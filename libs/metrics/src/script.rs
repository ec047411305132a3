//! Classifies references by how their script delimits words, which decides the `auto` tokenisations.

use icu_properties::CodePointMapData;
use icu_properties::props::Script;
use torna_text::segment::contains_unspaced_script;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WritingSystem {
    /// Spaces delimit words.
    Spaced,
    Chinese,
    Japanese,
    /// Thai, Khmer, Lao, Burmese, Tibetan and the other scripts without spaces between words.
    OtherUnspaced,
}

/// Mean word lengths in code points, which make counts comparable with space-delimited words.
const CJK_WORD_LENGTH: f64 = 1.5;
const OTHER_WORD_LENGTH: f64 = 4.0;
/// A line is Japanese if kana are at least this fraction of its kana and Han characters.
const MIN_KANA_FRACTION: f64 = 0.05;
/// A text is unspaced if at least this fraction of its words are. It is below one half because
/// technical Chinese or Thai has many Latin words, while `13a` turns each of its clauses into one token.
const MIN_UNSPACED_FRACTION: f64 = 1.0 / 3.0;

#[derive(Clone, Copy, PartialEq)]
enum CharacterClass {
    Han,
    Kana,
    OtherUnspaced,
    Spaced,
}

fn classify_character(c: char) -> CharacterClass {
    if !contains_unspaced_script(c.encode_utf8(&mut [0; 4])) || !c.is_alphabetic() {
        return CharacterClass::Spaced;
    }
    match CodePointMapData::<Script>::new().get(c) {
        Script::Han => CharacterClass::Han,
        // The prolonged sound mark belongs to both kana scripts.
        Script::Hiragana | Script::Katakana | Script::Common => CharacterClass::Kana,
        _ => CharacterClass::OtherUnspaced,
    }
}

/// The number of words of `line` that end in the Ethiopic word space, with no ordinary space beside it.
fn count_ethiopic_words(line: &str) -> usize {
    let is_between_letters = |&(offset, separator): &(usize, &str)| {
        line[..offset].ends_with(char::is_alphabetic)
            && line[offset + separator.len()..].starts_with(char::is_alphabetic)
    };
    line.match_indices('\u{1361}').filter(is_between_letters).count()
}

/// The number of words of `line` that are in a script with spaces.
fn count_spaced_words(line: &str) -> usize {
    let is_spaced = |c| classify_character(c) == CharacterClass::Spaced;
    let runs = line.split(|c: char| c.is_whitespace() || !is_spaced(c));
    runs.filter(|run| run.contains(char::is_alphabetic)).count()
}

/// The writing system of most of `lines`. Each line is classified as Chinese or Japanese on its own,
/// so neither Japanese with few kana nor Chinese that quotes Japanese is mistaken for the other.
pub fn detect_writing_system(lines: &[&str]) -> WritingSystem {
    let (mut chinese_words, mut japanese_words, mut other_words) = (0.0, 0.0, 0.0);
    for line in lines.iter().filter(|line| contains_unspaced_script(line)) {
        let mut counts = [0.0; 4];
        line.chars().for_each(|c| counts[classify_character(c) as usize] += 1.0);
        let [han, kana, other, _] = counts;
        let is_japanese = kana >= MIN_KANA_FRACTION * (han + kana);
        *(if is_japanese { &mut japanese_words } else { &mut chinese_words }) +=
            (han + kana) / CJK_WORD_LENGTH;
        other_words += other / OTHER_WORD_LENGTH + count_ethiopic_words(line) as f64;
    }
    let unspaced_words: f64 = chinese_words + japanese_words + other_words;
    if unspaced_words == 0.0 {
        return WritingSystem::Spaced;
    }
    let spaced_words = lines.iter().map(|line| count_spaced_words(line)).sum::<usize>() as f64;
    if unspaced_words < MIN_UNSPACED_FRACTION * (unspaced_words + spaced_words) {
        WritingSystem::Spaced
    } else if other_words > chinese_words + japanese_words {
        WritingSystem::OtherUnspaced
    } else if chinese_words > japanese_words {
        WritingSystem::Chinese
    } else {
        WritingSystem::Japanese
    }
}
