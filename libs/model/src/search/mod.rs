//! Finding translations: beam search, sampling, and beam search reranked by a noisy channel.
//! All three are one loop: propose next tokens, score them, keep the best.

mod beam;
mod channel;
mod decoder;
mod sampling;
#[cfg(test)]
mod tests;

pub use sampling::Sampling;

use crate::batch::batch_by_size;
use crate::replicas::Replicas;
use crate::transformer::Transformer;
use crate::{Compute, Config, EOS, FIRST_WORD, Model};

/// Natural-log probabilities, summed over tokens. A model that takes no part leaves zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Scores {
    /// log P(target | source), with the target's EOS.
    pub direct: f32,
    /// log P(source | target), without the source's EOS.
    pub channel: f32,
    /// log P(target), with its EOS.
    pub lm: f32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hypothesis {
    /// Without the EOS.
    pub tokens: Vec<u32>,
    pub scores: Scores,
}

/// Ranks hypotheses by their scores, their length and the source's, both with the EOS.
pub type Rank = Box<dyn Fn(Scores, usize, usize) -> f64 + Send + Sync>;

pub struct Search {
    /// Hypotheses kept at each step, or independent samples.
    pub beam: usize,
    pub strategy: DecodingStrategy,
    /// An output has at most this many times its source's tokens, plus ten.
    pub max_length_ratio: f64,
    pub rank: Rank,
    /// The ids of tags, which may start a source. Search never emits them, and a channel model
    /// scores a source without them.
    pub tag_ids: std::ops::Range<u32>,
    pub generation: GenerationConfig,
    /// Whether a channel model scores every candidate of every step. Otherwise it scores only the beam,
    /// every few steps and at the end, and its scores in between are estimated.
    pub is_exact: bool,
}

/// The tokens that a model must and must not write.
#[derive(Clone, Debug)]
pub struct GenerationConfig {
    /// Every output starts with these, such as a language code. They add nothing to its score.
    pub forced_prefix: Vec<u32>,
    pub suppressed_ids: Vec<u32>,
    /// Whether EOS may come first.
    pub allows_empty: bool,
}

/// For a vocabulary that torna learnt.
impl Default for GenerationConfig {
    fn default() -> Self {
        let suppressed_ids = (0..FIRST_WORD).filter(|&id| id != EOS).collect();
        Self { forced_prefix: Vec::new(), suppressed_ids, allows_empty: false }
    }
}

/// How a hypothesis is extended.
pub enum DecodingStrategy {
    /// By each of the k likeliest tokens. One more than the beam makes the search exact beam search.
    TopK(usize),
    Sample(Sampling),
}

#[derive(Clone)]
pub struct Models<M> {
    /// One model, or an ensemble whose probabilities are averaged.
    pub direct: Vec<M>,
    /// The reverse model and the language model of a noisy channel.
    pub channel_and_lm: Option<[M; 2]>,
}

/// A sentence to translate. Its number in the whole text seeds its samples.
#[derive(Clone, Copy)]
pub struct SourceSentence<'a> {
    pub number: u64,
    pub tokens: &'a [u32],
}

pub trait Translator: Sync {
    /// Up to `beam` finished hypotheses for each sentence, best first.
    fn translate(&self, sentences: &[SourceSentence]) -> Vec<Vec<Hypothesis>>;
}

pub fn load_translator(
    models: Models<Model>,
    search: Search,
    compute: Compute,
) -> Box<dyn Translator> {
    let replicas = Replicas::load(models, compute, |models, compute| {
        let load = |model| Transformer::load(model, compute);
        let direct = models.direct.into_iter().map(load).collect();
        Models { direct, channel_and_lm: models.channel_and_lm.map(|both| both.map(load)) }
    });
    Box::new(Searcher { replicas, search })
}

pub(crate) struct Searcher {
    pub replicas: Replicas<Models<Transformer>>,
    pub search: Search,
}

impl Translator for Searcher {
    fn translate(&self, sentences: &[SourceSentence]) -> Vec<Vec<Hypothesis>> {
        let Self { replicas, search } = self;
        // Sentences of one length end together, which keeps a batch full.
        let mut order: Vec<_> = (0..sentences.len()).collect();
        order.sort_by_key(|&index| std::cmp::Reverse(sentences[index].tokens.len()));
        // The channel model fills its passes from few sentences, and small batches spread well over threads.
        let rows = match (&replicas.models[0].channel_and_lm, search.is_exact) {
            (Some(_), true) => 16,
            (Some(_), false) => 56,
            (None, _) => 224,
        };
        // Every step reads each hypothesis's keys and values, and the source's, which are about twice as many.
        // Counting them keeps a batch's within the CPU's caches.
        let get_cost =
            |&index: &usize| (search.beam + 2) * sentences[index].tokens.len().div_ceil(64).max(1);
        let batches = batch_by_size(&order, rows * replicas.compute.get_batch_factor(), get_cost);
        let results = replicas.map_items(batches, |models, batch| {
            let batch: Vec<_> = batch.iter().map(|&index| sentences[index]).collect();
            beam::search_batch(models, search, replicas.compute, &batch)
        });
        let mut in_order = vec![Vec::new(); sentences.len()];
        for (index, hypotheses) in order.into_iter().zip(results.into_iter().flatten()) {
            in_order[index] = hypotheses;
        }
        in_order
    }
}

/// The token count at which search ends a hypothesis for a source of `source_length` tokens.
pub fn get_max_output_length(
    config: &Config,
    source_length: usize,
    max_length_ratio: f64,
) -> usize {
    ((source_length as f64 * max_length_ratio) as usize)
        .saturating_add(10)
        .min(config.variant.max_tokens)
}
