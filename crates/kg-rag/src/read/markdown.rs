use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

use super::table::MAX_COLUMN_NAME_BYTES;
use super::{Block, Kind, Link, Picture, PictureSource, html};
use crate::words;

static HTML_MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?is)<!--.*?(-->|$)|<(script|style)\b.*?(</(script|style)>|$)|<[^<>]*>")
        .expect("the pattern is valid")
});

pub(super) fn blocks(source: &str) -> Vec<Block> {
    let mut options =
        Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES | Options::ENABLE_STRIKETHROUGH;
    // Elsewhere than at the top, text between two rules is not front matter.
    options.set(Options::ENABLE_YAML_STYLE_METADATA_BLOCKS, source.starts_with("---"));

    let mut reader = Reader { source, ..Reader::default() };
    for (event, span) in Parser::new_ext(source, options).into_offset_iter() {
        reader.read(event, span);
    }
    reader.close();
    reader.blocks
}

#[derive(Default)]
struct Reader<'a> {
    source: &'a str,
    blocks: Vec<Block>,
    open: Option<Block>,
    list_depth: usize,
    /// Where the bullet stands of an item whose text has not begun.
    bullet: Option<usize>,
    /// How many pictures the present text describes.
    picture_depth: usize,
    in_front_matter: bool,
    /// Whether the present text is struck out, or raised.
    is_struck: bool,
    is_raised: bool,
    columns: Vec<String>,
    column: usize,
    /// Where the present cell starts in the row's prose.
    cell_start: usize,
}

