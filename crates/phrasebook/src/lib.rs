#![doc = include_str!("../README.md")]

mod classifier;
mod phrases;
pub mod settings;

pub use classifier::{Classifier, cosine};
pub use phrases::{Phrases, Tokens, fold_case};
