//! [`Gpu`], and how to find a device for it. One cubecl kernel serves both CUDA and wgpu.

// `#[cube]` generates public items, and modules named after the kernels.
#![allow(unreachable_pub)]

// A kernel is implemented for burn's `CubeBackend` on `Matrices`, and reaches the `Cuda` and `Wgpu` types, which
// wrap that backend in operation fusion, through `leave_fusion` and `enter_fusion`.
mod attention;
mod backprop;
mod convolution;
mod device;
mod fusion;
mod linear;
mod matrices;
mod product;
mod rowwise;
mod sampling;
mod scalars;
mod team;
mod tensor_cores;
mod transformer;
mod view;

pub use burn_cubecl::CubeRuntime;
pub use device::*;
#[doc(hidden)]
pub use fusion::{enter_fusion, leave_fusion};
#[doc(hidden)]
pub use matrices::{Matrices, optional};
#[doc(hidden)]
pub use product::{Addend, product};
#[doc(hidden)]
pub use team::{UNITS, across_cube};
#[doc(hidden)]
pub use tensor_cores::TensorCores;
pub use transformer::Gpu;
#[doc(hidden)]
pub use view::{View, coordinates, element_count, locate, read, write};
