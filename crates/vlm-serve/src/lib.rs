#![doc = include_str!("../README.md")]

mod chat;
mod embeddings;
mod fields;
mod queue;
mod server;

pub use local_web::{Error, Listener};
pub use server::Server;
