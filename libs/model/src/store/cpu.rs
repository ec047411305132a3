//! The CPU's store. Threads take whole micro-batches, or if there are too few, parts of their kernels.

use std::sync::{Arc, Mutex};

use burn::tensor::Tensor;
use rayon::prelude::*;
use torna_kernels::{muon, optimizer, with_task_count};

use super::{MicroBatchPass, ParameterGroup, ParameterState, ParameterStore, StepState};
use crate::ops::cpu::{HostMatrix, pack_for_products, wrap_values};
use crate::ops::{ComputeType, Matrix, PackedWeight, Parameter, Update, download};
use crate::replicas::collect_in_order;

/// Each micro-batch in progress holds a gradient of its own. They may take this much memory together.
const GRADIENT_BUDGET_BYTES: usize = 1 << 30;
/// This many may be in progress whatever their size.
const MIN_WAVE_SIZE: usize = 4;

struct Entry {
    group: ParameterGroup,
    weight: HostMatrix,
    packed: Option<PackedWeight>,
    /// `None` is zero.
    gradient: Option<HostMatrix>,
    exp_avg: Vec<f32>,
    /// Empty under Muon.
    exp_avg_sq: Vec<f32>,
}

impl Entry {
    fn pack(&mut self, compute_type: ComputeType) {
        let is_matrix = self.group != ParameterGroup::Vector;
        self.packed = is_matrix.then(|| pack_for_products(&self.weight, compute_type, true));
    }

    fn add_gradients(&mut self, terms: Vec<HostMatrix>) {
        let mut terms = self.gradient.take().into_iter().chain(terms);
        self.gradient = terms.next().map(|mut total| {
            let others: Vec<_> = terms.collect();
            let others: Vec<_> = others.iter().map(HostMatrix::as_slice).collect();
            optimizer::accumulate(total.as_mut_slice(), &others);
            total
        });
    }

    fn apply_update(&mut self, update: Update, clip: f32, compute_type: ComputeType) {
        let Some(gradient) = self.gradient.take() else { return };
        self.packed = None;
        let (weight, exp_avg) = (self.weight.as_mut_slice(), &mut self.exp_avg[..]);
        if self.group == ParameterGroup::MuonMatrix {
            muon::apply(update, weight, exp_avg, gradient.as_view(), clip, compute_type);
        } else {
            let decay_factor =
                if self.group == ParameterGroup::Vector { 1.0 } else { update.decay_factor };
            let moments = [exp_avg, &mut self.exp_avg_sq[..]];
            Update { decay_factor, ..update }.adam(weight, moments, gradient.as_slice(), clip);
        }
        self.pack(compute_type);
    }
}

pub struct CpuStore {
    entries: Vec<Entry>,
    compute_type: ComputeType,
}

impl CpuStore {
    pub fn new(states: Vec<ParameterState>, compute_type: ComputeType) -> Self {
        let create_entry = |state: ParameterState| {
            let length = state.weight.len();
            let second_length = if state.group == ParameterGroup::MuonMatrix { 0 } else { length };
            let mut entry = Entry {
                group: state.group,
                weight: HostMatrix::new(wrap_values(state.weight, state.spec.count_columns())),
                packed: None,
                gradient: None,
                exp_avg: state.exp_avg.unwrap_or_else(|| vec![0.0; length]),
                exp_avg_sq: state.exp_avg_sq.unwrap_or_else(|| vec![0.0; second_length]),
            };
            entry.pack(compute_type);
            entry
        };
        Self { entries: states.into_par_iter().map(create_entry).collect(), compute_type }
    }

    fn create_parameters(&self, requires_grad: bool) -> Vec<Arc<Parameter>> {
        let create_parameter = |entry: &Entry| Parameter {
            packed: entry.packed.clone(),
            gradient: requires_grad.then(Mutex::default),
            ..Parameter::new(entry.weight.clone().into_tensor(), self.compute_type)
        };
        self.entries.iter().map(create_parameter).map(Arc::new).collect()
    }