impl Reader<'_> {
    fn read(&mut self, event: Event, span: Range<usize>) {
        match event {
            Event::Start(tag) => self.start(tag, span),
            Event::End(tag) => self.end(tag),
            Event::Text(text) | Event::Code(text) => self.text(&text, span),
            Event::SoftBreak | Event::HardBreak => self.text(" ", span),
            Event::InlineHtml(_) => self.tag(span),
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag, span: Range<usize>) {
        match tag {
            Tag::Emphasis | Tag::Strong => _ = self.block(&span),
            Tag::Strikethrough => {
                // One tilde is more often "about".
                self.is_struck = self.source[span.clone()].starts_with("~~");
                self.block(&span);
            }
            Tag::Link { dest_url, .. } => {
                self.block(&span)
                    .links
                    .push(Link { at: span.start, address: dest_url.to_string() });
            }
            Tag::Image { dest_url, .. } => {
                let picture = Picture {
                    source: PictureSource::Address(dest_url.to_string()),
                    description: String::new(),
                };
                self.block(&span).pictures.push(picture);
                self.picture_depth += 1;
            }
            Tag::Heading { level, .. } => self.begin(Kind::Heading { level: level as usize }, span),
            Tag::TableHead => {
                self.columns.clear();
                self.begin(Kind::TableHead, span);
            }
            Tag::TableRow => self.begin(Kind::TableRow, span),
            Tag::TableCell => self.start_cell(span),
            Tag::List(_) => {
                self.close();
                self.list_depth += 1;
            }
            Tag::Item => self.bullet = Some(span.start),
            Tag::HtmlBlock => self.html(span),
            Tag::MetadataBlock(_) => self.in_front_matter = span.start == 0,
            _ => self.close(),
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Link => {}
            TagEnd::Strikethrough => self.is_struck = false,
            TagEnd::Image => self.picture_depth -= 1,
            TagEnd::TableCell => {
                if let Some(Block { kind: Kind::TableHead, prose, .. }) = &self.open {
                    self.columns.push(prose.text()[self.cell_start..].trim().to_owned());
                }
                self.column += 1;
            }
            TagEnd::List(_) => self.list_depth -= 1,
            _ => {
                self.in_front_matter = false;
                self.bullet = None;
                self.close();
            }
        }
    }

    fn text(&mut self, text: &str, span: Range<usize>) {
        if self.in_front_matter || self.is_struck {
            return;
        }
        let raised = self.is_raised.then(|| words::superscript(text));
        let text = raised.as_deref().unwrap_or(text);
        let (source, describes_picture) = (self.source, self.picture_depth > 0);
        let block = self.block(&span);
        match block.pictures.last_mut() {
            Some(picture) if describes_picture => picture.description.push_str(text),
            _ => block.prose.push(text, source, span),
        }
    }

    fn start_cell(&mut self, span: Range<usize>) {
        let Some(row) = &mut self.open else { return };
        let nowhere = span.start..span.start;
        if !self.source[span].trim().is_empty() {
            if !row.prose.text().is_empty() {
                row.prose.push("; ", self.source, nowhere.clone());
            }
            let name = self.columns.get(self.column);
            if let Some(name) = name.filter(|name| (1..MAX_COLUMN_NAME_BYTES).contains(&name.len()))
            {
                row.prose.push(&format!("{name}: "), self.source, nowhere);
            }
        }
        self.cell_start = row.prose.text().len();
    }

    fn tag(&mut self, span: Range<usize>) {
        let tag = self.source[span.clone()].to_ascii_lowercase();
        let name = tag.trim_start_matches(['<', '/']).split(|c: char| !c.is_alphanumeric()).next();
        match name.unwrap_or_default() {
            "del" | "s" | "strike" => self.is_struck = !tag.starts_with("</"),
            "sup" => self.is_raised = !tag.starts_with("</"),
            "b" | "i" | "em" | "strong" | "ins" | "u" | "sub" => {}
            _ => return self.text(" ", span),
        }
        self.block(&span);
    }

    fn html(&mut self, span: Range<usize>) {
        static TABLE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?is)<tr[\s>].*?</table>").expect("the pattern is valid")
        });
        let mut start = span.start;
        for table in TABLE.find_iter(&self.source[span.clone()]) {
            let table = span.start + table.start()..span.start + table.end();
            if let Some(rows) = html_rows(self.source, table.clone()) {
                self.html_text(start..table.start);
                self.close();
                self.blocks.extend(rows);
                start = table.end;
            }
        }
        self.html_text(start..span.end);
    }

    /// Takes the text between the tags of raw HTML.
    fn html_text(&mut self, span: Range<usize>) {
        self.close();
        let (source, mut start) = (self.source, span.start);
        for markup in HTML_MARKUP.find_iter(&source[span.clone()]) {
            let markup = span.start + markup.start()..span.start + markup.end();
            self.text(&source[start..markup.start], start..markup.start);
            start = markup.end;
            self.tag(markup);
        }
        self.text(&source[start..span.end], start..span.end);
    }

    fn begin(&mut self, kind: Kind, span: Range<usize>) {
        self.close();
        self.column = 0;
        self.bullet = None;
        self.open = Some(Block::new(kind, span));
    }

    /// The open block, or a new one, grown to take in `span`.
    fn block(&mut self, span: &Range<usize>) -> &mut Block {
        let block = self.open.get_or_insert_with(|| {
            let start = self.bullet.take().unwrap_or(span.start);
            Block::new(Kind::Text { depth: self.list_depth }, start..span.end)
        });
        block.span.end = block.span.end.max(span.end);
        block
    }

    fn close(&mut self) {
        (self.is_struck, self.is_raised) = (false, false);
        self.blocks.extend(self.open.take());
    }
}

/// A block for each row of a table in HTML, from its first row to its end. `None` if tables nest.
fn html_rows(source: &str, table: Range<usize>) -> Option<Vec<Block>> {
    static ROW: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i)<tr[\s>]").expect("the pattern is valid"));
    let markup = &source[table.clone()];
    let mut starts: Vec<usize> =
        ROW.find_iter(markup).map(|row| table.start + row.start()).collect();
    let mut draft = html::draft(&format!("<table>{markup}")).ok()?;
    let ends =
        Some(std::mem::take(&mut draft.row_ends)).filter(|ends| ends.len() == starts.len())?;
    starts.push(table.end);

    let (mut parts, mut rows) =
        (draft.finish().blocks.into_iter().enumerate().peekable(), Vec::new());
    for (end, &[start, next]) in ends.into_iter().zip(starts.array_windows()) {
        let mut row = Block::new(Kind::Text { depth: 0 }, start..next);
        while let Some((_, part)) = parts.next_if(|&(index, _)| index < end) {
            if matches!(part.kind, Kind::TableHead | Kind::TableRow) {
                row.kind = part.kind;
            }
            if !matches!(part.kind, Kind::Heading { .. }) {
                row.prose.push(&format!("{} ", part.prose.text()), source, start..next);
            }
            row.pictures.extend(part.pictures);
        }
        rows.push(row);
    }
    Some(rows)
}
