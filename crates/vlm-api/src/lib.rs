//! Traits for vision-language models and text embedders.
//!
//! A local model, a server, and a retrieval wrapper around either are all a [`Vlm`], so code that
//! asks questions needs this crate alone.
//!
//! ```
//! use vlm_api::{Answer, Error, GenerateOptions, OnText, Prompt, Vlm};
//!
//! struct Cautious;
//!
//! impl Vlm for Cautious {
//!     fn name(&self) -> &str {
//!         "cautious"
//!     }
//!
//!     fn stream(&self, _: &Prompt, _: &GenerateOptions, on_text: OnText) -> Result<Answer, Error> {
//!         let _ = on_text("No.");
//!         Ok(Answer::new("No."))
//!     }
//! }
//!
//! let prompt = Prompt::new().text("May I overtake here?");
//! assert_eq!(Cautious.generate(&prompt, &GenerateOptions::default())?.text, "No.");
//! # Ok::<(), Error>(())
//! ```

mod answer;
mod concurrent;
mod error;
mod image;
mod letters;
mod model;
mod observation;
mod prompt;
mod template;
mod video;

pub use self::image::{Image, ImageError};
pub use answer::{
    Answer, Figure, Finish, OptionScores, Passage, Seconds, Sources, Status, Step, TokenLogprob,
    Tokens, Value,
};
#[doc(hidden)]
pub use concurrent::concurrently;
pub use error::Error;
#[doc(hidden)]
pub use letters::plain_reply;
pub use letters::read_letters;
pub use model::{Cancel, Embedder, GenerateOptions, OnText, Reader, Reranker, Vlm};
pub use observation::{BoundingBox, Kind, Observation, Perceiver};
pub use prompt::{Message, Part, Prompt, Role, option_letter};
pub use safekeep::{Digest, Identity};
#[doc(hidden)]
pub use template::fill;
pub use video::{Camera, Feed, Signal, Video, VideoError};
