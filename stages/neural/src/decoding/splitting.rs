//! Splits a line that is too long for a model into segments: sentences, or else parts of a sentence.
//! Only the white space between segments is omitted.

use std::ops::Range;

use icu_properties::CodePointSetData;
use icu_properties::props::{SentenceTerminal, TerminalPunctuation};
use itertools::Itertools;
use torna_text::segment::{split_sentences, split_words};
use unicode_segmentation::UnicodeSegmentation;

/// A split point is searched within this many bytes of the middle of a span, which bounds its cost.
const SEARCH_RADIUS_BYTES: usize = 512;

pub struct Segment {
    /// Byte offsets in the line.
    pub range: Range<usize>,
    pub tokens: Vec<u32>,
    /// False for the parts of a sentence before its last.
    pub ends_sentence: bool,
}

pub struct LineSplitter<'a> {
    pub line: &'a str,
    pub encode: &'a dyn Fn(&str) -> Vec<u32>,
    /// The longest sentence that stays whole, and the limit for every segment.
    pub max_tokens: usize,
    /// The length that the parts of a longer sentence are reduced to, where there are word boundaries.
    pub part_tokens: usize,
}

impl LineSplitter<'_> {
    pub fn split_line(&self) -> Vec<Segment> {
        let mut segments = Vec::new();
        for sentence in split_sentences(self.line) {
            let sentence = self.encode_span(sentence);
            if sentence.tokens.len() <= self.max_tokens {
                segments.push(sentence);
                continue;
            }
            // Unicode's rules end no sentence before a lower-case letter, so lower-cased text has none.
            for clause in split_after_terminals(&self.line[sentence.range]) {
                self.split_sentence(self.encode_span(clause), self.max_tokens, &mut segments);
            }
        }
        segments.retain(|segment| !segment.range.is_empty());
        segments
    }

    /// Bisects `segment` if it exceeds `max_tokens`, and its halves down to `part_tokens`.
    fn split_sentence(&self, segment: Segment, max_tokens: usize, segments: &mut Vec<Segment>) {
        let (text, token_count) = (&self.line[segment.range.clone()], segment.tokens.len());
        let offset = (token_count > max_tokens)
            .then(|| find_split_offset(text, token_count > self.max_tokens))
            .flatten();
        let Some(offset) = offset else {
            return segments.push(segment);
        };
        let (left, right) = text.split_at(offset);
        for (half, ends_sentence) in [(left, false), (right, segment.ends_sentence)] {
            let half = Segment { ends_sentence, ..self.encode_span(half) };
            self.split_sentence(half, self.part_tokens.min(self.max_tokens), segments);
        }
    }

    /// `span` is a slice of the line.
    fn encode_span(&self, span: &str) -> Segment {
        let span = span.trim();
        let start = get_offset(self.line, span);
        Segment {
            range: start..start + span.len(),
            tokens: (self.encode)(span),
            ends_sentence: true,
        }
    }
}

/// Splits at each white space that follows a full stop or another sentence terminator.
fn split_after_terminals(text: &str) -> impl Iterator<Item = &str> {
    let terminals = CodePointSetData::new::<SentenceTerminal>();
    let mut previous = ' ';
    text.split(move |character: char| {
        let previous = std::mem::replace(&mut previous, character);
        character.is_whitespace() && terminals.contains(previous)
    })
}

/// The best offset strictly inside the trimmed `text`. In order of preference, it is after punctuation
/// in the middle half, at white space, between words, and, if `may_split_word`, inside a word.
fn find_split_offset(text: &str, may_split_word: bool) -> Option<usize> {
    let middle = text.len() / 2;
    let start = text.floor_char_boundary(middle.saturating_sub(SEARCH_RADIUS_BYTES));
    let window = &text[start..text.ceil_char_boundary(middle + SEARCH_RADIUS_BYTES)];
    let find_nearest = |offsets: &mut dyn Iterator<Item = usize>| {
        let offsets = offsets.filter(|&offset| offset > 0).map(|offset| start + offset);
        offsets.min_by_key(|offset| offset.abs_diff(middle))
    };

    let punctuation = CodePointSetData::new::<TerminalPunctuation>();
    let pairs = window.char_indices().tuple_windows();
    // ASCII punctuation that no space follows is inside a number, a time or a URL.
    let mut clause_ends = pairs.filter_map(|((_, previous), (offset, next))| {
        let is_clause_end = punctuation.contains(previous)
            && (next.is_whitespace() || !previous.is_ascii() && next.is_alphabetic());
        is_clause_end.then_some(offset)
    });
    find_nearest(&mut clause_ends)
        .filter(|offset| offset.abs_diff(middle) <= text.len() / 4)
        .or_else(|| {
            find_nearest(&mut window.match_indices(char::is_whitespace).map(|(offset, _)| offset))
        })
        .or_else(|| find_nearest(&mut split_words(window).map(|word| get_offset(window, word))))
        .or_else(|| {
            let mut graphemes = window.grapheme_indices(true).map(|(offset, _)| offset);
            let mut characters = window.char_indices().map(|(offset, _)| offset);
            may_split_word
                .then(|| find_nearest(&mut graphemes).or_else(|| find_nearest(&mut characters)))?
        })
}

/// The byte offset of `slice` in `text`, which contains it.
fn get_offset(text: &str, slice: &str) -> usize {
    slice.as_ptr().addr() - text.as_ptr().addr()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn split(line: &str, max_tokens: usize, part_tokens: usize) -> Vec<&str> {
        let encode = &|text: &str| text.chars().map(u32::from).collect();
        let segments = LineSplitter { line, encode, max_tokens, part_tokens }.split_line();
        segments.into_iter().map(|segment| &line[segment.range]).collect()
    }

    #[test]
    fn prefers_sentences_then_clauses_then_spaces() {
        assert_eq!(split("One two. Three four.", 12, 4), ["One two.", "Three four."]);
        assert_eq!(split("one two. three four.", 12, 4), ["one two.", "three four."]);
        assert_eq!(split("a b c, d e 3,5 f", 12, 10), ["a b c,", "d e 3,5 f"]);
        assert_eq!(split("unbreakable words here", 12, 5), ["unbreakable", "words", "here"]);
        assert_eq!(
            split("今天下雨，我们在家。明天晴。", 8, 8),
            ["今天下雨，", "我们在家。", "明天晴。"]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn segments_fit_and_omit_only_white_space(
            line in "[ a.A,?\u{a0}\u{301}中。กาั🙂\u{200d}]{0,600}",
            max_tokens in 1..40usize,
        ) {
            let segments = split(&line, max_tokens, 8);
            prop_assert!(segments.iter().all(|text| (1..=max_tokens).contains(&text.chars().count())));
            let remove_spaces = |text: &str| text.replace(char::is_whitespace, "");
            prop_assert_eq!(remove_spaces(&segments.concat()), remove_spaces(&line));
        }
    }
}
