//! [`Gpu`], and the pieces that GPU kernels are built from. One cubecl kernel serves both CUDA and wgpu.
//!
//! A kernel is implemented for burn's `CubeBackend` on [`Matrices`], and reaches the `Cuda` and `Wgpu` types, which
//! wrap that backend in operation fusion, through [`leave_fusion`] and [`enter_fusion`].

mod attention;
mod device;
mod fusion;
mod linear;
mod matrices;
mod product;
mod rowwise;
mod transformer;

pub use device::*;
pub use fusion::{enter_fusion, leave_fusion};
pub use matrices::{Matrices, UNITS, across_cube, coordinates, element_count, locate, read, write};
pub use product::{Addend, product};
pub use transformer::Gpu;
