//! Text as the report shows it, in any script.

use std::collections::HashSet;
use std::range::Range;

use torna_text::segment::split_words;
use unicode_segmentation::UnicodeSegmentation;

/// A count with commas between its thousands.
pub fn format_thousands(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// An upper estimate of the columns that `text` takes: ideographs, kana and Hangul take two each.
pub fn estimate_width(text: &str) -> usize {
    text.graphemes(true).map(|grapheme| if grapheme < "\u{1100}" { 1 } else { 2 }).sum()
}

/// At most `max_width` columns of `text`, ending in `…` if it was cut. No letter loses its marks.
pub fn truncate(text: &str, max_width: usize) -> String {
    let (mut width, mut end) = (0, 0);
    for (offset, grapheme) in text.grapheme_indices(true) {
        if width < max_width {
            end = offset;
        }
        width += estimate_width(grapheme);
        if width > max_width {
            return format!("{}…", &text[..end]);
        }
    }
    text.into()
}

/// Splits `line` into spans, each with whether it consists of tokens that `reference` lacks.
pub fn mark_differences(line: &str, reference: &str) -> Vec<(String, bool)> {
    let reference_tokens: HashSet<&str> =
        find_tokens(reference).map(|range| &reference[range]).collect();
    mark_ranges(line, find_tokens(line).filter(|token| !reference_tokens.contains(&line[*token])))
}

/// Splits `line` into spans, each with whether it is covered by `ranges`, which must be ascending.
pub fn mark_ranges(line: &str, ranges: impl Iterator<Item = Range<usize>>) -> Vec<(String, bool)> {
    let mut spans: Vec<(String, bool)> = Vec::new();
    let mut append = |text: &str, is_marked| match spans.last_mut() {
        Some((span, is_span_marked)) if *is_span_marked == is_marked => span.push_str(text),
        _ => spans.extend((!text.is_empty()).then(|| (text.into(), is_marked))),
    };
    let mut offset = 0;
    for token in ranges {
        append(&line[offset..token.start], false);
        offset = token.end;
        append(&line[token], true);
    }
    append(&line[offset..], false);
    spans
}

/// The byte ranges of the words of `line`. Each punctuation mark at either end of a word is a token
/// of its own, so that `file.` matches `file`.
pub fn find_tokens(line: &str) -> impl Iterator<Item = Range<usize>> {
    let is_punctuation = |grapheme: &&str| !grapheme.contains(char::is_alphanumeric);
    let tokens = split_words(line).flat_map(move |word| {
        let leading = word.graphemes(true).take_while(is_punctuation);
        let rest = &word[leading.clone().map(str::len).sum()..];
        let trailing = rest.graphemes(true).rev().take_while(is_punctuation);
        let (stem, suffix) = rest.split_at(rest.len() - trailing.map(str::len).sum::<usize>());
        leading.chain([stem]).chain(suffix.graphemes(true))
    });
    tokens.filter(|token| !token.is_empty()).filter_map(|token| line.substr_range(token))
}
