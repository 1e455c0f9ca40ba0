use std::io;
use std::path::{Path, PathBuf};

/// Why a run cannot go on. The failure of one sample is not an error: it is a prediction's `error`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The [switch](vlm_api::GenerateOptions::cancel) was thrown. The predictions so far are saved.
    #[error("the run was cancelled")]
    Cancelled,
    /// The dataset cannot be read.
    #[error(transparent)]
    Dataset(#[from] datasets::Error),
    /// The model cannot do what the run's options ask of it.
    #[error(transparent)]
    Model(vlm_api::Error),
    /// A metric cannot be computed.
    #[error(transparent)]
    Metric(#[from] vqa_metrics::Error),
    /// The system refused to read or write a file.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A file or a folder does not hold what it should.
    #[error("{}: {reason}", path.display())]
    Unusable {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// Predictions of different models, settings or data would be mixed.
    #[error("{} holds a different run, which cannot be mixed with this one: {}", folder.display(), differences.join("; "))]
    DifferentRun {
        /// The folder of the run that does not fit.
        folder: PathBuf,
        /// Each thing that differs, in words.
        differences: Vec<String>,
    },
    /// Another process is writing to the folder.
    #[error("{} is in use by another run; give each run or shard a folder of its own", folder.display())]
    Busy {
        /// The folder.
        folder: PathBuf,
    },
    /// A shard is not one of those that exist.
    #[error("a shard is I/N with I from 1 to N, such as 1/4")]
    InvalidShard,
}

impl From<safekeep::Error> for Error {
    fn from(safekeep::Error { path, cause }: safekeep::Error) -> Self {
        match cause {
            safekeep::Cause::Io(cause) => Self::Io { path, cause },
            safekeep::Cause::Busy => Self::Busy { folder: path },
            other => Self::unusable(&path, other),
        }
    }
}

impl Error {
    /// For `map_err`.
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn unusable(path: &Path, reason: impl ToString) -> Self {
        Self::Unusable { path: path.to_owned(), reason: reason.to_string() }
    }
}
