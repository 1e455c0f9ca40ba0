//! Word documents as they read with all changes accepted: paragraphs, lists, tables, pictures and notes.

mod lists;
mod package;
mod styles;

use inner_loops::figures::Drawing;
use rustc_hash::FxHashMap;

use super::divisions::GUESSED;
use super::draft::Paragraph;
use super::table::{Cell, Tables};
use super::xml::{self, Attributes, Xml};
use super::{Content, Kind, Picture, PictureSource};
use crate::error::Unreadable;
use crate::{numbering, words};
use lists::Lists;
use package::Package;
use styles::{Properties, Styles};

/// Many documents have no heading styles, and set their headings in bold.
const MAX_BOLD_HEADING_WORDS: usize = 40;
/// What the document said before a tracked change, a second rendering for older programs, and pronunciations.
const UNSEEN: [&str; 8] =
    ["del", "moveFrom", "pPrChange", "rPrChange", "tcPrChange", "trPrChange", "Fallback", "rt"];

pub(super) fn read(bytes: &[u8]) -> Result<Content, Unreadable> {
    let mut package = Package::open(bytes)?;
    let body = package.text("word/document.xml")?;
    if body.is_empty() {
        return Err(Unreadable::Damaged("it has no word/document.xml".to_owned()));
    }
    let parts = [body, package.text("word/footnotes.xml")?, package.text("word/endnotes.xml")?];
    let mut reader = Reader {
        styles: Styles::parse(&package.text("word/styles.xml")?)?,
        lists: Lists::parse(&package.text("word/numbering.xml")?)?,
        targets: package::targets(&package.text("word/_rels/document.xml.rels")?)?,
        package,
        tables: Tables::default(),
        state: State::default(),
        hosts: Vec::new(),
        boxed: Vec::new(),
        unseen_depth: 0,
        in_head_row: false,
    };
    for part in parts {
        xml::walk(&part, |event| reader.read(event))?;
    }
    Ok(reader.tables.draft.finish())
}

struct Reader<'a> {
    package: Package<'a>,
    styles: Styles,
    lists: Lists,
    targets: FxHashMap<String, String>,
    tables: Tables,
    state: State,
    /// The paragraphs in which the open text boxes are anchored.
    hosts: Vec<State>,
    /// The paragraphs of text boxes, which follow the one that they are anchored in.
    boxed: Vec<Paragraph>,
    unseen_depth: usize,
    in_head_row: bool,
}

#[derive(Default)]
struct State {
    paragraph: Paragraph,
    style: String,
    properties: Properties,
    /// Whether the paragraph has letters that are not bold.
    has_light_text: bool,
    has_deletion: bool,
    run: Run,
    description: String,
}

#[derive(Default)]
struct Run {
    bold: bool,
    /// Hidden or struck out.
    unseen: bool,
    raised: bool,
    in_text: bool,
}

