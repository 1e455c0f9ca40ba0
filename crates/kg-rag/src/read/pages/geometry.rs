//! Things on a page, measured in points from its top left corner.

use std::ops::Range;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rect {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

impl Rect {
    pub(super) fn sized(left: f32, top: f32, width: f32, height: f32) -> Self {
        Self { left, top, right: left + width, bottom: top + height }
    }

    pub(super) fn across(self) -> Range<f32> {
        self.left..self.right
    }

    pub(super) fn down(self) -> Range<f32> {
        self.top..self.bottom
    }

    pub(super) fn width(self) -> f32 {
        self.right - self.left
    }

    pub(super) fn height(self) -> f32 {
        self.bottom - self.top
    }

    pub(super) fn centre(self) -> (f32, f32) {
        (self.left.midpoint(self.right), self.top.midpoint(self.bottom))
    }

    pub(super) fn scaled(self, factor: f32) -> Self {
        Self::sized(
            self.left * factor,
            self.top * factor,
            self.width() * factor,
            self.height() * factor,
        )
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self {
            left: self.left.min(other.left),
            top: self.top.min(other.top),
            right: self.right.max(other.right),
            bottom: self.bottom.max(other.bottom),
        }
    }

    /// Its place after a page of this height is given a quarter turn clockwise.
    pub(super) fn turned(self, height: f32) -> Self {
        Self {
            left: height - self.bottom,
            top: self.left,
            right: height - self.top,
            bottom: self.right,
        }
    }

    /// The width that both share. It is negative by the gap between them.
    pub(super) fn shared_width(self, other: Self) -> f32 {
        self.right.min(other.right) - self.left.max(other.left)
    }

    pub(super) fn shared_height(self, other: Self) -> f32 {
        self.bottom.min(other.bottom) - self.top.max(other.top)
    }

    pub(super) fn is_within(self, gap: f32, other: Self) -> bool {
        self.shared_width(other) >= -gap && self.shared_height(other) >= -gap
    }

    pub(super) fn is_level_with(self, other: Self) -> bool {
        self.shared_height(other) > 0.5 * self.height().min(other.height())
    }

    pub(super) fn holds_centre_of(self, other: Self) -> bool {
        let (x, y) = other.centre();
        self.across().contains(&x) && self.down().contains(&y)
    }
}

/// Joins rectangles that lie within `gap` of each other, until none do.
pub(super) fn merge(rects: impl IntoIterator<Item = Rect>, gap: f32) -> Vec<Rect> {
    let mut merged: Vec<Rect> = Vec::new();
    for mut rect in rects {
        while let Some(near) = merged.iter().position(|other| other.is_within(gap, rect)) {
            rect = rect.union(merged.swap_remove(near));
        }
        merged.push(rect);
    }
    merged
}

/// A word, a line or a paragraph.
#[derive(Clone, Debug, Default)]
pub(super) struct Text {
    pub rect: Rect,
    pub text: String,
    pub size: f32,
    pub bold: bool,
}

#[derive(Default)]
pub(super) struct Page {
    pub width: f32,
    pub height: f32,
    /// In the order in which they were written.
    pub lines: Vec<Text>,
    /// The quarter turns clockwise that have been given to it, to set its text upright.
    pub turns: usize,
}

impl Page {
    pub(super) fn blank(width: f32, height: f32) -> Self {
        Self { width, height, ..Self::default() }
    }

    /// Gives it more quarter turns clockwise.
    pub(super) fn turn(&mut self, turns: usize) {
        for _ in 0..turns {
            self.lines.iter_mut().for_each(|line| line.rect = line.rect.turned(self.height));
            (self.width, self.height) = (self.height, self.width);
        }
        self.turns = (self.turns + turns) % 4;
    }

    pub(super) fn text(&self) -> String {
        self.lines.iter().map(|line| line.text.as_str()).collect::<Vec<_>>().join(" ")
    }
}
