//! The trainable state of a model: weights, gradients and the optimiser's moments.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;

use std::sync::Arc;

use crate::Compute;
use crate::ops::{Matrix, Parameter, Update};
use crate::parameters::ParameterSpec;

/// How a parameter is updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterGroup {
    /// By Adam, with no weight decay.
    Vector,
    AdamMatrix,
    /// Muon keeps no second moment.
    MuonMatrix,
}

/// One parameter in main memory. A missing moment starts at zero.
pub struct ParameterState {
    pub spec: ParameterSpec,
    pub group: ParameterGroup,
    pub weight: Vec<f32>,
    pub exp_avg: Option<Vec<f32>>,
    pub exp_avg_sq: Option<Vec<f32>>,
}

/// The numbers of one update.
#[derive(Clone, Copy)]
pub struct StepState {
    /// Its weight decay applies to matrices alone.
    pub update: Update,
    /// Zero turns clipping off.
    pub clip_norm: f64,
    /// What the gradients were multiplied by, which is 1 unless products are in fp16.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub loss_scale: f32,
}

/// Runs the forward and backward pass of one micro-batch, given its index, and returns its loss.
pub type MicroBatchPass<'a> = dyn Fn(usize, Vec<Arc<Parameter>>) -> Matrix + Sync + 'a;

pub trait ParameterStore {
    /// The parameters in their present state, on the first device, for inference.
    fn get_parameters(&self) -> Vec<Arc<Parameter>>;

    /// Sums the gradients of `count` micro-batches in order, and returns their losses. Micro-batch N
    /// runs on device N modulo their count.
    fn compute_gradients(&mut self, count: usize, run_pass: &MicroBatchPass) -> Vec<Matrix>;

    /// Gives every device the sum of all the devices' gradients.
    fn all_reduce(&mut self) {}

    /// Updates the parameters in place, and consumes the gradients. Returns false, having changed no
    /// parameter, if a gradient overflowed fp16.
    fn apply_update(&mut self, step: StepState) -> bool;

    fn download_weights(&self) -> Vec<Vec<f32>>;

    /// One parameter's `exp_avg`, followed by its `exp_avg_sq` if it has one.
    fn download_moments(&self, index: usize) -> Vec<Vec<f32>>;

    #[cfg(test)]
    fn download_gradients(&self) -> Vec<Vec<f32>>;
}

pub fn create_store(states: Vec<ParameterState>, compute: Compute) -> Box<dyn ParameterStore> {
    #[cfg(feature = "gpu")]
    if compute.device == crate::Device::Gpu {
        return Box::new(gpu::GpuStore::new(&states, compute));
    }
    Box::new(cpu::CpuStore::new(states, compute.compute_type))
}
