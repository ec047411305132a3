//! Counts the lines whose translation a user should know to be unusual.

use serde::{Deserialize, Serialize};

use crate::lines::LineCounter;

#[derive(Clone, Copy, Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "snake_case")]
pub enum LineEvent {
    /// Translated in several segments.
    Split,
    /// Split inside a sentence.
    Cut,
    LengthLimited,
    Looping,
    IgnoredTag,
    UnknownCharacter,
}

/// Each event, its metric, and the predicate of its warning.
const EVENTS: [(LineEvent, &str, &str); 6] = [
    (LineEvent::Split, "split_lines", "split into sentences, translated separately, and joined"),
    (
        LineEvent::Cut,
        "cut_lines",
        "cut at spaces or words, for a sentence that is too long for the model; every part was translated",
    ),
    (
        LineEvent::LengthLimited,
        "length_limited_lines",
        "stopped at the length limit, so the output may be incomplete; check it, or raise `max_length_ratio`",
    ),
    (
        LineEvent::Looping,
        "looping_lines",
        "found looping: the output repeats a phrase, and the source does not",
    ),
    (
        LineEvent::IgnoredTag,
        "ignored_tag_lines",
        "translated without the tag, since the model was trained with no tags",
    ),
    (
        LineEvent::UnknownCharacter,
        "unknown_character_lines",
        "read with <unk> for characters that the model's vocabulary lacks; rewrite those with a `replace` stage",
    ),
];

#[derive(Default, Serialize, Deserialize)]
pub struct DecodingStatistics(std::collections::BTreeMap<LineEvent, LineCounter>);

impl DecodingStatistics {
    pub(super) fn add_event(&mut self, event: LineEvent, line_index: usize) {
        self.0.entry(event).or_default().add(line_index);
    }

    /// Adds the statistics of later lines.
    pub(super) fn merge(&mut self, later: Self) {
        for (event, counter) in later.0 {
            self.0.entry(event).or_default().merge(counter);
        }
    }

    pub(super) fn list_metrics(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let get_count = |event| self.0.get(event).map_or(0, |counter| counter.count);
        EVENTS.iter().map(move |(event, name, _)| (*name, get_count(event)))
    }

    pub fn list_warnings(&self) -> impl Iterator<Item = String> {
        EVENTS
            .iter()
            .filter_map(|(event, _, predicate)| self.0.get(event)?.format_message(predicate))
    }
}

/// Whether `tokens` has a phrase that is repeated consecutively: 4 times over at least 6 tokens, or 3
/// times over at least 12.
pub fn has_repetition_loop(tokens: &[u32]) -> bool {
    (1..=tokens.len() / 3).any(|period| {
        let min_span = (4 * period).max(6).min((3 * period).max(12));
        let mut match_count = 0;
        tokens.iter().zip(&tokens[period..]).any(|(earlier, later)| {
            match_count = if earlier == later { match_count + 1 } else { 0 };
            match_count + period >= min_span
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loops_need_enough_consecutive_repetitions() {
        for (phrase, min_repetitions) in [(&[7][..], 6), (&[7, 8], 4), (&[5, 6, 7, 8], 3)] {
            let repeat = |count| [&[1], &phrase.repeat(count)[..], &[2]].concat();
            assert!(has_repetition_loop(&repeat(min_repetitions)));
            assert!(!has_repetition_loop(&repeat(min_repetitions - 1)));
        }
        assert!(!has_repetition_loop(&[7, 1, 7, 2, 7, 3, 7, 4, 7, 5, 7, 6]));
    }
}
