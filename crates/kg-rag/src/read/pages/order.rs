//! Reading order: down the page, and where text runs in columns, down each column in turn.

use std::ops::Range;

use super::geometry::Rect;

/// The narrowest space between columns, in points.
const MIN_GUTTER: f32 = 4.0;
const MAX_DEPTH: usize = 8;

pub(super) trait Placed {
    fn rect(&self) -> Rect;
    /// Whether it is running text, which a column carries on.
    fn flows(&self) -> bool;
}

pub(super) fn reading_order<T: Placed>(items: Vec<T>) -> Vec<T> {
    order(items, 0)
}

fn order<T: Placed>(items: Vec<T>, depth: usize) -> Vec<T> {
    // Paragraphs of two columns may end level by chance, so strips that share a gutter are rejoined.
    let mut bands: Vec<Vec<T>> = Vec::new();
    for strip in split(items, Rect::down, -1.0) {
        let continues = |band: &&mut Vec<T>| {
            let has_gutter = |rects| split(rects, Rect::across, MIN_GUTTER).len() > 1;
            let rects = |items: &[T]| items.iter().map(Placed::rect).collect::<Vec<_>>();
            band.iter().any(Placed::flows)
                && strip.iter().any(Placed::flows)
                && has_gutter(rects(band))
                && has_gutter([rects(band), rects(&strip)].concat())
        };
        match bands.last_mut().filter(continues) {
            Some(band) => band.extend(strip),
            None => bands.push(strip),
        }
    }
    let mut ordered = Vec::new();
    for band in bands {
        let columns = split(band, Rect::across, MIN_GUTTER);
        let is_divided = columns.len() > 1 && depth < MAX_DEPTH;
        for mut column in columns {
            column.sort_by(|a, b| a.rect().top.total_cmp(&b.rect().top));
            ordered.extend(if is_divided { order(column, depth + 1) } else { column });
        }
    }
    ordered
}

impl Placed for Rect {
    fn rect(&self) -> Rect {
        *self
    }

    fn flows(&self) -> bool {
        true
    }
}

/// Cuts wherever a gap along one axis passes between all the items.
fn split<T: Placed>(mut items: Vec<T>, axis: fn(Rect) -> Range<f32>, gap: f32) -> Vec<Vec<T>> {
    items.sort_by(|a, b| axis(a.rect()).start.total_cmp(&axis(b.rect()).start));
    let (mut groups, mut end) = (Vec::<Vec<T>>::new(), f32::MIN);
    for item in items {
        let span = axis(item.rect());
        match groups.last_mut() {
            Some(group) if span.start - end < gap => group.push(item),
            _ => groups.push(vec![item]),
        }
        end = end.max(span.end);
    }
    groups
}
