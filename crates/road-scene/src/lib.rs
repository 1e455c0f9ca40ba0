#![doc = include_str!("../README.md")]

mod answer;
mod config;
mod draw;
mod lights;
mod numbers;
mod question;
mod quiz;
mod scene;
mod vlm;
pub mod watch;

pub use config::{ConfigError, SceneConfig};
pub use draw::draw;
pub use vlm::{SceneOptions, SceneVlm};
