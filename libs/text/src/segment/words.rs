//! Word segmentation: white space, and ICU4X's word boundaries within unspaced scripts.

use std::sync::LazyLock;

use icu_properties::{CodePointMapData, props::GeneralCategory};
use icu_segmenter::{GraphemeClusterSegmenter, WordSegmenter, WordSegmenterBorrowed};

use super::script::{
    contains_unspaced_script, is_fullwidth_punctuation, is_unspaced, lacks_dictionary,
};

/// The word length, in grapheme clusters, that is assumed in a script without a dictionary.
const GRAPHEMES_PER_WORD: usize = 2;

/// Dictionaries, unlike the LSTM models, use no floating point, so every machine finds the same words.
static SEGMENTER: LazyLock<WordSegmenterBorrowed<'static>> =
    LazyLock::new(|| WordSegmenter::new_dictionary(Default::default()));

/// The words of `line`, as slices of it, in order. Only white space lies between them, so
/// punctuation belongs to the word that it touches.
pub fn split_words(line: &str) -> impl Iterator<Item = &str> {
    let needs_segmenter = contains_unspaced_script(line);
    let mut chunks = line.split_whitespace();
    let mut pending_words = Vec::new().into_iter();
    std::iter::from_fn(move || {
        if !needs_segmenter {
            return chunks.next();
        }
        pending_words.next().or_else(|| {
            pending_words = split_chunk(chunks.next()?).into_iter();
            pending_words.next()
        })
    })
}

pub fn count_words(line: &str) -> usize {
    if contains_unspaced_script(line) {
        return split_words(line).count();
    }
    let (mut word_count, mut follows_space) = (0, true);
    for character in line.chars() {
        let is_space = character.is_whitespace();
        word_count += usize::from(follows_space & !is_space);
        follows_space = is_space;
    }
    word_count
}

/// Splits `chunk`, which is not empty and has no white space, into words that concatenate to it.
fn split_chunk(chunk: &str) -> Vec<&str> {
    if !contains_unspaced_script(chunk) {
        return vec![chunk];
    }
    let mut words = Vec::new();
    let (mut word_start, mut has_letters) = (0, false);
    // Between two spaced segments, as in `COVID-19`, a boundary does not end the word.
    let mut follows_unspaced = false;
    for &[start, end] in find_boundaries(chunk).array_windows() {
        let segment = &chunk[start..end];
        let is_unspaced_segment = segment
            .contains(|character| is_unspaced(character) || is_fullwidth_punctuation(character));
        if !segment.contains(char::is_alphanumeric) {
            follows_unspaced |= is_unspaced_segment;
            continue;
        }
        if has_letters && (follows_unspaced || is_unspaced_segment) {
            let word = chunk[word_start..start].trim_end_matches(is_opening_punctuation);
            words.push(word);
            word_start += word.len();
        }
        (has_letters, follows_unspaced) = (true, is_unspaced_segment);
    }
    words.push(&chunk[word_start..]);
    words
}

/// The byte offsets of the word boundaries of `chunk`, including 0 and its length.
fn find_boundaries(chunk: &str) -> Vec<usize> {
    let mut boundaries = vec![0];
    for end in SEGMENTER.segment_str(chunk).skip(1) {
        let start = boundaries[boundaries.len() - 1];
        let segment = &chunk[start..end];
        if segment.contains(lacks_dictionary) {
            let graphemes = GraphemeClusterSegmenter::new().segment_str(segment);
            let offsets = graphemes.step_by(GRAPHEMES_PER_WORD).skip(1);
            boundaries.extend(offsets.map(|offset| start + offset).filter(|&offset| offset < end));
        }
        boundaries.push(end);
    }
    boundaries
}

pub(super) fn is_opening_punctuation(character: char) -> bool {
    matches!(
        CodePointMapData::<GeneralCategory>::new().get(character),
        GeneralCategory::OpenPunctuation | GeneralCategory::InitialPunctuation
    )
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn words_are_found_in_every_script() {
        for (line, expected) in [
            (" ¿Qué  tal? - d'o\u{200B}x ", "¿Qué|tal?|-|d'o\u{200B}x"),
            ("나는 학교에 간다.", "나는|학교에|간다."),
            ("我们喜欢“音乐”。", "我们|喜欢|“音乐”。"),
            ("COVID-19の影響、Apple、Google", "COVID-19|の|影響、|Apple、|Google"),
            ("ฉันชอบแมว 2 ตัว", "ฉัน|ชอบ|แมว|2|ตัว"),
            ("ខ្ញុំ\u{200B}ចង់ទៅ។", "ខ្ញុំ\u{200B}|ចង់ទៅ។"),
            ("བོད་སྐད་ཡིན།", "བོད་|སྐད་|ཡིན།"),
            ("ሰላም፡ለዓለም።", "ሰላም፡|ለዓለም።"),
            ("ꦲꦤꦕꦫꦏ", "ꦲꦤ|ꦕꦫ|ꦏ"),
        ] {
            assert_eq!(split_words(line).collect::<Vec<_>>().join("|"), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn words_cover_everything_but_white_space(
            line in "[a1 .(“”\u{A0}\u{301}\u{200B}\u{200D}我们のカー。「กา\u{E31}ខ\u{17D2}က\u{103A}ཀ་፡ሰꦲ\u{A9C0}ᨠꀀ😀]{0,24}"
        ) {
            let words: Vec<_> = split_words(&line).collect();
            prop_assert!(words.iter().all(|word| !word.is_empty()));
            prop_assert_eq!(words.concat(), line.replace(char::is_whitespace, ""));
            prop_assert_eq!(words.len(), count_words(&line));
        }
    }
}
