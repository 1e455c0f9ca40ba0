//! Word documents: paragraphs, lists, tables, pictures and footnotes.

use std::io::{Cursor, Read};

use rustc_hash::FxHashMap;
use zip::ZipArchive;
use zip::result::ZipError;

use super::draft::{Paragraph, Tables};
use super::plain::BULLET;
use super::xml::{self, Attributes, Xml};
use super::{Content, Kind, Picture, PictureSource};
use crate::error::Unreadable;
use crate::figures::Drawing;
use crate::words;

/// What one part may unpack to, and what all that is read may.
const MAX_PART_BYTES: u64 = 128 << 20;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// Word wraps an encrypted document in the container of its older format.
const OLD_CONTAINER: &[u8] = b"\xD0\xCF\x11\xE0";
/// Many documents have no heading styles, and set their headings in bold.
const BOLD_LEVEL: usize = 9;
const MAX_BOLD_HEADING_WORDS: usize = 40;
/// Word's outline level for text that is no heading.
const BODY_OUTLINE: usize = 9;

pub(super) fn read(bytes: &[u8]) -> Result<Content, Unreadable> {
    if bytes.starts_with(OLD_CONTAINER) {
        return Err(Unreadable::Damaged(
            "it is encrypted, or an old .doc file; save it as .docx without a password".to_owned(),
        ));
    }
    let mut package = Package { archive: ZipArchive::new(Cursor::new(bytes))?, unpacked: 0 };
    let body = package.text("word/document.xml")?;
    if body.is_empty() {
        return Err(Unreadable::Damaged("it has no word/document.xml".to_owned()));
    }
    let notes = package.text("word/footnotes.xml")?;
    let mut reader = Reader {
        styles: styles(&package.text("word/styles.xml")?)?,
        targets: targets(&package.text("word/_rels/document.xml.rels")?)?,
        package,
        tables: Tables::default(),
        state: State::default(),
    };
    xml::walk(&body, |event| reader.read(event))?;
    xml::walk(&notes, |event| reader.read(event))?;
    Ok(reader.tables.draft.finish())
}

impl From<ZipError> for Unreadable {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED) => Self::Encrypted,
            other => Self::Damaged(other.to_string()),
        }
    }
}

struct Package<'a> {
    archive: ZipArchive<Cursor<&'a [u8]>>,
    unpacked: u64,
}

impl Package<'_> {
    /// A part that is absent is empty.
    fn bytes(&mut self, name: &str) -> Result<Vec<u8>, Unreadable> {
        let part = match self.archive.by_name(name) {
            Err(ZipError::FileNotFound) => return Ok(Vec::new()),
            part => part?,
        };
        let limit = MAX_PART_BYTES.min(MAX_UNPACKED_BYTES.saturating_sub(self.unpacked));
        let (declared, mut bytes) = (part.size(), Vec::new());
        if declared <= limit {
            let read = part.take(limit + 1).read_to_end(&mut bytes);
            read.map_err(|error| Unreadable::Damaged(format!("{name}: {error}")))?;
        }
        self.unpacked += bytes.len() as u64;
        if declared.max(bytes.len() as u64) > limit {
            let limit = limit >> 20;
            return Err(Unreadable::PastLimit(format!("its {name} unpacks to over {limit} MiB")));
        }
        Ok(bytes)
    }

    fn text(&mut self, name: &str) -> Result<String, Unreadable> {
        Ok(encoding_rs::UTF_8.decode(&self.bytes(name)?).0.into_owned())
    }
}

/// The kind of paragraph that each style makes, where that is not plain text.
fn styles(part: &str) -> Result<FxHashMap<String, Kind>, Unreadable> {
    let (mut kinds, mut style) = (FxHashMap::default(), String::new());
    xml::walk(part, |event| {
        let kind = match event {
            Xml::Open("style", attributes) => {
                return style = attributes.get("styleId").unwrap_or_default().into_owned();
            }
            Xml::Open("name", attributes) => {
                match attributes.get("val").unwrap_or_default().to_lowercase().as_str() {
                    "title" => Some(Kind::Heading { level: 0 }),
                    name => name
                        .strip_prefix("heading ")
                        .and_then(|level| level.parse().ok())
                        .map(|level| Kind::Heading { level }),
                }
            }
            Xml::Open("outlineLvl", attributes) => outline(attributes),
            Xml::Open("numPr", _) => Some(Kind::Text { depth: 1 }),
            _ => None,
        };
        if let Some(kind) = kind {
            kinds.entry(style.clone()).or_insert(kind);
        }
    })?;
    Ok(kinds)
}

fn outline(attributes: Attributes) -> Option<Kind> {
    let level = attributes.parse("val").filter(|&level: &usize| level < BODY_OUTLINE)?;
    Some(Kind::Heading { level: level + 1 })
}

