//! The units of text that Unicode normalisation respells independently of each other.

use unicode_normalization::char::{canonical_combining_class, decompose_canonical};
use unicode_normalization::{IsNormalized, is_nfc_quick};

/// Splits `text` into base characters, each with the marks that NFC may compose or reorder after it.
/// Canonically equivalent texts have canonically equivalent segments.
pub fn split_normalization_segments(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let next = text.char_indices().skip(1).find(|&(_, character)| is_segment_start(character));
        let segment;
        (segment, text) = text.split_at(next.map_or(text.len(), |(offset, _)| offset));
        (!segment.is_empty()).then_some(segment)
    })
}

fn is_segment_start(character: char) -> bool {
    if character.is_ascii() {
        return true;
    }
    // NFC decomposes some Tibetan letters into two starters, of which these are the second.
    if matches!(character, '\u{fb5}' | '\u{fb7}') {
        return false;
    }
    let mut first = None;
    decompose_canonical(character, |part| first = first.or(Some(part)));
    let first = first.unwrap_or(character);
    canonical_combining_class(first) == 0 && is_nfc_quick([first].into_iter()) == IsNormalized::Yes
}
