//! Learns BPE pieces from word counts: selects the alphabet, and runs the trainer.
//! Every tie is broken by the text itself, so the result is independent of hash order and threads.

use std::cmp::Reverse;

use anyhow::{Result, anyhow};
use foldhash::{HashMap, HashSet};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokenizers_train::models::bpe::{BPE, BpeTrainer};

use crate::word_counts::WordCounts;

/// The rarest characters, up to this fraction of the text in total, use byte fallback.
const RARE_CHARACTER_FRACTION: f64 = 0.00005;

#[derive(Deserialize)]
pub struct BpeModel {
    /// Its keys are the pieces in id order: the alphabet, then the results of the merges.
    pub vocab: Map<String, Value>,
    pub merges: Vec<(String, String)>,
}

pub fn train_bpe(word_counts: &WordCounts, max_pieces: usize) -> Result<BpeModel> {
    let alphabet = select_alphabet(word_counts, max_pieces);

    // The trainer's own alphabet limit breaks ties by hash order, and joins a dropped character's
    // neighbours, so words are split at rare characters here.
    let mut span_counts: HashMap<&str, u64> = HashMap::default();
    for (word, count) in word_counts {
        for span in word.split(|character| !alphabet.contains(&character)) {
            *span_counts.entry(span).or_default() += count;
        }
    }
    // The trainer counts pairs in an i32.
    let total_bytes: u64 = span_counts.iter().map(|(span, count)| span.len() as u64 * count).sum();
    let scale = total_bytes.div_ceil(i32::MAX as u64).max(1);
    let scaled_counts =
        span_counts.into_iter().map(|(span, count)| (span.into(), count.div_ceil(scale))).collect();

    let mut model = BPE::default();
    BpeTrainer::builder()
        .vocab_size(max_pieces)
        .min_frequency(2)
        .initial_alphabet(alphabet.iter().copied().collect())
        .show_progress(false)
        .build()
        .do_train(&scaled_counts, &mut model)
        .map_err(|error| anyhow!(error))?;
    // The library exposes its merges only in serialised form.
    Ok(serde_json::from_value(serde_json::to_value(&model)?)?)
}

/// The space and the most frequent characters, leaving at least a quarter of `max_pieces` to merges.
fn select_alphabet(word_counts: &WordCounts, max_pieces: usize) -> HashSet<char> {
    let mut character_counts: HashMap<char, u64> = HashMap::default();
    for (word, count) in word_counts {
        for character in word.chars().filter(|&character| character != ' ') {
            *character_counts.entry(character).or_default() += count;
        }
    }
    let mut ranked: Vec<(char, u64)> = character_counts.into_iter().collect();
    ranked.sort_unstable_by_key(|&(character, count)| (Reverse(count), character));

    let mut uncovered_count: u64 = ranked.iter().map(|&(_, count)| count).sum();
    let max_uncovered_count = (uncovered_count as f64 * RARE_CHARACTER_FRACTION) as u64;
    let mut alphabet = HashSet::from_iter([' ']);
    for (character, count) in ranked {
        if uncovered_count <= max_uncovered_count || alphabet.len() >= max_pieces * 3 / 4 {
            break;
        }
        alphabet.insert(character);
        uncovered_count -= count;
    }
    alphabet
}
