//! Writes out the text of a format whose own bytes cannot be quoted.

use super::{Block, Content, Kind, Link, Offsets, Picture};
use crate::words;

/// A column's name is repeated in every row, so a very long one is left out.
pub(super) const MAX_COLUMN_NAME_BYTES: usize = 200;
/// A longer row is running text that a table lays out.
const MAX_ROW_WORDS: usize = 60;
const MAX_TITLE_WORDS: usize = 20;
pub(super) const MAX_LABEL_WORDS: usize = 4;
/// Below every real heading.
const ROW_LEVEL: usize = 10;

pub(super) struct Paragraph {
    pub kind: Kind,
    pub text: String,
    pub links: Vec<String>,
    /// The pictures of which it is the caption.
    pub pictures: Vec<Picture>,
}

impl Paragraph {
    pub(super) fn new(kind: Kind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), links: Vec::new(), pictures: Vec::new() }
    }

    /// Makes a heading plain text.
    pub(super) fn demote(&mut self) {
        if matches!(self.kind, Kind::Heading { .. }) {
            self.kind = Kind::Text { depth: 0 };
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.text.trim().is_empty() && self.pictures.is_empty()
    }
}

impl Default for Paragraph {
    fn default() -> Self {
        Self::new(Kind::Text { depth: 0 }, "")
    }
}

pub(super) type Cell = Vec<Paragraph>;

#[derive(Default)]
pub(super) struct Draft {
    source: String,
    blocks: Vec<Block>,
    /// The page of what is added next.
    pub page: Option<u32>,
    pub warnings: Vec<String>,
    /// The last row of the latest table, which may go on at the top of the next page.
    last_row: Vec<String>,
}

impl Draft {
    pub(super) fn add(&mut self, paragraph: Paragraph) {
        if paragraph.is_empty() {
            return;
        }
        let (start, text) = (self.source.len(), words::tidy(&paragraph.text));
        self.source.push_str(&text);
        let mut block = Block::new(paragraph.kind, start..self.source.len());
        block.prose.push(&text, &self.source, block.span.clone());
        block.links =
            paragraph.links.into_iter().map(|address| Link { at: start, address }).collect();
        block.pictures = paragraph.pictures;
        self.close(block);
    }

    pub(super) fn table(&mut self, rows: Vec<Vec<Cell>>) {
        let (mut columns, count) = (Vec::new(), rows.len());
        let mut cut_row = std::mem::take(&mut self.last_row);
        for (number, mut row) in rows.into_iter().enumerate() {
            let texts: Vec<String> = row.iter().map(text_of).collect();
            let filled = texts.iter().filter(|text| !text.is_empty());
            let is_illustrated = row.iter().flatten().any(|part| !part.pictures.is_empty());
            if number + 1 == count && !is_illustrated && self.page.is_some() {
                self.last_row = texts.clone();
            }
            if is_illustrated {
                let cut_row = std::mem::take(&mut cut_row);
                if texts[0].is_empty() && cut_row.len() == row.len() {
                    take_labels(&mut row, cut_row);
                }
                self.illustrated_row(row);
            } else if filled.clone().count() < 2 || words::count(&texts.join(" ")) > MAX_ROW_WORDS {
                row.into_iter().flatten().for_each(|paragraph| self.add(paragraph));
            } else if number == 0 && count > 1 && filled.clone().all(|text| is_column_name(text)) {
                self.row(Kind::TableHead, &texts, &[]);
                columns = texts;
            } else {
                self.row(Kind::TableRow, &texts, &columns);
            }
        }
    }

    /// A picture beside text is a sign and its rule, so the row becomes a section under its caption.
    fn illustrated_row(&mut self, mut cells: Vec<Cell>) {
        let pictured =
            cells.iter().position(|cell| cell.iter().any(|part| !part.pictures.is_empty()));
        cells[..=pictured.unwrap_or(0)].rotate_right(1);
        let title = cells.iter().map(text_of).find(|text| text.contains(char::is_alphabetic));
        let title = title.filter(|title| words::count(title) <= MAX_TITLE_WORDS);
        if let Some(title) = title {
            self.add(Paragraph::new(Kind::Heading { level: ROW_LEVEL }, title));
        }
        for mut paragraph in cells.into_iter().flatten() {
            paragraph.demote();
            self.add(paragraph);
        }
        let end = self.source.len();
        self.blocks.push(Block::new(Kind::SectionEnd { level: ROW_LEVEL }, end..end));
    }

    fn row(&mut self, kind: Kind, cells: &[String], columns: &[String]) {
        let mut block = Block::new(kind, self.source.len()..self.source.len());
        for (column, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let separator = if block.span.is_empty() { ["", ""] } else { [" | ", "; "] };
            self.source.push_str(separator[0]);
            let start = self.source.len();
            self.source.push_str(cell);
            block.span.end = self.source.len();

            block.prose.push(separator[1], &self.source, start..start);
            let name = columns.get(column);
            if let Some(name) = name.filter(|name| (1..MAX_COLUMN_NAME_BYTES).contains(&name.len()))
            {
                block.prose.push(&format!("{name}: "), &self.source, start..start);
            }
            block.prose.push(cell, &self.source, start..block.span.end);
        }
        self.close(block);
    }

    fn close(&mut self, mut block: Block) {
        block.page = self.page;
        self.source.push('\n');
        self.blocks.push(block);
    }

    pub(super) fn finish(self) -> Content {
        let Self { source, blocks, warnings, .. } = self;
        Content { source, offsets: Offsets::Shifted(0), blocks, warnings }
    }
}

/// Gives a figure the label that a page break has parted from it.
fn take_labels(row: &mut [Cell], labels: Vec<String>) {
    for (cell, label) in row.iter_mut().zip(labels) {
        let figure = cell.first_mut().filter(|paragraph| !paragraph.pictures.is_empty());
        if let Some(figure) = figure.filter(|_| words::count(&label) <= MAX_LABEL_WORDS) {
            figure.text = format!("{label} {}", figure.text);
        }
    }
}

fn text_of(cell: &Cell) -> String {
    words::tidy(&cell.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join(" "))
}

fn is_column_name(text: &str) -> bool {
    !text.starts_with(|c: char| c.is_numeric() || "£€$".contains(c))
}

/// Sorts the paragraphs of a marked-up document into tables and running text.
#[derive(Default)]
pub(super) struct Tables {
    pub draft: Draft,
    /// A table inside another is part of the outer one's cell.
    depth: usize,
    rows: Vec<Vec<Cell>>,
}

impl Tables {
    pub(super) fn add(&mut self, paragraph: Paragraph) {
        match self.rows.last_mut().and_then(|row| row.last_mut()) {
            _ if paragraph.is_empty() => {}
            Some(cell) => cell.push(paragraph),
            None => self.draft.add(paragraph),
        }
    }

    pub(super) fn open_table(&mut self) {
        self.depth += 1;
    }

    pub(super) fn open_row(&mut self) {
        if self.depth == 1 {
            self.rows.push(Vec::new());
        }
    }

    /// Starts a cell, after the columns that the one before it spans.
    pub(super) fn open_cell(&mut self, skipped: usize) {
        const MAX_SPAN: usize = 64;
        if let Some(row) = self.rows.last_mut().filter(|_| self.depth == 1) {
            row.resize_with(row.len() + skipped.min(MAX_SPAN) + 1, Cell::new);
        }
    }

    pub(super) fn close_table(&mut self) {
        self.depth = self.depth.saturating_sub(1);
        if self.depth == 0 {
            self.draft.table(std::mem::take(&mut self.rows));
        }
    }
}
