//! The AD-CoT loss for burn: cross-entropy on the ground truth and KL divergence from a teacher, weighted by learned
//! uncertainties.
//!
//! ```text
//! loss = exp(−2·u_hard) · CE + exp(−2·u_soft) · KL(teacher ‖ student) + u_hard + u_soft,    u = log σ
//! ```
//!
//! [`AdCotLoss`] is the whole of it, and its two parts serve alone. [`head_losses`] fuses both terms with the output
//! head, so that the logits of all positions never exist at once. [`UncertaintyWeights`] balances any number of tasks.
//!
//! ```
//! use adcot_loss::{AdCotLoss, AdCotLossConfig, Targets, Teacher};
//! use burn::backend::{Autodiff, Flex};
//! use burn::nn::{Linear, LinearConfig};
//! use burn::optim::{AdamConfig, GradientsParams, Optimizer};
//! use burn::tensor::{Distribution, Tensor};
//!
//! type B = Autodiff<Flex>;
//! let device = Default::default();
//!
//! // Four positions: one of the prompt, which is ignored, and an answer of three tokens. The teacher's answer has two
//! // tokens, each with the log-probabilities of its likeliest choices.
//! let hidden = Tensor::<B, 2>::random([4, 32], Distribution::Normal(0.0, 1.0), &device);
//! let teacher = Teacher::TopK(vec![vec![(7, -0.1), (8, -2.6)], vec![(21, -0.05)]]);
//! let targets = Targets::new([None, Some(7), Some(21), Some(2)]).with_teacher(teacher);
//!
//! let head = LinearConfig::new(32, 100).with_bias(false).init(&device);
//! let mut model: (Linear<B>, AdCotLoss<B>) = (head, AdCotLossConfig::new().init(&device)?);
//! let mut optimizer = AdamConfig::new().init();
//! let mut cross_entropy = f32::MAX;
//! for _ in 0..50 {
//!     let (head, adcot) = &model;
//!     let loss = adcot.forward(hidden.clone(), head.weight.val().transpose(), &targets)?;
//!     let gradients = GradientsParams::from_grads(loss.total.backward(), &model);
//!     model = optimizer.step(0.02, model, gradients);
//!     cross_entropy = loss.hard.into_scalar();
//! }
//! assert!(cross_entropy < 0.5);
//! # Ok::<(), adcot_loss::Error>(())
//! ```
//!
//! The kernels run on burn's `Flex` backend, on `Cuda` and `Wgpu` with this crate's features `cuda` and `wgpu`, and on
//! `Autodiff` around any of them. They take f32, bf16 and f16, and accumulate in f32. [`reference::head_losses`] runs
//! on any backend.

mod autodiff;
mod backend;
mod cpu;
mod error;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod gpu;
mod head;
mod loss;
mod plan;
pub mod reference;
mod targets;
mod weights;

pub use backend::{LossBackend, LossGradients};
pub use error::Error;
pub use head::{HeadLosses, head_losses};
pub use loss::{AdCotLoss, AdCotLossConfig, AdCotLossRecord, Loss, Reduction};
pub use targets::{Counts, Targets, Teacher};
pub use weights::{UncertaintyWeights, UncertaintyWeightsConfig, UncertaintyWeightsRecord};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
