//! A model in the middle of a search, and the hypotheses that it is asked to continue.

use burn::tensor::Tensor;
use burn::tensor::activation::log_softmax;

use super::Hypothesis;
use crate::batch::PackedSequences;
use crate::layers::DropoutState;
use crate::ops::{Ancestry, AttentionLayout, KvCache, Matrix, Segment};
use crate::transformer::{EncoderOutput, Transformer};

/// An unfinished hypothesis.
pub struct ActiveHypothesis {
    /// Its sentence's index in the batch.
    pub sentence: usize,
    pub hypothesis: Hypothesis,
}

/// The unfinished hypotheses of a batch, one a row, those of a sentence together.
pub struct BeamState {
    pub rows: Vec<ActiveHypothesis>,
    pub ancestry: Ancestry,
}

pub struct Decoder<'a> {
    model: &'a Transformer,
    source: &'a PackedSequences,
    key_values: Vec<Matrix>,
    caches: Vec<KvCache>,
}

impl<'a> Decoder<'a> {
    pub fn new(model: &'a Transformer, source: &'a PackedSequences) -> Self {
        Self {
            model,
            source,
            key_values: model.encode(source, &DropoutState::default()),
            caches: Vec::new(),
        }
    }

    /// The logits of each row's next token.
    pub fn step(&mut self, state: &BeamState) -> Matrix {
        let mut end = 0;
        let segments = state.rows.chunk_by(|a, b| a.sentence == b.sentence).map(|rows| {
            end += rows.len();
            Segment {
                queries: end - rows.len()..end,
                keys: self.source.spans[rows[0].sentence].clone(),
            }
        });
        let encoded = EncoderOutput {
            key_values: &self.key_values,
            layout: AttentionLayout::new(segments, false),
        };
        let start = self.model.config.variant.special_tokens.decoder_start;
        let last_tokens =
            state.rows.iter().map(|row| *row.hypothesis.tokens.last().unwrap_or(&start)).collect();
        self.model.decode_step(&last_tokens, &state.ancestry, &encoded, &mut self.caches)
    }
}

/// Logits whose softmax is the mean of the models' probabilities.
pub fn step_ensemble(decoders: &mut [Decoder], state: &BeamState) -> Matrix {
    if let [only] = decoders {
        return only.step(state);
    }
    let log_probabilities = decoders.iter_mut().map(|decoder| log_softmax(decoder.step(state), 1));
    let stacked: Tensor<3> = Tensor::stack(log_probabilities.collect(), 0);
    let largest = stacked.clone().max_dim(0);
    ((stacked - largest.clone()).exp().sum_dim(0).log() + largest).squeeze_dim(0)
}
