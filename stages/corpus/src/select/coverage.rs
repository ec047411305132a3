//! Orders rows so that every prefix of them covers the corpus's vocabulary well.
//!
//! A selection's value is the sum, over words, of `sqrt(f) * (1 + 1/2 + ... + 1/n)`, where the corpus has
//! the word f times and the selection n times. Each next row has about the highest gain per word.

use anyhow::Result;
use foldhash::HashMap;
use torna_stage::rows::{RowStream, Side};
use torna_text::lengths::split_letter_runs;
use torna_text::normalize::to_nfc;
use torna_text::segment::split_words;

use crate::tags::TagParser;

/// Each round selects the rows whose gain is at least this fraction of the highest gain.
const GAIN_THRESHOLD_FRACTION: f32 = 0.9;

pub struct VocabularyCoverage {
    /// The words of all rows.
    word_ids: Vec<u32>,
    /// Where each row starts in `word_ids`, and where the last one ends.
    row_offsets: Vec<usize>,
    /// The square root of each word's frequency.
    weights: Vec<f32>,
    /// How often the selection has each word.
    selected_counts: Vec<u64>,
}

impl VocabularyCoverage {
    pub fn index_corpus(stream: RowStream, parser: &TagParser, side: Side) -> Result<Self> {
        let (mut word_ids, mut row_offsets, mut counts) = (Vec::new(), vec![0], Vec::<u64>::new());
        let mut vocabulary = HashMap::<String, u32>::default();
        stream.for_each_row(|row| {
            for word in split_words(&to_nfc(parser.get_text(row, side))).flat_map(split_letter_runs)
            {
                let word_id = vocabulary.get(word).copied().unwrap_or_else(|| {
                    vocabulary.insert(word.into(), counts.len() as u32);
                    counts.push(0);
                    counts.len() as u32 - 1
                });
                counts[word_id as usize] += 1;
                word_ids.push(word_id);
            }
            row_offsets.push(word_ids.len());
            Ok(())
        })?;
        let weights = counts.iter().map(|&count| (count as f32).sqrt()).collect();
        Ok(Self { word_ids, row_offsets, weights, selected_counts: vec![0; counts.len()] })
    }

    /// The row `indices`, best first. `word_counts` has an entry for every row of the corpus.
    pub fn rank_rows(
        mut self,
        indices: Vec<usize>,
        word_counts: &[usize],
    ) -> impl Iterator<Item = usize> {
        // Gains only fall, so a row's last computed gain is an upper bound (lazy greedy selection).
        let mut candidates: Vec<_> =
            indices.into_iter().map(|index| (index, f32::INFINITY)).collect();
        let rounds = std::iter::from_fn(move || {
            let max_gain = candidates.iter().map(|(_, gain)| *gain).reduce(f32::max)?;
            let threshold = GAIN_THRESHOLD_FRACTION * max_gain;
            let selected = candidates.extract_if(.., |(index, gain)| {
                if *gain >= threshold {
                    *gain = self.add_row(*index) / word_counts[*index].max(1) as f32;
                    if *gain < threshold {
                        self.remove_row(*index);
                    }
                }
                *gain >= threshold
            });
            Some(selected.map(|(index, _)| index).collect::<Vec<_>>())
        });
        rounds.flatten()
    }

    /// Adds a row to the selection, and returns the gain in value.
    fn add_row(&mut self, index: usize) -> f32 {
        let mut gain = 0.0;
        for &word_id in &self.word_ids[self.row_offsets[index]..self.row_offsets[index + 1]] {
            self.selected_counts[word_id as usize] += 1;
            gain += self.weights[word_id as usize] / self.selected_counts[word_id as usize] as f32;
        }
        gain
    }

    fn remove_row(&mut self, index: usize) {
        for &word_id in &self.word_ids[self.row_offsets[index]..self.row_offsets[index + 1]] {
            self.selected_counts[word_id as usize] -= 1;
        }
    }
}
