//! Cuts a picture into tiles and patches, as transformers' Idefics3 processor does.

use burn::tensor::TensorData;
use serde::Deserialize;
use vlm_api::Image;

use crate::checkpoint::{Checkpoint, read_json};
use crate::resize::Pixels;
use crate::{Detail, LoadError};

/// The processor's own limit on the longest edge.
const MAX_EDGE: usize = 4096;

#[derive(Deserialize)]
struct ProcessorConfig {
    size: Edge,
    max_image_size: Edge,
    image_mean: [f32; 3],
    image_std: [f32; 3],
    do_image_splitting: bool,
}

#[derive(Deserialize)]
struct Edge {
    longest_edge: usize,
}

pub(super) struct Tiler {
    config: ProcessorConfig,
    tile: usize,
    patch: usize,
    detail: Detail,
}

impl Tiler {
    pub(super) fn load(
        checkpoint: &Checkpoint,
        tile: usize,
        patch: usize,
        detail: Detail,
    ) -> Result<Self, LoadError> {
        /// Since version 5, transformers saves the settings inside the processor's file.
        #[derive(Deserialize)]
        struct Nested {
            image_processor: ProcessorConfig,
        }
        let path = checkpoint.file(&["preprocessor_config.json", "processor_config.json"])?;
        let config: ProcessorConfig = if path.ends_with("processor_config.json") {
            read_json::<Nested>(&path)?.image_processor
        } else {
            read_json(&path)?
        };
        if config.max_image_size.longest_edge != tile
            || !(1..=MAX_EDGE).contains(&config.size.longest_edge)
        {
            return Err(LoadError::bad_file(
                &path,
                format!("max_image_size must be the model's {tile}, and size from 1 to {MAX_EDGE}"),
            ));
        }
        Ok(Self { config, tile, patch, detail })
    }

    /// The columns and rows of tiles that come before the overview, if there are any.
    pub(super) fn grid(&self, image: &Image) -> Option<(usize, usize)> {
        let (width, height) = self.canvas(self.scaled(image));
        Some((width / self.tile, height / self.tile)).filter(|&grid| grid != (1, 1))
    }

    /// The patches of each tile, row by row, and last those of the overview.
    pub(super) fn tiles(&self, image: &Image) -> impl Iterator<Item = TensorData> {
        let scaled = self.scaled(image);
        let canvas = Pixels::from(image).resize(scaled).resize(self.canvas(scaled));
        let overview =
            Pixels { rgb: canvas.rgb.as_ref().into(), ..canvas }.resize((self.tile, self.tile));
        let overview = self.patches(&overview, 0, 0);
        let (columns, rows) = self.grid(image).unwrap_or_default();
        let tiles = (0..rows * columns).map(move |index| {
            self.patches(&canvas, index % columns * self.tile, index / columns * self.tile)
        });
        tiles.chain([overview])
    }

    fn longest_edge(&self, image: &Image) -> usize {
        let own = image.width().max(image.height()) as usize;
        let (low, medium, high) = (self.tile, 2 * self.tile, self.config.size.longest_edge);
        match self.detail {
            Detail::Low => low,
            Detail::Medium => medium,
            Detail::High => high,
            Detail::Auto => {
                [low, medium].into_iter().find(|edge| 3 * edge >= 2 * own).unwrap_or(high)
            }
        }
    }

    /// The size after the first resize, which may enlarge.
    fn scaled(&self, image: &Image) -> (usize, usize) {
        let size = (image.width() as usize, image.height() as usize);
        let (width, height) = with_longest_edge(size, self.longest_edge(image), 2);
        (width.max(1), height.max(1))
    }

    /// The size after the second resize, which stretches to whole tiles.
    fn canvas(&self, scaled: (usize, usize)) -> (usize, usize) {
        if !self.config.do_image_splitting {
            return (self.tile, self.tile);
        }
        let (width, height) = with_longest_edge(
            scaled,
            scaled.0.max(scaled.1).next_multiple_of(self.tile),
            self.tile,
        );
        (width.max(self.tile), height.max(self.tile))
    }

    /// The normalised patches of the tile at this corner, each ordered by channel, row and column.
    fn patches(&self, pixels: &Pixels, left: usize, top: usize) -> TensorData {
        let (side, patch) = (self.tile / self.patch, self.patch);
        let (rgb, _) = pixels.rgb.as_chunks::<3>();
        let levels: [[f32; 256]; 3] = std::array::from_fn(|channel| {
            let (mean, deviation) =
                (self.config.image_mean[channel], self.config.image_std[channel]);
            std::array::from_fn(|byte| (byte as f32 / 255.0 - mean) / deviation)
        });
        let mut values = Vec::with_capacity(3 * self.tile * self.tile);
        for index in 0..side * side {
            let (x, y) = (left + index % side * patch, top + index / side * patch);
            for (channel, levels) in levels.iter().enumerate() {
                for row in y..y + patch {
                    values.extend(
                        rgb[row * pixels.width + x..][..patch]
                            .iter()
                            .map(|pixel| levels[usize::from(pixel[channel])]),
                    );
                }
            }
        }
        TensorData::new(values, [side * side, 3 * patch * patch])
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
