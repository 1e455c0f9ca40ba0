//! Scores for visual question answering and captioning, equal to those of pycocoevalcap, nltk and
//! rouge-score, with no Java.
//!
//! ```
//! use vqa_metrics::{Item, Metric, ScoreOptions, score};
//!
//! let items = [
//!     Item::new("q1", "The light is red.", ["the light is red", "It shows red."]),
//!     Item::new("q2", "Turn left.", ["Turn right."]),
//! ];
//! let options = ScoreOptions::default().with_metrics([Metric::ExactMatch, Metric::Rouge1F]);
//! let scores = score(&items, &options, &mut |_| {})?;
//! assert_eq!(scores.total(Metric::ExactMatch), Some(0.5));
//! assert_eq!(scores.total(Metric::Rouge1F), Some(0.75));
//! # Ok::<(), vqa_metrics::Error>(())
//! ```
//!
//! For choice questions there are [`read_letters`], [`choice_accuracy`] and [`safedrive_score`].
//! Every result is a [`Series`], which [`Bootstrap`] gives an interval or compares with another.

mod bleu;
mod bootstrap;
mod choice;
mod cider;
mod corpus;
mod error;
mod item;
mod judge;
mod meteor;
mod meteor_nltk;
mod metric;
mod ngrams;
mod porter;
mod proportion;
mod ptb;
mod read;
mod rouge;
mod scores;
mod scoring;
mod semscore;
mod series;
mod short_answer;
mod spice;
mod tables;
mod vqa;
mod warning;

pub use bootstrap::{Bootstrap, Comparison, Interval};
pub use choice::{ChoiceAccuracy, choice_accuracy, safedrive_score};
pub use error::Error;
pub use item::{Id, Item};
pub use metric::Metric;
pub use ptb::ptb_tokens;
pub use read::{pair_with, read_coco, read_items};
pub use scores::Scores;
pub use scoring::{OnProgress, Progress, ScoreOptions, score};
pub use series::Series;
pub use tables::TableOptions;
pub use vlm_api::read_letters;
pub use warning::Warning;

/// The embedding model that SemScore is defined with.
pub const SEMSCORE_MODEL: &str = "sentence-transformers/all-mpnet-base-v2";

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
