//! A model's parameters: their names, their initial values, and how they are put on a device.
//! Layers request theirs as they are built, so the constructors are the only list of them.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

use crate::ops::cpu::wrap_values;
use crate::ops::{ComputeType, Parameter, get_kernels};
use crate::{Compute, PAD};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    Constant(f32),
    /// Between minus and plus this bound.
    Uniform(f32),
    /// Normal with variance 1 / dim, and zero for padding.
    Embedding,
}

#[derive(Clone, Debug)]
pub struct ParameterSpec {
    pub name: String,
    /// `[out, in]` for a matrix and `[out]` for a vector, as PyTorch stores them.
    pub shape: Vec<usize>,
    pub init: Init,
}

impl ParameterSpec {
    pub fn is_matrix(&self) -> bool {
        self.shape.len() == 2
    }

    /// The initial values, which depend on the seed and the name alone.
    pub fn initialize(&self, seed: u64) -> Vec<f32> {
        let mut rng =
            ChaCha8Rng::from_seed(blake3::hash(format!("{seed} {}", self.name).as_bytes()).into());
        let column_count = self.count_columns();
        let draw_value = |index: usize| match self.init {
            Init::Constant(value) => value,
            Init::Uniform(bound) => rng.random_range(-bound..bound),
            Init::Embedding if index / column_count == PAD as usize => 0.0,
            Init::Embedding => rng.sample::<f32, _>(StandardNormal) / (column_count as f32).sqrt(),
        };
        (0..self.shape.iter().product()).map(draw_value).collect()
    }

    /// On a device, a vector is a matrix of one row.
    pub fn count_columns(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// Puts the parameter on the device, frozen. `has_backward` lets gradients pass through its layer.
    pub fn load(&self, values: Vec<f32>, compute: Compute, has_backward: bool) -> Arc<Parameter> {
        let value = compute.upload(values, self.count_columns());
        Arc::new(match self.is_matrix() {
            true => {
                let packed =
                    get_kernels(&value).pack_weight(value, compute.compute_type, has_backward);
                Parameter { value: packed.value.filter(|_| self.init == Init::Embedding), ..packed }
            }
            false => Parameter::new(value, compute.compute_type),
        })
    }
}

/// Hands a layer its parameters, under the layer's name.
pub struct ParameterScope<'a> {
    prefix: String,
    provide: &'a mut dyn FnMut(ParameterSpec) -> Arc<Parameter>,
}

impl ParameterScope<'_> {
    pub fn push_prefix(&mut self, name: impl std::fmt::Display) -> ParameterScope<'_> {
        ParameterScope { prefix: format!("{}{name}.", self.prefix), provide: self.provide }
    }

    pub fn get_parameter(&mut self, name: &str, shape: &[usize], init: Init) -> Arc<Parameter> {
        (self.provide)(ParameterSpec {
            name: format!("{}{name}", self.prefix),
            shape: shape.into(),
            init,
        })
    }
}

/// The parameters that `build` requests, in order.
pub fn collect_specs<M>(build: impl FnOnce(ParameterScope) -> M) -> Vec<ParameterSpec> {
    let mut specs = Vec::new();
    let placeholder = Arc::new(Parameter::new(wrap_values(vec![0.0], 1), ComputeType::Fp32));
    let provide = &mut |spec| {
        specs.push(spec);
        placeholder.clone()
    };
    build(ParameterScope { prefix: String::new(), provide });
    specs
}

/// Builds a model from `parameters` in the order of [`collect_specs`].
pub fn build_layers<M>(
    parameters: Vec<Arc<Parameter>>,
    build: impl FnOnce(ParameterScope) -> M,
) -> M {
    let mut parameters = parameters.into_iter();
    let provide = &mut |_| parameters.next().expect("there is one parameter for each spec");
    build(ParameterScope { prefix: String::new(), provide })
}

/// Puts `weights` on the device, frozen, freeing each as it goes. Those beyond `specs` are ignored.
pub fn load_frozen(
    specs: Vec<ParameterSpec>,
    weights: Vec<Vec<f32>>,
    compute: Compute,
    has_backward: bool,
) -> Vec<Arc<Parameter>> {
    // The embedding table keeps its fp32 values, so packing it last lowers the peak of memory.
    let work = specs.into_iter().zip(weights).rev().collect();
    let mut parameters =
        compute.map_items(work, |(spec, values)| spec.load(values, compute, has_backward));
    parameters.reverse();
    parameters
}
