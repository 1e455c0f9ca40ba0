use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::{Id, Metric};

/// Why there are no scores.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read or written, or holds something else than it should.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// One line of a file is at fault.
    #[error("{}, line {line}: {cause}", path.display())]
    Line {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// An item cannot be scored.
    #[error("item {id}: {cause}")]
    Item {
        /// The item.
        id: Id,
        /// What is wrong with it.
        cause: String,
    },
    /// The corpus is empty.
    #[error("there are no items to score")]
    NoItems,
    /// No metric has this name.
    #[error("there is no metric {name:?}; choose from {}", Metric::ALL.iter().map(|metric| metric.name()).collect::<Vec<_>>().join(", "))]
    UnknownMetric {
        /// The name asked for.
        name: String,
    },
    /// A metric was asked for without the model that it needs.
    #[error("{metric} needs {model}")]
    ModelMissing {
        /// The metric.
        metric: Metric,
        /// The kind of model.
        model: &'static str,
    },
    /// The embedder or the judge failed.
    #[error("cannot compute {metric}: {cause}")]
    Model {
        /// The metric.
        metric: Metric,
        /// The model's own error.
        cause: vlm_api::Error,
    },
    /// The data or the options do not allow an interval or a comparison.
    #[error("cannot resample: {cause}")]
    Resampling {
        /// What is wrong with them.
        cause: String,
    },
}

impl From<safekeep::Error> for Error {
    fn from(safekeep::Error { path, cause }: safekeep::Error) -> Self {
        Self::file(&path, cause)
    }
}

impl Error {
    pub(crate) fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}
