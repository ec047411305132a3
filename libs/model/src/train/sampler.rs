//! The order of the training data, its subword dropout, and its batches.
//! All of it follows from the corpus and the seed, so the position in it is two numbers.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::corpus::{Example, count_rows};
use super::{Corpus, Options};
use crate::MAX_TOKENS;

/// For each token id, the two tokens that BPE merged into it, if it has any.
pub type Merges = [Option<[u32; 2]>];

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SamplerState {
    pub epoch: u64,
    pub pair: usize,
}

/// Batches mix lengths: packing makes that free, and each gradient is then a fair sample.
pub struct BatchSampler<'a> {
    corpus: &'a Corpus,
    merges: &'a Merges,
    options: &'a Options,
    order: Vec<u32>,
    pub state: SamplerState,
}

impl<'a> BatchSampler<'a> {
    pub fn new(
        corpus: &'a Corpus,
        merges: &'a Merges,
        options: &'a Options,
        state: SamplerState,
    ) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(options.seed);
        rng.set_stream(state.epoch);
        let mut order: Vec<_> = (0..corpus.len() as u32).collect();
        order.shuffle(&mut rng);
        Self { corpus, merges, options, order, state }
    }

    /// The next pairs that fit in `max_tokens`, and at least one. A batch may span two epochs, so
    /// that no update rests on the few pairs left at the end of one.
    pub fn next_batch(&mut self) -> Vec<Example> {
        let (mut batch, mut tokens) = (Vec::new(), 0);
        while batch.len() < self.corpus.len() {
            if self.state.pair == self.order.len() {
                let state = SamplerState { epoch: self.state.epoch + 1, pair: 0 };
                *self = Self::new(self.corpus, self.merges, self.options, state);
            }
            let example = self.drop_merges(self.corpus.get_example(self.order[self.state.pair]));
            tokens += get_cost(&example);
            if tokens > self.options.max_tokens && !batch.is_empty() {
                break;
            }
            batch.push(example);
            self.state.pair += 1;
        }
        batch
    }

    /// Splits each token into its two parts with the probability `subword_dropout`, and each part likewise.
    fn drop_merges(&self, example: Example) -> Example {
        let Options { subword_dropout: rate, seed, .. } = *self.options;
        if rate == 0.0 {
            return example;
        }
        let counters = [seed, self.state.epoch, self.state.pair as u64, 1].map(u64::to_le_bytes);
        let mut rng = ChaCha8Rng::from_seed(bytemuck::cast(counters));
        example.map(|tokens| {
            let (mut pending, mut split): (Vec<_>, Vec<_>) =
                (tokens.iter().rev().copied().collect(), Vec::new());
            while let Some(token) = pending.pop() {
                match self.merges.get(token as usize) {
                    Some(&Some([left, right])) if rng.random_bool(rate) => {
                        pending.extend([right, left])
                    }
                    _ => split.push(token),
                }
            }
            if split.len() <= MAX_TOKENS { split } else { tokens }
        })
    }
}

/// A pair counts as its longer side.
pub fn get_cost(example: &Example) -> usize {
    let [source, target] = count_rows(example);
    source.max(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subword_dropout_keeps_the_text_and_the_limits() {
        // Token 6 spells 4 5, and token 7 spells 4 5 5.
        let merges = [None, None, None, None, None, None, Some([4, 5]), Some([6, 5])];
        let spell = |tokens: &[u32]| -> Vec<u32> {
            tokens
                .iter()
                .flat_map(|&token| match token {
                    6 => vec![4, 5],
                    7 => vec![4, 5, 5],
                    _ => vec![token],
                })
                .collect()
        };
        let mut corpus = Corpus::default();
        corpus.push(&[7; 500], &[6; MAX_TOKENS]);
        let options = Options { subword_dropout: 0.2, ..Options::default() };
        let mut sampler = BatchSampler::new(&corpus, &merges, &options, SamplerState::default());
        let [first, second] = [(); 2].map(|()| sampler.next_batch().remove(0));
        assert_ne!(first[0], second[0]);
        for [source, target] in [first, second] {
            assert_eq!(spell(&source), spell(&[7; 500]));
            assert!((590..650).contains(&source.len()), "{}", source.len());
            assert_eq!(target, [6; MAX_TOKENS]);
        }
    }
}
