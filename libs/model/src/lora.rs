//! Low-rank adapters (LoRA): each linear layer's frozen `W` acts as `W + scale * B A`.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torna_kernels::{ComputeType, Matrix, PackedMatrix, linear};

use crate::Model;
use crate::parameters::ParameterSpec;

/// What the names of `A` and `B` end in, where that of `W` ends in `weight`.
pub const ADAPTER_NAMES: [&str; 2] = ["lora_a", "lora_b"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lora {
    /// The inner dimension of each adapter.
    #[serde(default = "get_default_rank")]
    #[schemars(range(min = 1, max = 1024))]
    pub rank: usize,
    /// An adapter's product is multiplied by `alpha / rank`. By default `rank`.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub alpha: Option<f64>,
}

fn get_default_rank() -> usize {
    16
}

impl Lora {
    pub(crate) fn get_scale(self) -> f32 {
        self.alpha.map_or(1.0, |alpha| (alpha / self.rank as f64) as f32)
    }

    /// Adds each adapter's product to its layer. `specs` and `adapters` list each `A`, then its `B`.
    pub(crate) fn merge_adapters(
        self,
        model: &mut Model,
        specs: &[ParameterSpec],
        adapters: &[Vec<f32>],
    ) {
        let model_specs = model.config.list_specs();
        model.weights.par_iter_mut().zip(model_specs).for_each(|(weight, spec)| {
            let name = spec.name.replace(".weight", &format!(".{}", ADAPTER_NAMES[0]));
            let Some(index) = specs.iter().position(|adapter| adapter.name == name) else { return };
            let down = Matrix::new(&adapters[index], spec.count_columns());
            let up = Matrix::new(&adapters[index + 1], self.rank);
            let product = linear::forward(
                up,
                &PackedMatrix::new(down, ComputeType::Fp32),
                Default::default(),
            );
            for (value, change) in weight.iter_mut().zip(product) {
                *value += self.get_scale() * change;
            }
        });
    }
}
