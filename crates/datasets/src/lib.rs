//! Read, write, check and split visual question answering datasets.
//!
//! [`open`] streams any supported [`Format`] as [`Sample`]s. A bad record is an error item that
//! names the file and the place, and the stream goes on after it. [`Writer`] saves samples, and
//! [`convert`], [`check`], [`split`] and [`stats`] each work through a whole dataset.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("quiz.jsonl");
//! std::fs::write(&path, r#"{"question": "Stop?", "options": ["Yes", "No"], "answers": ["b"]}"#)?;
//!
//! for sample in datasets::open(&path, &datasets::ReadOptions::default())? {
//!     let sample = sample?;
//!     assert_eq!(sample.kind(), datasets::Kind::SingleChoice);
//!     assert_eq!(sample.answers, ["B"]);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The default features `parquet` and `xlsx` add those readers, which take longer to build than all the rest.
#![cfg_attr(
    not(all(feature = "parquet", feature = "xlsx")),
    allow(dead_code, reason = "those readers use it")
)]

mod benchmark;
mod check;
mod error;
mod format;
mod formula;
mod identity;
mod paths;
mod prompt;
mod read;
mod record;
mod sample;
mod split;
mod stats;
mod write;

pub use benchmark::{Benchmark, Task, coda_lm_group};
pub use check::{Problem, ProblemKind, Report, check};
pub use error::{Error, Place, UnknownName};
pub use format::Format;
#[doc(hidden)]
pub use formula::guard as guard_formula;
#[doc(hidden)]
pub use prompt::media_digest;
pub use read::{Event, ReadOptions, Samples, files, open};
pub use record::Field;
pub use sample::{Kind, Picture, Region, Sample};
pub use split::{Part, Split, SplitOptions, split};
pub use stats::{Group, Lengths, Stats, stats};
pub use write::{Converted, Writer, convert};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
