//! LLaVA-OneVision: SigLIP over an overview and tiles, whose features are stitched into rows, and Qwen2.

use burn::tensor::Tensor;
use serde::Deserialize;
use serde_json::json;
use tensor_backend::{Kernels, Rows};
use vlm_api::{Image, Video};

use super::{Loaded, Parts, require};
use crate::checkpoint::{Checkpoint, resample};
use crate::model::{DecoderConfig, ProjectorSpec, Vision};
use crate::nn::{ActivationName, Arrangement, Loader, Pause, Siglip, SiglipConfig, Tiling};
use crate::pixels::{Filter, Pixels, Resampler, Size, Statistics, size_of};
use crate::processor::{Clip, Conventions, ImageProcessor, Markup, Overview, starts_of_parts};
use crate::{Detail, LoadError};

const FOR_PICTURES: Resampler = Resampler::Pillow(Filter::Bicubic);
/// The most tiles along a side that a checkpoint may ask for.
const MAX_TILES: usize = 32;

#[derive(Deserialize)]
struct Config {
    text_config: DecoderConfig,
    vision_config: SiglipConfig,
    image_token_index: u32,
    video_token_index: u32,
    /// Heights and widths.
    image_grid_pinpoints: Vec<[usize; 2]>,
    projector_hidden_act: ActivationName,
    vision_aspect_ratio: String,
    vision_feature_layer: i32,
    vision_feature_select_strategy: String,
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct Settings {
    num_frames: u16,
    #[serde(flatten)]
    statistics: Statistics,
}

pub(super) fn load<K: Kernels>(checkpoint: &Checkpoint, kernels: K, detail: Detail) -> Loaded<K> {
    let pinpoints: Vec<_> =
        (1..=6).flat_map(|rows| (1..=6).map(move |columns| [384 * rows, 384 * columns])).collect();
    let mut config: Config = checkpoint.config(json!({
        "text_config": DecoderConfig::defaults(32_768),
        "vision_config": SiglipConfig::defaults(12, 3072, 224),
        "image_token_index": 151_646, "video_token_index": 151_647, "image_grid_pinpoints": pinpoints,
        "projector_hidden_act": "gelu", "vision_aspect_ratio": "anyres_max_9", "vision_feature_layer": -1,
        "vision_feature_select_strategy": "full", "tie_word_embeddings": false,
    }))?;
    config.text_config.tie_word_embeddings |= config.tie_word_embeddings;
    config
        .vision_config
        .cut_at(config.vision_feature_layer)
        .map_err(|reason| checkpoint.refuse("config.json", &reason))?;
    require(
        checkpoint,
        config.vision_feature_select_strategy == "full",
        "only the feature strategy `full` is supported",
    )?;
    let (tile, sides) = (config.vision_config.tile(), config.image_grid_pinpoints.as_flattened());
    let is_tiled =
        |side: &usize| side.is_multiple_of(tile) && (1..=MAX_TILES).contains(&(side / tile));
    require(
        checkpoint,
        config.vision_config.side() > 0 && sides.iter().all(is_tiled),
        "image_grid_pinpoints must be whole tiles",
    )?;
    let most_tiles =
        config.vision_aspect_ratio.strip_prefix("anyres_max_").and_then(|count| count.parse().ok());
    let most_tiles = most_tiles.filter(|&count| count > 0).ok_or_else(|| {
        checkpoint.refuse("config.json", "vision_aspect_ratio must be anyres_max_N")
    })?;

    let defaults = json!({"num_frames": 32});
    let fixed = json!({"resample": resample::BICUBIC, "size": {"height": tile, "width": tile}});
    let settings = [
        checkpoint.picture_settings(defaults.clone(), &fixed)?,
        checkpoint.video_settings(defaults, &fixed)?,
    ];
    let conventions = Conventions {
        placeholders: [config.image_token_index, config.video_token_index],
        markers: [Some("<image>"), Some("<video>")],
        system_message: None,
        end_token: None,
    };
    Parts { checkpoint, decoder: &config.text_config, conventions }
        .assemble(kernels, |root| Tower::load(root, &config, settings, most_tiles, detail))
}

struct Tower<K: Kernels> {
    config: SiglipConfig,
    pictures: Settings,
    frames: Settings,
    /// The columns and rows of tiles to choose from.
    grids: Vec<Size>,
    /// Stitched features are shrunk to those of about this many tiles.
    most_tiles: usize,
    detail: Detail,
    siglip: Siglip<K>,
    projector: ProjectorSpec,
    newline: Rows<K>,
}

impl<K: Kernels> Tower<K> {
    fn load(
        root: &Loader<K>,
        config: &Config,
        [pictures, frames]: [Settings; 2],
        most_tiles: usize,
        detail: Detail,
    ) -> Result<Self, LoadError> {
        let (vision, width) = (&config.vision_config, config.text_config.hidden_size.get());
        let tower = root.at_any(&[
            "vision_tower.vision_model",
            "model.vision_tower.vision_model",
            "vision_tower",
            "model.vision_tower",
        ]);
        Siglip::ignore_rest(&tower, vision);
        let projector = root.at_any(&["multi_modal_projector", "model.multi_modal_projector"]);
        let newline = if root.weights.contains("model.image_newline") {
            "model.image_newline"
        } else {
            "image_newline"
        };
        Ok(Self {
            config: vision.clone(),
            pictures,
            frames,
            grids: config
                .image_grid_pinpoints
                .iter()
                .map(|[height, width]| (width / vision.tile(), height / vision.tile()))
                .collect(),
            most_tiles,
            detail,
            siglip: Siglip::load(&tower, vision)?,
            projector: ProjectorSpec::new(
                &projector,
                &["linear_1", "linear_2"],
                &[vision.width(), width, width],
                config.projector_hidden_act.into(),
            ),
            newline: root.tensor(newline, [width])?.unsqueeze(),
        })
    }

