use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why a model could not be loaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The system gave the model no threads to work on.
    #[error("cannot start the model's threads")]
    Threads(#[source] std::io::Error),
    /// The name leads to no model.
    #[error("cannot find the model {model}: {reason}")]
    NotFound {
        /// The name or folder, as given.
        model: String,
        /// Where it was looked for.
        reason: String,
    },
    /// The model lacks a file that it needs.
    #[error("the model {model} is incomplete: it has no {file}")]
    MissingFile {
        /// The name or folder, as given.
        model: String,
        /// The file, or the files of which any would do.
        file: String,
    },
    /// A file is not cached and could not be fetched.
    #[error("cannot download {file} of the model {model}: {reason}")]
    Download {
        /// The hub name.
        model: String,
        /// The file.
        file: String,
        /// What went wrong.
        reason: String,
    },
    /// A file cannot be read, or does not hold what it should.
    #[error("cannot load {}: {reason}", path.display())]
    BadFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// An adapter was made for another model.
    #[error("the adapter {} was trained on {trained_on}, and {model} has other weights", adapter.display())]
    ForeignAdapter {
        /// The adapter's folder.
        adapter: PathBuf,
        /// The model that it records.
        trained_on: String,
        /// The model that it was given.
        model: String,
    },
    /// The device that was asked for cannot run the model.
    #[error("{reason}")]
    Device {
        /// Which device, and why not.
        reason: String,
    },
    /// A file or a folder could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    Unwritable {
        /// The file or the folder.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// The checkpoint is of a kind that this crate does not run.
    #[error("the model {model} has the unsupported architecture `{found}`; supported: {supported}")]
    UnsupportedArchitecture {
        /// The name or folder, as given.
        model: String,
        /// The `model_type` in its `config.json`.
        found: String,
        /// The kinds that would load.
        supported: &'static str,
    },
}

impl From<safekeep::Error> for LoadError {
    fn from(safekeep::Error { path, cause }: safekeep::Error) -> Self {
        Self::bad_file(&path, cause)
    }
}

impl LoadError {
    pub(crate) fn device(reason: impl Display) -> Self {
        Self::Device { reason: reason.to_string() }
    }

    pub(crate) fn bad_file(path: &Path, reason: impl Display) -> Self {
        Self::BadFile { path: path.to_owned(), reason: reason.to_string() }
    }
}
