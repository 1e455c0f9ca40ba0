//! InternVL3 and 3.5, as its makers publish it and as converted for transformers: InternViT over tiles, a
//! pixel shuffle, and Qwen2 or Qwen3.

use std::num::NonZeroUsize;

use burn::tensor::{Tensor, TensorData};
use serde::Deserialize;
use serde_json::json;
use tensor_backend::{Activation, Kernels, Norm, Rows};
use vlm_api::{Image, Video};

use super::{DEFAULT_FRAMES, Loaded, Parts, require};
use crate::checkpoint::{Checkpoint, resample};
use crate::model::{DecoderConfig, ProjectorSpec, Vision};
use crate::nn::{BlockNames, Encoder, EncoderConfig, Loader, Pause, shuffle};
use crate::pixels::{Filter, Pixels, Resampler, Size, Statistics, nearest_grid, size_of};
use crate::processor::{Clip, Conventions, ImageProcessor, Markup, Overview};
use crate::{Detail, LoadError};

const PLACEHOLDER: &str = "<IMG_CONTEXT>";
const SHUFFLE: usize = 2;
const IMAGENET: Statistics =
    Statistics { image_mean: [0.485, 0.456, 0.406], image_std: [0.229, 0.224, 0.225] };

/// What differs between the two layouts.
pub(super) struct Layout {
    is_original: bool,
    tower: &'static [&'static str],
    class_token: &'static str,
    positions: &'static str,
    patch_embedding: &'static str,
    blocks: &'static str,
    block: BlockNames,
    projector: &'static [&'static str],
    /// The projector's norm and its two layers.
    projector_layers: [&'static str; 3],
}

pub(super) const ORIGINAL: Layout = Layout {
    is_original: true,
    tower: &["vision_model"],
    class_token: "embeddings.class_embedding",
    positions: "embeddings.position_embedding",
    patch_embedding: "embeddings.patch_embedding",
    blocks: "encoder.layers",
    block: BlockNames {
        query_key_value: &["attn.qkv"],
        query_key_norms: Some(["attn.q_norm", "attn.k_norm"]),
        attention_output: "attn.proj",
        up: &["mlp.fc1"],
        down: "mlp.fc2",
        norms: ["norm1", "norm2"],
        norm_first: true,
        scales: Some(["ls1", "ls2"]),
    },
    projector: &["mlp1"],
    projector_layers: ["0", "1", "3"],
};

pub(super) const CONVERTED: Layout = Layout {
    is_original: false,
    tower: &["vision_tower", "model.vision_tower"],
    class_token: "embeddings.cls_token",
    positions: "embeddings.position_embeddings",
    patch_embedding: "embeddings.patch_embeddings.projection",
    blocks: "encoder.layer",
    block: BlockNames {
        query_key_value: &["attention.q_proj", "attention.k_proj", "attention.v_proj"],
        query_key_norms: Some(["attention.q_norm", "attention.k_norm"]),
        attention_output: "attention.projection_layer",
        norms: ["layernorm_before", "layernorm_after"],
        scales: Some(["lambda_1", "lambda_2"]),
        ..ORIGINAL.block
    },
    projector: &["multi_modal_projector", "model.multi_modal_projector"],
    projector_layers: ["layer_norm", "linear_1", "linear_2"],
};

