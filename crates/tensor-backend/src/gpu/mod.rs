//! The pieces that GPU kernels are built from. One cubecl kernel serves both CUDA and wgpu.
//!
//! A kernel is implemented for burn's `CubeBackend` on [`Matrices`], and reaches the `Cuda` and `Wgpu` types, which
//! wrap that backend in operation fusion, through [`leave_fusion`] and [`enter_fusion`].

mod device;
mod fusion;
mod matrices;
mod product;

pub use device::*;
pub use fusion::{enter_fusion, leave_fusion};
pub use matrices::{Matrices, UNITS, coordinates, element_count, locate, read, write};
pub use product::{Addend, product};
