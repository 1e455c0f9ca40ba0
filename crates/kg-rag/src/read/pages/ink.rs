//! What is drawn on a page besides its text: the rules of tables, and figures. They are found in
//! the page's pixels, so raster and vector figures are treated alike.

use std::ops::Range;

use image::RgbImage;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};

use super::geometry::{Page, Rect, merge};
use crate::words;

/// How much darker than the paper some channel must be.
const MIN_CONTRAST: u8 = 24;
/// In points.
const MAX_RULE_THICKNESS: f32 = 2.5;
const MIN_UPRIGHT_RULE: f32 = 10.0;
const MIN_FIGURE_SIDE: f32 = 14.0;
const MIN_PART_SIDE: f32 = 5.0;
/// As a share of the page's width. The border of a sign is shorter.
const MIN_LEVEL_RULE: f32 = 0.3;
/// In points: a shorter rule that runs between two upright ones is a table's too.
const MIN_INNER_RULE: f32 = 20.0;
/// The heights of letters, and the least side of a patch whose lettering belongs to it, in points.
const LETTER_HEIGHTS: Range<f32> = 3.0..16.0;
const MIN_DRAWING_SIDE: f32 = 20.0;
/// Ink behind more words than this is a box around text.
const MAX_WORDS_IN_FIGURE: usize = 25;
/// Past this many parts, a page is a texture or a map, and holds no figure that stands apart.
const MAX_PARTS: usize = 2000;

#[derive(Default)]
pub(super) struct Ink {
    pub level_rules: Vec<Rect>,
    pub upright_rules: Vec<Rect>,
    pub figures: Vec<Rect>,
    /// Around all that is neither text nor a rule.
    pub bounds: Option<Rect>,
    /// How many patches of the size of a letter stand in a row outside the known text and the drawings.
    pub stray_letters: usize,
}

pub(super) fn find(pixels: &RgbImage, page: &Page) -> Ink {
    let scale = pixels.width() as f32 / page.width;
    let mut mask = darker_than_paper(pixels);
    let thickness = (MAX_RULE_THICKNESS * scale).ceil() as usize;

    let to_points = |rects: Vec<Rect>| rects.into_iter().map(|rect| rect.scaled(1.0 / scale));
    let (mut level, short): (Vec<Rect>, Vec<Rect>) =
        rules(mask.view(), (MIN_INNER_RULE * scale) as usize, thickness)
            .into_iter()
            .partition(|rule| rule.width() >= (MIN_LEVEL_RULE * pixels.width() as f32).floor());
    let mut upright: Vec<Rect> = rules(mask.t(), (MIN_UPRIGHT_RULE * scale) as usize, thickness)
        .into_iter()
        .map(|Rect { left, top, right, bottom }| Rect {
            left: top,
            top: left,
            right: bottom,
            bottom: right,
        })
        .collect();
    upright.retain(|rule| level.iter().any(|other| other.is_within(scale, *rule)));
    level.extend(short.into_iter().filter(|&rule| {
        let meets = |x: f32| {
            upright.iter().any(|other| other.is_within(scale, Rect { left: x, right: x, ..rule }))
        };
        meets(rule.left) && meets(rule.right)
    }));
    let text = page.lines.iter().map(|line| line.rect.scaled(scale));
    for rect in level.iter().chain(&upright).copied().chain(text) {
        area(&mut mask, rect).fill(false);
    }

    let mut parts: Vec<Rect> = to_points(components(mask)).collect();
    let bounds = parts.iter().copied().reduce(Rect::union);
    let stray_letters = count_letters(&parts, page);
    parts.retain(|part| part.width().min(part.height()) >= MIN_PART_SIDE);
    let mut figures = if parts.len() > MAX_PARTS { Vec::new() } else { merge(parts, 0.5) };
    figures.retain(|figure| {
        let inside = page.lines.iter().filter(|line| figure.holds_centre_of(line.rect));
        figure.width().max(figure.height()) >= MIN_FIGURE_SIDE
            && inside.map(|line| words::count(&line.text)).sum::<usize>() <= MAX_WORDS_IN_FIGURE
    });
    Ink {
        level_rules: to_points(level).collect(),
        upright_rules: to_points(upright).collect(),
        figures,
        bounds,
        stray_letters,
    }
}

