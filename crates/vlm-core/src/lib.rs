//! Run vision-language models and text embedders from their published checkpoints.
//!
//! A model is named as on the Hugging Face hub, or by its folder. It downloads once, into the cache
//! that Python's tools use too, and then loads with no network.
//!
//! ```no_run
//! use vlm_api::{GenerateOptions, Image, Prompt, Vlm};
//! use vlm_core::{LoadOptions, LocalVlm};
//!
//! let model = LocalVlm::load(LocalVlm::DEFAULT, &LoadOptions::default())?;
//! let prompt = Prompt::new().image(Image::open("junction.jpg")?).text("Is the road wet?");
//! println!("{}", model.generate(&prompt, &GenerateOptions::default())?.text);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`LocalVlm`] is a [`processor`], which turns a prompt into tokens and pixels, and an [`engine`], which runs a
//! [`model`] for many prompts at once. Those modules are for programs that want tokens, logits or layers.
//!
//! A model works on as many threads as the rayon pool that it is loaded in has. The features `cuda` and `wgpu` add the GPUs.

pub mod adapter;
pub mod checkpoint;
mod device;
mod encoders;
pub mod engine;
mod error;
mod lazy;
pub mod model;
mod nn;
mod options;
mod pixels;
pub mod processor;
mod vlm;

pub use adapter::Adapter;
pub use device::Device;
pub use encoders::{LocalDetector, LocalEmbedder, LocalReader, LocalReranker};
pub use error::LoadError;
pub use lazy::Lazy;
pub use model::{AnchorMap, CustomFusion, FusionDesign};
pub use options::{Detail, Download, LoadOptions};
pub use safekeep::cache::folder as cache_folder;
pub use tensor_backend::Precision;
pub use vlm::LocalVlm;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
