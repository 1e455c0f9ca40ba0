//! Readers: each turns one file format into [`Content`], and nothing else knows of formats.

mod decode;
mod markdown;
mod plain;
mod prose;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

pub(crate) use decode::Offsets;
pub(crate) use prose::Prose;

use crate::error::Unreadable;

pub(crate) const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Markdown,
    Plain,
    /// A kind of document that has no reader.
    Unsupported,
}

impl Format {
    /// `None` for a file that is no document, such as a picture.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "md" | "markdown" => Some(Self::Markdown),
            "txt" | "text" => Some(Self::Plain),
            "pdf" | "html" | "htm" | "docx" | "doc" | "odt" | "rtf" => Some(Self::Unsupported),
            _ => None,
        }
    }

    pub(crate) fn parse(self, bytes: &[u8]) -> Result<Content, Unreadable> {
        let find_blocks = match self {
            Self::Markdown => markdown::blocks,
            Self::Plain => plain::blocks,
            Self::Unsupported => return Err(Unreadable::Format),
        };
        let (source, offsets) = decode::decode(bytes)?;
        Ok(Content { blocks: find_blocks(&source), source, offsets })
    }
}

/// A document as a reader found it.
pub(crate) struct Content {
    /// The text that passages quote.
    pub source: String,
    /// How places in `source` are reported.
    pub offsets: Offsets,
    /// In reading order, with spans that do not overlap.
    pub blocks: Vec<Block>,
}

pub(crate) struct Block {
    pub kind: Kind,
    /// Its place in the source, with its markup.
    pub span: Range<usize>,
    pub page: Option<u32>,
    pub prose: Prose,
    pub links: Vec<Link>,
    pub pictures: Vec<Picture>,
}

impl Block {
    fn new(kind: Kind, span: Range<usize>) -> Self {
        Self { kind, span, page: None, prose: Prose::default(), links: vec![], pictures: vec![] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Level 1 is the highest.
    Heading {
        level: usize,
    },
    /// A paragraph at depth 0; deeper, an item of a list.
    Text {
        depth: usize,
    },
    TableHead,
    /// Its prose names the column of each cell.
    TableRow,
}

pub(crate) struct Link {
    /// Where it starts in the source.
    pub at: usize,
    pub address: String,
}

pub(crate) struct Picture {
    pub address: String,
    pub description: String,
}

pub(crate) fn file(path: &Path) -> Result<Vec<u8>, Unreadable> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES { Err(Unreadable::TooLarge) } else { Ok(bytes) }
}
