use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why teaching or training stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting makes no sense, or does not suit the model or the data.
    #[error("{reason}")]
    Setting {
        /// Which setting, and why.
        reason: String,
    },
    /// A file or a folder cannot be used.
    #[error("cannot use {}: {reason}", path.display())]
    File {
        /// The file or the folder.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// No sample could be used.
    #[error("none of the {samples} samples can be used")]
    NoSamples {
        /// How many were given.
        samples: usize,
    },
    /// The loss or its gradient stopped being a number. The last checkpoint is untouched.
    #[error(
        "the loss or its gradient is not finite at step {step}, which has the samples {}: \
         the last checkpoint is kept; lower the learning rate", samples.join(", ")
    )]
    NotFinite {
        /// The step, counted from 1.
        step: usize,
        /// The ids of its samples.
        samples: Vec<String>,
    },
    /// The model could not be loaded.
    #[error(transparent)]
    Load(#[from] vlm_core::LoadError),
    /// The model failed.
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
    pub(crate) fn setting(reason: impl Display) -> Self {
        Self::Setting { reason: reason.to_string() }
    }

    pub(crate) fn file(path: &Path, reason: impl Display) -> Self {
        Self::File { path: path.to_owned(), reason: reason.to_string() }
    }
}
