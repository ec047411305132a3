//! What the crate's tests share: seeded data, small models at odd sizes, and a comparison with a tolerance.

use std::io::Write;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::ops::ComputeType;
use crate::{Compute, Config, Device, FIRST_WORD, Model, NormPosition, Positions, Precision, Size};

pub const VOCAB_SIZE: usize = 37;

pub fn get_fp32_compute() -> Compute {
    Compute::new(Device::Cpu, Precision::Fp32).unwrap()
}

/// Declares each `fn(Compute)` as a test on every CPU format, and on every format of a GPU.
macro_rules! test_on_each_device {
    ($($check:ident,)*) => {$(
        mod $check {
            #[test]
            fn on_cpu() {
                crate::testing::list_cpu_computes().for_each(super::$check);
            }

            #[cfg(feature = "gpu")]
            #[test]
            #[ignore = "needs a GPU"]
            fn on_gpu() {
                let compute = crate::Compute::new(crate::Device::Gpu, crate::Precision::Fp32).unwrap();
                for compute_type in compute.device.query_properties(0).unwrap().compute_types {
                    super::$check(crate::Compute { compute_type, ..compute });
                }
            }
        }
    )*};
}
pub(crate) use test_on_each_device;

/// Each format that this CPU has. The others are reported as not run, past the test harness's capture.
pub fn list_cpu_computes() -> impl Iterator<Item = Compute> {
    let formats = [ComputeType::Fp32, ComputeType::Bf16, ComputeType::Int16].into_iter().filter(
        |compute_type| {
            if !compute_type.is_supported() {
                let test = std::thread::current();
                let name = test.name().unwrap_or_default();
                writeln!(
                    std::io::stderr(),
                    "NOT RUN in {compute_type:?}, which this CPU lacks: {name}"
                )
                .unwrap();
            }
            compute_type.is_supported()
        },
    );
    formats.map(|compute_type| Compute { compute_type, ..get_fp32_compute() })
}

pub fn generate_numbers(count: usize, seed: u64) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-1.0..1.0)).collect()
}

pub fn generate_sentences(count: usize, longest: usize, seed: u64) -> Vec<Vec<u32>> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let sentence = |_| {
        (0..random.random_range(1..=longest))
            .map(|_| random.random_range(FIRST_WORD..VOCAB_SIZE as u32))
            .collect()
    };
    (0..count).map(sentence).collect()
}

/// Both placements of the norm, and every kind of position.
pub fn list_configs(encoder_layers: usize) -> [Config; 3] {
    let size = Size { dim: 30, heads: 3, ffn: 45, encoder_layers, decoder_layers: 2 };
    let styles = [
        (NormPosition::Post, Positions::Sinusoidal),
        (NormPosition::Pre, Positions::Rotary),
        (NormPosition::Pre, Positions::Aligned),
    ];
    styles.map(|(norm, positions)| Config {
        vocab_size: VOCAB_SIZE,
        size,
        norm,
        positions,
        variant: Default::default(),
    })
}

/// A model in which no parameter has a value, such as 0 or 1, that could hide a fault.
pub fn create_perturbed_model(config: Config, seed: u64) -> Model {
    let mut model = Model::random(config, seed);
    for (salt, weights) in (0..).zip(&mut model.weights) {
        let noise = generate_numbers(weights.len(), seed * 1000 + salt);
        weights.iter_mut().zip(noise).for_each(|(weight, noise)| *weight += 0.2 * noise);
    }
    model
}

/// `tolerance` is relative to the largest expected value.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    let scale = expected.iter().fold(1e-3, |largest, value| value.abs().max(largest));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= tolerance * scale,
            "at {index}: {actual}, not {expected}"
        );
    }
}
