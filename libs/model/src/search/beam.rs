//! The search loop for one batch of sentences.

use super::channel::{Reranker, estimate_channel_scores};
use super::decoder::{ActiveHypothesis, BeamState, Decoder, step_ensemble};
use super::sampling::Sampler;
use super::{
    DecodingStrategy, Hypothesis, Models, Scores, Search, SourceSentence, get_max_output_length,
};
use crate::batch::PackedSequences;
use crate::ops::{Ancestry, Matrix, get_kernels};
use crate::transformer::Transformer;
use crate::{Compute, Config};

/// Unless the search is exact, the channel model scores the beam once in this many steps.
const CHANNEL_INTERVAL: usize = 6;

/// A hypothesis of the beam with one more token.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub row: usize,
    pub token: u32,
    pub scores: Scores,
}

impl Candidate {
    pub fn extend(&self, state: &BeamState, eos: u32) -> ActiveHypothesis {
        let parent = &state.rows[self.row];
        let word = Some(self.token).filter(|&token| token != eos);
        let tokens = parent.hypothesis.tokens.iter().copied().chain(word).collect();
        ActiveHypothesis {
            sentence: parent.sentence,
            hypothesis: Hypothesis { tokens, scores: self.scores },
        }
    }
}

pub fn search_batch(
    models: &Models<Transformer>,
    search: &Search,
    compute: Compute,
    sentences: &[SourceSentence],
) -> Vec<Vec<Hypothesis>> {
    let sources: Vec<_> = sentences.iter().map(|sentence| sentence.tokens).collect();
    let config = &models.direct[0].config;
    let eos = config.variant.special_tokens.eos;
    let source = PackedSequences::append_eos(&sources, config.variant.special_tokens);
    let mut decoders: Vec<_> =
        models.direct.iter().map(|model| Decoder::new(model, &source)).collect();
    let untagged_sources: Vec<_> = sources
        .iter()
        .map(|source| &source[source.iter().take_while(|id| search.tag_ids.contains(id)).count()..])
        .collect();
    let mut reranker = models.channel_and_lm.as_ref().map(|[channel, lm]| Reranker {
        channel,
        lm: Decoder::new(lm, &source),
        sources: &untagged_sources,
        compute,
    });
    let mut proposer = Proposer::new(search, config, sentences);
    let mut finished = vec![Vec::new(); sentences.len()];

    let mut state = create_initial_state(search, sentences.len());
    loop {
        let mut candidates = proposer.propose(step_ensemble(&mut decoders, &state), &state);
        let length = state.ancestry.count_steps();
        let get_sentence = |candidate: &Candidate| state.rows[candidate.row].sentence;
        // Each sentence's candidates, best first.
        let rank_by_sentence = |candidates: &[Candidate]| -> Vec<_> {
            let rank = |candidates: &[Candidate]| {
                let source_length = sources[get_sentence(&candidates[0])].len() + 1;
                rank_candidates(search, candidates, length, source_length)
            };
            candidates.chunk_by(|a, b| get_sentence(a) == get_sentence(b)).map(rank).collect()
        };
        if let Some(reranker) = &mut reranker {
            reranker.add_lm_scores(&mut candidates, &state);
            if search.is_exact {
                // A prefix is read as if it ended there, so EOS keeps its parent's score.
                let extended = candidates.iter_mut().filter(|candidate| candidate.token != eos);
                reranker.set_channel_scores(extended, &state);
            } else {
                estimate_channel_scores(&mut candidates, &state);
                if length.is_multiple_of(CHANNEL_INTERVAL) {
                    let by_sentence = rank_by_sentence(&candidates).into_iter();
                    candidates = by_sentence
                        .flat_map(|ranked| select_candidates(ranked, search.beam, eos).concat())
                        .collect();
                    reranker.set_channel_scores(candidates.iter_mut(), &state);
                }
            }
        }
        let mut kept = Vec::new();
        for ranked in rank_by_sentence(&candidates) {
            let finished = &mut finished[get_sentence(&ranked[0])];
            let [finishing, continuing] = select_candidates(ranked, search.beam, eos);
            // As in fairseq, a sentence stops once `beam` hypotheses have ended.
            let finishing = finishing.iter().take(search.beam - finished.len());
            finished.extend(finishing.map(|candidate| candidate.extend(&state, eos).hypothesis));
            if finished.len() < search.beam {
                kept.extend(continuing);
            }
        }
        if kept.is_empty() {
            break;
        }
        let rows = kept.iter().map(|candidate| candidate.extend(&state, eos)).collect();
        let parents = kept.iter().map(|candidate| candidate.row).collect::<Vec<_>>();
        state = BeamState { rows, ancestry: state.ancestry.advance(&parents) };
    }

    if let Some(reranker) = reranker.filter(|_| !search.is_exact) {
        reranker.rescore_finished(&mut finished);
    }
    for (hypotheses, source) in finished.iter_mut().zip(&sources) {
        let rank =
            |of: &Hypothesis| (search.rank)(of.scores, of.tokens.len() + 1, source.len() + 1);
        hypotheses.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    }
    finished
}