fn count_letters(parts: &[Rect], page: &Page) -> usize {
    // A scan's dark border is no drawing.
    let is_drawing = |part: &&Rect| {
        part.width().min(part.height()) >= MIN_DRAWING_SIDE && part.width() < 0.7 * page.width
    };
    let drawings: Vec<&Rect> = parts.iter().filter(is_drawing).take(MAX_PARTS).collect();
    let is_letter = |part: &&Rect| {
        LETTER_HEIGHTS.contains(&part.height())
            && !drawings.iter().any(|drawing| drawing.holds_centre_of(**part))
    };
    let mut letters: Vec<&Rect> = parts.iter().filter(is_letter).collect();
    letters.sort_by_key(|letter| ((letter.bottom / 4.0) as i32, letter.left as i32));
    letters
        .array_windows()
        .filter(|[letter, next]| letter.is_within(letter.height(), **next))
        .count()
}

fn darker_than_paper(pixels: &RgbImage) -> Array2<bool> {
    let darkest: Vec<u8> =
        pixels.pixels().map(|pixel| pixel[0].min(pixel[1]).min(pixel[2])).collect();
    let mut sample: Vec<u8> = darkest.iter().step_by(61).copied().collect();
    let rank = sample.len() * 4 / 5;
    let ink = sample.select_nth_unstable(rank).1.saturating_sub(MIN_CONTRAST);
    let shape = (pixels.height() as usize, pixels.width() as usize);
    Array2::from_shape_fn(shape, |(y, x)| darkest[y * shape.1 + x] < ink)
}

/// Level lines of at least `length` pixels, with mostly paper within `thickness` above and below.
fn rules(mask: ArrayView2<bool>, length: usize, thickness: usize) -> Vec<Rect> {
    let mut found: Vec<Rect> = Vec::new();
    for (y, row) in mask.rows().into_iter().enumerate() {
        let mut start = 0;
        for (x, &inked) in row.iter().chain([&false]).enumerate() {
            if inked {
                continue;
            }
            let is_clear = |y: usize| {
                y >= mask.nrows()
                    || 4 * mask.slice(s![y, start..x]).iter().filter(|&&ink| ink).count()
                        < x - start
            };
            if x - start >= length.max(1)
                && is_clear(y.wrapping_sub(thickness))
                && is_clear(y + thickness)
            {
                found.push(Rect::sized(start as f32, y as f32, (x - start) as f32, 1.0));
            }
            start = x + 1;
        }
    }
    found
}

/// The pixels of a rectangle, and those that touch it.
fn area(mask: &mut Array2<bool>, rect: Rect) -> ArrayViewMut2<'_, bool> {
    let span = |from: f32, to: f32, limit: usize| {
        let end = ((to + 1.5) as usize).min(limit);
        ((from - 1.0) as usize).min(end)..end
    };
    let (rows, columns) = mask.dim();
    mask.slice_mut(s![span(rect.top, rect.bottom, rows), span(rect.left, rect.right, columns)])
}

/// The bounds of each connected patch of ink.
fn components(mut mask: Array2<bool>) -> Vec<Rect> {
    let (mut found, mut pending) = (Vec::new(), Vec::new());
    for start in ndarray::indices(mask.dim()) {
        if !std::mem::take(&mut mask[start]) {
            continue;
        }
        let pixel = |(y, x): (usize, usize)| Rect::sized(x as f32, y as f32, 1.0, 1.0);
        let mut bounds = pixel(start);
        pending.push(start);
        while let Some((y, x)) = pending.pop() {
            bounds = bounds.union(pixel((y, x)));
            for next in [(y + 1, x), (y.wrapping_sub(1), x), (y, x + 1), (y, x.wrapping_sub(1))] {
                if mask.get_mut(next).is_some_and(std::mem::take) {
                    pending.push(next);
                }
            }
        }
        found.push(bounds);
    }
    found
}
