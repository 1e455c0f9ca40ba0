//! Where in a picture a question anchors.

use vlm_api::{BoundingBox, Image};

use crate::processor::Overview;

/// A fusion layer's attention to each cell of a picture, averaged over its heads and the prompt's words.
pub struct AnchorMap {
    image: Image,
    overview: Overview,
    /// For each of the prompt's features.
    weights: Vec<f32>,
}

impl AnchorMap {
    pub(crate) fn new(image: Image, overview: Overview, weights: Vec<f32>) -> Self {
        Self { image, overview, weights }
    }

    /// The picture, bright where the weights are greatest and dark where they are least.
    pub fn draw(&self) -> Image {
        const DARKEST: f32 = 0.15;
        let (columns, rows) = self.overview.size;
        let all =
            || (0..rows).flat_map(|row| (0..columns).map(move |column| self.weight(column, row)));
        let (least, most) =
            (all().fold(f32::INFINITY, f32::min), all().fold(f32::NEG_INFINITY, f32::max));

        let mut pixels = self.image.rgb().to_vec();
        for (pixel, (_, place)) in pixels.chunks_exact_mut(3).zip(self.pixels()) {
            // Between the cells' centres.
            let [(column, across), (row, down)] =
                place.map(|at| (at - 0.5).max(0.0)).map(|at| (at as usize, at.fract()));
            let along = |row| {
                self.weight(column, row) * (1.0 - across) + self.weight(column + 1, row) * across
            };
            let mixed = along(row) * (1.0 - down) + along(row + 1) * down;
            let share = if most > least { (mixed - least) / (most - least) } else { 1.0 };
            pixel.iter_mut().for_each(|level| {
                *level = (f32::from(*level) * (DARKEST + (1.0 - DARKEST) * share)).round() as u8
            });
        }
        Image::from_rgb(self.image.width(), self.image.height(), pixels)
            .expect("the size is an Image's")
    }

    /// The share of the picture's weight that lies in any of the boxes, and their share of its area.
    ///
    /// CAF's weights may be negative, and so may the first share.
    pub fn shares_within(&self, boxes: &[BoundingBox]) -> [f32; 2] {
        let (mut inside, mut whole) = ([0.0; 2], [0.0; 2]);
        for ([x, y], [column, row]) in self.pixels() {
            let weight = f64::from(self.weight(column as usize, row as usize));
            let holds =
                |one: &BoundingBox| (one.x0..one.x1).contains(&x) && (one.y0..one.y1).contains(&y);
            for [weights, area] in
                [&mut whole].into_iter().chain(boxes.iter().any(holds).then_some(&mut inside))
            {
                (*weights, *area) = (*weights + weight, *area + 1.0);
            }
        }
        [0, 1].map(|which| (inside[which] / whole[which]) as f32)
    }

    fn weight(&self, column: usize, row: usize) -> f32 {
        let Overview { first, size: (columns, rows), stride, .. } = self.overview;
        self.weights[first + row.min(rows - 1) * stride + column.min(columns - 1)]
    }

    /// Each pixel's centre, in pixels and in cells.
    fn pixels(&self) -> impl Iterator<Item = ([f32; 2], [f32; 2])> {
        let (width, height) = (self.image.width() as usize, self.image.height() as usize);
        let Overview { size: (columns, rows), is_padded, .. } = self.overview;
        let place = move |pixel: usize, side: usize, cells: usize| {
            let whole = if is_padded { width.max(height) } else { side };
            (((whole - side) / 2 + pixel) as f32 + 0.5) / whole as f32 * cells as f32
        };
        (0..width * height).map(move |index| {
            let (x, y) = (index % width, index / width);
            ([x as f32 + 0.5, y as f32 + 0.5], [place(x, width, columns), place(y, height, rows)])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(side: u32) -> AnchorMap {
        let grey = Image::from_rgb(side, side, vec![200; 3 * side.pow(2) as usize]).unwrap();
        let overview = Overview { first: 1, size: (2, 2), stride: 3, is_padded: false };
        AnchorMap::new(grey, overview, vec![9.0, -1.0, 3.0, 9.0, 1.0, -1.0])
    }

    #[test]
    fn the_heaviest_cell_keeps_its_light() {
        let drawn = map(2).draw();
        assert_eq!(drawn.rgb().iter().step_by(3).collect::<Vec<_>>(), [&30, &200, &115, &30]);
    }

    #[test]
    fn boxes_that_overlap_count_once() {
        // Half of the cell that holds 3, of a total of 2.
        let boxes = [[4.0, 0.0, 8.0, 2.0].into(), [6.0, 0.0, 8.0, 1.0].into()];
        assert_eq!(map(8).shares_within(&boxes), [0.75, 0.125]);
    }
}
