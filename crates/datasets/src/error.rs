use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why a dataset, or one record of it, could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused to read or write a file.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A file as a whole cannot be used.
    #[error("{}: {reason}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// One record cannot be read.
    #[error("{place}: {reason}")]
    Record {
        /// Where the record is.
        place: Place,
        /// What is wrong with it.
        reason: String,
    },
    /// A record's answer is not among its options.
    #[error("{place}: sample {}: {reason}", quoted(id))]
    Answer {
        /// Where the record is.
        place: Place,
        /// The sample that it would have been.
        id: String,
        /// The answer, and why it fits no option.
        reason: String,
    },
}

impl Error {
    /// For `map_err`.
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn file(path: &Path, reason: impl fmt::Display) -> Self {
        Self::File { path: path.to_owned(), reason: reason.to_string() }
    }

    #[cfg(not(all(feature = "parquet", feature = "xlsx")))]
    pub(crate) fn not_built(path: &Path, feature: &str) -> Self {
        Self::file(
            path,
            format!("reading it needs the feature `{feature}` of the crate `datasets`"),
        )
    }
}

impl From<safekeep::Error> for Error {
    fn from(safekeep::Error { path, cause }: safekeep::Error) -> Self {
        match cause {
            safekeep::Cause::Io(cause) => Self::Io { path, cause },
            other => Self::file(&path, other),
        }
    }
}

/// Where a record is. It prints as the file and a line, a row or a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub(crate) file: Arc<Path>,
    pub(crate) spot: Spot,
}

/// Lines, rows and records count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Spot {
    Line(u64),
    /// An item of a JSON array. The line alone would not find it in a minified file.
    Item {
        line: u64,
        number: u64,
    },
    Row(u64),
    SheetRow(Arc<str>, u64),
    Key(Arc<str>),
}

impl Place {
    pub(crate) fn new(file: &Arc<Path>, spot: Spot) -> Self {
        Self { file: Arc::clone(file), spot }
    }

    /// The file that holds the record.
    pub fn file(&self) -> &Path {
        &self.file
    }

    pub(crate) fn error(&self, reason: impl fmt::Display) -> Error {
        Error::Record { place: self.clone(), reason: reason.to_string() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, ", self.file.display())?;
        match &self.spot {
            Spot::Line(line) => write!(formatter, "line {line}"),
            Spot::Item { line, number } => write!(formatter, "line {line}, record {number}"),
            Spot::Row(row) => write!(formatter, "row {row}"),
            Spot::SheetRow(sheet, row) => write!(formatter, "sheet {sheet:?}, row {row}"),
            Spot::Key(key) => write!(formatter, "at {key}"),
        }
    }
}

/// A name that is not that of any [`Format`](crate::Format), [`Field`](crate::Field) or
/// [`Benchmark`](crate::Benchmark).
#[derive(Debug, thiserror::Error)]
#[error("{name:?} is not one of {}", known.join(", "))]
pub struct UnknownName {
    name: String,
    known: Vec<&'static str>,
}

/// Finds the item of `all` that is called `name`, however that is spelled.
pub(crate) fn find_by_name<T: Copy>(
    name: &str,
    all: &[T],
    name_of: fn(T) -> &'static str,
) -> Result<T, UnknownName> {
    let wanted = crate::record::fold(name);
    let found = all.iter().find(|&&item| crate::record::fold(name_of(item)) == wanted);
    found.copied().ok_or_else(|| UnknownName {
        name: name.to_owned(),
        known: all.iter().copied().map(name_of).collect(),
    })
}

/// A user's text as a message shows it: quoted, escaped, and cut short.
pub(crate) fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The first few of a user's texts, as a message shows them.
pub(crate) fn quoted_list(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MAX_ITEMS: usize = 12;
    let mut texts = texts.into_iter();
    let mut shown: Vec<_> =
        texts.by_ref().take(MAX_ITEMS).map(|text| quoted(text.as_ref())).collect();
    shown.extend(texts.next().map(|_| "…".to_owned()));
    if shown.is_empty() { "nothing".to_owned() } else { shown.join(", ") }
}
