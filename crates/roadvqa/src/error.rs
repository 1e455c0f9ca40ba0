use std::io;
use std::path::PathBuf;

/// Why an assistant could not be built, or gave no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A document or a folder of them cannot be reached.
    #[error("cannot index {}", path.display())]
    Path {
        /// As it was given.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// Nothing under the paths could be indexed.
    #[error(
        "found no readable Markdown, text, HTML, DOCX or PDF document to index in {}",
        listed(paths)
    )]
    NoDocuments {
        /// As they were given.
        paths: Vec<PathBuf>,
    },
    /// The system has no cache folder.
    #[error("there is no cache folder: name one in ROADVQA_CACHE")]
    NoCacheFolder,
    /// The cache folder cannot be written.
    #[error("cannot keep an index at {}", path.display())]
    Cache {
        /// The index.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The index could not be opened or updated.
    #[error(transparent)]
    Index(#[from] kg_rag::Error),
    /// A model could not be loaded.
    #[error(transparent)]
    Load(#[from] vlm_core::LoadError),
    /// The detector could not be loaded.
    #[error("cannot load the detector")]
    Detector(#[source] vlm_core::LoadError),
    /// A file could not be written, or must not be replaced.
    #[error(transparent)]
    File(#[from] safekeep::Error),
    /// The name of a table says no format.
    #[error("{} must end in .csv or .jsonl", .0.display())]
    TableFormat(PathBuf),
    /// A survey cannot be made, and why.
    #[error("{0}")]
    Survey(String),
    /// There is no picture to teach on.
    #[error("found no picture in {}", listed(paths))]
    NoPictures {
        /// As they were given.
        paths: Vec<PathBuf>,
    },
    /// Questions about a picture are made from what a detector sees.
    #[error("teaching on pictures without questions needs a detector")]
    NoDetector,
    /// Teaching stopped.
    #[error(transparent)]
    Teach(#[from] vlm_train::Error),
    /// A model gave no answer.
    #[error(transparent)]
    Answer(#[from] vlm_api::Error),
}

pub(crate) fn listed(paths: &[PathBuf]) -> String {
    Vec::from_iter(paths.iter().map(|path| path.display().to_string())).join(", ")
}
