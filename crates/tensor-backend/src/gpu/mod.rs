//! [`Gpu`], and how to find a device for it. One cubecl kernel serves both CUDA and wgpu.

// A kernel is implemented for burn's `CubeBackend` on `Matrices`, and reaches the `Cuda` and `Wgpu` types, which
// wrap that backend in operation fusion, through `leave_fusion` and `enter_fusion`.
mod attention;
mod device;
mod fusion;
mod linear;
mod matrices;
mod product;
mod rowwise;
mod transformer;

pub use device::*;
#[doc(hidden)]
pub use fusion::{enter_fusion, leave_fusion};
#[doc(hidden)]
pub use matrices::{Matrices, UNITS, across_cube, coordinates, element_count, locate, read, write};
#[doc(hidden)]
pub use product::{Addend, product};
pub use transformer::Gpu;
