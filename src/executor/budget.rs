//! Shares this machine's threads, memory and GPUs among the stages that run on it.
//! Results never depend on threads, so a stage may be given any number.

use std::sync::OnceLock;

use itertools::Itertools;
use torna_stage::{Device, ResourceAllocation, ResourceClass};

use crate::spec::{Resources, SpecError, SpecResult};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum DeviceChoice {
    /// A GPU when there is one
    Auto,
    Cpu,
    /// A GPU, or else an error. In a build with `wgpu`, any GPU that it supports
    #[value(alias = "gpu")]
    Cuda,
}

impl DeviceChoice {
    /// Rejects a GPU that this build or this machine does not have.
    pub fn check(self) -> SpecResult<()> {
        match self {
            Self::Cuda => count_usable_gpus().map(drop).map_err(|reason| {
                SpecError::usage(format!("--device cuda can't be used: {reason}"))
                    .help("use --device cpu, or leave --device out")
            }),
            _ => Ok(()),
        }
    }

    /// The device that it selects on this machine.
    pub fn device(self) -> Device {
        if self != Self::Cpu && count_usable_gpus().is_ok() { Device::Gpu } else { Device::Cpu }
    }
}

/// How many GPUs this build can run models on, or reason it can use none.
pub fn count_usable_gpus() -> Result<usize, String> {
    static GPU_COUNT: OnceLock<Result<usize, String>> = OnceLock::new();
    GPU_COUNT
        .get_or_init(|| {
            torna_neural::device::count_gpus().and_then(|count| {
                if count == 0 { Err("no GPU was found".into()) } else { Ok(count) }
            })
        })
        .clone()
}

pub struct Budget {
    pub threads: usize,
    pub device: DeviceChoice,
    free_threads: usize,
    /// The total for `resources.memory`, in bytes. Unless `--memory` gives it, it is measured on first use.
    memory: Option<u64>,
    reserved_memory: u64,
    /// Whether `threads` is the number of cores, so that oversubscribed pools still can't exceed it.
    can_oversubscribe: bool,
    /// Each GPU's name for `CUDA_VISIBLE_DEVICES`, and whether it is free. They are counted on first use.
    gpus: Option<Vec<(String, bool)>>,
}

/// The resources that one running stage holds.
pub struct Reservation {
    pub allocation: ResourceAllocation,
    reserved_threads: usize,
    reserved_memory: u64,
    gpus: Vec<usize>,
}

impl Budget {
    pub fn new(threads: Option<usize>, memory: Option<u64>, device: DeviceChoice) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.unwrap_or(cores);
        Self {
            threads,
            device,
            free_threads: threads,
            memory,
            reserved_memory: 0,
            can_oversubscribe: threads == cores,
            gpus: None,
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.free_threads == 0
    }

    /// Reserves a stage's resources, if they are free. `heavy_count` heavy stages, itself included, are running or ready.
    pub fn try_reserve(
        &mut self,
        class: ResourceClass,
        resources: &Resources,
        heavy_count: usize,
    ) -> Option<Reservation> {
        let on_gpu = class == ResourceClass::Neural
            && resources.gpus != Some(0)
            && self.device.device() == Device::Gpu;
        let gpu_count = if class == ResourceClass::External {
            resources.gpus.unwrap_or(0)
        } else {
            if on_gpu { resources.gpus.unwrap_or(1) } else { 0 }
        };
        let (reserved_threads, threads) =
            match (resources.threads.map(|threads| threads.min(self.threads)), class) {
                (Some(threads), _) => (threads, threads),
                (None, ResourceClass::External) => (1, 1),
                (None, ResourceClass::Light) => (1, self.threads),
                (None, ResourceClass::Heavy | ResourceClass::Neural) => {
                    self.divide_threads(heavy_count)
                }
            };
        let reserved_memory = resources.memory.unwrap_or(0);
        if reserved_threads > self.free_threads || !self.has_free_memory(reserved_memory) {
            return None;
        }
        let gpus = if gpu_count > 0 { self.reserve_gpus(gpu_count)? } else { Vec::new() };
        self.free_threads -= reserved_threads;
        self.reserved_memory += reserved_memory;
        let visible_gpus = self
            .gpus
            .as_ref()
            .filter(|_| !gpus.is_empty())
            .map(|all_gpus| gpus.iter().map(|&gpu| &all_gpus[gpu].0).join(","));
        let device = if on_gpu { Device::Gpu } else { Device::Cpu };
        Some(Reservation {
            allocation: ResourceAllocation {
                threads,
                device,
                gpu_count,
                visible_gpus,
                share: None,
            },
            reserved_threads,
            reserved_memory,
            gpus,
        })
    }

