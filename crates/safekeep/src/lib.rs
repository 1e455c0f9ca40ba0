#![doc = include_str!("../README.md")]

pub mod cache;
mod digest;
mod error;
mod guard;
mod identity;
mod journal;
mod lock;
mod log;
mod replace;
mod version;

pub use digest::Digest;
pub use error::{Cause, Error};
pub use guard::{is_inside, protect_existing, protect_inputs};
pub use identity::Identity;
pub use journal::Journal;
pub use lock::{Lock, has_locks};
pub use log::{Log, read_log};
pub use replace::{Replacement, check_writable, replace, write};
pub use version::{RELEASE, check_version, from_versioned_json};
