//! Puts a page together: tables, figures with their captions, headings and text, in reading order.

use std::sync::LazyLock;

use inner_loops::figures::Drawing;
use regex::Regex;

use super::geometry::{Page, Rect, Text};
use super::ink::Ink;
use super::justified;
use super::lines::{self, Spelling};
use super::order::{Placed, reading_order};
use super::tables::{self, Grid, Place};
use crate::read::divisions::GUESSED;
use crate::read::draft::{Draft, Paragraph};
use crate::read::table::{self, Cell, MAX_LABEL_WORDS};
use crate::read::{Kind, Picture, PictureSource};
use crate::{numbering, words};

/// How much larger than the body a heading of level 1, 2 and 3 is.
const HEADING_SIZES: [f32; 3] = [2.5, 1.7, 1.25];
const MAX_HEADING_WORDS: usize = 24;
const MAX_CAPTION_WORDS: usize = 90;
/// In points: how far below its figure a caption may start, and how far above it a label end.
const CAPTION_GAP: f32 = 26.0;
const LABEL_GAP: f32 = 10.0;

/// What holds for the whole document.
pub(super) struct Style {
    body_size: f32,
    spelling: Spelling,
}

pub(super) type Figure = (Rect, Drawing);

enum Item {
    Paragraph(Rect, Paragraph),
    Table(Rect, Vec<Vec<Cell>>),
}

impl Placed for Item {
    fn rect(&self) -> Rect {
        let (Self::Paragraph(rect, _) | Self::Table(rect, _)) = self;
        *rect
    }

    fn flows(&self) -> bool {
        matches!(self, Self::Paragraph(_, Paragraph { kind: Kind::Text { .. }, pictures, .. }) if pictures.is_empty())
    }
}

impl Style {
    pub(super) fn of(pages: &[Page]) -> Self {
        let lines = pages.iter().flat_map(|page| &page.lines).filter(|line| line.size > 0.0);
        let mut sizes: Vec<f32> = lines
            .flat_map(|line| std::iter::repeat_n(line.size, words::count(&line.text)))
            .collect();
        sizes.sort_by(f32::total_cmp);
        let body_size = sizes.get(sizes.len() / 2).copied().unwrap_or(f32::MAX);
        Self { body_size, spelling: Spelling::of(pages) }
    }

    pub(super) fn write(
        &self,
        mut lines: Vec<Text>,
        ink: &Ink,
        mut figures: Vec<Figure>,
        draft: &mut Draft,
    ) {
        lines::attach_bullets(&mut lines);
        let mut items = Vec::new();
        for grid in tables::ruled(ink, &lines) {
            items.push(self.table(&grid, &mut lines, &mut figures));
        }
        let mut lines = justified::rejoin(lines);
        for grid in tables::unruled(&lines) {
            // Captions in a row under their figures look much like a table.
            if !figures.iter().any(|(rect, _)| rect.is_within(CAPTION_GAP, grid.rect)) {
                items.push(self.table(&grid, &mut lines, &mut Vec::new()));
            }
        }
        items.extend(self.items(lines, figures));

        let mut open = Paragraph::default();
        for item in reading_order(items) {
            match item {
                Item::Paragraph(_, next) if runs_on(&open, &next) => {
                    self.spelling.join(&mut open.text, &next.text)
                }
                Item::Paragraph(_, next) => draft.add(std::mem::replace(&mut open, next)),
                Item::Table(_, rows) => {
                    draft.add(std::mem::take(&mut open));
                    table::write(rows, draft);
                }
            }
        }
        draft.add(open);
    }

    /// Takes what lies in the grid's cells.
    fn table(&self, grid: &Grid, lines: &mut Vec<Text>, figures: &mut Vec<Figure>) -> Item {
        let mut cell = |&Place { rect: cell, columns, continues }: &Place| {
            let mut own = Vec::new();
            for line in lines.extract_if(.., |line| cell.holds_centre_of(line.rect)) {
                lines::push_in_cell(&mut own, line);
            }
            let figures = figures.extract_if(.., |(rect, _)| cell.holds_centre_of(*rect)).collect();
            let items = reading_order(self.items(own, figures)).into_iter();
            let paragraphs = items.filter_map(|item| {
                if let Item::Paragraph(_, part) = item { Some(part) } else { None }
            });
            Cell { paragraphs: paragraphs.collect(), columns, continues, ..Cell::default() }
        };
        let mut rows: Vec<Vec<Cell>> =
            grid.rows.iter().map(|row| row.iter().map(&mut cell).collect()).collect();
        // Bold type heads a section only in a row that spans the table.
        for cell in rows.iter_mut().filter(|row| row.len() > 1).flatten() {
            cell.paragraphs.iter_mut().for_each(Paragraph::demote);
        }
        Item::Table(grid.rect, rows)
    }

