//! From a picture to the patches that an encoder reads.

mod interpolate;
mod resize;

use std::borrow::Cow;
use std::ops::Range;

use burn::tensor::TensorData;
use serde::Deserialize;
use vlm_api::Image;

pub(crate) use interpolate::{cubic_taps, resample_grid};
pub(crate) use resize::{Filter, Resampler};

/// Width and height.
pub(crate) type Size = (usize, usize);

pub(crate) fn size_of(image: &Image) -> Size {
    (image.width() as usize, image.height() as usize)
}

/// Rows of RGB bytes.
pub(crate) struct Pixels<'a> {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) rgb: Cow<'a, [u8]>,
}

impl<'a> From<&'a Image> for Pixels<'a> {
    fn from(image: &'a Image) -> Self {
        let (width, height) = size_of(image);
        Self { width, height, rgb: Cow::Borrowed(image.rgb()) }
    }
}

impl Pixels<'_> {
    pub(crate) fn borrowed(&self) -> Pixels<'_> {
        Pixels { rgb: Cow::Borrowed(&self.rgb), ..*self }
    }

    /// On a canvas of one colour, with its corner at `left` and `top`.
    pub(crate) fn on_canvas(
        &self,
        (width, height): Size,
        (left, top): Size,
        colour: [u8; 3],
    ) -> Pixels<'static> {
        let mut rgb = colour.repeat(width * height);
        for (out, row) in rgb.chunks_mut(3 * width).skip(top).zip(self.rgb.chunks(3 * self.width)) {
            out[3 * left..][..row.len()].copy_from_slice(row);
        }
        Pixels { width, height, rgb: rgb.into() }
    }

    pub(crate) fn centred_on(&self, (width, height): Size, colour: [u8; 3]) -> Pixels<'static> {
        self.on_canvas(
            (width, height),
            ((width - self.width) / 2, (height - self.height) / 2),
            colour,
        )
    }

    pub(crate) fn row(&self, y: usize, columns: Range<usize>) -> &[[u8; 3]] {
        &self.rgb.as_chunks().0[y * self.width..][columns]
    }

    /// The corners of its tiles, row by row.
    pub(crate) fn corners(&self, tile: usize) -> impl Iterator<Item = Size> + use<> {
        let columns = self.width / tile;
        (0..columns * (self.height / tile))
            .map(move |index| (index % columns * tile, index / columns * tile))
    }
}

/// A processor's mean and deviation of each channel.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Statistics {
    pub(crate) image_mean: [f32; 3],
    pub(crate) image_std: [f32; 3],
}

impl Statistics {
    pub(crate) const HALVES: Self = Self { image_mean: [0.5; 3], image_std: [0.5; 3] };

    /// The normalised value of each byte in each channel.
    pub(crate) fn levels(&self) -> [[f32; 256]; 3] {
        std::array::from_fn(|channel| {
            std::array::from_fn(|byte| {
                (byte as f32 / 255.0 - self.image_mean[channel]) / self.image_std[channel]
            })
        })
    }

    /// A row for the patch at each corner, ordered by channel, frame, row and column.
    pub(crate) fn patches(
        &self,
        frames: &[&Pixels],
        corners: impl Iterator<Item = Size>,
        patch: usize,
    ) -> TensorData {
        let (levels, length) = (self.levels(), 3 * frames.len() * patch * patch);
        let mut values = Vec::with_capacity(corners.size_hint().0 * length);
        for (x, y) in corners {
            for (channel, levels) in levels.iter().enumerate() {
                for row in frames
                    .iter()
                    .flat_map(|frame| (y..y + patch).map(|y| frame.row(y, x..x + patch)))
                {
                    values.extend(row.iter().map(|pixel| levels[usize::from(pixel[channel])]));
                }
            }
        }
        let count = values.len() / length;
        TensorData::new(values, [count, length])
    }

    /// The patches of the tile at this corner, row by row. What is left over at its edges is dropped.
    pub(crate) fn tile(
        &self,
        pixels: &Pixels,
        (left, top): Size,
        tile: usize,
        patch: usize,
    ) -> TensorData {
        let side = tile / patch;
        let corners =
            (0..side * side).map(|index| (left + index % side * patch, top + index / side * patch));
        self.patches(&[pixels], corners, patch)
    }
}

/// Of the grids of up to `most` tiles, the columns and rows that are nearest to a picture's shape.
/// Of equally near ones, the largest that the picture would half fill.
pub(crate) fn nearest_grid((width, height): Size, tile: usize, most: usize) -> Size {
    let mut grids: Vec<Size> = (1..=most)
        .flat_map(|columns| (1..=most / columns).map(move |rows| (columns, rows)))
        .collect();
    grids.sort_by_key(|(columns, rows)| columns * rows);
    let distance =
        |(columns, rows): Size| (width as f64 / height as f64 - columns as f64 / rows as f64).abs();
    grids.into_iter().fold((1, 1), |best, grid| {
        let is_filled = 2 * width * height > tile * tile * grid.0 * grid.1;
        if distance(grid) < distance(best) || (distance(grid) == distance(best) && is_filled) {
            grid
        } else {
            best
        }
    })
}
