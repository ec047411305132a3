//! A GPU's store. Its parameters are views of flat buffers, so they stay valid across updates.

use std::sync::{Arc, Mutex};

use torna_gpu_kernels::optimizer::{self, FlatParameters};
use torna_gpu_kernels::{DataType, Matrix as Buffer, collective};

use super::{MicroBatchPass, ParameterGroup, ParameterState, ParameterStore, StepState};
use crate::Compute;
use crate::gpu::{count_gpus, get_gpu, has_nccl};
use crate::ops::gpu::{get_operand_type, to_buffer, to_tensor};
use crate::ops::{Matrix, Parameter, download};
use crate::replicas::{collect_in_order, map_on_threads};

/// Every device holds all the state, and makes the same update from the same sum of gradients.
pub struct GpuStore {
    replicas: Vec<Replica>,
    groups: Vec<ParameterGroup>,
    compute: Compute,
    uses_nccl: bool,
}

struct Replica {
    buffers: FlatParameters,
    trainable: Vec<Arc<Parameter>>,
}

impl Replica {
    fn new(states: &[ParameterState], compute: Compute) -> Self {
        let layout = states.iter().map(|state| {
            let column_count = state.spec.count_columns();
            let group = match state.group {
                ParameterGroup::Vector => optimizer::ParameterGroup::Vector,
                ParameterGroup::AdamMatrix => optimizer::ParameterGroup::AdamMatrix,
                ParameterGroup::MuonMatrix => optimizer::ParameterGroup::MuonMatrix,
            };
            ([state.weight.len() / column_count, column_count], group)
        });
        let client = get_gpu(compute.device_index).get_client();
        let buffers = FlatParameters::new(client, layout, get_operand_type(compute.compute_type));
        let create_parameter = |(index, state): (usize, &ParameterState)| {
            let views = buffers.create_views(index);
            views.weight.write_values(state.weight.clone());
            if views.operand.data_type != views.weight.data_type {
                views.weight.copy_to(&views.operand);
            }
            for (values, view) in
                [(&state.exp_avg, &views.exp_avg), (&state.exp_avg_sq, &views.exp_avg_sq)]
            {
                if let Some(values) = values {
                    view.write_values(values.clone());
                }
            }
            Arc::new(Parameter {
                gpu_operand: Some(views.operand),
                gradient: Some(Mutex::new(Some(to_tensor(views.gradient)))),
                ..Parameter::new(to_tensor(views.weight), compute.compute_type)
            })
        };
        Self { trainable: states.iter().enumerate().map(create_parameter).collect(), buffers }
    }
}

impl GpuStore {
    pub fn new(states: &[ParameterState], compute: Compute) -> Self {
        let has_distinct_devices = count_gpus().is_ok_and(|count| compute.device_count <= count);
        Self {
            replicas: compute.list_devices().map(|on| Replica::new(states, on)).collect(),
            groups: states.iter().map(|state| state.group).collect(),
            uses_nccl: compute.device_count > 1 && has_distinct_devices && has_nccl(),
            compute,
        }
    }
}

impl ParameterStore for GpuStore {
    fn get_parameters(&self) -> Vec<Arc<Parameter>> {
        let freeze = |parameter: &Arc<Parameter>| Parameter {
            gpu_operand: parameter.gpu_operand.clone(),
            ..Parameter::new(parameter.get_value(), parameter.compute_type)
        };
        self.replicas[0].trainable.iter().map(freeze).map(Arc::new).collect()
    }

    fn compute_gradients(&mut self, count: usize, run_pass: &MicroBatchPass) -> Vec<Matrix> {
        collect_in_order(map_on_threads(&self.replicas, |device, replica| {
            let indices = (device..count).step_by(self.replicas.len());
            indices.map(|index| (index, run_pass(index, replica.trainable.clone()))).collect()
        }))
    }

    fn all_reduce(&mut self) {
        if self.replicas.len() == 1 {
            return;
        }
        let gradients: Vec<_> =
            self.replicas.iter().map(|replica| replica.buffers.take_gradients()).collect();
        if self.uses_nccl {
            collective::all_reduce_on_devices(&gradients);
        } else {
            collective::all_reduce_through_host(&gradients);
        }
        for (replica, total) in self.replicas.iter().zip(&gradients) {
            replica.buffers.restore_gradients(total);
        }
    }

    fn apply_update(&mut self, step: StepState) -> bool {
        let checks_overflow = get_operand_type(self.compute.compute_type) == DataType::F16;
        let applied = map_on_threads(&self.replicas, |_, Replica { buffers, .. }| {
            let squared_norm: Buffer = buffers.sum_gradient_slices();
            if checks_overflow && !squared_norm.read_values()[0].is_finite() {
                buffers.zero_gradients();
                return false;
            }
            buffers.apply_update(
                &squared_norm,
                step.update,
                step.clip_norm as f32,
                step.loss_scale,
            );
            true
        });
        applied[0]
    }

    fn download_weights(&self) -> Vec<Vec<f32>> {
        self.replicas[0]
            .trainable
            .iter()
            .map(|parameter| to_buffer(parameter.get_value()).read_values())
            .collect()
    }

    fn download_moments(&self, index: usize) -> Vec<Vec<f32>> {
        let views = self.replicas[0].buffers.create_views(index);
        let exp_avg_sq =
            (self.groups[index] != ParameterGroup::MuonMatrix).then_some(views.exp_avg_sq);
        std::iter::once(views.exp_avg).chain(exp_avg_sq).map(to_tensor).map(download).collect()
    }

    #[cfg(test)]
    fn download_gradients(&self) -> Vec<Vec<f32>> {
        let sum_slices = |parameter: &Arc<Parameter>| {
            let slices = download(parameter.lock_gradient().clone().unwrap());
            let length = parameter.get_value().dims().iter().product();
            (0..length).map(|index| slices[index..].iter().step_by(length).sum()).collect()
        };
        self.replicas[0].trainable.iter().map(sum_slices).collect()
    }
}
