//! Make visual question answering datasets: a model proposes, and people check.
//!
//! [`generate`] writes questions about pictures, clips and documents, as SafeDriveRAG did, and turns driving-test
//! papers into samples. A [`Store`] holds items for RoadSceneVQA's three stages of review, and a [`Server`] shows
//! them to the people who pick, revise and vote.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let [path, out] = ["review.db", "checked.jsonl"].map(|name| folder.path().join(name));
//! use vqa_annotate::{Action, Stage, Store};
//!
//! let mut sample = datasets::Sample::new("q1", "May a car stop in a box junction?");
//! sample.answers = vec!["Only to turn.".into()];
//! let mut store = Store::open(&path)?;
//! store.set_panel(1.try_into()?)?;
//! store.add_for_revision(&[sample])?;
//!
//! let item = store.next(Stage::Revise, "reviser", 0)?.expect("one waits");
//! let item = store.act(item.id, item.version, "reviser", &Action::Revise { draft: item.draft })?;
//! store.act(item.id, item.version, "voter", &Action::Vote { approve: true, comment: String::new() })?;
//! assert_eq!(store.export(&out)?, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod draft;
mod error;
mod generate;
mod material;
mod paper;
mod prompts;
mod server;
mod store;

pub use draft::Draft;
pub use error::Error;
pub use generate::{Author, Event, GenerateOptions, Generated, OnEvent, generate, propose};
pub use material::Material;
pub use prompts::Prompts;
pub use server::Server;
pub use store::{Action, Candidate, Comment, Item, Progress, Stage, Store};
