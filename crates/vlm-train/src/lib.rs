//! Fine-tune a vision-language model: LoRA or full tuning, with RoadMind's fusion layer and the AD-CoT loss.
//!
//! [`teach`] adds a teacher's reasoning, answer and token probabilities to samples. [`train`] tunes
//! the decoder and the projector on samples, and writes a folder that [`vlm_core::Adapter`] opens.
//! Both go on where they were after an interruption.
//!
//! ```no_run
//! use vlm_train::{Event, TrainOptions};
//!
//! let samples: Vec<_> = datasets::open("train.jsonl", &Default::default())?.collect::<Result<_, _>>()?;
//! let mut options = TrainOptions::new("HuggingFaceTB/SmolVLM-256M-Instruct");
//! options.config.epochs = 1;
//! vlm_train::train(&samples, "runs/signs", &options, &mut |event| {
//!     if let Event::Step { record, .. } = event {
//!         println!("step {}: loss {:.3}", record.step, record.loss);
//!     }
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod align;
mod choices;
mod config;
mod curves;
mod error;
mod event;
mod examples;
mod folder;
mod fusion;
mod lesson;
mod model;
mod optimiser;
mod parameters;
mod schedule;
mod teach;
mod train;
mod workers;

pub use config::{AdCot, Alignment, Choices, Config, Fusion, FusionMethod, Lora, Tuning};
pub use error::Error;
pub use event::{Event, OnEvent, Record};
pub use folder::outputs;
pub use teach::{Quiz, Taught, TeachOptions, teach, teach_pictures};
pub use train::{TrainOptions, Trained, train};