#[derive(Deserialize)]
struct Config {
    #[serde(alias = "llm_config")]
    text_config: DecoderConfig,
    vision_config: VisionConfig,
    downsample_ratio: f32,
    #[serde(alias = "select_layer")]
    vision_feature_layer: Option<i32>,
    ps_version: String,
    max_dynamic_patch: u8,
    dynamic_image_size: bool,
    use_thumbnail: bool,
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct VisionConfig {
    #[serde(flatten)]
    encoder: EncoderConfig,
    image_size: Side,
    patch_size: Side,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Side {
    One(NonZeroUsize),
    Both([NonZeroUsize; 2]),
}

impl Side {
    fn get(self) -> usize {
        let (Self::One(side) | Self::Both([side, _])) = self;
        side.get()
    }
}

#[derive(Deserialize)]
struct Settings {
    max_patches: u8,
    num_frames: u16,
    #[serde(flatten)]
    statistics: Statistics,
}

pub(super) fn load<K: Kernels>(
    checkpoint: &Checkpoint,
    kernels: K,
    detail: Detail,
    layout: &Layout,
) -> Loaded<K> {
    let mut config: Config = checkpoint.config(json!({
        if layout.is_original { "llm_config" } else { "text_config" }: DecoderConfig::defaults(32_768),
        "vision_config": {
            "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
            "hidden_act": "gelu", "layer_norm_eps": 1e-6, "image_size": 448, "patch_size": 14,
        },
        "downsample_ratio": 0.5, "ps_version": "v2", "max_dynamic_patch": 12, "tie_word_embeddings": !layout.is_original,
        "dynamic_image_size": true, "use_thumbnail": true,
    }))?;
    config.text_config.tie_word_embeddings |= config.tie_word_embeddings;
    let side = config.vision_config.image_size.get() / config.vision_config.patch_size.get();
    require(
        checkpoint,
        config.downsample_ratio == 0.5
            && config.ps_version == "v2"
            && side > 0
            && side.is_multiple_of(SHUFFLE),
        "only the pixel shuffle v2, by a half, is supported",
    )?;
    require(
        checkpoint,
        config.vision_feature_layer.unwrap_or(-1) == -1,
        "only the last vision layer's features are supported",
    )?;

    let tile = config.vision_config.image_size.get();
    checkpoint.require_config(&json!({
        "force_image_size": tile, "min_dynamic_patch": 1, "pad2square": false, "projector_hidden_act": "gelu",
        "template": "internvl2_5", "vision_feature_select_strategy": "default",
    }))?;

    let defaults = json!({"max_patches": config.max_dynamic_patch, "num_frames": DEFAULT_FRAMES});
    let fixed = json!({"resample": resample::BICUBIC, "min_patches": 1});
    let settings = |read: fn(&Checkpoint, _, &_) -> _| match layout.is_original {
        true => Ok(Settings {
            max_patches: if config.dynamic_image_size { config.max_dynamic_patch } else { 1 },
            num_frames: DEFAULT_FRAMES as u16,
            statistics: IMAGENET,
        }),
        false => read(checkpoint, defaults.clone(), &fixed),
    };
    let settings = [settings(Checkpoint::picture_settings)?, settings(Checkpoint::video_settings)?];
    let conventions = Conventions {
        placeholders: [checkpoint.added_token(PLACEHOLDER)?; 2],
        markers: if layout.is_original { [None; 2] } else { [Some(PLACEHOLDER), Some("<video>")] },
        system_message: layout.is_original.then_some(
            "你是书生·万象，英文名是InternVL，是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。",
        ),
        end_token: Some("<|im_end|>"),
    };
    Parts { checkpoint, decoder: &config.text_config, conventions }
        .assemble(kernels, |root| Tower::load(root, &config, layout, settings, detail))
}

struct Tower<K: Kernels> {
    pictures: Settings,
    frames: Settings,
    detail: Detail,
    /// Whether several tiles are followed by one of the whole picture.
    use_thumbnail: bool,
    tile: usize,
    patch: usize,
    /// What follows a medium, where the template does not write it.
    ending: &'static str,
    patch_embedding: K::Linear,
    class_token: Rows<K>,
    positions: Rows<K>,
    encoder: Encoder<K>,
    final_norm: Option<Norm<K::Backend>>,
    projector_norm: Norm<K::Backend>,
    projector: ProjectorSpec,
}

impl<K: Kernels> Tower<K> {
    fn load(
        root: &Loader<K>,
        config: &Config,
        layout: &Layout,
        [pictures, frames]: [Settings; 2],
        detail: Detail,
    ) -> Result<Self, LoadError> {
        let VisionConfig { encoder, image_size, patch_size } = &config.vision_config;
        let (width, tile, patch) = (encoder.hidden_size.get(), image_size.get(), patch_size.get());
        let (tower, projector) = (root.at_any(layout.tower), root.at_any(layout.projector));
        let (shuffled, text_width) =
            (width * SHUFFLE * SHUFFLE, config.text_config.hidden_size.get());
        tower.weights.ignore(|name| name == "embeddings.mask_token");
        let [norm, up, down] = layout.projector_layers;
        Ok(Self {
            pictures,
            frames,
            detail,
            // transformers' processor always adds it.
            use_thumbnail: config.use_thumbnail || !layout.is_original,
            tile,
            patch,
            ending: if layout.is_original { "\n" } else { "" },
            patch_embedding: tower
                .fused_linear(&[(layout.patch_embedding, width)], &[3, patch, patch])?,
            class_token: tower.tensor(layout.class_token, [1, 1, width])?.squeeze_dim(0),
            positions: tower
                .tensor(layout.positions, [1, 1 + (tile / patch).pow(2), width])?
                .squeeze_dim(0),
            encoder: Encoder::load(&tower.at(layout.blocks), encoder, &layout.block)?,
            final_norm: tower
                .has("layernorm")
                .then(|| tower.layer_norm("layernorm", width, encoder.layer_norm_eps))
                .transpose()?,
            projector_norm: projector.layer_norm(norm, shuffled, 1e-5)?,
            projector: ProjectorSpec::new(
                &projector,
                &[up, down],
                &[shuffled, text_width, text_width],
                Activation::Gelu,
            ),
        })
    }

    fn grid(&self, image: &Image) -> Size {
        let most = usize::from(self.pictures.max_patches).max(1);
        nearest_grid(
            size_of(image),
            self.tile,
            self.detail.choose(size_of(image), self.tile, [1, most.min(4), most]),
        )
    }

    fn has_thumbnail(&self, grid: Size) -> bool {
        self.use_thumbnail && grid != (1, 1)
    }

    fn with_tiles(&self, markup: Markup, tiles: usize) -> Markup {
        markup
            .text("<img>")
            .features(tiles * (self.tile / self.patch / SHUFFLE).pow(2))
            .text("</img>")
    }

    fn encode(
        &self,
        kernels: &K,
        pause: Pause,
        tiles: impl Iterator<Item = TensorData>,
    ) -> Rows<K> {
        let embed = |patches| {
            let patches = kernels.linear(
                Tensor::from_data(patches, &kernels.device()),
                &self.patch_embedding,
                None,
            );
            (Tensor::cat(vec![self.class_token.clone(), patches], 0) + self.positions.clone(), None)
        };
        let finish = |state: Rows<K>| {
            let mut state = state.slice(1..);
            if let Some(norm) = &self.final_norm {
                state = kernels.norm(state, norm);
            }
            kernels.norm(shuffle(state, SHUFFLE), &self.projector_norm)
        };
        Tensor::cat(
            self.encoder.forward_tiles(kernels, pause, tiles.map(embed)).map(finish).collect(),
            0,
        )
    }
}

impl<K: Kernels> ImageProcessor for Tower<K> {
    fn sample(&self, video: &Video) -> Vec<usize> {
        video.evenly(usize::from(self.frames.num_frames).max(1))
    }

    fn picture_markup(&self, image: &Image, _alone: bool) -> Markup {
        let (columns, rows) = self.grid(image);
        self.with_tiles(
            Markup::default(),
            columns * rows + usize::from(self.has_thumbnail((columns, rows))),
        )
        .text(self.ending)
    }

    fn overview(&self, image: &Image, _alone: bool) -> Overview {
        let (columns, rows) = self.grid(image);
        Overview::of_tile(
            if self.has_thumbnail((columns, rows)) { columns * rows } else { 0 },
            self.tile / self.patch / SHUFFLE,
        )
    }

    fn clip_markup(&self, clip: &Clip) -> Markup {
        let frame = |markup: Markup, number: usize| {
            self.with_tiles(
                markup.text(if number > 1 { "\n" } else { "" }).text(format!("Frame{number}: ")),
                1,
            )
        };
        (1..=clip.indices.len()).fold(Markup::default(), frame).text(self.ending)
    }
}

impl<K: Kernels> Vision<K> for Tower<K> {
    fn projector(&self) -> &ProjectorSpec {
        &self.projector
    }

    fn picture_features(&self, kernels: &K, pause: Pause, image: &Image, _alone: bool) -> Rows<K> {
        let grid = self.grid(image);
        let tiles_of = |(columns, rows): (usize, usize)| {
            let canvas = Pixels::from(image).resize(
                (columns * self.tile, rows * self.tile),
                Resampler::Pillow(Filter::Bicubic),
            );
            let tile =
                |corner| self.pictures.statistics.tile(&canvas, corner, self.tile, self.patch);
            canvas.corners(self.tile).map(tile).collect::<Vec<_>>()
        };
        let grids = std::iter::once(grid).chain(self.has_thumbnail(grid).then_some((1, 1)));
        self.encode(kernels, pause, grids.flat_map(tiles_of))
    }

    fn frame_features(&self, kernels: &K, pause: Pause, frames: &[Image], _: &Clip) -> Rows<K> {
        let pixels = Pixels::from(&frames[0])
            .resize((self.tile, self.tile), Resampler::Torchvision(Filter::Bicubic));
        self.encode(
            kernels,
            pause,
            std::iter::once(self.frames.statistics.tile(&pixels, (0, 0), self.tile, self.patch)),
        )
    }
}
