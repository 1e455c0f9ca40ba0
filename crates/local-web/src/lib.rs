#![doc = include_str!("../README.md")]

#[cfg(feature = "server")]
mod server;

#[cfg(feature = "server")]
pub use server::{Error, Listener, Refusal, file};

/// The colours, type and controls of every page, in light and dark.
pub const STYLE: &str = include_str!("style.css");
