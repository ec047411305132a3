//! Joins the translations of a line's segments into one n-best entry.

use icu_properties::CodePointMapData;
use icu_properties::props::{LineBreak, Script};
use itertools::Itertools;
use torna_nbest::{Entry, Hypothesis, Weights};

use super::splitting::Segment;

/// Where a script puts spaces.
#[derive(Clone, Copy, PartialEq)]
enum Spacing {
    BetweenWords,
    /// Thai, Lao, Khmer, Burmese and Tibetan.
    BetweenSentences,
    /// Chinese and Japanese.
    Nowhere,
}

/// Hypothesis k of the result joins hypothesis k of each of `entries`, and sums their scores.
/// `entries` are the translations of `segments` of `source`.
pub fn join_entries(
    source: &str,
    segments: &[Segment],
    entries: &[Entry],
    weights: &Weights,
) -> Entry {
    let best_texts = entries.iter().map(|entry| entry.best_text(weights));
    let (source_spacing, target_spacing) = (detect_spacing([source]), detect_spacing(best_texts));
    let has_space_before = segments.iter().tuple_windows().map(|(previous, next)| {
        let source_has_space = previous.range.end < next.range.start;
        match target_spacing {
            Spacing::BetweenWords if source_spacing == target_spacing => {
                source_has_space || previous.ends_sentence
            }
            _ if source_spacing == target_spacing => source_has_space,
            Spacing::BetweenWords => true,
            Spacing::BetweenSentences => previous.ends_sentence,
            Spacing::Nowhere => false,
        }
    });
    let has_space_before = std::iter::once(false).chain(has_space_before).collect_vec();

    let join_rank = |rank: usize| {
        let parts = entries.iter().zip(&has_space_before).filter_map(|(entry, &has_space)| {
            Some((entry.hypotheses.get(rank).or(entry.hypotheses.last())?, has_space))
        });
        parts.fold(None, |joined: Option<Hypothesis>, (part, has_space)| {
            Some(joined.map_or_else(|| part.clone(), |joined| append(joined, part, has_space)))
        })
    };
    let rank_count = entries.iter().map(|entry| entry.hypotheses.len()).max().unwrap_or(0);
    let mut hypotheses = (0..rank_count).filter_map(join_rank).collect_vec();

    // Length normalisation is not additive, so a join of runners-up can outscore the join of the
    // best hypotheses. It is omitted, so that ranking the list again selects the same text.
    let source_length = entries.iter().map(|entry| entry.source_length).sum();
    let score = |hypothesis: &Hypothesis| weights.score(hypothesis, source_length);
    let best_score = hypotheses.first().map_or(0.0, score);
    hypotheses.retain(|hypothesis| score(hypothesis).total_cmp(&best_score).is_le());
    hypotheses.sort_by(|a, b| score(b).total_cmp(&score(a)));
    Entry { source_length, hypotheses }
}

fn append(mut joined: Hypothesis, part: &Hypothesis, has_space: bool) -> Hypothesis {
    if has_space {
        joined.text.push(' ');
    }
    joined.text.push_str(&part.text);
    let add = |a: Option<f32>, b: Option<f32>| Some(a? + b?);
    Hypothesis {
        text: joined.text,
        length: joined.length + part.length,
        direct: joined.direct + part.direct,
        channel: add(joined.channel, part.channel),
        lm: add(joined.lm, part.lm),
    }
}

/// The spacing of the script that most of the letters of `texts` are in, weighted by their bytes.
fn detect_spacing<'a>(texts: impl IntoIterator<Item = &'a str>) -> Spacing {
    let mut byte_counts =
        [Spacing::Nowhere, Spacing::BetweenSentences, Spacing::BetweenWords].map(|key| (key, 0));
    for letter in texts.into_iter().flat_map(str::chars).filter(|letter| letter.is_alphabetic()) {
        let spacing = get_spacing(letter);
        for (_, count) in byte_counts.iter_mut().filter(|(key, _)| *key == spacing) {
            *count += letter.len_utf8();
        }
    }
    // The last maximum wins, so a text without letters has spaces.
    byte_counts.into_iter().max_by_key(|&(_, count)| count).expect("there are three counts").0
}

fn get_spacing(letter: char) -> Spacing {
    match CodePointMapData::<Script>::new().get(letter) {
        Script::Han | Script::Hiragana | Script::Katakana | Script::Bopomofo | Script::Yi => {
            Spacing::Nowhere
        }
        Script::Tibetan | Script::Javanese | Script::Balinese => Spacing::BetweenSentences,
        _ if CodePointMapData::<LineBreak>::new().get(letter) == LineBreak::ComplexContext => {
            Spacing::BetweenSentences
        }
        _ => Spacing::BetweenWords,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Joins `outputs` as the translations of the two parts of `source` around `|`.
    fn join(source: &str, ends_sentence: bool, outputs: [&str; 2]) -> String {
        let (left, right) = source.split_once('|').unwrap();
        let segments = [0..left.trim_end().len(), left.len()..left.len() + right.len()]
            .map(|range| Segment { range, tokens: Vec::new(), ends_sentence });
        let entries = outputs.map(|text| {
            let hypothesis =
                Hypothesis { text: text.into(), length: 2, direct: -1.0, channel: None, lm: None };
            Entry { source_length: 2, hypotheses: vec![hypothesis] }
        });
        let weights = Weights::direct(1.0);
        join_entries(&[left, right].concat(), &segments, &entries, &weights)
            .best_text(&weights)
            .into()
    }

    #[test]
    fn spaces_follow_the_target_script() {
        assert_eq!(join("Yes. |No.", true, ["Sí.", "No."]), "Sí. No.");
        assert_eq!(join("Yes. |No.", true, ["是。", "不。"]), "是。不。");
        assert_eq!(join("是。|不。", true, ["Yes.", "No."]), "Yes. No.");
        assert_eq!(join("Yes. |No.", true, ["ใช่", "ไม่"]), "ใช่ ไม่");
        assert_eq!(join("I |go", false, ["ฉัน", "ไป"]), "ฉันไป");
        assert_eq!(join("ฉัน |ไป", false, ["ฉัน", "ไป"]), "ฉัน ไป");
        assert_eq!(join("ฉัน|ไป", false, ["I", "go"]), "I go");
        assert_eq!(join("long|word", false, ["long", "word"]), "longword");
    }
}
