use std::io;
use std::path::PathBuf;

/// Why an index could not be opened, changed or searched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no index file.
    #[error("there is no index at {}: add documents to make one", path.display())]
    Missing {
        /// Where it was expected.
        path: PathBuf,
    },
    /// The file is something other than an index.
    #[error("{} is not an index of documents", path.display())]
    NotAnIndex {
        /// The file.
        path: PathBuf,
    },
    /// A later release wrote the index.
    #[error(
        "the index {} has format {found}, newer than the format {supported} that this release \
         reads: upgrade, or index the documents again into a new file",
        path.display()
    )]
    NewerFormat {
        /// The index.
        path: PathBuf,
        /// Its format version.
        found: u32,
        /// The latest version that this release reads.
        supported: u32,
    },
    /// The index holds the vectors of another embedder.
    #[error(
        "the index {} was built with the embedder {recorded}, not {given}: use {recorded}, or \
         index the documents again into a new file",
        path.display()
    )]
    OtherEmbedder {
        /// The index.
        path: PathBuf,
        /// The embedder that built it.
        recorded: String,
        /// The embedder that was passed.
        given: String,
    },
    /// The index contradicts itself.
    #[error(
        "the index {} is damaged ({cause}): delete it and add the documents again",
        path.display()
    )]
    Damaged {
        /// The index.
        path: PathBuf,
        /// The first fault found.
        cause: String,
    },
    /// The index file could not be read or written.
    #[error("cannot use the index {}: {cause}", path.display())]
    Storage {
        /// The index.
        path: PathBuf,
        /// What the database or the system said.
        cause: String,
    },
    /// A document to remove is not in the index.
    #[error("the index {} has no document named {document}", path.display())]
    UnknownDocument {
        /// The index.
        path: PathBuf,
        /// The name that was given.
        document: String,
    },
    /// A document to remove is named like a file that is not in the index.
    #[error("{document} is not in the index {}, where that name stands for {indexed}; to remove that, name its file", path.display())]
    AmbiguousDocument {
        /// The index.
        path: PathBuf,
        /// The name that was given.
        document: String,
        /// Where the document of that name is from.
        indexed: String,
    },
    /// A file of prompts, thresholds and words could not be used.
    #[error("cannot use the configuration {}: {cause}", path.display())]
    Config {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// An export could not be written.
    #[error("cannot write the export: {0}")]
    Export(io::Error),
    /// A path to add does not exist.
    #[error(transparent)]
    Document(#[from] DocumentError),
    /// The embedder or the vision-language model failed.
    #[error(transparent)]
    Model(#[from] vlm_api::Error),
}

impl From<Error> for vlm_api::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Model(error) => error,
            other => Self::other(other),
        }
    }
}

/// A file that could not be indexed.
#[derive(Debug, thiserror::Error)]
#[error("cannot index {}: {cause}", path.display())]
pub struct DocumentError {
    path: PathBuf,
    cause: Unreadable,
}

impl DocumentError {
    pub(crate) fn new(path: impl Into<PathBuf>, cause: impl Into<Unreadable>) -> Self {
        Self { path: path.into(), cause: cause.into() }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error(
        "it is not a Markdown, text, HTML, DOCX or PDF file, nor a scan; convert it to one of those"
    )]
    Format,
    #[error("it is too large: the limit is {} MiB", limit >> 20)]
    TooLarge { limit: u64 },
    #[error("it is too large: {0}")]
    PastLimit(String),
    #[error("it is encrypted; save a copy without the password")]
    Encrypted,
    #[error(
        "its author forbids copying its text; ask for a copy that allows it, or for another format"
    )]
    CopyingForbidden,
    #[error("it is damaged, or not what its name says: {0}")]
    Damaged(String),
    #[error("the program {} is needed to read it; install {}", .0.name, .0.package)]
    NoProgram(crate::read::Program),
    #[error("{program} failed on it: {message}")]
    Program { program: &'static str, message: String },
    #[error("line {line} is not {encoding} text; save the file as UTF-8")]
    Encoding { line: usize, encoding: &'static str },
    #[error("a file in the index has that name")]
    NameTaken,
    #[error("it leads out of what was added, to {}; add that too if it is meant", .0.display())]
    Outside(PathBuf),
    #[error(
        "it holds no documents now, as if it were not mounted; the index keeps its {0} until they are removed by name"
    )]
    Emptied(usize),
    #[error("{0}; the index keeps its earlier text")]
    KeptEarlier(Box<Unreadable>),
    #[error("it holds no text")]
    NoText,
}
