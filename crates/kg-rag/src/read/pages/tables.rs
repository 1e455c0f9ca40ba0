//! Tables, known by their rules or by short lines that were written row by row.

use super::geometry::{Rect, Text, merge};
use super::ink::Ink;
use crate::words;

/// How near two rules must come to meet, in points.
const REACH: f32 = 3.0;
const MIN_UNRULED_ROWS: usize = 3;
/// Longer lines side by side are columns of running text.
const MAX_WORDS_A_CELL: f32 = 4.0;

pub(super) struct Grid {
    pub rect: Rect,
    /// The cells of each row, from left to right.
    pub rows: Vec<Vec<Place>>,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub rect: Rect,
    /// How many of the table's columns it spans.
    pub columns: usize,
    /// Whether it is the lower part of the cell above.
    pub continues: bool,
}

pub(super) fn ruled(ink: &Ink, lines: &[Text]) -> Vec<Grid> {
    let frames = merge(ink.level_rules.iter().chain(&ink.upright_rules).copied(), REACH);
    let grid = |rect: Rect| {
        let level: Vec<Rect> =
            ink.level_rules.iter().copied().filter(|rule| rule.is_within(0.0, rect)).collect();
        let upright = || ink.upright_rules.iter().filter(|rule| rule.is_within(0.0, rect));
        let all_columns = spans(rect.left, upright().map(|rule| rule.left), rect.right);
        let cells = |[top, bottom]: [f32; 2]| {
            let row = Rect { top, bottom, ..rect };
            let cuts = upright().filter(|rule| rule.is_level_with(row)).map(|rule| rule.left);
            let place = |[left, right]: [f32; 2]| {
                let within = all_columns
                    .iter()
                    .filter(|[from, to]| (left..right).contains(&from.midpoint(*to)));
                Place {
                    rect: Rect { left, right, ..row },
                    columns: within.count(),
                    continues: false,
                }
            };
            spans(rect.left, cuts, rect.right).into_iter().map(place).collect()
        };
        let rows = spans(rect.top, level.iter().map(|rule| rule.top), rect.bottom);
        let mut rows: Vec<Vec<Place>> = rows.into_iter().map(cells).collect();
        mark_merged(&mut rows, &level, lines, &ink.figures);
        Grid { rect, rows }
    };
    frames.into_iter().map(grid).filter(|grid| grid.rows.iter().any(|row| row.len() > 1)).collect()
}

/// A cell goes on from the one above if no rule parts them, and their text is one piece.
fn mark_merged(rows: &mut [Vec<Place>], rules: &[Rect], lines: &[Text], figures: &[Rect]) {
    // The whole of each cell that reaches down to the latest row.
    let mut above: Vec<Rect> = Vec::new();
    for row in rows {
        let whole = |Place { rect, continues, .. }: &mut Place| {
            let is_over = |upper: &&Rect| {
                (upper.left - rect.left).abs().max((upper.right - rect.right).abs()) < 2.0 * REACH
            };
            let parts = |rule: &Rect| {
                (rule.top - rect.top).abs() < 2.0 * REACH
                    && rule.shared_width(*rect) > 0.25 * rect.width()
            };
            let Some(&upper) = above.iter().find(is_over).filter(|_| !rules.iter().any(parts))
            else {
                return *rect;
            };
            let text_in = |cell: Rect| {
                lines.iter().map(|line| line.rect).filter(move |&line| cell.holds_centre_of(line))
            };
            let gap = text_in(upper)
                .reduce(Rect::union)
                .zip(text_in(*rect).min_by(|a, b| a.top.total_cmp(&b.top)));
            let both = upper.union(*rect);
            *continues = gap
                .is_none_or(|(text, next)| next.top - text.bottom < 0.6 * next.height())
                && !figures.iter().any(|&figure| both.holds_centre_of(figure));
            if *continues { both } else { *rect }
        };
        above = row.iter_mut().map(whole).collect();
    }
}

/// The stretches between the cuts.
fn spans(start: f32, cuts: impl Iterator<Item = f32>, end: f32) -> Vec<[f32; 2]> {
    let mut cuts: Vec<f32> = cuts.chain([start, end]).collect();
    cuts.sort_by(f32::total_cmp);
    cuts.dedup_by(|later, earlier| *later - *earlier < 2.0 * REACH);
    cuts.array_windows().copied().collect()
}

/// `lines` are in the order in which they were written.
pub(super) fn unruled(lines: &[Text]) -> Vec<Grid> {
    let rows: Vec<&[Text]> =
        lines.chunk_by(|a, b| a.rect.is_level_with(b.rect) && a.rect.right < b.rect.left).collect();
    let follows = |above: &&[Text], below: &&[Text]| {
        let (first, next) = (above[0].rect, below[0].rect);
        above.len().min(below.len()) > 1
            && (0.0..2.5 * first.height()).contains(&(next.top - first.centre().1))
    };
    let is_table = |rows: &&[&[Text]]| {
        let cells = rows.iter().copied().flatten();
        let words: usize = cells.clone().map(|cell| words::count(&cell.text)).sum();
        rows.len() >= MIN_UNRULED_ROWS && words as f32 <= MAX_WORDS_A_CELL * cells.count() as f32
    };
    rows.chunk_by(follows).filter(is_table).map(around).collect()
}

/// A grid whose columns are those of the fullest row.
fn around(rows: &[&[Text]]) -> Grid {
    let bounds =
        |cells: &[Text]| cells.iter().map(|cell| cell.rect).fold(cells[0].rect, Rect::union);
    let rect = rows.iter().map(|row| bounds(row)).fold(rows[0][0].rect, Rect::union);
    let fullest = rows.iter().copied().max_by_key(|row| row.len()).unwrap_or_default();
    let cuts = fullest[1..].iter().map(|cell| cell.rect.left - REACH);
    let columns = spans(rect.left, cuts, rect.right);
    let cells = |row: &&[Text]| {
        let place = |rect| Place { rect, columns: 1, continues: false };
        columns.iter().map(|&[left, right]| place(Rect { left, right, ..bounds(row) })).collect()
    };
    Grid { rect, rows: rows.iter().map(cells).collect() }
}