    fn items(&self, lines: Vec<Text>, figures: Vec<Figure>) -> Vec<Item> {
        let texts = lines::paragraphs(lines, &self.spelling);
        let mut items: Vec<(Rect, Paragraph)> = texts
            .iter()
            .map(|text| (text.rect, Paragraph::new(self.kind(text), &text.text)))
            .collect();
        let captions: Vec<_> =
            figures.iter().map(|(rect, _)| self.caption(*rect, &texts)).collect();

        for ((rect, drawing), caption) in figures.into_iter().zip(&captions) {
            let label = label(rect, &texts).filter(|label| !captions.contains(&Some(*label)));
            let label =
                label.map(|label| std::mem::take(&mut items[label].1.text)).unwrap_or_default();
            let owner = caption.unwrap_or_else(|| {
                items.push((rect, Paragraph::default()));
                items.len() - 1
            });
            let (bounds, paragraph) = &mut items[owner];
            *bounds = bounds.union(rect);
            paragraph.kind = Kind::Text { depth: 0 };
            paragraph.text = format!("{label} {}", paragraph.text);
            paragraph.pictures.push(Picture {
                source: PictureSource::Embedded(drawing),
                description: String::new(),
            });
        }
        items.retain(|(_, paragraph)| !paragraph.is_empty());
        items.into_iter().map(|(rect, paragraph)| Item::Paragraph(rect, paragraph)).collect()
    }

    /// The nearest short text below a figure, or else beside it.
    fn caption(&self, figure: Rect, texts: &[Text]) -> Option<usize> {
        let nearest = |distance: &dyn Fn(Rect) -> Option<f32>| {
            let distances = texts
                .iter()
                .enumerate()
                .filter_map(|(index, text)| Some((index, distance(text.rect)?)));
            let (index, distance) = distances.min_by(|a, b| a.1.total_cmp(&b.1))?;
            let text = &texts[index];
            let is_title = text.size >= HEADING_SIZES[2] * self.body_size && text.bold;
            (distance <= CAPTION_GAP && !is_title && words::count(&text.text) <= MAX_CAPTION_WORDS)
                .then_some(index)
        };
        let below = |text: Rect| {
            let shares = text.shared_width(figure) > 0.25 * text.width().min(figure.width());
            (shares && text.centre().1 > figure.bottom).then_some(text.top - figure.bottom)
        };
        let beside = |text: Rect| {
            (text.is_level_with(figure) && !figure.holds_centre_of(text))
                .then_some(-text.shared_width(figure) / 2.0)
        };
        nearest(&below).or_else(|| nearest(&beside))
    }

    fn kind(&self, text: &Text) -> Kind {
        static NUMBERED: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(§ ?|\p{Lu}\p{L}{3,} )[0-9]+[a-z]?[.:]?( \p{Lu}\S*( \S+){0,6})?$")
                .expect("the pattern is valid")
        });
        let tidy = words::tidy(&text.text);
        let may_head = words::count(&tidy) <= MAX_HEADING_WORDS
            && tidy.contains(char::is_alphabetic)
            && !tidy.starts_with(char::is_lowercase)
            && !tidy.ends_with(['.', ',', ';', ':', '。', '，', '；', '：']);
        match HEADING_SIZES.iter().position(|ratio| text.size >= ratio * self.body_size) {
            Some(rank) if may_head => Kind::Heading { level: rank + 1 },
            _ if may_head && (text.bold || NUMBERED.is_match(&tidy)) => GUESSED,
            _ => Kind::Text {
                depth: usize::from(
                    numbering::item_label(&tidy).is_some() && !tidy.starts_with('('),
                ),
            },
        }
    }
}

/// A figure's number, just above it.
fn label(figure: Rect, texts: &[Text]) -> Option<usize> {
    texts.iter().position(|Text { rect, text, .. }| {
        rect.centre().1 < figure.top
            && figure.top - rect.bottom < LABEL_GAP
            && rect.shared_width(figure) > 0.0
            && words::count(text) <= MAX_LABEL_WORDS
            && text.contains(char::is_numeric)
    })
}

/// Whether a sentence goes on after the end of a column or a wide space.
fn runs_on(open: &Paragraph, next: &Paragraph) -> bool {
    matches!((open.kind, next.kind), (Kind::Text { .. }, Kind::Text { depth: 0 }))
        && open.pictures.is_empty()
        && next.pictures.is_empty()
        && open.text.trim_end().ends_with(|c: char| c.is_alphanumeric() || matches!(c, ',' | '-'))
        && next.text.trim_start().starts_with(char::is_lowercase)
}
