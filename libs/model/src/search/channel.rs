//! Adds the channel model's and the language model's scores to the candidates of a step.

use super::Hypothesis;
use super::beam::Candidate;
use super::decoder::{BeamState, Decoder};
use crate::Compute;
use crate::ops::get_kernels;
use crate::scoring::{Pair, score_pass, split_passes};
use crate::transformer::Transformer;

pub struct Reranker<'a> {
    pub channel: &'a Transformer,
    pub lm: Decoder<'a>,
    pub sources: &'a [&'a [u32]],
    pub compute: Compute,
}

impl Reranker<'_> {
    /// One cached step of the language model serves all the candidates of a hypothesis.
    pub fn add_lm_scores(&mut self, candidates: &mut [Candidate], state: &BeamState) {
        let requests: Vec<_> =
            candidates.iter().map(|candidate| (candidate.row, candidate.token)).collect();
        let logits = self.lm.step(state);
        let scores = get_kernels(&logits).gather_log_probabilities(logits, &requests);
        for (candidate, added) in candidates.iter_mut().zip(scores) {
            candidate.scores.lm += added;
        }
    }

    pub fn set_channel_scores<'c>(
        &self,
        candidates: impl Iterator<Item = &'c mut Candidate>,
        state: &BeamState,
    ) {
        let eos = self.channel.config.variant.special_tokens.eos;
        let (hypotheses, scores): (Vec<_>, Vec<_>) = candidates
            .map(|candidate| (candidate.extend(state, eos), &mut candidate.scores.channel))
            .unzip();
        let pairs = hypotheses
            .iter()
            .map(|active| [&active.hypothesis.tokens, self.sources[active.sentence]]);
        let values = self.score_pairs(pairs.collect());
        scores.into_iter().zip(values).for_each(|(score, value)| *score = value);
    }

    /// Replaces the estimated channel scores of each sentence's finished hypotheses by the model's own.
    pub fn rescore_finished(&self, finished: &mut [Vec<Hypothesis>]) {
        let pairs = finished.iter().zip(self.sources).flat_map(|(hypotheses, &source)| {
            hypotheses.iter().map(move |hypothesis| [&hypothesis.tokens, source])
        });
        let values = self.score_pairs(pairs.collect());
        for (hypothesis, value) in finished.iter_mut().flatten().zip(values) {
            hypothesis.scores.channel = value;
        }
    }

    fn score_pairs(&self, pairs: Vec<Pair>) -> Vec<f32> {
        let passes = split_passes(&pairs, self.compute).into_iter();
        passes.flat_map(|pass| score_pass(self.channel, pass, false, self.compute)).collect()
    }
}

/// By Bayes' rule, a token adds to log P(source | prefix) its log-probability under the direct model, less
/// that under the language model. Without this, the language model would go unopposed between channel scores.
pub fn estimate_channel_scores(candidates: &mut [Candidate], state: &BeamState) {
    for Candidate { row, scores, .. } in candidates {
        let parent = state.rows[*row].hypothesis.scores;
        scores.channel += (scores.direct - parent.direct) - (scores.lm - parent.lm);
    }
}