/// A beam starts from one empty hypothesis, and each sample from its own.
fn create_initial_state(search: &Search, sentences: usize) -> BeamState {
    let rows_per_sentence =
        if matches!(search.strategy, DecodingStrategy::Sample(_)) { search.beam } else { 1 };
    let rows = (0..sentences * rows_per_sentence).map(|row| ActiveHypothesis {
        sentence: row / rows_per_sentence,
        hypothesis: Hypothesis::default(),
    });
    BeamState { rows: rows.collect(), ancestry: Ancestry::new(sentences * rows_per_sentence) }
}

fn rank_candidates(
    search: &Search,
    candidates: &[Candidate],
    length: usize,
    source_length: usize,
) -> Vec<Candidate> {
    let score = |candidate: &Candidate| {
        ((search.rank)(candidate.scores, length, source_length), *candidate)
    };
    let mut ranked: Vec<_> = candidates.iter().map(score).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().map(|(_, candidate)| candidate).collect()
}

/// Those of a sentence's `ranked` candidates that end, which counts only within the beam, and those that continue.
fn select_candidates(ranked: Vec<Candidate>, beam: usize, eos: u32) -> [Vec<Candidate>; 2] {
    let finishing = ranked.iter().copied().take(beam).filter(|candidate| candidate.token == eos);
    [
        finishing.collect(),
        ranked.into_iter().filter(|candidate| candidate.token != eos).take(beam).collect(),
    ]
}

/// Chooses the tokens with which each hypothesis may continue.
struct Proposer<'a> {
    search: &'a Search,
    method: Method,
    max_lengths: Vec<usize>,
    eos: u32,
}

enum Method {
    TopK(usize),
    Sample(Sampler),
}

impl<'a> Proposer<'a> {
    fn new(search: &'a Search, config: &Config, sentences: &[SourceSentence]) -> Self {
        let method = match search.strategy {
            DecodingStrategy::TopK(count) => Method::TopK(count),
            DecodingStrategy::Sample(sampling) => Method::Sample(Sampler::new(sampling, sentences)),
        };
        Self {
            method,
            max_lengths: sentences
                .iter()
                .map(|sentence| {
                    get_max_output_length(config, sentence.tokens.len(), search.max_length_ratio)
                })
                .collect(),
            search,
            eos: config.variant.special_tokens.eos,
        }
    }

    fn propose(&mut self, logits: Matrix, state: &BeamState) -> Vec<Candidate> {
        let length = state.ancestry.count_steps() - 1;
        let (Search { generation, tag_ids, .. }, eos) = (self.search, self.eos);
        if let Some(&token) = generation.forced_prefix.get(length) {
            let rows = state.rows.iter().enumerate();
            return rows
                .map(|(row, active)| Candidate { row, token, scores: active.hypothesis.scores })
                .collect();
        }
        let mut suppressed_ids = generation.suppressed_ids.clone();
        suppressed_ids.extend(tag_ids.clone());
        suppressed_ids.extend((length == 0 && !generation.allows_empty).then_some(eos));
        let mut proposed = match &mut self.method {
            Method::TopK(count) => find_top_allowed(logits.clone(), *count, &suppressed_ids),
            Method::Sample(sampler) => sampler.draw(logits.clone(), state, &suppressed_ids),
        };

        let is_at_limit = |&row: &usize| length >= self.max_lengths[state.rows[row].sentence];
        let forced_ends: Vec<_> =
            (0..state.rows.len()).filter(is_at_limit).map(|row| (row, eos)).collect();
        if !forced_ends.is_empty() {
            for (&(row, _), log_probability) in forced_ends
                .iter()
                .zip(get_kernels(&logits).gather_log_probabilities(logits, &forced_ends))
            {
                proposed[row] = vec![(eos, log_probability)];
            }
        }

        let create_candidates = |(row, tokens): (usize, Vec<(u32, f32)>)| {
            let parent_scores = state.rows[row].hypothesis.scores;
            tokens.into_iter().map(move |(token, log_probability)| Candidate {
                row,
                token,
                scores: Scores { direct: parent_scores.direct + log_probability, ..parent_scores },
            })
        };
        proposed.into_iter().enumerate().flat_map(create_candidates).collect()
    }
}

/// Each row's `count` likeliest allowed tokens, with their log-probabilities.
pub fn find_top_allowed(
    logits: Matrix,
    count: usize,
    suppressed_ids: &[u32],
) -> Vec<Vec<(u32, f32)>> {
    let tokens = logits.dims()[1];
    let mut rows =
        get_kernels(&logits).find_top_k(logits, (count + suppressed_ids.len()).min(tokens));
    for row in &mut rows {
        row.retain(|(token, _)| !suppressed_ids.contains(token));
        row.truncate(count);
    }
    rows
}
