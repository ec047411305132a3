//! Search, which caches and shares all it can, against scoring each result from scratch.

use super::*;
use crate::batch::Batch;
use crate::layers::DropoutState;
use crate::ops::download;
use crate::scoring::load_scorer;
use crate::testing::{
    VOCAB_SIZE, assert_close, create_perturbed_model, generate_sentences, get_fp32_compute,
    list_configs,
};
use crate::{EOS, FIRST_WORD};

const BEAM: usize = 3;

/// Random models seldom end a sentence; this one does about as often as it goes on.
fn create_model(config: crate::Config, seed: u64) -> Model {
    let mut model = create_perturbed_model(config, seed);
    let dim = config.size.dim;
    model.weights[0].iter_mut().for_each(|weight| *weight *= 0.3);
    let end = model.weights[0][EOS as usize * dim..][..dim].to_vec();
    let last_bias = model.weights.last_mut().unwrap();
    last_bias.iter_mut().zip(end).for_each(|(bias, end)| *bias += 4.0 * end);
    model
}

fn translate(
    models: Models<Model>,
    strategy: DecodingStrategy,
    weight: f32,
    sources: &[Vec<u32>],
) -> Vec<Vec<Hypothesis>> {
    translate_with_exactness(models, strategy, weight, sources, true)
}

fn translate_with_exactness(
    models: Models<Model>,
    strategy: DecodingStrategy,
    weight: f32,
    sources: &[Vec<u32>],
    is_exact: bool,
) -> Vec<Vec<Hypothesis>> {
    let rank: Rank = Box::new(move |scores, t, s| {
        f64::from(scores.direct / t as f32 + weight * (scores.channel + scores.lm) / s as f32)
    });
    let sentences: Vec<_> =
        (0..).zip(sources).map(|(number, tokens)| SourceSentence { number, tokens }).collect();
    load_translator(
        models,
        Search {
            beam: BEAM,
            strategy,
            max_length_ratio: 0.5,
            rank,
            tag_ids: 0..0,
            generation: Default::default(),
            is_exact,
        },
        get_fp32_compute(),
    )
    .translate(&sentences)
}

fn without_reranking(direct: &[&Model]) -> Models<Model> {
    Models { direct: direct.iter().copied().cloned().collect(), channel_and_lm: None }
}

/// The log-probabilities after each prefix of `target`, from one uncached pass.
fn compute_uncached(model: &Model, source: &[u32], target: &[u32]) -> Vec<Vec<f32>> {
    let model = Transformer::load(model.clone(), get_fp32_compute());
    let batch = Batch::new(&[[source.into(), target.into()]], 1, Default::default());
    let logits = model.compute_logits(model.forward(&batch, &DropoutState::default()));
    download(burn::tensor::activation::log_softmax(logits, 1))
        .chunks(VOCAB_SIZE)
        .map(Vec::from)
        .collect()
}

fn compute_token_scores(model: &Model, source: &[u32], target: &[u32]) -> Vec<f32> {
    compute_uncached(model, source, target)
        .iter()
        .zip(target.iter().chain(&[EOS]))
        .map(|(row, &token)| row[token as usize])
        .collect()
}

/// Beam search as textbooks give it: no cache, no batch, every token tried.
fn run_reference_beam_search(model: &Model, source: &[u32]) -> Vec<Vec<u32>> {
    let (mut beam, mut ended) = (vec![(0.0, Vec::new())], Vec::new());
    while ended.len() < BEAM && !beam.is_empty() {
        let mut all = Vec::new();
        for (score, prefix) in &beam {
            let next = compute_uncached(model, source, prefix).pop().unwrap();
            let words =
                (FIRST_WORD..VOCAB_SIZE as u32).filter(|_| prefix.len() < source.len() / 2 + 10);
            let tokens = words.chain((!prefix.is_empty()).then_some(EOS));
            all.extend(
                tokens
                    .map(|token| (score + next[token as usize], [&prefix[..], &[token]].concat())),
            );
        }
        all.sort_by(|a: &(f32, Vec<u32>), b| b.0.total_cmp(&a.0));
        ended.extend(all.iter().take(BEAM).filter(|(_, tokens)| tokens.ends_with(&[EOS])).cloned());
        beam = all.into_iter().filter(|(_, tokens)| !tokens.ends_with(&[EOS])).take(BEAM).collect();
    }
    ended.truncate(BEAM);
    ended.sort_by(|a, b| (b.0 / b.1.len() as f32).total_cmp(&(a.0 / a.1.len() as f32)));
    ended.into_iter().map(|(_, tokens)| tokens[..tokens.len() - 1].to_vec()).collect()
}

fn list_tokens(actual: &[Hypothesis]) -> Vec<Vec<u32>> {
    actual.iter().map(|hypothesis| hypothesis.tokens.clone()).collect()
}

