//! Readers: each turns one file format into [`Content`], and nothing else knows of formats.

mod css;
mod decode;
mod divisions;
mod docx;
mod draft;
mod html;
mod markdown;
mod pages;
mod plain;
mod prose;
mod table;
mod xml;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

pub(crate) use decode::Offsets;
pub(crate) use pages::{Lettered, Ocr, Program, recognise_lines};
pub(crate) use prose::Prose;

use inner_loops::figures::Drawing;

use crate::error::Unreadable;

const MAX_TEXT_BYTES: u64 = 64 << 20;
/// For formats that hold pictures.
const MAX_FILE_BYTES: u64 = 512 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Markdown,
    Plain,
    Html,
    Docx,
    Pdf,
    /// Scanned pages, as scanners save them.
    Tiff,
    /// In a folder it is some document's figure. Named by itself, it is a scanned page.
    Picture,
    /// A kind of document that has no reader.
    Unsupported,
}

/// What a reader may need besides the file.
pub(crate) struct Reading<'a> {
    pub ocr: &'a Ocr<'a>,
    /// Told the share of the file that is read.
    pub on_progress: &'a mut dyn FnMut(f64),
}

impl Format {
    /// `None` for a file that is no document.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "md" | "markdown" => Some(Self::Markdown),
            "txt" | "text" => Some(Self::Plain),
            "html" | "htm" | "xhtml" => Some(Self::Html),
            "docx" => Some(Self::Docx),
            "pdf" => Some(Self::Pdf),
            "tif" | "tiff" => Some(Self::Tiff),
            "doc" | "odt" | "rtf" | "epub" | "mht" | "mhtml" => Some(Self::Unsupported),
            _ if vlm_api::Image::is_named_as_one(path) => Some(Self::Picture),
            _ => None,
        }
    }

    pub(crate) fn parse(self, bytes: &[u8], reading: Reading) -> Result<Content, Unreadable> {
        let mut content = self.blocks(bytes, reading)?;
        divisions::mark(&mut content);
        Ok(content)
    }

    fn blocks(self, bytes: &[u8], reading: Reading) -> Result<Content, Unreadable> {
        let find_blocks = match self {
            _ if bytes.is_empty() => return Err(Unreadable::NoText),
            Self::Markdown => markdown::blocks,
            Self::Plain => plain::blocks,
            Self::Html => return html::read(bytes),
            Self::Docx => return docx::read(bytes),
            Self::Pdf => return pages::read_pdf(bytes, reading),
            Self::Tiff | Self::Picture => return pages::read_scan(bytes, reading),
            Self::Unsupported => return Err(Unreadable::Format),
        };
        let (source, offsets) = decode::decode(bytes)?;
        Ok(Content { blocks: find_blocks(&source), source, offsets, warnings: Vec::new() })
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
    /// The parts that could not be read.
    pub warnings: Vec<String>,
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
    /// Ends the sections of this level and below.
    SectionEnd {
        level: usize,
    },
}

pub(crate) struct Link {
    /// Where it starts in the source.
    pub at: usize,
    pub address: String,
}

pub(crate) struct Picture {
    pub source: PictureSource,
    pub description: String,
}

pub(crate) enum PictureSource {
    /// A path, a URL or a `data:` address.
    Address(String),
    Embedded(Drawing),
}

/// Reads Markdown that is in no file.
pub(crate) fn text(markdown: &str) -> Result<Content, Unreadable> {
    if markdown.len() as u64 > MAX_TEXT_BYTES {
        return Err(Unreadable::TooLarge { limit: MAX_TEXT_BYTES });
    }
    Format::Markdown
        .parse(markdown.as_bytes(), Reading { ocr: &Ocr::new(""), on_progress: &mut |_| {} })
}

pub(crate) fn file(path: &Path) -> Result<Vec<u8>, Unreadable> {
    let is_text = matches!(Format::of(path), Some(Format::Markdown | Format::Plain | Format::Html));
    let limit = if is_text { MAX_TEXT_BYTES } else { MAX_FILE_BYTES };
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    // A file may grow while it is read, so the read is bounded as well.
    if file.metadata()?.len() > limit
        || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit
    {
        return Err(Unreadable::TooLarge { limit });
    }
    Ok(bytes)
}
