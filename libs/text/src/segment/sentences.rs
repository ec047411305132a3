//! Sentence segmentation: ICU4X's boundaries, tailored for abbreviations, for lower-cased text, and
//! for the terminators that Unicode's default rules leave to each language.

use icu_properties::{CodePointMapData, props::Script};
use icu_segmenter::SentenceSegmenter;

use super::script::{is_fullwidth_punctuation, is_ideograph, is_kana};
use super::words::is_opening_punctuation;

/// Abbreviations that usually precede a name or a number. Initials, dotted abbreviations and
/// capitalised ones without a vowel, such as `Mrs`, are recognised by their form.
const ABBREVIATIONS: &[&str] = &[
    "Av",
    "Avda",
    "Capt",
    "Col",
    "Dra",
    "Fig",
    "Gen",
    "Gov",
    "Hon",
    "Ing",
    "Lic",
    "Mlle",
    "Mme",
    "Prof",
    "Rep",
    "Rev",
    "Sen",
    "Sra",
    "Srta",
    "Vol",
    "approx",
    "bzw",
    "cf",
    "dr",
    "mr",
    "mrs",
    "núm",
    "pág",
    "pp",
    "prof",
    "sr",
    "sra",
    "st",
    "v",
    "vs",
    "проф",
    "ул",
    "κ",
    "د",
    "डॉ",
    "प्रो",
    "श्री",
    "ดร",
];
/// German words after which `3.` is an ordinal number, though a capitalised noun follows it.
const ORDINAL_DETERMINERS: &[&str] =
    &["am", "das", "dem", "den", "der", "des", "die", "im", "vom", "zum", "zur"];
const CLOSING_PUNCTUATION: [char; 8] = ['"', '\'', '”', '’', '»', ')', ']', '」'];
/// How many bytes around a boundary are examined, which keeps the time linear in the line's length.
const CONTEXT_BYTES: usize = 64;

/// The sentences of `line`, each with its trailing white space, so that they concatenate to `line`.
pub fn split_sentences(line: &str) -> Vec<&str> {
    let default_boundaries = SentenceSegmenter::new(Default::default()).segment_str(line);
    let mut candidates: Vec<_> = default_boundaries.map(|offset| (offset, true)).collect();
    candidates.extend(find_word_starts(line).map(|offset| (offset, false)));
    candidates.sort_by_key(|&(offset, _)| offset);
    candidates.dedup_by_key(|&mut (offset, _)| offset);

    let mut sentences = Vec::new();
    let mut start = 0;
    for (offset, is_default_boundary) in candidates {
        let (sentence, rest) = (&line[start..offset], &line[offset..]);
        if !rest.is_empty() && ends_sentence(sentence, rest, is_default_boundary) {
            // The default rules leave an opening quotation mark with the full stop that it touches.
            let sentence = sentence.trim_end_matches(is_opening_punctuation);
            sentences.push(sentence);
            start += sentence.len();
        }
    }
    sentences.extend(Some(&line[start..]).filter(|rest| !rest.is_empty()));
    sentences
}

/// What goes between two consecutive sentences: nothing in Chinese and Japanese, and otherwise a
/// space, which also separates sentences in Thai, Lao, Khmer and Burmese.
pub fn get_sentence_separator(left: &str, right: &str) -> &'static str {
    let is_letter = |character| is_ideograph(character) || is_kana(character);
    let is_unspaced = |character| is_letter(character) || is_fullwidth_punctuation(character);
    let is_hangul = |character| get_script(character) == Script::Hangul;
    let is_unspaced_junction = left.trim_end_matches(CLOSING_PUNCTUATION).ends_with(is_unspaced)
        || right.trim_start_matches(is_opening_punctuation).starts_with(is_unspaced);
    let is_chinese_or_japanese = |text: &str| {
        text.chars().rev().take(CONTEXT_BYTES).any(is_letter)
            && !text.chars().rev().take(CONTEXT_BYTES).any(is_hangul)
    };
    if is_unspaced_junction && is_chinese_or_japanese(left) && is_chinese_or_japanese(right) {
        ""
    } else {
        " "
    }
}

/// The offsets at which a word follows white space.
fn find_word_starts(line: &str) -> impl Iterator<Item = usize> {
    let space_ends =
        line.match_indices(char::is_whitespace).map(|(start, space)| start + space.len());
    space_ends.filter(|&offset| !line[offset..].starts_with(char::is_whitespace))
}

/// Whether `sentence` ends where `rest` begins. `is_default_boundary` is what Unicode's rules say.
fn ends_sentence(sentence: &str, rest: &str, is_default_boundary: bool) -> bool {
    let head = &sentence[..sentence.floor_char_boundary(CONTEXT_BYTES)];
    let tail =
        &sentence[sentence.ceil_char_boundary(sentence.len().saturating_sub(CONTEXT_BYTES))..];
    let mut words = tail.split_whitespace().rev();
    let Some(last_word) = words.next() else {
        return false;
    };
    let previous_word = words.next();
    if last_word.strip_suffix('.').is_some_and(|stem| is_abbreviation(stem, previous_word)) {
        return false;
    }
    let terminated = last_word.trim_end_matches(CLOSING_PUNCTUATION);
    let is_lower_cased =
        head.chars().find(|character| character.is_alphabetic()).is_some_and(char::is_lowercase);
    if !is_default_boundary {
        // A lower-case letter after a full stop implies an abbreviation only in text that has capitals.
        let is_full_stop = terminated.ends_with('.') && !terminated.ends_with("..");
        return is_full_stop && is_lower_cased && rest.starts_with(char::is_alphanumeric)
            || has_tailored_terminator(terminated, previous_word, rest);
    }
    let is_inside_address = tail.ends_with(['?', '!'])
        && rest.starts_with(|character: char| character.is_ascii_graphic());
    let continues_quotation = !is_lower_cased
        && rest.starts_with(|character: char| {
            character.is_lowercase() && get_script(character) != Script::Georgian
        })
        || tail.ends_with('」') && rest.starts_with(['と', 'っ']);
    // Unicode counts the Burmese comma as a terminator.
    !(is_inside_address || continues_quotation || terminated.ends_with('၊'))
}

