//! The forms in which lines are compared: NFC for exact equality, and the normalised form for
//! near-duplicates. Stages compare and measure these forms, and write the line as it was.

use std::borrow::Cow;
use std::sync::OnceLock;

use icu_casemap::CaseMapper;
use icu_normalizer::{ComposingNormalizer, DecomposingNormalizer};
use icu_properties::props::{
    DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup, Script,
};
use icu_properties::{CodePointMapData, CodePointSetData};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

/// The first byte of U+0300. Nothing below that code point changes under composition.
const FIRST_MARK_BYTE: u8 = 0xCC;
const COMBINING_DOT_ABOVE: char = '\u{307}';
const PAGE_SIZE: usize = 128;

/// The results of [`fold_character`] up to U+FFFF, computed a page at a time on first use.
static FOLDED_PAGES: [OnceLock<Vec<String>>; 0x10000 / PAGE_SIZE] =
    [const { OnceLock::new() }; 0x10000 / PAGE_SIZE];

/// The line in Unicode's form NFC.
pub fn to_nfc(line: &str) -> Cow<'_, str> {
    // A maximum, unlike a search, compiles to vector instructions.
    let highest_byte = line.bytes().fold(0, u8::max);
    if highest_byte < FIRST_MARK_BYTE || is_nfc_quick(line.chars()) == IsNormalized::Yes {
        Cow::Borrowed(line)
    } else {
        Cow::Owned(line.nfc().collect())
    }
}

/// The normalised form of `text`, which near-duplicates share: its letters, marks and digits, in
/// NFKC and case-folded. Remove a line's tag first, with [`crate::split_tag`].
///
/// A text with no letter or digit keeps its punctuation and symbols, so that `?` differs from `:-)`.
/// The result is empty only if `text` has no visible character.
pub fn normalize_line(text: &str) -> String {
    let composed = to_nfc(text);
    let folded = fold_text(&composed);
    if !folded.contains(char::is_alphanumeric) {
        let visible = composed.chars().filter(|&character| is_visible(character));
        return ComposingNormalizer::new_nfkc().normalize_iter(visible).collect();
    }
    // Removing a character may bring a letter and its mark together.
    match to_nfc(&folded) {
        Cow::Borrowed(_) => folded,
        Cow::Owned(recomposed) => recomposed,
    }
}

fn fold_text(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    for character in text.chars() {
        let code = character as usize;
        if character.is_ascii() {
            if character.is_ascii_alphanumeric() {
                folded.push(character.to_ascii_lowercase());
            }
        } else if is_lost_in_case_mapping(character, &folded) {
            continue;
        } else if let Some(page) = FOLDED_PAGES.get(code / PAGE_SIZE) {
            folded += &page.get_or_init(|| fold_page(code / PAGE_SIZE))[code % PAGE_SIZE];
        } else {
            folded += &fold_character(character);
        }
    }
    folded
}

/// Whether `character` is a mark that only one case writes after `preceding`: the dot that `İ`
/// leaves on `i`, or a Greek accent, which capitals omit.
fn is_lost_in_case_mapping(character: char, preceding: &str) -> bool {
    let is_greek = |letter| CodePointMapData::<Script>::new().get(letter) == Script::Greek;
    ('\u{300}'..='\u{344}').contains(&character)
        && (preceding.ends_with(is_greek)
            || character == COMBINING_DOT_ABOVE && preceding.ends_with('i'))
}

fn fold_page(page_index: usize) -> Vec<String> {
    let codes = page_index * PAGE_SIZE..(page_index + 1) * PAGE_SIZE;
    codes.map(|code| char::from_u32(code as u32).map(fold_character).unwrap_or_default()).collect()
}

/// What `character` contributes to the normalised form.
fn fold_character(character: char) -> String {
    // NFKC would turn these into marks and letters.
    if get_category(character) == GeneralCategory::ModifierSymbol || character == '™' {
        return String::new();
    }
    let compatible = ComposingNormalizer::new_nfkc().normalize_iter([character].into_iter());
    let significant: String = compatible.filter(|&part| is_significant(part)).collect();
    let case_folded = CaseMapper::new().fold_string(&significant);
    let mut folded = String::new();
    for part in DecomposingNormalizer::new_nfd().normalize_iter(case_folded.chars()) {
        if !is_lost_in_case_mapping(part, &folded) {
            // `I` is the capital of both `i` and the Turkish `ı`.
            folded.push(if part == 'ı' { 'i' } else { part });
        }
    }
    to_nfc(&folded).into_owned()
}

/// Whether `character` is a visible letter, mark or digit. Private-use and unassigned characters count as letters.
fn is_significant(character: char) -> bool {
    let ignored = GeneralCategoryGroup::Punctuation.union(GeneralCategoryGroup::Symbol);
    // The Arabic tatweel only stretches a word, and the modifier letters stand for apostrophes.
    let is_typographic = matches!(character, '\u{640}' | '\u{2BB}' | '\u{2BC}');
    is_visible(character) && !is_typographic && !ignored.contains(get_category(character))
}

fn is_visible(character: char) -> bool {
    !character.is_whitespace()
        && !matches!(get_category(character), GeneralCategory::Control | GeneralCategory::Format)
        && !CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
}

fn get_category(character: char) -> GeneralCategory {
    CodePointMapData::<GeneralCategory>::new().get(character)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn near_duplicates_share_a_normalised_form() {
        for (left, right) in [
            ("No se pudo abrir el archivo.", "no se  pudo\u{A0}abrir el archivo"),
            ("¿Qué?", "QUE\u{301}"),
            ("co\u{AD}sa\u{200B}\u{FEFF}\u{200F}", "cosa"),
            ("l´ome™", "lʼome"),
            ("ＡＢＣ１２３，ｶﾞ", "abc123ガ"),
            ("Straße ﬁn", "STRASSE FIN"),
            ("İstanbul'da ılık", "İSTANBUL’DA ILIK"),
            ("İyi", "i\u{307}yi"),
            ("Καλός δρόμος", "ΚΑΛΟΣ ΔΡΟΜΟΣ"),
            ("مـــرحبا؟", "مرحبا"),
            ("你好，世界。", "你好 世界"),
            ("…", ". . ."),
        ] {
            assert_eq!(normalize_line(left), normalize_line(right));
        }
    }

    #[test]
    fn different_texts_keep_different_forms() {
        for (left, right) in [
            ("sí", "si"),
            ("año", "ano"),
            ("कि", "का"),
            ("ไม้", "ไม่"),
            ("1", "2"),
            ("?", "!"),
            ("😀", ""),
        ] {
            assert_ne!(normalize_line(left), normalize_line(right));
        }
        assert_eq!(normalize_line(" \u{200B}\t"), "");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn case_and_accent_form_do_not_change_the_form(text in "[a-cA-CéÑßıİIiΐάςΣᾳйЁǆ가が ,.≠´]{0,12}") {
            let expected = normalize_line(&text);
            for variant in [text.to_uppercase(), text.to_lowercase(), text.nfd().collect()] {
                prop_assert_eq!(normalize_line(&variant), expected.as_str());
            }
        }
    }
}