    /// Takes the grid that keeps most of the picture's pixels, and then wastes least.
    fn tiling(&self, image: &Image, alone: bool) -> Option<Tiling> {
        let ((width, height), tile, side) =
            (size_of(image), self.config.tile(), self.config.side());
        let longest = self.detail.choose((width, height), tile, [0, 2, MAX_TILES]);
        let merit = |&(columns, rows): &Size| {
            let scale =
                ((columns * tile) as f64 / width as f64).min((rows * tile) as f64 / height as f64);
            let kept = ((width as f64 * scale) as usize * (height as f64 * scale) as usize)
                .min(width * height);
            (std::cmp::Reverse(kept), columns * rows)
        };
        let grid = self
            .grids
            .iter()
            .copied()
            .filter(|grid| alone && grid.0.max(grid.1) <= longest)
            .min_by_key(merit)?;

        let (columns, rows) = (grid.0 * side, grid.1 * side);
        let unused = |cells: usize, own: usize, scale: f64| {
            (cells - ((own as f64 * scale + 5e-8) as usize).clamp(1, cells)) / 2
        };
        let margin = match width as f64 / height as f64 > columns as f64 / rows as f64 {
            true => (0, unused(rows, height, columns as f64 / width as f64)),
            false => (unused(columns, width, rows as f64 / height as f64), 0),
        };
        let (columns, rows) = (columns - 2 * margin.0, rows - 2 * margin.1);
        let excess = ((columns * rows) as f64 / (self.most_tiles * side * side) as f64).sqrt();
        let shrunk = |cells: usize| {
            if excess > 1.1 { ((cells as f64).div_euclid(excess) as usize).max(1) } else { cells }
        };
        Some(Tiling { grid, margin, kept: (shrunk(columns), shrunk(rows)) })
    }

    /// The tiles of each canvas in turn.
    fn encode(
        &self,
        kernels: &K,
        pause: Pause,
        canvases: &[Pixels],
        statistics: &Statistics,
    ) -> Rows<K> {
        let (tile, patch) = (self.config.tile(), self.config.patch());
        let tiles = canvases.iter().flat_map(|canvas| {
            canvas.corners(tile).map(move |corner| statistics.tile(canvas, corner, tile, patch))
        });
        Tensor::cat(self.siglip.encode(kernels, pause, tiles).collect(), 0)
    }