/// Whether a full stop after `stem` marks an abbreviation, an ordinal number or a list item.
fn is_abbreviation(stem: &str, previous_word: Option<&str>) -> bool {
    let stem = stem.trim_start_matches(|character: char| !character.is_alphanumeric());
    if (1..=2).contains(&stem.len()) && stem.bytes().all(|byte| byte.is_ascii_digit()) {
        return previous_word
            .is_none_or(|word| ORDINAL_DETERMINERS.contains(&word.to_lowercase().as_str()));
    }
    let is_short_part = |part: &str| {
        (1..=2).contains(&part.chars().count()) && part.starts_with(char::is_alphabetic)
    };
    let is_dotted = stem.contains('.') && stem.split('.').all(is_short_part);
    let is_initial_or_contraction = stem.strip_prefix(char::is_uppercase).is_some_and(|rest| {
        rest.bytes().all(|byte| byte.is_ascii_lowercase() && !b"aeiouy".contains(&byte))
            && (rest.is_empty() || !stem.starts_with(['A', 'E', 'I', 'O', 'U']))
    });
    is_dotted || is_initial_or_contraction || ABBREVIATIONS.contains(&stem)
}

/// Whether `word` ends with a mark that terminates a sentence in its own script alone.
fn has_tailored_terminator(word: &str, previous_word: Option<&str>, rest: &str) -> bool {
    let Some(terminator) = word.chars().next_back() else {
        return false;
    };
    let follows_script = |scripts: &[Script]| {
        let characters = previous_word.unwrap_or_default().chars().chain(word.chars());
        let last_letter = characters.rev().find(|character| character.is_alphabetic());
        last_letter.is_some_and(|letter| scripts.contains(&get_script(letter)))
    };
    match terminator {
        // The Tibetan shad, which may be doubled across a space.
        '\u{F0D}'..='\u{F12}' => !rest.starts_with(terminator),
        '\u{37E}' => true,
        ';' => follows_script(&[Script::Greek]),
        // Keyboard substitutes for the Armenian and Ethiopic full stops and for the danda.
        ':' if follows_script(&[Script::Armenian]) => !rest.starts_with(char::is_lowercase),
        ':' | '፡' => {
            (word.ends_with("::") || word.ends_with("፡፡")) && follows_script(&[Script::Ethiopic])
        }
        '|' => {
            follows_script(&[Script::Devanagari, Script::Bengali, Script::Gurmukhi, Script::Oriya])
        }
        _ => false,
    }
}

fn get_script(character: char) -> Script {
    CodePointMapData::<Script>::new().get(character)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn sentences_are_found_in_every_script() {
        for expected in [
            "Mr. Smith met J. K. Lee in the U.S. Senate. #It cost 3.50, etc. and more. #No. #Yes!",
            "La Sra. Gil llegó. #¿Cuándo? #\"¿Hoy?\" preguntó él.",
            "1. Er kam am 3. Oktober. #Sie war 25. #See a.org/?q=1 now.",
            "a dog runs . #dr. no sleeps. #why? #so.",
            "他来了。#“你好！”#她说。",
            "「はい。」と言った。#次です。",
            "나는 간다. #너는 온다.",
            "डॉ. सिंह आए। #वह गया | #ठीक है।",
            "وہ آیا۔ #کیوں؟ #ٹھیک۔",
            "Նա եկավ։ #Ես գնացի: #Լավ։",
            "Τι κάνεις; #Καλά.",
            "ის მოვიდა. #რატომ? #კარგი.",
            "ሰላም ነው። #ደህና ነኝ፡፡ #እሺ።",
            "ང་འགྲོ། ། #ཁོང་ཡོང་། #ཡིན།",
            "ខ្ញុំទៅ។ #គាត់មក។",
            "သူလာ၊ ငါသွားတယ်။ #ကောင်းတယ်။",
        ] {
            assert_eq!(split_sentences(&expected.replace('#', "")).join("#"), expected);
        }
    }

    #[test]
    fn only_chinese_and_japanese_sentences_are_joined_without_a_space() {
        for (left, right, expected) in [
            ("他说“好。”", "Tom来了。", ""),
            ("はい", "「次」", ""),
            ("东京", "Hello", " "),
            ("나는 간다 美國", "中國은", " "),
            ("ฉันชอบแมว", "เขามา", " "),
        ] {
            assert_eq!(get_sentence_separator(left, right), expected, "{left}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn sentences_concatenate_to_the_line(line in "[aA1 .?;:(“”\r\u{2028}我。「」α།፡]{0,60}") {
            let sentences = split_sentences(&line);
            prop_assert!(sentences.iter().all(|sentence| !sentence.is_empty()));
            prop_assert_eq!(sentences.concat(), line);
        }
    }
}
