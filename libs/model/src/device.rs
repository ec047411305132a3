//! Where a model computes, and in what precision.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torna_kernels::{ComputeType, with_task_count};

use crate::Config;
use crate::ops::Matrix;
use crate::replicas::collect_in_order;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// The fastest 16-bit products that the device has, or else fp32.
    #[default]
    Auto,
    Fp32,
    /// Matrix products in bf16, summed in fp32. A device without bf16 computes in fp32, and says so.
    Bf16,
    /// Likewise in fp16, which only GPUs have.
    Fp16,
    /// 8-bit integers, for inference on a CPU with AVX-512 VNNI. Another device computes as for `auto`, and says so.
    Int8,
}

impl Precision {
    fn to_compute_type(self) -> Option<ComputeType> {
        match self {
            Self::Auto => None,
            Self::Fp32 => Some(ComputeType::Fp32),
            Self::Bf16 => Some(ComputeType::Bf16),
            Self::Fp16 => Some(ComputeType::Fp16),
            Self::Int8 => Some(ComputeType::Int8),
        }
    }
}

/// What a device is called, and the types in which it multiplies.
pub struct DeviceProperties {
    pub name: String,
    /// What `precision: auto` chooses.
    pub default_type: ComputeType,
    pub compute_types: Vec<ComputeType>,
}

impl Device {
    /// Initialises the GPU of `index`, and fails if it can't run the kernels.
    pub fn query_properties(self, index: usize) -> Result<DeviceProperties, String> {
        if self == Self::Gpu {
            return count_gpus().and_then(|_| {
                cfg_select! {
                    feature = "gpu" => crate::gpu::get_gpu(index).query_properties(),
                    _ => unreachable!("this build has no GPU {index}"),
                }
            });
        }
        Ok(DeviceProperties {
            name: std::env::consts::ARCH.into(),
            default_type: ComputeType::find_fastest(),
            compute_types: ComputeType::ALL
                .into_iter()
                .filter(|kind| kind.is_supported())
                .collect(),
        })
    }
}

/// The CPU or consecutive GPUs, and the format of matrix products on them.
#[derive(Clone, Copy, Debug)]
pub struct Compute {
    pub device: Device,
    pub(crate) compute_type: ComputeType,
    /// The index of the first GPU, among those that this process can see.
    pub(crate) device_index: usize,
    pub(crate) device_count: usize,
}

impl Compute {
    pub fn new(device: Device, precision: Precision) -> anyhow::Result<Self> {
        let properties = device.query_properties(0).map_err(anyhow::Error::msg)?;
        let compute_type = match precision.to_compute_type() {
            Some(requested) if properties.compute_types.contains(&requested) => requested,
            None | Some(ComputeType::Int8) => properties.default_type,
            Some(_) => ComputeType::Fp32,
        };
        Ok(Self { device, compute_type, device_index: 0, device_count: 1 })
    }

    /// Uses the first `gpu_count` GPUs, or all if there are fewer.
    pub fn with_gpu_count(self, gpu_count: usize) -> Self {
        match self.device {
            Device::Cpu => self,
            Device::Gpu => {
                Self { device_count: gpu_count.clamp(1, count_gpus().unwrap_or(1)), ..self }
            }
        }
    }

    pub fn get_device_count(self) -> usize {
        self.device_count
    }

    pub(crate) fn list_devices(self) -> impl Iterator<Item = Self> {
        (0..self.device_count).map(move |offset| Self {
            device_index: self.device_index + offset,
            device_count: 1,
            ..self
        })
    }

    /// The T5 family, which alone has no biases, was trained in bf16, and its activations overflow fp16.
    pub fn adapt_to_model(self, config: &Config) -> Self {
        let overflows = self.compute_type == ComputeType::Fp16 && !config.variant.has_biases;
        Self { compute_type: if overflows { ComputeType::Fp32 } else { self.compute_type }, ..self }
    }

    /// The format that the requested precision resolved to.
    pub fn get_precision_name(self) -> &'static str {
        self.compute_type.get_name()
    }

    /// The warning for a `requested` precision that the device does not support.
    pub fn get_precision_warning(self, requested: Precision) -> Option<String> {
        let requested = requested.to_compute_type().filter(|&kind| kind != self.compute_type)?;
        Some(format!(
            "`precision` is {}, which this device does not support; computing in {}",
            requested.get_name(),
            self.get_precision_name()
        ))
    }

    /// A contiguous matrix on the first device.
    pub(crate) fn upload(self, values: Vec<f32>, column_count: usize) -> Matrix {
        #[cfg(feature = "gpu")]
        if self.device == Device::Gpu {
            return crate::ops::gpu::upload_values(self.device_index, values, column_count);
        }
        crate::ops::cpu::wrap_values(values, column_count)
    }

    /// How many times more work a batch should hold than on one CPU core.
    pub(crate) fn get_batch_factor(self) -> usize {
        match self.device {
            Device::Cpu => 1,
            Device::Gpu => 16,
        }
    }

    /// Maps over the CPU's threads, which also split each item's kernels if there are few items.
    /// A GPU takes one item after another.
    pub(crate) fn map_items<T: Send, U: Send>(
        self,
        items: Vec<T>,
        work: impl Fn(T) -> U + Sync + Send,
    ) -> Vec<U> {
        if self.device == Device::Gpu {
            return items.into_iter().map(work).collect();
        }
        let task_count = rayon::current_num_threads() / items.len().max(1);
        // Threads take the items in order, so callers can put the slowest first.
        let indexed = items.into_iter().enumerate().par_bridge();
        let results =
            indexed.map(|(index, item)| (index, with_task_count(task_count, || work(item))));
        collect_in_order(vec![results.collect()])
    }
}

/// How many GPUs this build can use, or why it can use none.
pub fn count_gpus() -> Result<usize, String> {
    cfg_select! {
        feature = "gpu" => crate::gpu::count_gpus(),
        _ => Err("this torna was built without GPU support; build it with `--features cuda` or `--features wgpu`".into()),
    }
}

/// Whether several GPUs sum their gradients through NCCL, and not through main memory.
pub fn has_nccl() -> bool {
    cfg_select! {
        feature = "gpu" => crate::gpu::has_nccl(),
        _ => false,
    }
}
