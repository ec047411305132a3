//! Compares a device with the CPU in fp32, on small models with random weights.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use torna_kernels::ComputeType;

use crate::ops::{Activation, download_scalars};
use crate::scoring::load_scorer;
use crate::search::{DecodingStrategy, Models, Search, SourceSentence, load_translator};
use crate::train::{Example, Optimizer, Options, Trainer, split_batches};
use crate::{Compute, Config, Device, FIRST_WORD, Model, NormPosition, Positions, Size, Variant};

const VOCAB_SIZE: usize = 301;
const REFERENCE: Compute = Compute {
    device: Device::Cpu,
    compute_type: ComputeType::Fp32,
    device_index: 0,
    device_count: 1,
};

/// One measured difference from the reference.
#[derive(Debug)]
pub struct Deviation {
    pub name: String,
    pub value: f64,
    pub limit: f64,
}

impl Deviation {
    pub fn is_within_limit(&self) -> bool {
        self.value <= self.limit
    }
}

/// Checks the loss, the gradient, repeated training and beam search of each kind of model.
pub fn compare_with_cpu(compute: Compute) -> impl Iterator<Item = Deviation> {
    let limit = if compute.compute_type == ComputeType::Fp32 { 0.001 } else { 0.03 };
    list_configs().into_iter().flat_map(move |(name, config)| {
        let (model, examples) = (Model::random(config, 1), generate_examples());
        let is_aligned = config.positions == Positions::Aligned;
        let options = Options {
            warmup: Some(1),
            // With so large an epsilon, Adam's one step is the gradient times a constant.
            lr: Some(1e4),
            adam_eps: 1e4,
            clip_norm: 0.0,
            attention_dropout: 0.1,
            rdrop_alpha: if is_aligned { 2.0 } else { 0.0 },
            ..Options::default()
        };
        // The whole batch on one device, as the CPU would otherwise draw other dropout masks.
        let expected = run_step(
            &model,
            &examples,
            &options,
            REFERENCE,
            Compute { device: Device::Gpu, ..REFERENCE },
        );
        let run_on_device = |options: &Options| {
            run_step(
                &model,
                &examples,
                options,
                compute,
                Compute { device: Device::Gpu, ..compute },
            )
        };
        let actual = run_on_device(&options);
        let muon = Options { optimizer: Optimizer::Muon, warmup: Some(1), ..Options::default() };
        [
            ("loss", compute_distance(&[actual.0], &[expected.0]), limit),
            ("gradient", compute_distance(&actual.1, &expected.1), limit),
            (
                "a repeated step",
                compute_distance(&run_on_device(&muon).1, &run_on_device(&muon).1),
                0.0,
            ),
            ("beam search", compare_search(&model, &examples[..3], compute), limit),
        ]
        .map(|(check, value, limit)| Deviation {
            name: format!("{name}, {check}"),
            value,
            limit,
        })
    })
}

fn list_configs() -> [(&'static str, Config); 3] {
    let size = Size { dim: 64, heads: 2, ffn: 96, encoder_layers: 1, decoder_layers: 1 };
    let create = |norm, positions, variant| Config {
        vocab_size: VOCAB_SIZE,
        size,
        norm,
        positions,
        variant,
    };
    let t5 = Variant {
        activation: Activation::GeluTanh,
        is_gated: true,
        has_biases: false,
        scales_attention: false,
        scales_embeddings: false,
        is_untied: true,
        ..Variant::default()
    };
    let relative = Positions::Relative { bucket_count: 8, max_distance: 16 };
    [
        (
            "sinusoidal positions",
            create(NormPosition::Post, Positions::Sinusoidal, Variant::default()),
        ),
        ("aligned positions", create(NormPosition::Pre, Positions::Aligned, Variant::default())),
        ("the T5 family", create(NormPosition::Pre, relative, t5)),
    ]
}

fn generate_examples() -> Vec<Example> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut generate_sentence = |_| {
        let length = rng.random_range(1..30);
        (0..length).map(|_| rng.random_range(FIRST_WORD..VOCAB_SIZE as u32)).collect()
    };
    (0..11).map(|_| [0, 1].map(&mut generate_sentence)).collect()
}

/// The loss of the first step, and its change to the weights. The batch is split as for `split_compute`.
fn run_step(
    model: &Model,
    examples: &[Example],
    options: &Options,
    compute: Compute,
    split_compute: Compute,
) -> (f32, Vec<f32>) {
    let mut trainer = Trainer::new(model.clone(), None, options, compute);
    let micro_batches = split_batches(vec![examples.into()], options.count_copies(), split_compute);
    let loss = download_scalars(trainer.run_step(1, &micro_batches)).into_iter().sum();
    let updated = trainer.download_weights().into_iter().flatten();
    (loss, updated.zip(model.weights.iter().flatten()).map(|(new, old)| new - old).collect())
}

/// The scores of the hypotheses that `compute` finds, against the CPU's scores for the same tokens.
fn compare_search(model: &Model, examples: &[Example], compute: Compute) -> f64 {
    let search = Search {
        beam: 3,
        strategy: DecodingStrategy::TopK(4),
        max_length_ratio: 0.0,
        rank: Box::new(|scores, _, _| scores.direct.into()),
        tag_ids: 0..0,
        generation: Default::default(),
        is_exact: true,
    };
    let models = Models { direct: vec![model.clone()], channel_and_lm: None };
    let sources: Vec<_> =
        examples.iter().map(|[tokens, _]| SourceSentence { number: 0, tokens }).collect();
    let results = load_translator(models, search, compute).translate(&sources);
    let scored = sources.iter().zip(&results).flat_map(|(source, hypotheses)| {
        hypotheses.iter().map(|found| ([source.tokens, &found.tokens], found.scores.direct))
    });
    let (pairs, actual): (Vec<_>, Vec<_>) = scored.unzip();
    compute_distance(&actual, &load_scorer(model.clone(), REFERENCE).score(&pairs, true))
}

/// The norm of the difference, relative to that of `expected`.
fn compute_distance(actual: &[f32], expected: &[f32]) -> f64 {
    let square = |value: f32| f64::from(value).powi(2);
    let difference: f64 = actual.iter().zip(expected).map(|(a, b)| square(a - b)).sum();
    (difference / expected.iter().copied().map(square).sum::<f64>()).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::testing::test_on_each_device!(every_check_passes,);

    fn every_check_passes(compute: Compute) {
        // Where there are fewer GPUs, replicas share one, and sum their gradients through main memory.
        let device_count = if compute.device == Device::Gpu { 3 } else { 1 };
        for deviation in compare_with_cpu(Compute { device_count, ..compute }) {
            assert!(deviation.is_within_limit(), "{compute:?}: {deviation:?}");
        }
    }
}
