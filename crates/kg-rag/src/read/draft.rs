//! Writes out the text of a format whose own bytes cannot be quoted.

use super::table::MAX_COLUMN_NAME_BYTES;
use super::{Block, Content, Kind, Link, Offsets, Picture};
use crate::words;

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

#[derive(Default)]
pub(super) struct Draft {
    source: String,
    blocks: Vec<Block>,
    /// The page of what is added next.
    pub page: Option<u32>,
    pub warnings: Vec<String>,
    /// The last row of the latest table, which may go on at the top of the next page.
    pub last_row: Vec<String>,
    /// How many blocks there were after each row of a table.
    pub row_ends: Vec<usize>,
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

    /// Ends the sections of this level and below.
    pub(super) fn end_section(&mut self, level: usize) {
        let end = self.source.len();
        self.blocks.push(Block::new(Kind::SectionEnd { level }, end..end));
    }

    pub(super) fn end_row(&mut self) {
        self.row_ends.push(self.blocks.len());
    }

    /// A row of a table, whose prose names the column of each cell.
    pub(super) fn row(&mut self, kind: Kind, cells: &[String], columns: &[String]) {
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
