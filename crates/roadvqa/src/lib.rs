//! Answers questions about road scenes, from the traffic rules that you give it.
//!
//! An [`Assistant`] gives the same answer as `roadvqa ask`: the rules that settle a question, or a
//! word that the documents do not say. Models download on first use.
//!
//! ```no_run
//! use roadvqa::{Assistant, Image, Prompt};
//!
//! let assistant = Assistant::builder().docs("rules/").build()?;
//! let prompt = Prompt::new().image(Image::open("road.jpg")?).text("May I overtake here?");
//! let answer = assistant.ask(&prompt)?;
//! println!("{}", answer.text);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod assistant;
mod conversation;
mod documents;
mod error;
mod event_log;
mod files;
mod report;
pub mod survey;
mod table;
mod teaching;

pub use assistant::{Assistant, AssistantBuilder};
pub use documents::{Documents, Event, Selection};
pub use error::Error;
pub use event_log::EventLog;
pub use kg_rag::{CiteOptions, Config, SearchOptions};
pub use report::{Report, Times};
pub use road_scene::{SceneConfig, draw};
pub use vlm_api::{
    Answer, GenerateOptions, Image, Observation, Passage, Prompt, Status, Value, Video, Vlm,
};
pub use vlm_core::LoadOptions;
pub use {kg_rag, road_scene, vlm_api, vlm_core, vlm_openai, vlm_serve, vlm_train};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
