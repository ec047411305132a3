//! Finds the GPUs of this process: through CUDA, or else through wgpu, as far as the build has them.

use std::sync::{LazyLock, OnceLock};

use cubecl::Device;
use cubecl::client::Client;
use cubecl::config::streaming::StreamPolicy;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use cubecl::ir::features::Plane;
use torna_gpu_kernels::{DataType, gemm};
use torna_kernels::ComputeType;

use crate::device::DeviceProperties;

pub struct Gpu {
    pub device: Device,
    /// Created on first use, since it reserves memory on the device.
    client: OnceLock<Client>,
}

type Discovery = Result<Vec<Device>, String>;

static GPUS: LazyLock<Result<Vec<Gpu>, String>> = LazyLock::new(|| {
    configure_runtime();
    let finders: &[fn() -> Discovery] = &[
        #[cfg(feature = "cuda")]
        find_cuda_devices,
        #[cfg(feature = "wgpu")]
        find_wgpu_device,
    ];
    let mut errors = Vec::new();
    let found = finders.iter().find_map(|find| find().map_err(|error| errors.push(error)).ok());
    let devices = found.ok_or_else(|| errors.join(", and "))?;
    Ok(devices.into_iter().map(|device| Gpu { device, client: OnceLock::new() }).collect())
});

fn configure_runtime() {
    let mut config = CubeClRuntimeConfig::default().override_from_env();
    // By default each thread has a stream, and each stream a memory pool of its own.
    config.streaming.policy = StreamPolicy::Single;
    #[cfg(feature = "cuda")]
    {
        config.compilation.cache = true;
        config.environment.name = "torna".into();
        config.environment.path = cubecl::config::cache::CacheConfig::Global;
    }
    CubeClRuntimeConfig::try_set(config);
}

pub fn count_gpus() -> Result<usize, String> {
    GPUS.as_ref().map(Vec::len).map_err(String::clone)
}

fn list_gpus() -> &'static [Gpu] {
    GPUS.as_ref().expect("`Compute::new` found a GPU")
}

/// An index past the last GPU wraps around, so that a test can put several replicas on one.
pub fn get_gpu(index: usize) -> &'static Gpu {
    &list_gpus()[index % list_gpus().len()]
}

/// The GPU that `client` launches on.
pub fn find_gpu(client: &Client) -> &'static Gpu {
    let is_match = |other: &Client| other.service_id() == client.service_id();
    let found = list_gpus().iter().find(|gpu| gpu.client.get().is_some_and(is_match));
    found.expect("every client is from `Gpu::get_client`")
}

impl Gpu {
    pub fn get_client(&self) -> &Client {
        self.client.get_or_init(|| self.device.client())
    }

    pub fn query_properties(&self) -> Result<DeviceProperties, String> {
        let client = self.get_client();
        let name = client.properties().identity.name.clone();
        // CubeCL reports no subgroup operations for any software device, but Mesa's has them.
        if !client.features().plane.contains(Plane::Ops) && !name.starts_with("llvmpipe") {
            return Err(format!(
                "the GPU ({name}) has no subgroup operations; update its driver, or pass `--device cpu`"
            ));
        }
        let has_bf16 = gemm::has_tensor_cores(client, DataType::Bf16);
        let default_type = match has_bf16 {
            true => ComputeType::Bf16,
            false if gemm::has_tensor_cores(client, DataType::F16) => ComputeType::Fp16,
            false => ComputeType::Fp32,
        };
        let mut compute_types = vec![ComputeType::Fp32];
        compute_types.extend(has_bf16.then_some(ComputeType::Bf16));
        compute_types.extend(DataType::F16.is_supported(client).then_some(ComputeType::Fp16));
        Ok(DeviceProperties { name, default_type, compute_types })
    }
}

pub fn has_nccl() -> bool {
    cfg_select! {
        feature = "cuda" => {
            // SAFETY: this only tries to open the library.
            get_gpu(0).get_client().has_device_transport() && unsafe { cudarc::nccl::sys::is_culib_present() }
        }
        _ => false,
    }
}

#[cfg(feature = "cuda")]
fn find_cuda_devices() -> Discovery {
    // SAFETY: this only tries to open the driver's library. Any other call panics if it is missing.
    if !unsafe { cudarc::driver::sys::is_culib_present() } {
        return Err("no NVIDIA driver was found (libcuda is not on the library path)".into());
    }
    // SAFETY: as above.
    if !unsafe { cudarc::nvrtc::sys::is_culib_present() } {
        return Err("the CUDA toolkit was not found (libnvrtc is not on the library path)".into());
    }
    // Kernels include these headers when they are compiled, which would otherwise fail mid-run.
    if !cubecl::cuda::install::cuda_path().is_some_and(|path| path.join("include/mma.h").exists()) {
        return Err("the CUDA toolkit's headers were not found; set CUDA_PATH to the directory that holds include/mma.h".into());
    }
    match cudarc::driver::CudaContext::device_count() {
        Ok(0) => Err("the NVIDIA driver reports no GPU".into()),
        Ok(count) => (0..count as usize)
            .map(|index| Device::cuda(index).map_err(|error| error.to_string()))
            .collect(),
        Err(error) => Err(format!("the NVIDIA driver reports {:?}", error.0)),
    }
}

/// CubeCL picks the best adapter itself, so they count as one.
#[cfg(feature = "wgpu")]
fn find_wgpu_device() -> Discovery {
    let device = Device::wgpu(Default::default());
    Ok(vec![device.map_err(|_| "no Vulkan, Metal or DirectX device was found")?])
}
