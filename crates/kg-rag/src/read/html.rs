//! Saved web pages, without their navigation.

use std::sync::LazyLock;

use encoding_rs::Encoding;
use regex::bytes::Regex;
use scraper::node::Element;
use scraper::{ElementRef, Html, Node, Selector};

use super::css::Hiding;
use super::draft::{Draft, Paragraph};
use super::table::{Cell, Tables};
use super::{Content, Kind, Picture, PictureSource, decode};
use crate::error::Unreadable;
use crate::numbering::{self, Numerals};
use crate::words;

/// Parsing takes time by the square of the depth.
const MAX_DEPTH: usize = 512;
/// The standard looks no further for a declared encoding.
const DECLARATION_BYTES: usize = 1024;

const CONTENT: [&str; 3] = ["main, [role=main]", "article", "body"];
const NOT_CONTENT: &str = "head, script, style, noscript, template, svg, iframe, nav, button, select, \
    dialog, del, s, strike, rt, rp, [hidden]:not([hidden=until-found]), form:not(:has(h1, h2, p, table)), [role=navigation], [role=banner], [role=contentinfo], [role=search], \
    [role=complementary], [class*=breadcrumb], [class*=skip-link], [class*=cookie-banner], \
    [id*=cookie-banner], .navbar, .nav, .menu, .sidebar, #nav, #menu, #sidebar, #header, #footer";
/// Inside the main content, these may hold a title or a note.
const AROUND_CONTENT: &str = "body > header, div > header, footer, aside";
const INLINE: &[&str] = &[
    "a", "abbr", "b", "bdi", "cite", "code", "data", "dfn", "em", "font", "i", "img", "ins", "kbd",
    "label", "mark", "picture", "q", "ruby", "small", "source", "span", "strong", "sub", "sup",
    "time", "tt", "big", "nobr", "u", "var", "wbr", "br",
];

pub(super) fn read(bytes: &[u8]) -> Result<Content, Unreadable> {
    let source = match declared_encoding(bytes) {
        Some(encoding) => encoding.decode(bytes).0.into_owned(),
        None => decode::decode(bytes)?.0,
    };
    Ok(draft(&source)?.finish())
}

pub(super) fn draft(source: &str) -> Result<Draft, Unreadable> {
    check_depth(source)?;
    let page = Html::parse_document(source);
    let selector = |css| Selector::parse(css).expect("the selector is valid");
    let only = |css| {
        let selector = selector(css);
        let mut found = page.select(&selector);
        found.next().filter(|_| found.next().is_none())
    };
    let root = CONTENT.into_iter().find_map(only).unwrap_or(page.root_element());

    let mut unwanted = vec![selector(NOT_CONTENT)];
    unwanted.extend((root.value().name() == "body").then(|| selector(AROUND_CONTENT)));
    let mut reader = Reader { unwanted, hiding: Hiding::of(&page), ..Reader::default() };
    reader.children(root, 0);
    reader.end_paragraph();
    Ok(reader.tables.draft)
}

fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    static CHARSET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)<meta[^>]+charset=["']?([\w-]+)"#).expect("the pattern is valid")
    });
    let declared = CHARSET.captures(&bytes[..bytes.len().min(DECLARATION_BYTES)])?;
    Encoding::for_label(&declared[1]).map(Encoding::output_encoding)
}

fn check_depth(source: &str) -> Result<(), Unreadable> {
    static CONTAINER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)<(/?)(?:div|section|article|blockquote|table|[uod]l|span)\b")
            .expect("the pattern is valid")
    });
    let mut depth = 0usize;
    for tag in CONTAINER.captures_iter(source.as_bytes()) {
        depth = if tag[1].is_empty() { depth + 1 } else { depth.saturating_sub(1) };
        if depth > MAX_DEPTH {
            return Err(Unreadable::PastLimit(format!("its elements nest over {MAX_DEPTH} deep")));
        }
    }
    Ok(())
}

#[derive(Default)]
struct Reader {
    unwanted: Vec<Selector>,
    hiding: Hiding,
    tables: Tables,
    open: Paragraph,
    heading: Option<usize>,
    list_depth: usize,
    /// The numerals of the innermost list, if it has any, and its next number.
    counter: Option<(Numerals, u32)>,
    /// The number of an item whose text has not begun.
    label: Option<String>,
    /// A figure's pictures and caption make one paragraph.
    in_figure: bool,
}

