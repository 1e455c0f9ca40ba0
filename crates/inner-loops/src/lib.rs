#![doc = include_str!("../README.md")]

pub mod figures;
pub mod patch;
mod pixels;
mod resize;
pub mod vectors;

pub use pixels::{Pixels, Size, size_of};
pub use resize::{Filter, Resampler, cubic};
