//! CogniAnchor Fusion (CAF): linear cross-attention from a question to a picture, for burn.
//!
//! M text tokens are the queries, and N visual tokens the keys and values. The weights are normalised by
//! subtraction, so they sum to 1, may be negative, and let the keys be summed up before any query is seen:
//!
//! ```text
//! weight[i][j] = s · φ(q[i]) · (φ(k[j]) − mean φ(k)) + 1/N
//! out[i]       = mean(v) + s · φ(q[i]) · Σ_j (φ(k[j]) − mean φ(k)) (v[j] − mean(v))ᵀ
//! ```
//!
//! [`caf`] is this formula over tensors, and [`CafState`] keeps the sum for further questions. [`FusionLayer`] adds
//! learned projections and the wiring into a language model, for CAF and for the fusions that it is compared with.
//!
//! ```
//! use burn::backend::{Autodiff, Flex};
//! use burn::optim::{AdamConfig, GradientsParams, Optimizer};
//! use burn::tensor::{Distribution, Tensor};
//! use caf_attention::{FusionLayerConfig, Tokens, Wiring};
//!
//! type B = Autodiff<Flex>;
//! let device = Default::default();
//! let random = |shape| Tensor::<B, 3>::random(shape, Distribution::Normal(0.0, 1.0), &device);
//! let (text, image, wanted) = (random([2, 3, 32]), random([2, 16, 32]), random([2, 3, 32]));
//!
//! let mut layer = FusionLayerConfig::new(32).with_wiring(Wiring::Replace).init::<B>(&device)?;
//! let mut optimizer = AdamConfig::new().init();
//! let mut losses = Vec::new();
//! for _ in 0..40 {
//!     let fused = layer.forward(Tokens::new(text.clone()), Tokens::new(image.clone()))?;
//!     let loss = (fused.image.embeddings - wanted.clone()).square().mean();
//!     let gradients = GradientsParams::from_grads(loss.backward(), &layer);
//!     layer = optimizer.step(0.01, layer, gradients);
//!     losses.push(loss.into_scalar());
//! }
//! assert!(losses[39] < losses[0] / 2.0);
//! # Ok::<(), caf_attention::Error>(())
//! ```
//!
//! The kernels run on burn's `Flex` backend, on `Cuda` and `Wgpu` with this crate's features `cuda` and `wgpu`, and on
//! `Autodiff` around any of them. They take f32, bf16 and f16, and accumulate in f32. [`reference::caf`] runs on any
//! backend.

mod attention;
mod autodiff;
mod backend;
mod cpu;
mod error;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod gpu;
mod layer;
mod options;
pub mod reference;

pub use attention::{CafState, caf, caf_weights};
pub use backend::{CafBackend, CafGradients};
pub use error::Error;
pub use layer::{
    Fused, FusionLayer, FusionLayerConfig, FusionLayerRecord, ImageState, Method, Tokens, Wiring,
};
pub use options::{CafOptions, Kernel, Scale};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
