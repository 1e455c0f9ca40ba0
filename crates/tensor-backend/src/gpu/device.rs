//! Looks for a GPU before burn does. With none, burn's backends panic on a thread of their own.

use std::path::PathBuf;
use std::sync::Arc;

use cubecl::config::cache::CacheConfig;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};

use super::Gpu;
use crate::Precision;

/// Keeps compiled kernels in `folder`, for later processes. It does nothing once a GPU is in use, or
/// if a `cubecl.toml` names a cache.
pub fn cache_kernels_in(folder: PathBuf) {
    configure(Some(folder));
}

/// Only the first call has any effect.
fn configure(cache: Option<PathBuf>) {
    CubeClRuntimeConfig::storage().lock().get_or_insert_with(|| {
        let mut config = CubeClRuntimeConfig::from_current_dir().override_from_env();
        // Our tensors pass between threads. With a stream for each, cubecl can hand out memory that another still reads.
        config.streaming.max_streams = 1;
        if let Some(folder) = cache.filter(|folder| std::fs::create_dir_all(folder).is_ok()) {
            config.compilation.cache.get_or_insert(CacheConfig::File(folder));
        }
        Arc::new(config)
    });
}

/// The backend of [`on_cuda`].
#[cfg(feature = "cuda")]
pub type OnCuda = <Gpu<cubecl::cuda::CudaRuntime> as crate::Kernels>::Backend;

/// The backend of [`on_wgpu`].
#[cfg(feature = "wgpu")]
pub type OnWgpu = <Gpu<burn::backend::wgpu::WgpuRuntime> as crate::Kernels>::Backend;

/// Kernels on the CUDA card with this index, counted from 0.
#[cfg(feature = "cuda")]
pub fn on_cuda(
    index: usize,
    precision: Precision,
) -> Result<Gpu<cubecl::cuda::CudaRuntime>, NoGpu> {
    find_cuda()?;
    configure(None);
    let cards = cudarc::driver::CudaContext::device_count().unwrap_or(0) as usize;
    if index >= cards {
        return Err(NoGpu {
            backend: "CUDA",
            reason: format!("card {} is wanted, of {cards}", index + 1),
        });
    }
    Ok(Gpu::new(cubecl::cuda::CudaDevice::new(index), precision))
}

/// Kernels on wgpu's default adapter for the index 0, and on further discrete cards for others.
#[cfg(feature = "wgpu")]
pub fn on_wgpu(
    index: usize,
    precision: Precision,
) -> Result<Gpu<burn::backend::wgpu::WgpuRuntime>, NoGpu> {
    use burn::backend::wgpu::WgpuDevice;

    find_wgpu()?;
    configure(None);
    if index == 0 {
        return Ok(Gpu::new(WgpuDevice::DefaultDevice, precision));
    }
    // A software adapter opens a second time under another name, which lets two workers be tested without cards.
    if index == 1 && !has_wgpu_hardware() {
        return Ok(Gpu::new(WgpuDevice::Cpu, precision));
    }
    let adapters = cubecl::future::block_on(instance().enumerate_adapters(wgpu::Backends::all()));
    let is_card =
        |adapter: &&wgpu::Adapter| adapter.get_info().device_type == wgpu::DeviceType::DiscreteGpu;
    let cards = adapters.iter().filter(is_card).count();
    if index >= cards {
        return Err(NoGpu {
            backend: "wgpu",
            reason: format!("card {} is wanted, of {cards}", index + 1),
        });
    }
    Ok(Gpu::new(WgpuDevice::DiscreteGpu(index), precision))
}

/// Why a GPU backend cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{backend} cannot be used: {reason}")]
pub struct NoGpu {
    backend: &'static str,
    reason: String,
}

/// The name of the card that burn's default CUDA device stands for.
#[cfg(feature = "cuda")]
pub fn find_cuda() -> Result<String, NoGpu> {
    use std::path::Path;

    /// What NVIDIA's driver puts on Linux, on WSL and on Windows.
    const DRIVER_FILES: [&str; 3] =
        ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1", r"C:\Windows\System32\nvcuda.dll"];

    let refuse = |reason: String| NoGpu { backend: "CUDA", reason };
    if !DRIVER_FILES.iter().any(|file| Path::new(file).exists()) {
        return Err(refuse("no NVIDIA driver is installed".into()));
    }
    let probe = || {
        check_toolkit(cubecl::cuda::install::cuda_path()).map_err(refuse)?;
        let name = cudarc::driver::CudaContext::new(0).and_then(|context| context.name());
        name.map_err(|error| refuse(error.to_string()))
    };
    // cudarc has no safe way to ask for a library, and panics if one is missing.
    std::panic::catch_unwind(probe).unwrap_or_else(|_| {
        Err(refuse("libcuda or the CUDA toolkit's libnvrtc could not be loaded".into()))
    })
}

/// Looks for the headers that cubecl's kernels include, where it does, and then for the compiler. PyTorch's packages
/// bring the compiler alone.
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub fn check_toolkit(toolkit: Option<PathBuf>) -> Result<(), String> {
    const HEADERS: [&str; 4] = ["cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h", "mma.h"];
    const REMEDY: &str = "install the CUDA toolkit, or name its folder in CUDA_PATH";

    let include =
        toolkit.ok_or(format!("the toolkit's headers were not found; {REMEDY}"))?.join("include");
    if let Some(header) = HEADERS.iter().find(|header| !include.join(header).is_file()) {
        return Err(format!("{} has no {header}; {REMEDY}", include.display()));
    }
    cudarc::nvrtc::compile_ptx("").map(drop).map_err(|error| error.to_string())
}

/// The name of the adapter that burn's default wgpu device stands for. It may be a software one, such as `llvmpipe`.
#[cfg(feature = "wgpu")]
pub fn find_wgpu() -> Result<String, NoGpu> {
    Ok(default_adapter()?.name)
}

/// Whether wgpu's default adapter is hardware. A software one is far slower than [`Cpu`](crate::Cpu).
#[cfg(feature = "wgpu")]
pub fn has_wgpu_hardware() -> bool {
    default_adapter().is_ok_and(|adapter| adapter.device_type != wgpu::DeviceType::Cpu)
}

#[cfg(feature = "wgpu")]
fn default_adapter() -> Result<wgpu::AdapterInfo, NoGpu> {
    let options = wgpu::RequestAdapterOptions {
        power_preference: wgpu::PowerPreference::HighPerformance,
        ..Default::default()
    };
    match cubecl::future::block_on(instance().request_adapter(&options)) {
        Ok(adapter) => Ok(adapter.get_info()),
        Err(error) => Err(NoGpu { backend: "wgpu", reason: error.to_string() }),
    }
}

#[cfg(feature = "wgpu")]
fn instance() -> wgpu::Instance {
    use burn::backend::wgpu::graphics::{AutoGraphicsApi, GraphicsApi};

    wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends: AutoGraphicsApi::backend().into(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    })
}
