//! Phi-4-multimodal without audio, as published and as converted for transformers: masked SigLIP
//! over padded crops, average pooling, and a decoder with its vision adapter merged in.

use burn::tensor::{Int, Tensor, TensorData, s};
use serde::Deserialize;
use serde_json::json;
use tensor_backend::{Activation, Kernels, Rows};
use vlm_api::{Image, Video};

use super::{DEFAULT_FRAMES, Loaded, Parts, require};
use crate::checkpoint::{Checkpoint, Weights};
use crate::model::{DecoderConfig, ProjectorSpec, Vision};
use crate::nn::{Loader, Lora, Pause, Siglip, SiglipConfig, shuffle, stitch, with_row_ends};
use crate::pixels::{
    Filter, Pixels, Resampler, Size, Statistics, cubic_taps, nearest_grid, size_of,
};
use crate::processor::{Clip, Conventions, ImageProcessor, Markup, Overview};
use crate::{Detail, LoadError};

/// Keeps attention off the padding.
const MASKED: f32 = -1e9;

#[derive(Deserialize)]
struct Config {
    model_type: String,
    #[serde(flatten)]
    decoder: DecoderConfig,
    vision_config: VisionConfig,
    vision_lora: Option<LoraConfig>,
}

#[derive(Deserialize)]
struct VisionConfig {
    #[serde(flatten)]
    tower: SiglipConfig,
    feature_layer: i32,
    image_token_id: u32,
}

#[derive(Clone, Copy, Deserialize)]
struct LoraConfig {
    r: usize,
    lora_alpha: f32,
}

#[derive(Deserialize)]
struct Settings {
    dynamic_hd: u8,
}

pub(super) fn load<K: Kernels>(checkpoint: &Checkpoint, kernels: K, detail: Detail) -> Loaded<K> {
    let mut defaults = DecoderConfig::defaults(131_072);
    defaults["vision_config"] = SiglipConfig::defaults(27, 4304, 448);
    defaults["vision_config"]["feature_layer"] = (-2).into();
    defaults["vision_config"]["image_token_id"] = 200_010.into();
    let mut config: Config = checkpoint.config(defaults)?;
    let VisionConfig { tower, feature_layer, image_token_id } = &mut config.vision_config;
    tower.cut_at(*feature_layer).map_err(|reason| checkpoint.refuse("config.json", &reason))?;
    let is_poolable = tower.side() > 0 && tower.tile().is_multiple_of(2 * tower.patch());
    require(checkpoint, is_poolable, "a crop must have an even number of whole patches a side")?;

    let Statistics { image_mean, image_std } = Statistics::HALVES;
    let fixed = json!({"image_mean": image_mean, "image_std": image_std});
    let settings: Settings = checkpoint.picture_settings(json!({"dynamic_hd": 36}), &fixed)?;
    let is_published = config.model_type == "phi4mm";
    let conventions = Conventions {
        placeholders: [*image_token_id; 2],
        markers: [(!is_published).then_some("<|image|>"), None],
        system_message: None,
        end_token: None,
    };
    Parts { checkpoint, decoder: &config.decoder, conventions }.assemble_adapted(
        kernels,
        |weights| vision_adapter(checkpoint, weights, config.vision_lora).map(Some),
        |root| {
            Tower::load(
                root,
                &config,
                is_published,
                usize::from(settings.dynamic_hd).max(1),
                detail,
            )
        },
    )
}

/// The published checkpoint holds the adapter among its weights, and the converted one in a folder.
fn vision_adapter(
    checkpoint: &Checkpoint,
    weights: &Weights,
    inside: Option<LoraConfig>,
) -> Result<Lora, LoadError> {
    const LAYER: &str = "model.layers.0.self_attn.qkv_proj";
    let (weights, names, LoraConfig { r, lora_alpha }) = match inside {
        Some(config) => (weights.clone(), ["lora_A.vision.weight", "lora_B.vision.weight"], config),
        None => {
            let config = checkpoint.json("vision-lora/adapter_config.json")?;
            let weights =
                Weights::from_file(&checkpoint.file(&["vision-lora/adapter_model.safetensors"])?)?;
            let wrapped = weights.at("base_model.model");
            let is_wrapped = wrapped.at(LAYER).contains("lora_A.weight");
            (if is_wrapped { wrapped } else { weights }, ["lora_A.weight", "lora_B.weight"], config)
        }
    };
    if !weights.at(LAYER).contains(names[0]) {
        let reason = format!("it lacks the vision adapter's tensors, such as {LAYER}.{}", names[0]);
        return Err(LoadError::bad_file(weights.path(), reason));
    }
    Ok(Lora { weights, names, rank: r, alpha: lora_alpha })
}

