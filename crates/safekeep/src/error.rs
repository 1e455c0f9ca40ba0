use std::io;
use std::path::{Path, PathBuf};

/// A file that cannot be used, or must not be replaced.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    /// The file or folder.
    pub path: PathBuf,
    /// What is wrong.
    pub cause: Cause,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// An output is also an input.
    #[error("this file is being read, and would be written over; write to another")]
    IsInput,
    /// Two outputs are one file.
    #[error("two outputs would be written to this one file")]
    WrittenTwice,
    /// An output would replace work that is not easily made again.
    #[error("it exists already; choose another name, or replace it with --force")]
    Exists,
    /// A folder, a device or a pipe stands where a file should.
    #[error("it is not a regular file")]
    NotAFile,
    /// Another process holds the lock.
    #[error("another run is using it")]
    Busy,
    /// The format's version is past what this release knows.
    #[error("a newer release wrote it, in version {found}; this one reads up to {supported}")]
    Newer {
        /// The file's version.
        found: u64,
        /// The latest that can be read.
        supported: u64,
    },
    /// The JSON is not what it should be.
    #[error("it is damaged: {0}")]
    Json(#[from] serde_json::Error),
    /// A line of a log is not an entry.
    #[error("line {line} is not an entry of this log ({error})")]
    Line {
        /// Counted from 1.
        line: usize,
        /// What is wrong within the line.
        error: serde_json::Error,
    },
    /// A journal holds the results of another model or other settings.
    #[error("it holds the work of another run: {}; delete it to start again", .0.join("; "))]
    OtherRun(Vec<String>),
}

impl Error {
    pub(crate) fn new(path: &Path, cause: impl Into<Cause>) -> Self {
        Self { path: path.to_owned(), cause: cause.into() }
    }

    /// For `map_err`.
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::new(path, cause)
    }
}

/// Drops the path, for callers that name the file themselves.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error.cause {
            Cause::Io(error) => error,
            other => Self::other(other),
        }
    }
}
