//! From a picture to the patches that an encoder reads.

mod interpolate;

use burn::tensor::TensorData;
use serde::Deserialize;

pub(crate) use inner_loops::{Filter, Pixels, Resampler, Size, size_of};
pub(crate) use interpolate::{cubic_taps, resample_grid};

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
        let length = 3 * frames.len() * patch * patch;
        let values = Pixels::patches(frames, &Vec::from_iter(corners), patch, &self.levels());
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
