//! Run any [`Vlm`](vlm_api::Vlm) over a dataset, score it, and write a report.
//!
//! A [`Run`] lives in a folder. Predictions are saved as they come, so calling
//! [`Run::predict`] again after an interruption asks only what is left.
//!
//! ```
//! # use vlm_api::{Answer, Error, GenerateOptions, OnText, Prompt, Vlm};
//! # struct Cautious;
//! # impl Vlm for Cautious {
//! #     fn name(&self) -> &str { "cautious" }
//! #     fn stream(&self, _: &Prompt, _: &GenerateOptions, _: OnText) -> Result<Answer, Error> {
//! #         Ok(Answer::new("B. It is not safe."))
//! #     }
//! # }
//! # let (model, folder) = (Cautious, tempfile::tempdir()?);
//! use datasets::Sample;
//! use vqa_eval::{Dataset, ReportOptions, Run, RunOptions};
//!
//! let mut sample = Sample::new("q1", "May I overtake on this bend?");
//! sample.options = vec!["Yes".into(), "No".into()];
//! sample.answers = vec!["B".into()];
//! let dataset = Dataset::from_samples("quiz", [sample]);
//!
//! let run = Run::predict(&folder, &dataset, &model, &RunOptions::default(), &mut |_| {})?;
//! let scores = run.report(&ReportOptions::default(), &mut |_| {})?;
//! assert_eq!(scores.overall.values["accuracy"], 1.0);
//! assert!(folder.path().join("report.html").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod ask;
mod comparison;
mod dataset;
mod error;
mod event;
mod folder;
mod items;
mod options;
mod prediction;
mod report;
mod run;
mod scores;
mod setup;
mod visit;

pub use comparison::{ComparedRun, Comparison, TableFormat};
pub use dataset::Dataset;
pub use error::Error;
pub use event::{Event, OnEvent};
pub use items::{predictions_file, read_items};
pub use options::{ChoiceSource, ReportOptions, RunOptions, Shard};
pub use prediction::Prediction;
pub use run::Run;
pub use scores::{Counts, Difference, Group, Scores};
pub use setup::{DataRecord, Setup};
