//! Cuts a picture into tiles and patches, as transformers' Idefics3 processor does.

use burn::tensor::TensorData;
use serde::Deserialize;
use serde_json::json;
use vlm_api::Image;

use crate::checkpoint::{Checkpoint, resample};
use crate::nn::SiglipConfig;
use crate::pixels::{Filter, Pixels, Resampler, Size, Statistics, size_of};
use crate::{Detail, LoadError};

/// The processor's own limit on the longest edge.
pub(super) const MAX_EDGE: usize = 4096;
const FOR_PICTURES: Resampler = Resampler::Pillow(Filter::Lanczos);
const FOR_FRAMES: Resampler = Resampler::Torchvision(Filter::Lanczos);

#[derive(Deserialize)]
struct Settings {
    size: Edge,
    max_image_size: Edge,
    do_image_splitting: bool,
    #[serde(flatten)]
    statistics: Statistics,
}

#[derive(Deserialize)]
pub(super) struct Edge {
    pub(super) longest_edge: usize,
}

pub(super) struct Tiler {
    settings: Settings,
    tile: usize,
    patch: usize,
    detail: Detail,
}

impl Tiler {
    pub(super) fn load(
        checkpoint: &Checkpoint,
        tower: &SiglipConfig,
        detail: Detail,
    ) -> Result<Self, LoadError> {
        let (settings, tile): (Settings, _) = (
            checkpoint.picture_settings(
                json!({"do_image_splitting": true}),
                &json!({"resample": resample::LANCZOS}),
            )?,
            tower.tile(),
        );
        if settings.max_image_size.longest_edge != tile
            || !(1..=MAX_EDGE).contains(&settings.size.longest_edge)
        {
            let reason =
                format!("max_image_size must be the model's {tile}, and size from 1 to {MAX_EDGE}");
            return Err(checkpoint.refuse("preprocessor_config.json", &reason));
        }
        Ok(Self { settings, tile, patch: tower.patch(), detail })
    }

    /// The columns and rows of tiles that come before the overview, if there are any.
    pub(super) fn grid(&self, image: &Image) -> Option<Size> {
        let (width, height) = self.canvas(self.scaled(image));
        Some((width / self.tile, height / self.tile)).filter(|&grid| grid != (1, 1))
    }

    /// The patches of each tile, row by row, and last those of the overview.
    pub(super) fn tiles(&self, image: &Image) -> impl Iterator<Item = TensorData> {
        let scaled = self.scaled(image);
        let canvas = Pixels::from(image)
            .resize(scaled, FOR_PICTURES)
            .resize(self.canvas(scaled), FOR_PICTURES);
        let overview =
            self.patches(&canvas.borrowed().resize((self.tile, self.tile), FOR_PICTURES), (0, 0));
        let corners = self.grid(image).map(|_| canvas.corners(self.tile));
        corners
            .into_iter()
            .flatten()
            .map(move |corner| self.patches(&canvas, corner))
            .chain([overview])
    }

    /// A frame as one tile, after scaling it to a longest edge.
    pub(super) fn frame(&self, image: &Image, edge: Option<usize>) -> TensorData {
        let (width, height) = with_longest_edge(size_of(image), edge.unwrap_or(self.tile), 2);
        let scaled = Pixels::from(image).resize((width.max(1), height.max(1)), FOR_FRAMES);
        self.patches(&scaled.resize((self.tile, self.tile), FOR_FRAMES), (0, 0))
    }

    /// The size after the first resize, which may enlarge.
    fn scaled(&self, image: &Image) -> Size {
        let edges = [self.tile, 2 * self.tile, self.settings.size.longest_edge];
        let (width, height) = with_longest_edge(
            size_of(image),
            self.detail.choose(size_of(image), self.tile, edges),
            2,
        );
        (width.max(1), height.max(1))
    }

    /// The size after the second resize, which stretches to whole tiles.
    fn canvas(&self, scaled: Size) -> Size {
        if !self.settings.do_image_splitting {
            return (self.tile, self.tile);
        }
        let edge = scaled.0.max(scaled.1).next_multiple_of(self.tile);
        let (width, height) = with_longest_edge(scaled, edge, self.tile);
        (width.max(self.tile), height.max(self.tile))
    }

    fn patches(&self, pixels: &Pixels, corner: Size) -> TensorData {
        self.settings.statistics.tile(pixels, corner, self.tile, self.patch)
    }
}

/// Keeps the aspect, truncating the shorter edge and then rounding it up to a multiple.
fn with_longest_edge(
    (width, height): (usize, usize),
    edge: usize,
    multiple: usize,
) -> (usize, usize) {
    let aspect = width as f64 / height as f64;
    if width >= height {
        (edge, ((edge as f64 / aspect) as usize).next_multiple_of(multiple))
    } else {
        (((edge as f64 * aspect) as usize).next_multiple_of(multiple), edge)
    }
}