    pub fn release(&mut self, reservation: Reservation) {
        self.free_threads += reservation.reserved_threads;
        self.reserved_memory -= reservation.reserved_memory;
        if let Some(all_gpus) = &mut self.gpus {
            reservation.gpus.iter().for_each(|&gpu| all_gpus[gpu].1 = true);
        }
    }

    /// A stage that asks for more than the total runs once no other has reserved any.
    fn has_free_memory(&mut self, byte_count: u64) -> bool {
        byte_count == 0
            || self.reserved_memory == 0
            || self.reserved_memory.saturating_add(byte_count)
                <= *self.memory.get_or_insert_with(measure_memory)
    }

    /// How many threads a heavy stage reserves, and its pool's size. If `can_oversubscribe`, the pool is twice the
    /// reservation, to use cores that become idle, and the reservation is at most half, to block no other stage.
    fn divide_threads(&self, heavy_count: usize) -> (usize, usize) {
        let fair_share = self.threads.div_ceil(heavy_count.max(1)).min(self.free_threads).max(1);
        if !self.can_oversubscribe {
            return (fair_share, fair_share);
        }
        let reserved_threads = fair_share.min(self.threads.div_ceil(2));
        (reserved_threads, self.threads.min(2 * reserved_threads))
    }

    /// Reserves `requested_count` GPUs, or all that the machine has if that is fewer.
    fn reserve_gpus(&mut self, requested_count: usize) -> Option<Vec<usize>> {
        let all_gpus = self
            .gpus
            .get_or_insert_with(|| list_gpu_names().into_iter().map(|name| (name, true)).collect());
        let indices: Vec<_> =
            all_gpus.iter().positions(|(_, is_free)| *is_free).take(requested_count).collect();
        if indices.len() < requested_count.min(all_gpus.len()) {
            return None;
        }
        indices.iter().for_each(|&gpu| all_gpus[gpu].1 = false);
        Some(indices)
    }
}

/// The machine's memory in bytes, or the limit of this process's control group if that is lower.
fn measure_memory() -> u64 {
    let Ok(mut system) = sysinfo::System::new() else {
        return u64::MAX;
    };
    let pid = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_memory();
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[pid]), false);
    let limits =
        [system.cgroup_limits(), system.process(pid).and_then(|process| process.cgroup_limits())];
    limits
        .into_iter()
        .flatten()
        .map(|limit| limit.total_memory)
        .fold(system.total_memory(), u64::min)
}

/// The GPUs that this run may assign. A `command` can use one even when this build of torna can't.
fn list_gpu_names() -> Vec<String> {
    if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
        return visible
            .split(',')
            .map(str::trim)
            .take_while(|name| !name.is_empty() && *name != "-1")
            .map(Into::into)
            .collect();
    }
    let is_gpu = |name: &str| {
        name.strip_prefix("nvidia").is_some_and(|number| number.parse::<usize>().is_ok())
    };
    let count_device_files = || {
        std::fs::read_dir("/dev")
            .into_iter()
            .flatten()
            .flatten()
            .filter(|file| file.file_name().to_str().is_some_and(is_gpu))
            .count()
    };
    (0..count_usable_gpus().unwrap_or_else(|_| count_device_files()))
        .map(|gpu| gpu.to_string())
        .collect()
}
