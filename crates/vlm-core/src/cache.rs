//! Where rounded weights and compiled kernels are kept, and what names them there.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

/// The folder in `ROADVQA_CACHE`, or else `roadvqa` in the user's cache folder. Anything in it may be deleted.
pub fn cache_folder() -> Option<PathBuf> {
    std::env::var_os("ROADVQA_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("roadvqa")))
}

/// Where the rounded copy of the weights with this stamp is kept.
pub(crate) fn weights_folder(stamp: Stamp) -> Option<PathBuf> {
    /// Changes when the layout of rounded weights, or their rounding, does.
    const ROUNDING_VERSION: &str = "1";
    Some(cache_folder()?.join("weights").join(stamp.and(ROUNDING_VERSION).to_string()))
}

/// A hash of all that something cached was made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp([u8; 16]);

impl Stamp {
    pub(crate) fn and(self, more: impl AsRef<[u8]>) -> Self {
        let mut hash = [0; 16];
        blake3::Hasher::new().update(&self.0).update(more.as_ref()).finalize_xof().fill(&mut hash);
        Self(hash)
    }

    /// Adds a file's place, size and time of change, which are quicker to learn than its contents.
    pub(crate) fn file(self, path: &Path) -> Self {
        let facts =
            path.metadata().ok().map(|file| (file.len(), file.modified().unwrap_or(UNIX_EPOCH)));
        self.and(format!("{:?} {facts:?}", path.canonicalize().ok()))
    }

    pub(crate) fn number(self) -> u128 {
        u128::from_le_bytes(self.0)
    }
}

impl std::fmt::Display for Stamp {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:032x}", self.number())
    }
}
