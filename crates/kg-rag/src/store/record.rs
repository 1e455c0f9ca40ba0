//! What an index knows of where its documents and its vectors came from.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use vlm_api::Embedder;

use super::Fault;
use crate::vectors::Vector;

/// What the index knows of a document's file.
pub(crate) struct Record {
    pub name: String,
    pub source: Source,
    pub digest: [u8; 32],
    pub analysis: u32,
    pub extractor: Option<String>,
    /// The language that Tesseract read it in, if it needed to. Empty if that failed.
    pub ocr_language: Option<String>,
}

/// Where a document is from. This, and never its name, is what tells it from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    /// A canonical path.
    File(PathBuf),
    /// The name of a text from memory.
    Memory(String),
}

impl Source {
    /// No canonical path starts with either.
    const IN_MEMORY: &str = "text:";
    const ESCAPED: &str = "bytes:";

    pub(crate) fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// The text that the index stores. A path that is not UTF-8 is percent-encoded.
    pub(super) fn encode(&self) -> String {
        match self {
            Self::Memory(name) => format!("{}{name}", Self::IN_MEMORY),
            Self::File(path) => path.to_str().map(String::from).unwrap_or_else(|| {
                let bytes = path.as_os_str().as_encoded_bytes();
                format!(
                    "{}{}",
                    Self::ESCAPED,
                    percent_encoding::percent_encode(bytes, percent_encoding::NON_ALPHANUMERIC)
                )
            }),
        }
    }

    pub(super) fn decode(stored: String) -> Self {
        #[cfg(unix)]
        if let Some(escaped) = stored.strip_prefix(Self::ESCAPED) {
            use std::os::unix::ffi::OsStringExt;
            let bytes = percent_encoding::percent_decode_str(escaped).collect();
            return Self::File(std::ffi::OsString::from_vec(bytes).into());
        }
        match stored.strip_prefix(Self::IN_MEMORY) {
            Some(name) => Self::Memory(name.to_owned()),
            None => Self::File(stored.into()),
        }
    }
}

/// Some parts of a path as a document's name. A byte that is not UTF-8 is spelt `\xE9`, so that names stay apart.
pub(crate) fn name_from(parts: &[&std::ffi::OsStr]) -> String {
    let mut name = String::new();
    for (index, part) in parts.iter().enumerate() {
        name.extend((index > 0 && !name.ends_with('/')).then_some('/'));
        for chunk in part.as_encoded_bytes().utf8_chunks() {
            name += chunk.valid();
            chunk.invalid().iter().for_each(|byte| _ = write!(name, "\\x{byte:02X}"));
        }
    }
    name
}

/// The embedder that made an index's vectors.
pub(crate) struct EmbedderRecord {
    pub name: String,
    pub dimensions: usize,
    /// The digest of its identity. In the first release's indexes, only its name tells which it was.
    pub identity: Option<String>,
}

impl EmbedderRecord {
    /// Fails if `embedder` is another, or if its `sample` has another size.
    pub(crate) fn expect(
        &self,
        embedder: &dyn Embedder,
        sample: Option<&Vector>,
    ) -> Result<(), Fault> {
        let (recorded, name) = (&self.name, embedder.name());
        let is_same = self
            .identity
            .as_ref()
            .map_or(recorded == name, |identity| *identity == identity_of(embedder));
        let (recorded, given) = match sample.map(Vector::dimensions) {
            _ if !is_same && recorded == name => {
                (format!("{recorded} as it was then"), format!("{name} as it is now"))
            }
            _ if !is_same => (recorded.clone(), name.to_owned()),
            Some(given) if given != self.dimensions => (
                format!("{recorded} ({} dimensions)", self.dimensions),
                format!("{name} ({given} dimensions)"),
            ),
            _ => return Ok(()),
        };
        Err(Fault::OtherEmbedder { recorded, given })
    }
}

pub(super) fn identity_of(embedder: &dyn Embedder) -> String {
    embedder.identity().digest().to_string()
}
