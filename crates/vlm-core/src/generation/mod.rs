//! From a prompt to tokens, from logits to the next token, and from tokens to text.

mod chat;
mod sampler;
mod sequence;
mod template;
mod text_stream;

pub(crate) use chat::{Chat, Tokenised};
pub(crate) use sampler::{Sampler, log_probabilities};
pub(crate) use sequence::Sequence;
pub(crate) use template::Conventions;
pub(crate) use text_stream::TextStream;
