//! Draws where in a picture a question anchors.

use vlm_api::Image;

use crate::processor::Overview;

/// The picture, bright where its overview's features have the greatest weights and dark where they have the least.
pub(crate) fn draw(image: &Image, overview: &Overview, weights: &[f32]) -> Image {
    const DARKEST: f32 = 0.15;
    let (columns, rows) = overview.size;
    let weight = |column: usize, row: usize| {
        weights[overview.first + row.min(rows - 1) * overview.stride + column.min(columns - 1)]
    };
    let all = || (0..rows).flat_map(|row| (0..columns).map(move |column| weight(column, row)));
    let (least, most) =
        (all().fold(f32::INFINITY, f32::min), all().fold(f32::NEG_INFINITY, f32::max));

    let (width, height) = (image.width() as usize, image.height() as usize);
    // A pixel's place among the cells' centres.
    let place = |pixel: usize, side: usize, cells: usize| {
        let whole = if overview.is_padded { width.max(height) } else { side };
        let at = (((whole - side) / 2 + pixel) as f32 + 0.5) / whole as f32 * cells as f32 - 0.5;
        (at.max(0.0) as usize, at.max(0.0).fract())
    };
    let mut pixels = image.rgb().to_vec();
    for (index, pixel) in pixels.chunks_exact_mut(3).enumerate() {
        let ((column, across), (row, down)) =
            (place(index % width, width, columns), place(index / width, height, rows));
        let along = |row| weight(column, row) * (1.0 - across) + weight(column + 1, row) * across;
        let mixed = along(row) * (1.0 - down) + along(row + 1) * down;
        let share = if most > least { (mixed - least) / (most - least) } else { 1.0 };
        pixel.iter_mut().for_each(|level| {
            *level = (f32::from(*level) * (DARKEST + (1.0 - DARKEST) * share)).round() as u8
        });
    }
    Image::from_rgb(image.width(), image.height(), pixels).expect("the size is an Image's")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heaviest_cell_keeps_its_light() {
        let grey = Image::from_rgb(2, 2, vec![200; 12]).unwrap();
        let overview = Overview { first: 1, size: (2, 2), stride: 3, is_padded: false };
        let drawn = draw(&grey, &overview, &[9.0, -1.0, 3.0, 9.0, 1.0, -1.0]);
        assert_eq!(drawn.rgb().iter().step_by(3).collect::<Vec<_>>(), [&30, &200, &115, &30]);
    }
}
