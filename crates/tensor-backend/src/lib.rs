//! Transformer operations on burn, with tuned CPU kernels.
//!
//! A model is written once, over [`Kernels`]. [`Plain`] runs it in ordinary burn operations on any
//! backend, and is the differentiable reference. [`Cpu`] runs it on packed weights with the vector
//! instructions that it finds at run time. With the features `cuda` and `wgpu`, `gpu::Gpu` runs it
//! on a GPU. [`Backprop`] adds what training needs.
//!
//! ```
//! use burn::tensor::{Tensor, TensorData};
//! use tensor_backend::{Cpu, Kernels, Precision};
//!
//! let cpu = Cpu::new(Precision::F32);
//! let layer = cpu.load_linear(TensorData::from([[1.0f32, 2.0], [3.0, 4.0]]), None);
//! let input = Tensor::from_floats([[1.0, 1.0]], &cpu.device());
//! let output = cpu.linear(input, &layer, None);
//! assert_eq!(output.into_data().to_vec::<f32>().unwrap(), [3.0, 7.0]);
//! ```

#[doc(hidden)]
pub mod autodiff;
mod backprop;
pub mod cpu;
mod draw;
#[doc(hidden)]
pub mod flex;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub mod gpu;
mod kernels;
mod parts;
mod plain;
mod primitive;
mod window;

pub use backprop::{AdamStep, Backprop};
pub use cpu::Cpu;
pub use draw::Draw;
pub use kernels::{Kernels, Rows};
pub use parts::{Activation, FeedForward, Heads, LayerInfo, Norm, Precision, Rotation, Runs};
pub use plain::{Plain, PlainCache, PlainLinear};
#[doc(hidden)]
pub use primitive::{from_primitive, into_primitive};
pub use window::Window;