    /// The factor that brings the gradients' total norm down to `clip_norm`.
    fn compute_clip(&self, clip_norm: f64) -> f32 {
        if clip_norm == 0.0 {
            return 1.0;
        }
        let gradients = self.entries.par_iter().filter_map(|entry| entry.gradient.as_ref());
        let squares =
            gradients.map(|gradient| optimizer::compute_squared_norm(gradient.as_slice()));
        let norm = Tensor::sum_dim(wrap_values(squares.collect(), 1), 0).sqrt();
        download((norm / clip_norm).clamp_min(1.0).recip())[0]
    }
}

impl ParameterStore for CpuStore {
    fn get_parameters(&self) -> Vec<Arc<Parameter>> {
        self.create_parameters(false)
    }

    fn compute_gradients(&mut self, count: usize, run_pass: &MicroBatchPass) -> Vec<Matrix> {
        let gradient_bytes: usize =
            self.entries.iter().map(|entry| size_of_val(entry.weight.as_slice())).sum();
        let max_thread_count = (GRADIENT_BUDGET_BYTES / gradient_bytes).max(MIN_WAVE_SIZE);
        // The number of micro-batches is a multiple of a power of two, which this then divides.
        let thread_count =
            1 << rayon::current_num_threads().min(max_thread_count).min(count).ilog2();
        let wave_size = MIN_WAVE_SIZE.max(thread_count);
        let mut losses = Vec::new();
        for wave in (0..count).collect::<Vec<_>>().chunks(wave_size) {
            let results = map_without_stealing(wave, thread_count, |&index| {
                let parameters = self.create_parameters(true);
                (run_pass(index, parameters.clone()), parameters)
            });
            let mut terms = vec![Vec::new(); self.entries.len()];
            for (loss, parameters) in results {
                losses.push(loss);
                for (terms, parameter) in terms.iter_mut().zip(parameters) {
                    terms.extend(parameter.lock_gradient().take().map(HostMatrix::new));
                }
            }
            let work = self.entries.iter_mut().zip(terms).par_bridge();
            work.for_each(|(entry, terms)| entry.add_gradients(terms));
        }
        losses
    }

    fn apply_update(&mut self, step: StepState) -> bool {
        let (clip, compute_type) = (self.compute_clip(step.clip_norm), self.compute_type);
        // Threads take the entries in order, so the large embedding table starts first.
        self.entries
            .iter_mut()
            .par_bridge()
            .for_each(|entry| entry.apply_update(step.update, clip, compute_type));
        true
    }

    fn download_weights(&self) -> Vec<Vec<f32>> {
        self.entries.iter().map(|entry| entry.weight.as_slice().to_vec()).collect()
    }

    fn download_moments(&self, index: usize) -> Vec<Vec<f32>> {
        let Entry { exp_avg, exp_avg_sq, .. } = &self.entries[index];
        [exp_avg, exp_avg_sq].into_iter().filter(|moment| !moment.is_empty()).cloned().collect()
    }

    #[cfg(test)]
    fn download_gradients(&self) -> Vec<Vec<f32>> {
        let gradients = self.entries.iter().map(|entry| entry.gradient.as_ref());
        gradients
            .map(|gradient| gradient.map_or(Vec::new(), |values| values.as_slice().to_vec()))
            .collect()
    }
}

/// Maps over the first `thread_count` of rayon's threads, while the others steal tasks of their kernels.
/// A backward pass holds a lock that the end of every other one takes, so a thread that stole a whole
/// micro-batch in the middle of its own would deadlock.
fn map_without_stealing<T: Sync, U: Send>(
    items: &[T],
    thread_count: usize,
    work: impl Fn(&T) -> U + Sync,
) -> Vec<U> {
    let task_count = rayon::current_num_threads().div_ceil(thread_count);
    collect_in_order(rayon::broadcast(|thread| {
        let own =
            items.iter().enumerate().filter(|(index, _)| index % thread_count == thread.index());
        own.map(|(index, item)| (index, with_task_count(task_count, || work(item)))).collect()
    }))
}