impl Reader<'_> {
    fn read(&mut self, event: Xml) {
        let state = &mut self.state;
        match event {
            Xml::Open(name, _) if UNSEEN.contains(&name) => {
                self.unseen_depth += 1;
                state.has_deletion |= matches!(name, "del" | "moveFrom");
            }
            Xml::Close(name) if UNSEEN.contains(&name) => {
                self.unseen_depth = self.unseen_depth.saturating_sub(1);
            }
            _ if self.unseen_depth > 0 => {}
            Xml::Open(name, attributes) => self.open(name, attributes),
            Xml::Text(text) if state.run.in_text && !state.run.unseen => {
                let raised = state.run.raised.then(|| words::superscript(text));
                state.paragraph.text.push_str(raised.as_deref().unwrap_or(text));
                state.has_light_text |= !state.run.bold && text.contains(char::is_alphabetic);
            }
            Xml::Close("t") => state.run.in_text = false,
            Xml::Close("p") => self.end_paragraph(),
            Xml::Close("txbxContent") => self.state = self.hosts.pop().unwrap_or_default(),
            Xml::Close("tbl") if self.hosts.is_empty() => self.tables.close_table(),
            _ => {}
        }
    }

    fn open(&mut self, name: &str, attributes: Attributes) {
        let (state, value) = (&mut self.state, || attributes.get("val").unwrap_or_default());
        let is_on = || !matches!(&*value(), "0" | "false" | "off");
        match name {
            "t" => state.run.in_text = true,
            "r" => state.run = Run::default(),
            "b" => state.run.bold = is_on(),
            "vanish" | "strike" | "dstrike" => state.run.unseen |= is_on(),
            "vertAlign" => state.run.raised = value() == "superscript",
            "tab" | "br" | "cr" => state.paragraph.text.push(' '),
            "noBreakHyphen" => state.paragraph.text.push('-'),
            "pStyle" => state.style = value().into_owned(),
            "outlineLvl" | "numId" | "ilvl" => state.properties.read(name, attributes),
            "txbxContent" => self.hosts.push(std::mem::take(state)),
            "docPr" => state.description = attributes.get("descr").unwrap_or_default().into_owned(),
            "blip" | "imagedata" => {
                let id = attributes.get("embed").or_else(|| attributes.get("id"));
                if let Some(part) = id.and_then(|id| self.targets.get(&*id)).cloned() {
                    self.picture(&part);
                }
            }
            "chart" | "relIds" | "altChunk" => {
                let warning = "its charts, diagrams and inserted files are left out; save it as PDF to have them read";
                let warnings = &mut self.tables.draft.warnings;
                if !warnings.iter().any(|given| given == warning) {
                    warnings.push(warning.to_owned());
                }
            }
            _ if self.hosts.is_empty() => self.open_in_table(name, attributes),
            _ => {}
        }
    }

    fn open_in_table(&mut self, name: &str, attributes: Attributes) {
        let columns = || attributes.parse("val").unwrap_or(1);
        match (name, self.tables.cell()) {
            ("tbl", _) => self.tables.open_table(),
            ("tr", _) => {
                self.in_head_row = false;
                self.tables.open_row();
            }
            ("tblHeader", _) => {
                self.in_head_row =
                    !matches!(attributes.get("val").as_deref(), Some("0" | "false" | "off"))
            }
            ("gridBefore", _) if columns() > 0 => {
                self.tables.open_cell(Cell { columns: columns(), ..Cell::default() })
            }
            ("tc", _) => {
                self.tables.open_cell(Cell { is_header: self.in_head_row, ..Cell::default() })
            }
            ("gridSpan", Some(cell)) => cell.columns = columns(),
            ("vMerge", Some(cell)) => {
                cell.continues = attributes.get("val").is_none_or(|value| value != "restart")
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
                self.state.paragraph.pictures.push(Picture { source, description });
            }
            Err(message) => self.tables.draft.warnings.push(message),
        }
    }

    fn end_paragraph(&mut self) {
        let State { mut paragraph, style, properties, has_light_text, has_deletion, .. } =
            std::mem::take(&mut self.state);
        let Properties { heading, list, list_level } = self.styles.resolve(properties, &style);
        // A level with no list still indents the paragraph as an item.
        let list = list.or(list_level.map(|_| u32::MAX)).filter(|&list| list > 0).map(|list| {
            let depth = list_level.map(usize::from).or_else(|| self.lists.level_of(list, &style));
            (list, depth.unwrap_or(0))
        });
        let is_blank = paragraph.text.trim().is_empty();
        if let Some((list, depth)) = list.filter(|_| !(is_blank && has_deletion))
            && let Some(label) = self.lists.next(list, depth).filter(|_| !is_blank)
        {
            paragraph.text = format!("{label} {}", paragraph.text);
        }

        let text = paragraph.text.trim();
        let is_bold_title = !has_light_text
            && words::count(text) <= MAX_BOLD_HEADING_WORDS
            && !text.ends_with([':', '：']);
        paragraph.kind = match (heading, list) {
            (Some(level), _) => Kind::Heading { level },
            (None, Some((_, depth))) if !(is_bold_title && numbering::division(text).is_some()) => {
                Kind::Text { depth: 1 + depth }
            }
            _ if !paragraph.pictures.is_empty() => Kind::Text { depth: 0 },
            _ if is_bold_title => GUESSED,
            _ => {
                let is_lettered = |end: usize| text[..end].contains(char::is_alphabetic);
                Kind::Text {
                    depth: numbering::item_label(text)
                        .map_or(0, |end| 1 + usize::from(is_lettered(end))),
                }
            }
        };
        if self.hosts.is_empty() {
            self.tables.add(paragraph);
            self.boxed.drain(..).for_each(|paragraph| self.tables.add(paragraph));
        } else {
            paragraph.demote();
            self.boxed.push(paragraph);
        }
    }
}