impl Reader {
    fn children(&mut self, parent: ElementRef, depth: usize) {
        if depth > MAX_DEPTH {
            return self.open.text.extend(parent.text());
        }
        for child in parent.children() {
            match (child.value(), ElementRef::wrap(child)) {
                (Node::Text(text), _) => self.open.text.push_str(text),
                (_, Some(element)) if self.is_content(element) => {
                    self.element(element, depth + 1);
                }
                _ => {}
            }
        }
    }

    fn is_content(&self, element: ElementRef) -> bool {
        !self.unwanted.iter().any(|css| css.matches(&element)) && !self.hiding.hides(element)
    }

    fn element(&mut self, element: ElementRef, depth: usize) {
        let name = element.value().name();
        if INLINE.contains(&name) {
            self.inline(element.value());
            let start = self.open.text.len();
            self.children(element, depth);
            if name == "sup" && self.open.text.is_char_boundary(start) {
                let raised = words::superscript(&self.open.text.split_off(start));
                self.open.text.push_str(&raised);
            }
            return;
        }
        self.end_paragraph();
        let outer = (self.heading, self.list_depth, self.in_figure);
        let mut outer_counter = None;
        match name {
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.heading = name[1..].parse().ok(),
            "ul" | "ol" => {
                self.list_depth += 1;
                outer_counter =
                    Some(std::mem::replace(&mut self.counter, counter(element.value())));
            }
            "li" => {
                if let Some((numerals, next)) = &mut self.counter {
                    let number = number(element.value(), "value").unwrap_or(*next);
                    self.label = Some(format!("{}. ", numerals.write(number)));
                    *next = number.saturating_add(1);
                }
            }
            "figure" => {
                self.in_figure =
                    element.descendent_elements().all(|part| part.value().name() != "table")
            }
            "table" => self.tables.open_table(),
            "tr" => self.tables.open_row(),
            "td" | "th" => self.tables.open_cell(cell(element)),
            _ => {}
        }
        self.children(element, depth);
        self.in_figure = outer.2;
        self.end_paragraph();
        (self.heading, self.list_depth) = (outer.0, outer.1);
        self.counter = outer_counter.unwrap_or(self.counter);
        self.label.take_if(|_| name == "li");
        if name == "table" {
            self.tables.close_table();
        }
    }

    fn inline(&mut self, element: &Element) {
        match (element.name(), element.attr("href"), element.attr("src")) {
            ("br", ..) => self.open.text.push(' '),
            ("a", Some(address), _) => self.open.links.push(address.to_owned()),
            ("img", _, Some(address)) => self.open.pictures.push(Picture {
                source: PictureSource::Address(address.to_owned()),
                description: element.attr("alt").unwrap_or_default().to_owned(),
            }),
            _ => {}
        }
    }

    fn end_paragraph(&mut self) {
        if self.in_figure {
            return self.open.text.push(' ');
        }
        let kind = match self.heading {
            Some(level) => Kind::Heading { level },
            None => Kind::Text { depth: self.list_depth },
        };
        let text = self.open.text.trim_start();
        if let Some(label) = self.label.take_if(|_| !text.is_empty())
            && self.heading.is_none()
            && numbering::item_label(text).is_none()
            && numbering::division(text).is_none()
        {
            self.open.text.insert_str(0, &label);
        }
        self.tables.add(Paragraph { kind, ..std::mem::take(&mut self.open) });
    }
}

fn number(element: &Element, attribute: &str) -> Option<u32> {
    element.attr(attribute)?.trim().parse().ok()
}

/// How a list counts. A style sheet may number it otherwise, so a styled list gets no numbers unless it states them.
fn counter(list: &Element) -> Option<(Numerals, u32)> {
    let has = |attribute| list.attr(attribute).is_some();
    if list.name() != "ol" || has("reversed") || !has("type") && (has("class") || has("style")) {
        return None;
    }
    let numerals = match list.attr("type") {
        Some(kind @ ("a" | "A")) => Numerals::Letters { capital: kind == "A" },
        Some(kind @ ("i" | "I")) => Numerals::Roman { capital: kind == "I" },
        _ => Numerals::Decimal,
    };
    Some((numerals, number(list, "start").unwrap_or(1)))
}

fn cell(element: ElementRef) -> Cell {
    let group = element.ancestors().nth(1).and_then(ElementRef::wrap);
    let span = |attribute| number(element.value(), attribute).map_or(1, |span| span as usize);
    Cell {
        columns: span("colspan"),
        // Zero is all the rows below.
        rows: Some(span("rowspan")).filter(|&rows| rows > 0).unwrap_or(usize::MAX),
        is_header: element.value().name() == "th"
            || group.is_some_and(|group| group.value().name() == "thead"),
        ..Cell::default()
    }
}
