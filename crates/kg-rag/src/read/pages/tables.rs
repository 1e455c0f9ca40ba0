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
    pub rows: Vec<Vec<Rect>>,
}

pub(super) fn ruled(ink: &Ink) -> Vec<Grid> {
    let frames = merge(ink.level_rules.iter().chain(&ink.upright_rules).copied(), REACH);
    let grid = |rect: Rect| {
        let level = ink.level_rules.iter().filter(|rule| rule.is_within(0.0, rect));
        let rows = spans(rect.top, level.map(|rule| rule.top), rect.bottom).into_iter();
        let cells = |[top, bottom]: [f32; 2]| {
            let row = Rect { top, bottom, ..rect };
            let upright = ink
                .upright_rules
                .iter()
                .filter(|rule| rule.is_level_with(row) && rule.is_within(0.0, row));
            let columns = spans(rect.left, upright.map(|rule| rule.left), rect.right);
            columns.into_iter().map(|[left, right]| Rect { left, right, ..row }).collect()
        };
        Grid { rect, rows: rows.map(cells).collect() }
    };
    frames.into_iter().map(grid).filter(|grid| grid.rows.iter().any(|row| row.len() > 1)).collect()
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
        columns.iter().map(|&[left, right]| Rect { left, right, ..bounds(row) }).collect()
    };
    Grid { rect, rows: rows.iter().map(cells).collect() }
}