    fn pooled_side(&self) -> usize {
        self.config.side().div_ceil(2)
    }
}

impl<K: Kernels> ImageProcessor for Tower<K> {
    fn sample(&self, video: &Video) -> Vec<usize> {
        starts_of_parts(video, usize::from(self.frames.num_frames).clamp(1, video.most_frames()))
    }

    fn picture_markup(&self, image: &Image, alone: bool) -> Markup {
        let rest = self
            .tiling(image, alone)
            .map_or(1, |Tiling { kept: (columns, rows), .. }| (columns + 1) * rows);
        Markup::default().features(self.config.side().pow(2) + rest)
    }

    fn picture_arrangement(&self, image: &Image, alone: bool) -> Arrangement {
        self.tiling(image, alone).map_or(Arrangement::Ended, Arrangement::Tiled)
    }

    fn overview(&self, image: &Image, alone: bool) -> Overview {
        Overview {
            is_padded: self.tiling(image, alone).is_none(),
            ..Overview::of_tile(0, self.config.side())
        }
    }

    fn clip_markup(&self, clip: &Clip) -> Markup {
        Markup::default().features(clip.indices.len() * self.pooled_side().pow(2) + 1)
    }

    fn frame_arrangement(&self, is_last: bool) -> Arrangement {
        Arrangement::Pooled { side: self.pooled_side(), is_ended: is_last }
    }
}

impl<K: Kernels> Vision<K> for Tower<K> {
    fn projector(&self) -> &ProjectorSpec {
        &self.projector
    }

    fn picture_features(&self, kernels: &K, pause: Pause, image: &Image, alone: bool) -> Rows<K> {
        let ((width, height), tile, statistics) =
            (size_of(image), self.config.tile(), &self.pictures.statistics);
        let Some(Tiling { grid, .. }) = self.tiling(image, alone) else {
            return self.encode(
                kernels,
                pause,
                &[squared(image, statistics).resize((tile, tile), FOR_PICTURES)],
                statistics,
            );
        };

        let canvas = (grid.0 * tile, grid.1 * tile);
        let (across, down) = (canvas.0 as f64 / width as f64, canvas.1 as f64 / height as f64);
        let fitted = match across < down {
            true => (canvas.0, ((height as f64 * across).ceil() as usize).min(canvas.1)),
            false => (((width as f64 * down).ceil() as usize).min(canvas.0), canvas.1),
        };
        let canvas = Pixels::from(image).resize(fitted, FOR_PICTURES).centred_on(canvas, [0; 3]);
        let overview = Pixels::from(image).resize((tile, tile), FOR_PICTURES);
        self.encode(kernels, pause, &[overview, canvas], statistics)
    }

    fn frame_features(&self, kernels: &K, pause: Pause, frames: &[Image], _: &Clip) -> Rows<K> {
        let tile = self.config.tile();
        let pixels =
            Pixels::from(&frames[0]).resize((tile, tile), Resampler::Torchvision(Filter::Bicubic));
        self.encode(kernels, pause, &[pixels], &self.frames.statistics)
    }

    fn row_end(&self) -> Option<Rows<K>> {
        Some(self.newline.clone())
    }
}

/// In the middle of a square of the mean colour. A very long picture is shrunk first, as its square
/// would take gigabytes.
fn squared(image: &Image, statistics: &Statistics) -> Pixels<'static> {
    const MAX_SIDE: usize = 8192;
    let (width, height) = size_of(image);
    let (longest, side) = (width.max(height), width.max(height).min(MAX_SIDE));
    let pixels = Pixels::from(image).resize(
        ((width * side).div_ceil(longest), (height * side).div_ceil(longest)),
        FOR_PICTURES,
    );
    pixels.centred_on((side, side), statistics.image_mean.map(|mean| (mean * 255.0) as u8))
}
