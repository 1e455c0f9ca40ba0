//! From a prompt to tokens, from logits to the next token, and from tokens to text.

mod batcher;
mod chat;
mod prefixes;
mod sampler;
mod sequence;
mod template;
mod text_stream;

pub(crate) use batcher::{Batcher, may_wait};
pub(crate) use chat::{Chat, Placed, Tokenised};
pub(crate) use prefixes::{Prefix, Prefixes};
pub(crate) use sampler::{Sampler, log_probabilities};
pub(crate) use sequence::{Next, Sequence};
pub(crate) use template::Conventions;
pub(crate) use text_stream::TextStream;