struct Tower<K: Kernels> {
    config: SiglipConfig,
    most_crops: usize,
    detail: Detail,
    siglip: Siglip<K>,
    row_end: Rows<K>,
    before_overview: Rows<K>,
    projector: ProjectorSpec,
}

struct Cropping {
    grid: Size,
    /// The picture's size in the top left corner of the crops.
    fitted: Size,
    /// The columns and rows of patches that are not all padding.
    patches: Size,
}

impl<K: Kernels> Tower<K> {
    fn load(
        root: &Loader<K>,
        config: &Config,
        is_published: bool,
        most_crops: usize,
        detail: Detail,
    ) -> Result<Self, LoadError> {
        let [row_end, before_overview, up, down] = match is_published {
            true => ["sub_GN", "glb_GN", "img_projection.0", "img_projection.2"],
            false => [
                "sub_img_feature_extensor",
                "global_img_feature_extensor",
                "img_projection_up",
                "img_projection_down",
            ],
        };
        let (embed, tower) =
            (root.at("model.embed_tokens_extend.image_embed"), &config.vision_config.tower);
        Siglip::ignore_rest(&embed.at("img_processor"), tower);
        root.weights
            .ignore(|name| name.contains(".audio_embed.") || name.ends_with(".speech.weight"));
        let (width, text_width) = (tower.width(), config.decoder.hidden_size.get());
        Ok(Self {
            config: tower.clone(),
            most_crops,
            detail,
            siglip: Siglip::load(&embed.at("img_processor"), tower)?,
            row_end: embed.tensor(row_end, [1, 1, 1, width])?.reshape([1, width]),
            before_overview: embed.tensor(before_overview, [1, 1, width])?.reshape([1, width]),
            projector: ProjectorSpec::new(
                &embed,
                &[up, down],
                &[width, text_width, text_width],
                Activation::Gelu,
            ),
        })
    }

    fn most_crops(&self, image: &Image) -> usize {
        self.detail.choose(
            size_of(image),
            self.config.tile(),
            [1, self.most_crops.min(4), self.most_crops],
        )
    }

    fn cropping(&self, (width, height): Size, most: usize) -> Cropping {
        let (tile, patch) = (self.config.tile(), self.config.patch());
        let covering = (width.div_ceil(tile), height.div_ceil(tile));
        let grid = if covering.0 * covering.1 > most {
            nearest_grid((width, height), tile, most)
        } else {
            covering
        };
        let canvas = (grid.0 * tile, grid.1 * tile);
        let (across, down) = (canvas.0 as f64 / width as f64, canvas.1 as f64 / height as f64);
        let fitted = match across < down {
            true => (canvas.0, ((height as f64 * across) as usize).clamp(1, canvas.1)),
            false => (((width as f64 * down) as usize).clamp(1, canvas.0), canvas.1),
        };
        Cropping { grid, fitted, patches: (fitted.0.div_ceil(patch), fitted.1.div_ceil(patch)) }
    }

    fn feature_count(&self, size: Size, most: usize) -> usize {
        let ((columns, rows), side) = (self.cropping(size, most).patches, self.config.side() / 2);
        (columns.div_ceil(2) + 1) * rows.div_ceil(2) + 1 + (side + 1) * side
    }

    fn features(
        &self,
        kernels: &K,
        pause: Pause,
        image: &Image,
        Cropping { grid, fitted, patches }: Cropping,
    ) -> Rows<K> {
        let (tile, patch, side) = (self.config.tile(), self.config.patch(), self.config.side());
        let pixels = Pixels::from(image).resize(fitted, Resampler::Torchvision(Filter::Bilinear));
        let canvas = pixels.on_canvas((grid.0 * tile, grid.1 * tile), (0, 0), [u8::MAX; 3]);
        let shown = |(left, top): Size| {
            (
                patches.0.saturating_sub(left / patch).min(side),
                patches.1.saturating_sub(top / patch).min(side),
            )
        };
        let is_blank = |corner| shown(corner).0.min(shown(corner).1) == 0;
        let crops = (canvas.corners(tile).filter(|&corner| !is_blank(corner))).map(|corner| {
            self.embed(
                kernels,
                Statistics::HALVES.tile(&canvas, corner, tile, patch),
                shown(corner),
            )
        });
        let overview = self.embed(kernels, self.shrunk(&canvas), (side, side));
        let (cells, width) = (side * side / 4, self.config.width());
        let mut pooled = (self.siglip.encoder.forward_tiles(
            kernels,
            pause,
            std::iter::once(overview).chain(crops),
        ))
        .map(|state| shuffle(state, 2).reshape([cells, 4, width]).mean_dim(1).squeeze_dim(1));
        let overview = stitch(pooled.next().into_iter().collect(), (1, 1));
        let crops = canvas.corners(tile).filter_map(|corner| match is_blank(corner) {
            true => Some(Tensor::zeros([cells, width], &kernels.device())),
            false => pooled.next(),
        });
        let crops = stitch(crops.collect(), grid).slice(s![
            ..patches.1.div_ceil(2),
            ..patches.0.div_ceil(2),
            ..
        ]);
        let parts = vec![
            with_row_ends(crops, &self.row_end),
            self.before_overview.clone(),
            with_row_ends(overview, &self.row_end),
        ];
        Tensor::cat(parts, 0)
    }

