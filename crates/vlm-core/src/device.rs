#[cfg(any(feature = "cuda", feature = "wgpu"))]
use tensor_backend::gpu;

use crate::{LoadError, Precision};

/// Where a model runs. The GPUs need this crate's features `cuda` and `wgpu`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// CUDA, or else a wgpu adapter that is hardware, or else the CPU. With an integer precision it is the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// An NVIDIA card.
    Cuda,
    /// wgpu's default adapter.
    Wgpu,
}

impl Device {
    /// The device that [`Auto`](Self::Auto) stands for here, or else this one, if it can be used.
    pub fn resolve(self, precision: Precision) -> Result<Self, LoadError> {
        let is_integer = matches!(precision, Precision::Int8 | Precision::Int4);
        let device = match self {
            Self::Auto if is_integer => Self::Cpu,
            #[cfg(feature = "cuda")]
            Self::Auto if gpu::find_cuda().is_ok() => Self::Cuda,
            #[cfg(feature = "wgpu")]
            Self::Auto if gpu::has_wgpu_hardware() => Self::Wgpu,
            Self::Auto | Self::Cpu => Self::Cpu,
            _ if precision == Precision::Int4 => {
                return Err(LoadError::device("int4 runs only on the CPU"));
            }
            #[cfg(feature = "cuda")]
            Self::Cuda => gpu::find_cuda().map(|_| self).map_err(LoadError::device)?,
            #[cfg(feature = "wgpu")]
            Self::Wgpu => gpu::find_wgpu().map(|_| self).map_err(LoadError::device)?,
            #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
            _ => return Err(self.not_built()),
        };
        #[cfg(any(feature = "cuda", feature = "wgpu"))]
        if device != Self::Cpu
            && let Some(folder) = safekeep::cache::section("kernels")
            // cubecl knows a kernel by its name alone, so each build of the program has a folder of its own.
            && let Ok(build) = safekeep::Digest::of_file(&std::env::current_exe().unwrap_or_default())
        {
            gpu::cache_kernels_in(folder.join(build.to_string()));
        }
        Ok(device)
    }

    #[doc(hidden)]
    pub fn not_built(self) -> LoadError {
        let name = format!("{self:?}").to_lowercase();
        LoadError::device(format!(
            "this build cannot use {name}: build it with `--features {name}`"
        ))
    }
}

/// Evaluates an expression with the kernels of a [resolved](Device::resolve) device, whose type differs for each.
macro_rules! on_device {
    ($device:expr, $precision:expr, |$kernels:ident| $work:expr) => {
        match $device {
            #[cfg(feature = "cuda")]
            $crate::Device::Cuda => {
                let $kernels = tensor_backend::gpu::on_cuda(0, $precision)
                    .map_err($crate::LoadError::device)?;
                $work
            }
            #[cfg(feature = "wgpu")]
            $crate::Device::Wgpu => {
                let $kernels = tensor_backend::gpu::on_wgpu(0, $precision)
                    .map_err($crate::LoadError::device)?;
                $work
            }
            _ => {
                let $kernels = tensor_backend::Cpu::new($precision);
                $work
            }
        }
    };
}
pub(crate) use on_device;
