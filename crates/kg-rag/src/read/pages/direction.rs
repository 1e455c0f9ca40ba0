//! Sets a page upright, by the way that its words follow one another.

use image::{RgbImage, imageops};

use super::geometry::{Page, Rect, Text};
use super::lines;

/// Fills a blank page with lines of words, which are placed as the page is shown.
pub(super) fn upright(mut page: Page, mut lines: Vec<Vec<Text>>) -> Page {
    let mut votes = [0usize; 4];
    for [word, next] in lines.iter().flat_map(|line| line.array_windows()) {
        let ((x, y), (next_x, next_y)) = (word.rect.centre(), next.rect.centre());
        let turns = match ((next_x - x).abs() >= (next_y - y).abs(), next_x >= x, next_y >= y) {
            (true, true, _) => 0,
            (false, _, false) => 1,
            (true, false, _) => 2,
            (false, _, true) => 3,
        };
        let runs_leftwards = word.text.contains(|c| matches!(c, '\u{590}'..='\u{8ff}'));
        votes[if runs_leftwards { (turns + 2) % 4 } else { turns }] += 1;
    }
    for _ in 0..(0..4).rev().max_by_key(|&turns| votes[turns]).unwrap_or(0) {
        lines.iter_mut().flatten().for_each(|word| word.rect = word.rect.turned(page.height));
        page.turn(1);
    }
    for line in lines {
        let bounds = line.iter().map(|word| word.rect).reduce(Rect::union).unwrap_or_default();
        for mut word in line {
            (word.rect.top, word.rect.bottom) = (bounds.top, bounds.bottom);
            word.text.push(' ');
            lines::push(&mut page.lines, word);
        }
    }
    page
}

pub(super) fn turned(pixels: RgbImage, turns: usize) -> RgbImage {
    match turns {
        1 => imageops::rotate90(&pixels),
        2 => imageops::rotate180(&pixels),
        3 => imageops::rotate270(&pixels),
        _ => pixels,
    }
}
