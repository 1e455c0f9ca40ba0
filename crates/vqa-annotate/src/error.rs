use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why samples could not be made, stored or reviewed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a folder cannot be used.
    #[error("cannot use {}: {reason}", path.display())]
    File {
        /// The file or the folder.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A request makes no sense.
    #[error("{reason}")]
    Invalid {
        /// Why.
        reason: String,
    },
    /// Someone else changed the item first, or this person has voted already. Nothing was changed.
    #[error("{reason}")]
    Conflict {
        /// Which of the two.
        reason: String,
    },
    /// A model failed.
    #[error(transparent)]
    Model(#[from] vlm_api::Error),
    /// A dataset could not be written.
    #[error(transparent)]
    Dataset(#[from] datasets::Error),
}

impl From<safekeep::Error> for Error {
    fn from(safekeep::Error { path, cause }: safekeep::Error) -> Self {
        Self::file(&path, cause)
    }
}

impl Error {
    pub(crate) fn file(path: &Path, reason: impl Display) -> Self {
        Self::File { path: path.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self::Invalid { reason: reason.to_string() }
    }
}
