//! From a prompt to tokens, from logits to the next token, and from tokens to text.

mod chat;
mod sampler;
mod sequence;
mod text_stream;

pub(crate) use chat::Chat;
pub(crate) use sampler::{Sampler, log_probabilities};
pub(crate) use sequence::Sequence;
pub(crate) use text_stream::TextStream;