    /// What the tower reads of a crop, of which the top left `columns` and `rows` of patches show the picture; and the
    /// bias that hides any others.
    fn embed(
        &self,
        kernels: &K,
        patches: TensorData,
        (columns, rows): Size,
    ) -> (Rows<K>, Option<Tensor<K::Backend, 3>>) {
        let (side, device) = (self.config.side(), kernels.device());
        // The patches that show are spread over all the learned positions.
        let spread =
            |at: usize, count: usize| (at as f32 * (count as f32).recip() * side as f32) as usize;
        let cells = (0..side * side).map(|cell| (cell % side, cell / side));
        let places: Vec<Option<usize>> = cells
            .map(|(x, y)| {
                (x < columns && y < rows).then(|| spread(y, rows) * side + spread(x, columns))
            })
            .collect();
        let indices: Vec<u32> = places.iter().map(|place| place.unwrap_or(0) as u32).collect();
        let positions = self
            .siglip
            .position_embedding
            .clone()
            .select(0, Tensor::<_, 1, Int>::from_data(&indices[..], &device));
        let bias = places.contains(&None).then(|| {
            let keys: Vec<f32> = places.iter().map(|place| place.map_or(MASKED, |_| 0.0)).collect();
            let heads = self.siglip.encoder.heads.query;
            Tensor::from_data(
                TensorData::new(keys.repeat(heads * keys.len()), [heads, keys.len(), keys.len()]),
                &device,
            )
        });
        (self.siglip.embed(kernels, patches, positions), bias)
    }

    /// The patches of the whole canvas as one crop. It is resized after normalising, and not antialiased.
    fn shrunk(&self, canvas: &Pixels) -> TensorData {
        let (tile, patch, side) = (self.config.tile(), self.config.patch(), self.config.side());
        let (across, down, levels) = (
            cubic_taps(canvas.width, tile),
            cubic_taps(canvas.height, tile),
            Statistics::HALVES.levels(),
        );
        let value = |index: usize| {
            let (cell, channel, pixel) =
                (index / (3 * patch * patch), index / (patch * patch) % 3, index % (patch * patch));
            let (x, y) = (cell % side * patch + pixel % patch, cell / side * patch + pixel / patch);
            let along = |row: &[[u8; 3]]| {
                across[x]
                    .iter()
                    .map(|&(x, weight)| weight * levels[channel][usize::from(row[x][channel])])
                    .sum::<f32>()
            };
            down[y]
                .iter()
                .map(|&(y, weight)| weight * along(canvas.row(y, 0..canvas.width)))
                .sum::<f32>()
        };
        TensorData::new((0..3 * tile * tile).map(value).collect(), [side * side, 3 * patch * patch])
    }
}

impl<K: Kernels> ImageProcessor for Tower<K> {
    fn sample(&self, video: &Video) -> Vec<usize> {
        video.evenly(DEFAULT_FRAMES)
    }

    fn picture_markup(&self, image: &Image, _alone: bool) -> Markup {
        Markup::default().features(self.feature_count(size_of(image), self.most_crops(image)))
    }

    fn overview(&self, image: &Image, _alone: bool) -> Overview {
        let (columns, rows) = self.cropping(size_of(image), self.most_crops(image)).patches;
        let size = (columns.div_ceil(2), rows.div_ceil(2));
        Overview { first: 0, size, stride: size.0 + 1, is_padded: false }
    }

    fn clip_markup(&self, clip: &Clip) -> Markup {
        Markup::default().features(clip.indices.len() * self.feature_count(clip.size(), 1))
    }
}

impl<K: Kernels> Vision<K> for Tower<K> {
    fn projector(&self) -> &ProjectorSpec {
        &self.projector
    }

    fn picture_features(&self, kernels: &K, pause: Pause, image: &Image, _alone: bool) -> Rows<K> {
        self.features(kernels, pause, image, self.cropping(size_of(image), self.most_crops(image)))
    }

    fn frame_features(&self, kernels: &K, pause: Pause, frames: &[Image], clip: &Clip) -> Rows<K> {
        self.features(kernels, pause, &frames[0], self.cropping(clip.size(), 1))
    }
}
