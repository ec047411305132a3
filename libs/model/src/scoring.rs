//! The log-probability that a model gives to finished sentences.

use crate::batch::{PackedSequences, batch_by_size, deduplicate};
use crate::layers::DropoutState;
use crate::ops::{AttentionLayout, Segment, gather_rows, get_kernels};
use crate::replicas::Replicas;
use crate::transformer::{EncoderOutput, Transformer};
use crate::{Compute, Model};

/// A source and a target, without EOS. A language model ignores the source.
pub type Pair<'a> = [&'a [u32]; 2];

/// Tokens in one pass on one core: enough to keep products efficient, few enough to stay in its caches.
pub(crate) const PASS_TOKENS: usize = 768;
/// Logits held at once on one core.
const PASS_LOGITS: usize = 512 * 1024;

pub trait Scorer: Sync {
    /// log P(target | source) of each pair; `includes_eos` also counts the target's EOS.
    fn score(&self, pairs: &[Pair], includes_eos: bool) -> Vec<f32>;
}

pub fn load_scorer(model: Model, compute: Compute) -> Box<dyn Scorer> {
    Box::new(Replicas::load(model, compute, Transformer::load))
}

impl Scorer for Replicas<Transformer> {
    fn score(&self, pairs: &[Pair], includes_eos: bool) -> Vec<f32> {
        let passes = split_passes(pairs, self.compute);
        self.map_items(passes, |model, pass| score_pass(model, pass, includes_eos, self.compute))
            .concat()
    }
}

pub(crate) fn split_passes<'a, 'p>(pairs: &'a [Pair<'p>], compute: Compute) -> Vec<&'a [Pair<'p>]> {
    batch_by_size(pairs, PASS_TOKENS * compute.get_batch_factor(), |[source, target]| {
        source.len().max(target.len()) + 1
    })
}

/// Scores pairs in one pass. A source that several share is encoded once, and so is the part of
/// the decoder that does not yet see the source, for a target that several share.
pub(crate) fn score_pass(
    model: &Transformer,
    pairs: &[Pair],
    includes_eos: bool,
    compute: Compute,
) -> Vec<f32> {
    let (dropout, special) = (DropoutState::default(), model.config.variant.special_tokens);
    let (sources, source_indices) = deduplicate(pairs.iter().map(|[source, _]| *source));
    let targets: Vec<_> = pairs.iter().map(|[_, target]| *target).collect();
    let (distinct_targets, target_indices) = deduplicate(targets.iter().copied());
    let source = PackedSequences::append_eos(&sources, special);
    let (shared, target) = (
        PackedSequences::shift_tokens_right(&distinct_targets, special),
        PackedSequences::shift_tokens_right(&targets, special),
    );

    let mut started = model.start_decoder(&shared, &dropout);
    if distinct_targets.len() < targets.len() {
        let rows: Vec<_> = target_indices
            .iter()
            .flat_map(|&index| shared.spans[index].clone())
            .map(|row| row as u32)
            .collect();
        started = gather_rows(started, &rows);
    }
    let segments = target.spans.iter().zip(source_indices);
    let segments = segments
        .map(|(span, index)| Segment { queries: span.clone(), keys: source.spans[index].clone() });
    let encoded = EncoderOutput {
        key_values: &model.encode(&source, &dropout),
        layout: AttentionLayout::new(segments, false),
    };
    let hidden = model.finish_decoder(started, &target, &encoded, &dropout);

    let labels: Vec<_> =
        targets.iter().flat_map(|target| target.iter().copied().chain([special.eos])).collect();
    let chunk_length =
        (PASS_LOGITS / model.config.vocab_size).max(96) * compute.get_batch_factor().pow(2);
    let mut token_scores = Vec::with_capacity(labels.len());
    for labels in labels.chunks(chunk_length) {
        let logits =
            model.compute_logits(hidden.clone().narrow(0, token_scores.len(), labels.len()));
        token_scores.extend(get_kernels(&hidden).gather_log_probabilities(
            logits,
            &labels.iter().copied().enumerate().collect::<Vec<_>>(),
        ));
    }
    let counted = target.spans.iter().map(|span| span.start..span.end - usize::from(!includes_eos));
    counted.map(|span| token_scores[span].iter().sum()).collect()
}
