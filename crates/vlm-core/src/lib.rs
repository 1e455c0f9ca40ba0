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
//! Work is spread over the current rayon pool. The features `cuda` and `wgpu` add the GPUs.

mod adapter;
mod anchors;
mod answering;
mod bert;
mod cache;
mod checkpoint;
mod detector;
mod detr;
mod device;
mod embedder;
mod error;
mod families;
mod front;
mod fusion;
mod generation;
mod media;
mod network;
mod nn;
mod options;
mod pixels;
mod reader;
mod reranker;
mod sight;
mod t5;
mod transcript;
#[doc(hidden)]
pub mod tuning;
mod vlm;

pub use adapter::Adapter;
pub use cache::cache_folder;
pub use detector::LocalDetector;
pub use device::Device;
pub use embedder::LocalEmbedder;
pub use error::LoadError;
pub use options::{Detail, Download, LoadOptions};
pub use reader::LocalReader;
pub use reranker::LocalReranker;
pub use tensor_backend::Precision;
pub use vlm::LocalVlm;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
