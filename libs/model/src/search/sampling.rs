//! Drawing the next token: temperature first, then top-k, then the nucleus of what is left, then a cutoff.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use torna_kernels::softmax::{convert_to_probabilities, find_top_k, log_sum_exp};

use super::SourceSentence;
use super::beam::find_top_allowed;
use super::decoder::BeamState;
use crate::ops::{Matrix, download};

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub temperature: f32,
    pub top_k: Option<usize>,
    pub top_p: f32,
    pub epsilon_cutoff: f32,
    pub seed: u64,
}

pub struct Sampler {
    sampling: Sampling,
    /// A stream for each sentence, so that its samples don't depend on its batch.
    streams: Vec<ChaCha8Rng>,
}

impl Sampler {
    pub fn new(sampling: Sampling, sentences: &[SourceSentence]) -> Self {
        let stream = |sentence: &SourceSentence| {
            let mut random = ChaCha8Rng::seed_from_u64(sampling.seed);
            random.set_stream(sentence.number);
            random
        };
        Self { sampling, streams: sentences.iter().map(stream).collect() }
    }

    /// One token for each row, with its log-probability under the model as it is.
    pub fn draw(
        &mut self,
        logits: Matrix,
        state: &BeamState,
        suppressed_ids: &[u32],
    ) -> Vec<Vec<(u32, f32)>> {
        let uniforms = state.rows.iter().map(|row| self.streams[row.sentence].random::<f32>());
        let sampling = self.sampling;
        if let Some(count) = sampling.top_k {
            let draw = |(best, uniform): (Vec<(u32, f32)>, f32)| {
                let scores = best.iter().map(|entry| entry.1).collect();
                best.get(sampling.select_index(scores, uniform)).copied().into_iter().collect()
            };
            return find_top_allowed(logits, count, suppressed_ids)
                .into_iter()
                .zip(uniforms)
                .map(draw)
                .collect();
        }
        let tokens = logits.dims()[1];
        let draw = |(row, uniform): (&[f32], f32)| {
            let mut scores = row.to_vec();
            for &token in suppressed_ids {
                scores[token as usize] = f32::NEG_INFINITY;
            }
            let token = sampling.select_index(scores, uniform);
            vec![(token as u32, row[token] - log_sum_exp(row))]
        };
        download(logits).chunks(tokens).zip(uniforms).map(draw).collect()
    }
}

impl Sampling {
    /// The index that `uniform`, between 0 and 1, picks from these logits.
    fn select_index(self, mut weights: Vec<f32>, uniform: f32) -> usize {
        convert_to_probabilities(&mut weights, self.temperature);
        let mut pool: Vec<(u32, f32)> = if self.top_p < 1.0 {
            find_nucleus(&weights, self.top_p)
        } else {
            (0..).zip(weights).collect()
        };
        if self.epsilon_cutoff > 0.0 {
            let (total, largest) = pool.iter().fold((0.0, 0.0), |(total, largest), entry| {
                (total + entry.1, entry.1.max(largest))
            });
            pool.retain(|entry| entry.1 >= (self.epsilon_cutoff * total).min(largest));
        }
        let mut remaining = uniform * pool.iter().map(|entry| entry.1).sum::<f32>();
        let mut chosen = 0;
        for (index, weight) in pool.into_iter().filter(|entry| entry.1 > 0.0) {
            (chosen, remaining) = (index, remaining - weight);
            if remaining < 0.0 {
                break;
            }
        }
        chosen as usize
    }
}

/// The fewest likeliest entries whose probabilities reach `mass`.
fn find_nucleus(probabilities: &[f32], mass: f32) -> Vec<(u32, f32)> {
    // Most nuclei are small, so only as much is sorted as is needed.
    let mut count = 16;
    loop {
        let (mut best, mut total) = (find_top_k(probabilities, count), 0.0);
        let last = best.iter().position(|entry| {
            total += entry.1;
            total >= mass
        });
        if last.is_some() || count >= probabilities.len() {
            best.truncate(last.map_or(count, |last| last + 1));
            return best;
        }
        count *= 8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_draws(temperature: f32, top_p: f32, epsilon_cutoff: f32) -> Vec<f32> {
        let sampling = Sampling { temperature, top_k: None, top_p, epsilon_cutoff, seed: 0 };
        let mut counts = vec![0.0; 4];
        for draw in 0..1000 {
            let logits = [0.1f32, 0.5, 0.0, 0.4].map(f32::ln).to_vec();
            counts[sampling.select_index(logits, (draw as f32 + 0.5) / 1000.0)] += 1.0;
        }
        counts
    }

    #[test]
    fn the_cutoff_drops_unlikely_tokens_but_never_the_likeliest() {
        assert_eq!(count_draws(1.0, 1.0, 0.2), [0.0, 556.0, 0.0, 444.0]);
        assert_eq!(count_draws(1.0, 1.0, 0.9), [0.0, 1000.0, 0.0, 0.0]);
    }

    #[test]
    fn temperature_comes_before_the_nucleus() {
        assert_eq!(count_draws(1.0, 1.0, 0.0), [100.0, 500.0, 0.0, 400.0]);
        assert_eq!(count_draws(1.0, 0.55, 0.0), [0.0, 556.0, 0.0, 444.0]);
        // Squared, the probabilities are 1 : 25 : 0 : 16, and the first alone passes 0.55.
        assert_eq!(count_draws(0.5, 1.0, 0.0), [24.0, 595.0, 0.0, 381.0]);
        assert_eq!(count_draws(0.5, 0.55, 0.0), [0.0, 1000.0, 0.0, 0.0]);
    }
}
