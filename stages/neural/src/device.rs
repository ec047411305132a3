//! The devices that this build can compute on, and running work on the one allocated to a stage.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use torna_model::Compute;
pub use torna_model::Precision;
use torna_model::device::DeviceProperties;
pub use torna_model::device::{count_gpus, has_nccl};
pub use torna_model::self_check::compare_with_cpu;
use torna_stage::{Context, Device};

/// Substrings of the panic messages of Burn's GPU runtime for a failed allocation.
const OUT_OF_MEMORY_MESSAGES: [&str; 4] =
    ["can't allocate buffer", "out-of-memory", "OUT_OF_MEMORY", "Out of Memory"];
/// The remedy for a stage whose batch size is not configurable.
pub const USE_THE_CPU: &str = "use a smaller model, or the CPU with `resources: {gpus: 0}`";
static IS_OUT_OF_MEMORY: AtomicBool = AtomicBool::new(false);

/// Runs `work` on a device. `remedy` says which setting to lower if a GPU runs out of memory.
pub fn run_on_device<T>(
    device: Device,
    precision: Precision,
    remedy: &str,
    work: impl FnOnce(Compute) -> Result<T>,
) -> Result<T> {
    if device == Device::Cpu {
        return work(Compute::new(torna_model::Device::Cpu, precision)?);
    }
    install_out_of_memory_hook();
    let compute = Compute::new(torna_model::Device::Gpu, precision)?;
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(compute)));
    ensure!(!IS_OUT_OF_MEMORY.load(Ordering::Relaxed), "the GPU ran out of memory; {remedy}");
    outcome.unwrap_or_else(|panic| panic::resume_unwind(panic))
}

pub fn query_properties(device: Device, index: usize) -> Result<DeviceProperties, String> {
    let device =
        if device == Device::Cpu { torna_model::Device::Cpu } else { torna_model::Device::Gpu };
    device.query_properties(index)
}

/// As [`run_on_device`] for a stage, on all its GPUs, with the resolved `precision` recorded in the manifest.
pub fn run_on_stage_device<T>(
    cx: &Context,
    precision: Precision,
    remedy: &str,
    work: impl FnOnce(Compute) -> Result<T>,
) -> Result<T> {
    run_on_device(cx.get_device(), precision, remedy, |compute| {
        cx.record_metadata("precision", compute.get_precision_name());
        compute.get_precision_warning(precision).inspect(|message| cx.record_warning(message));
        let compute = compute.with_gpu_count(cx.get_gpu_count());
        if compute.get_device_count() > 1 {
            cx.record_metadata("gpus", compute.get_device_count());
        }
        work(compute)
    })
}

/// A failed allocation is a panic on one of the runtime's own threads, so only a hook can see its cause.
fn install_out_of_memory_hook() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let default_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let message = info.payload_as_str().unwrap_or_default();
            let is_cause = OUT_OF_MEMORY_MESSAGES.iter().any(|text| message.contains(text));
            // The panics that follow from it would obscure the error message.
            if !IS_OUT_OF_MEMORY.fetch_or(is_cause, Ordering::Relaxed) && !is_cause {
                default_hook(info);
            }
        }));
    });
}
