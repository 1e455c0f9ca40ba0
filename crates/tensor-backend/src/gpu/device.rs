//! Looks for a GPU before burn does. With none, burn's backends panic on a thread of their own.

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
        cudarc::nvrtc::compile_ptx("").map_err(|error| refuse(error.to_string()))?;
        let name = cudarc::driver::CudaContext::new(0).and_then(|context| context.name());
        name.map_err(|error| refuse(error.to_string()))
    };
    // cudarc has no safe way to ask for a library, and panics if one is missing.
    std::panic::catch_unwind(probe).unwrap_or_else(|_| {
        Err(refuse("libcuda or the CUDA toolkit's libnvrtc could not be loaded".into()))
    })
}

/// The name of the adapter that burn's default wgpu device stands for. It may be a software one, such as `llvmpipe`.
#[cfg(feature = "wgpu")]
pub fn find_wgpu() -> Result<String, NoGpu> {
    use burn::backend::wgpu::graphics::{AutoGraphicsApi, GraphicsApi};

    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends: AutoGraphicsApi::backend().into(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let options = wgpu::RequestAdapterOptions {
        power_preference: wgpu::PowerPreference::HighPerformance,
        ..Default::default()
    };
    match cubecl::future::block_on(instance.request_adapter(&options)) {
        Ok(adapter) => Ok(adapter.get_info().name),
        Err(error) => Err(NoGpu { backend: "wgpu", reason: error.to_string() }),
    }
}
