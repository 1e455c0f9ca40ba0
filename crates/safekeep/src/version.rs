//! The versions of stored formats.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Cause;

/// The release of roadvqa, which every run records.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// Refuses a format's version if it is later than the one that this release writes.
pub fn check_version(found: u64, supported: u64) -> Result<(), Cause> {
    if found > supported { Err(Cause::Newer { found, supported }) } else { Ok(()) }
}

/// Reads an object after checking its key `version`, since a later format may have any shape.
pub fn from_versioned_json<T: DeserializeOwned>(json: Value, supported: u64) -> Result<T, Cause> {
    check_version(json["version"].as_u64().unwrap_or_default(), supported)?;
    Ok(serde_json::from_value(json)?)
}
