//! Rejoins the lines of justified text, whose words may stand as far apart as columns do.

use super::geometry::{Rect, Text};
use crate::words;

/// How closely edges and gaps agree, in points.
const TOLERANCE: f32 = 1.5;
/// In line heights: the widest gap between words, the widest in a line that has closer ones too, and the deepest indent.
const MAX_GAP: f32 = 8.0;
const MAX_MIXED_GAP: f32 = 1.4;
const MAX_INDENT: f32 = 4.0;
/// These bound the work on a crowded page.
const MAX_PIECES: usize = 24;
const MAX_COMPARED: usize = 200;

/// A line is known by its even gaps, and by reaching from margin to margin as another line does.
/// `pieces` are in the order in which they were written.
pub(super) fn rejoin(pieces: Vec<Text>) -> Vec<Text> {
    let lefts = Edges::new(pieces.iter().map(|piece| piece.rect), |rect| rect.left);
    let rows =
        || pieces.chunk_by(|a, b| a.rect.is_level_with(b.rect) && a.rect.right < b.rect.left);
    let full = pieces.iter().filter(|piece| words::count(&piece.text) > 2).map(|piece| piece.rect);
    let spread = rows().filter(|row| row.len() > 2 && is_spread(row, &lefts)).map(bounds);
    let measures = Edges::new(full.chain(spread), |rect| rect.right);
    let is_line = |run: &&[Text]| {
        let line = bounds(run);
        let is_alike = |other: &Rect| {
            !other.is_level_with(line)
                && (other.left - line.left).abs() < MAX_INDENT * line.height()
        };
        is_spread(run, &lefts) && measures.at(line).any(is_alike)
    };

    let mut lines = Vec::new();
    for mut row in rows() {
        while !row.is_empty() {
            let mut runs = (2..=row.len().min(MAX_PIECES)).rev().map(|length| &row[..length]);
            let run = runs.find(is_line).unwrap_or(&row[..1]);
            let mut line = run[0].clone();
            run[1..].iter().for_each(|piece| line.append(piece, " "));
            lines.push(line);
            row = &row[run.len()..];
        }
    }
    lines
}

fn bounds(run: &[Text]) -> Rect {
    run.iter().map(|piece| piece.rect).fold(run[0].rect, Rect::union)
}

/// Whether these are words at even gaps, and not the cells of a table or the lines of two columns.
fn is_spread(run: &[Text], lefts: &Edges) -> bool {
    let height = run[0].rect.height();
    let gaps = || run.array_windows().map(|[piece, next]| next.rect.left - piece.rect.right);
    let (least, most) = (gaps().fold(f32::MAX, f32::min), gaps().fold(0.0, f32::max));
    let are_single = run.iter().all(|piece| !piece.text.trim().contains(' '));
    let starts_a_column = |piece: &Text| {
        let is_near = |other: &Rect| {
            !other.is_level_with(piece.rect) && other.shared_height(piece.rect) > -1.5 * height
        };
        lefts.at(piece.rect).any(is_near)
    };
    most - least <= 2.0 * TOLERANCE
        && most <= height * if are_single { MAX_GAP } else { MAX_MIXED_GAP }
        && 2 * run.iter().filter(|piece| piece.text.contains(char::is_alphabetic)).count() > run.len()
        // One word may stand under another by chance.
        && 2 * run[1..].iter().filter(|piece| starts_a_column(piece)).count() < run.len()
}

/// Rectangles in the order of one of their edges.
struct Edges {
    rects: Vec<Rect>,
    edge: fn(&Rect) -> f32,
}

impl Edges {
    fn new(rects: impl Iterator<Item = Rect>, edge: fn(&Rect) -> f32) -> Self {
        let mut rects: Vec<Rect> = rects.collect();
        rects.sort_by(|a, b| edge(a).total_cmp(&edge(b)));
        Self { rects, edge }
    }

    /// Those whose edge is in line with that of `rect`.
    fn at(&self, rect: Rect) -> impl Iterator<Item = &Rect> {
        let (edge, place) = (self.edge, (self.edge)(&rect));
        let first = self.rects.partition_point(|other| edge(other) < place - TOLERANCE);
        self.rects[first..]
            .iter()
            .take_while(move |other| edge(other) <= place + TOLERANCE)
            .take(MAX_COMPARED)
    }
}
