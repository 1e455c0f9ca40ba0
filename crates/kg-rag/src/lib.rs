//! Graph retrieval over documents, and cited answers from any vision-language model.
//!
//! An [`Index`] turns Markdown, text, HTML, DOCX, PDF and scans into a graph of entities, figures,
//! chunks and passages, and keeps it in SQLite. It needs an [`Embedder`](vlm_api::Embedder) but no language
//! model. [`Index::search`] finds the evidence for a question within a budget of words, and
//! [`CitedVlm`] makes any [`Vlm`](vlm_api::Vlm) answer from that evidence, or say that there is none.
//!
//! ```
//! use kg_rag::{Index, Query, SearchOptions};
//! # struct Unhelpful;
//! # impl vlm_api::Embedder for Unhelpful {
//! #     fn name(&self) -> &str { "unhelpful" }
//! #     fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, vlm_api::Error> {
//! #         Ok(vec![vec![1.0]; texts.len()])
//! #     }
//! # }
//! # let (embedder, folder) = (Unhelpful, tempfile::tempdir()?);
//!
//! let rules = "# Fog\nUse dipped headlights.\n# Bends\nNever overtake on a bend.\n";
//! std::fs::write(folder.path().join("rules.md"), rules)?;
//!
//! let mut index = Index::in_memory()?;
//! index.add([&folder], &embedder, &mut |_progress| {})?;
//!
//! let found = index.search(&Query::new("May I overtake?"), &embedder, &SearchOptions::default())?;
//! let best = &found.passages[0];
//! assert_eq!((best.document.as_str(), best.heading.as_str()), ("rules.md", "Bends"));
//! assert_eq!(&rules[best.start..best.end], "Never overtake on a bend.");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod analyse;
mod cite;
mod config;
mod corpus;
mod error;
mod export;
mod extractor;
mod follow_up;
mod graph;
mod index;
mod lexicon;
mod numbering;
mod paragraphs;
mod query;
mod read;
mod retriever;
mod search;
mod signs;
mod store;
mod update;
mod vectors;
mod words;

pub use cite::{CiteOptions, CitedVlm};
pub use config::Config;
pub use error::{DocumentError, Error};
pub use extractor::Extractor;
pub use follow_up::standalone_question;
pub use index::{Document, Index};
#[doc(hidden)]
pub use paragraphs::{Paragraph, paragraphs};
pub use query::Query;
pub use retriever::{IndexRetriever, Retriever};
pub use search::{Found, Mode, Rule, SearchOptions};
pub use signs::SignMatcher;
pub use update::{AddOptions, Progress, Report};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