#[test]
fn cached_beam_search_equals_uncached() {
    let sources = generate_sentences(6, 9, 1);
    for config in list_configs(2) {
        let model = create_model(config, 1);
        for (source, actual) in sources.iter().zip(translate(
            without_reranking(&[&model]),
            DecodingStrategy::TopK(BEAM + 1),
            0.0,
            &sources,
        )) {
            assert_eq!(list_tokens(&actual), run_reference_beam_search(&model, source));
            for hypothesis in actual {
                assert_close(
                    &[hypothesis.scores.direct],
                    &[compute_token_scores(&model, source, &hypothesis.tokens).iter().sum()],
                    1e-4,
                );
            }
        }
    }
}

#[test]
fn noisy_channel_scores_are_each_models_own() {
    let sources = generate_sentences(5, 9, 2);
    let configs = list_configs(2).into_iter().zip(list_configs(0));
    for ((config, lm_config), is_exact) in configs.flat_map(|pair| [(pair, true), (pair, false)]) {
        let (direct, channel, lm) =
            (create_model(config, 1), create_model(config, 2), create_model(lm_config, 3));
        let all = || Models {
            direct: vec![direct.clone()],
            channel_and_lm: Some([channel.clone(), lm.clone()]),
        };
        let rerank = |weight| {
            translate_with_exactness(
                all(),
                DecodingStrategy::TopK(BEAM + 1),
                weight,
                &sources,
                is_exact,
            )
        };
        let reranked = rerank(0.5);
        for (source, actual) in sources.iter().zip(&reranked) {
            assert_eq!(actual.len(), BEAM);
            for Hypothesis { tokens, scores } in actual {
                let expected = [
                    compute_token_scores(&direct, source, tokens).iter().sum(),
                    compute_token_scores(&channel, tokens, source)[..source.len()].iter().sum(),
                    compute_token_scores(&lm, &[], tokens).iter().sum(),
                ];
                assert_close(&[scores.direct, scores.channel, scores.lm], &expected, 1e-4);
            }
        }

        let texts = |actual: &[Vec<Hypothesis>]| {
            actual.iter().map(|actual| list_tokens(actual)).collect::<Vec<_>>()
        };
        let plain = texts(&translate(
            without_reranking(&[&direct]),
            DecodingStrategy::TopK(BEAM + 1),
            0.0,
            &sources,
        ));
        assert_eq!(texts(&rerank(0.0)), plain);
        assert_ne!(texts(&reranked), plain);
    }
}

#[test]
fn scoring_shares_sources_and_targets_without_mixing_them_up() {
    let (model, texts) =
        (create_perturbed_model(list_configs(2)[1], 4), generate_sentences(4, 12, 3));
    let pairs =
        [[0, 1], [0, 2], [3, 1], [2, 2], [0, 1]].map(|pair| pair.map(|index| &texts[index][..]));
    let expected =
        pairs.map(|[source, target]| compute_token_scores(&model, source, target).iter().sum());
    assert_close(&load_scorer(model, get_fp32_compute()).score(&pairs, true), &expected, 1e-4);
}

#[test]
fn an_ensemble_averages_probabilities() {
    let (sources, [first, _, second]) =
        (generate_sentences(3, 6, 4), list_configs(1).map(|config| create_model(config, 5)));
    for (source, actual) in sources.iter().zip(translate(
        without_reranking(&[&first, &second]),
        DecodingStrategy::TopK(BEAM + 1),
        0.0,
        &sources,
    )) {
        let [a, b] =
            [&first, &second].map(|model| compute_token_scores(model, source, &actual[0].tokens));
        let mean = a.iter().zip(b).map(|(a, b)| ((a.exp() + b.exp()) / 2.0).ln());
        assert_close(&[actual[0].scores.direct], &[mean.sum()], 1e-4);
    }
}

#[test]
fn samples_depend_on_the_seed_and_the_line_but_not_on_the_batch() {
    let (model, sources) = (create_model(list_configs(1)[1], 6), generate_sentences(8, 7, 5));
    for top_k in [None, Some(5)] {
        let sample = |seed, sources| {
            translate(
                without_reranking(&[&model]),
                DecodingStrategy::Sample(Sampling {
                    temperature: 0.8,
                    top_k,
                    top_p: 0.9,
                    epsilon_cutoff: 0.0,
                    seed,
                }),
                0.0,
                sources,
            )
        };
        let all = sample(1, &sources);
        assert_eq!(sample(1, &sources[..3]), all[..3]);
        assert_ne!(sample(2, &sources), all);
        for (source, actual) in sources.iter().zip(all) {
            assert_eq!(actual.len(), BEAM);
            assert!(actual[0].tokens.iter().all(|&token| token >= FIRST_WORD));
            assert_close(
                &[actual[0].scores.direct],
                &[compute_token_scores(&model, source, &actual[0].tokens).iter().sum()],
                1e-4,
            );
        }
    }
}