/// The part that each relationship leads to.
fn targets(part: &str) -> Result<FxHashMap<String, String>, Unreadable> {
    let mut targets = FxHashMap::default();
    xml::walk(part, |event| {
        if let Xml::Open("Relationship", attributes) = event
            && let (Some(id), Some(target)) = (attributes.get("Id"), attributes.get("Target"))
        {
            let name = target.strip_prefix('/').map_or(format!("word/{target}"), str::to_owned);
            targets.insert(id.into_owned(), name);
        }
    })?;
    Ok(targets)
}

struct Reader<'a> {
    package: Package<'a>,
    styles: FxHashMap<String, Kind>,
    targets: FxHashMap<String, String>,
    tables: Tables,
    state: State,
}

#[derive(Default)]
struct State {
    open: Paragraph,
    /// Whether the paragraph has letters that are not bold.
    has_light_text: bool,
    bold: bool,
    in_text: bool,
    /// Inside a second rendering of what came before, for older programs.
    in_fallback: bool,
    /// The columns that the latest cell spans beyond its own.
    spanned: usize,
    description: String,
}

impl Reader<'_> {
    fn read(&mut self, event: Xml) {
        let state = &mut self.state;
        match event {
            Xml::Close("Fallback") => state.in_fallback = false,
            _ if state.in_fallback => {}
            Xml::Open(name, attributes) => self.open(name, attributes),
            Xml::Text(text) if state.in_text => {
                state.open.text.push_str(text);
                state.has_light_text |= !state.bold && text.contains(char::is_alphabetic);
            }
            Xml::Close("t") => state.in_text = false,
            Xml::Close("p") => self.end_paragraph(),
            Xml::Close("tbl") => self.tables.close_table(),
            _ => {}
        }
    }

    fn open(&mut self, name: &str, attributes: Attributes) {
        let state = &mut self.state;
        let (kind, value) = (&mut state.open.kind, || attributes.get("val").unwrap_or_default());
        match name {
            "Fallback" => state.in_fallback = true,
            "t" => state.in_text = true,
            "r" => state.bold = false,
            "b" => state.bold = !matches!(&*value(), "0" | "false" | "off"),
            "tab" | "br" | "cr" => state.open.text.push(' '),
            "noBreakHyphen" => state.open.text.push('-'),
            "pStyle" => *kind = self.styles.get(&*value()).copied().unwrap_or(*kind),
            "outlineLvl" => *kind = outline(attributes).unwrap_or(*kind),
            "ilvl" if matches!(kind, Kind::Text { .. }) => {
                *kind = Kind::Text { depth: 1 + usize::from(value().parse::<u8>().unwrap_or(0)) };
            }
            "tbl" => self.tables.open_table(),
            "tr" => {
                state.spanned = 0;
                self.tables.open_row();
            }
            "tc" => self.tables.open_cell(std::mem::take(&mut state.spanned)),
            "gridSpan" => state.spanned = value().parse::<usize>().unwrap_or(1).saturating_sub(1),
            "docPr" => state.description = attributes.get("descr").unwrap_or_default().into_owned(),
            "blip" | "imagedata" => {
                let id = attributes.get("embed").or_else(|| attributes.get("id"));
                if let Some(part) = id.and_then(|id| self.targets.get(&*id)).cloned() {
                    self.picture(&part);
                }
            }
            _ => {}
        }
    }

    fn picture(&mut self, part: &str) {
        let description = std::mem::take(&mut self.state.description);
        let bytes = self.package.bytes(part).map_err(|error| error.to_string());
        match bytes
            .and_then(|bytes| Drawing::decode(&bytes, part).map_err(|error| error.to_string()))
        {
            Ok(drawing) => {
                let source = PictureSource::Embedded(drawing);
                self.state.open.pictures.push(Picture { source, description });
            }
            Err(message) => self.tables.draft.warnings.push(message),
        }
    }

    fn end_paragraph(&mut self) {
        let mut paragraph = std::mem::take(&mut self.state.open);
        let is_bold = !std::mem::take(&mut self.state.has_light_text);
        let text = paragraph.text.trim();
        if paragraph.kind == (Kind::Text { depth: 0 }) && paragraph.pictures.is_empty() {
            if is_bold && words::count(text) <= MAX_BOLD_HEADING_WORDS && !text.ends_with(':') {
                paragraph.kind = Kind::Heading { level: BOLD_LEVEL };
            } else if let Some(bullet) = BULLET.find(text) {
                let is_lettered = bullet.as_str().contains(char::is_alphabetic);
                paragraph.kind = Kind::Text { depth: 1 + usize::from(is_lettered) };
            }
        }
        self.tables.add(paragraph);
    }
}
