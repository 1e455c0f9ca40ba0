//! A [`Vlm`](vlm_api::Vlm) and an [`Embedder`](vlm_api::Embedder) over any server that speaks
//! OpenAI's HTTP API, such as llama.cpp's or vLLM's.
//!
//! ```no_run
//! use vlm_api::{GenerateOptions, Image, Prompt, Vlm};
//! use vlm_openai::{ApiKey, Server, ServerOptions};
//!
//! let mut options = ServerOptions::default();
//! options.api_key = ApiKey::from_env();
//! let model = Server::new("http://localhost:8080/v1", options)?.vlm("smolvlm");
//!
//! let prompt = Prompt::new().image(Image::open("junction.jpg")?).text("Is the light red?");
//! println!("{}", model.generate(&prompt, &GenerateOptions::default())?.text);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Calls block. Share a model between threads to keep several requests in flight.

mod address;
mod chat;
mod dialect;
mod embed;
mod error;
mod options;
mod reasoning;
mod reply;
mod request;
mod retry;
mod scores;
mod server;
mod slots;

pub use chat::RemoteVlm;
pub use embed::RemoteEmbedder;
pub use error::{Cause, Error};
pub use options::{ApiKey, ServerOptions};
pub use server::Server;
