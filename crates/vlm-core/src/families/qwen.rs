//! Qwen2.5-VL: a windowed, rotary encoder over a picture at its own shape, and Qwen2 with positions
//! on three axes.

use std::num::NonZeroUsize;

use burn::tensor::{Int, Tensor, TensorData};
use serde::Deserialize;
use serde_json::{Value, json};
use tensor_backend::{Activation, Kernels, Norm, Rotation, Rows};
use vlm_api::{Image, Video};

use super::{Loaded, Parts, require};
use crate::checkpoint::Checkpoint;
use crate::generation::Conventions;
use crate::media::{Clip, Grid, Markup, starts_of_parts};
use crate::nn::{
    Attending, BlockNames, DecoderConfig, Encoder, EncoderConfig, Loader, ProjectorSpec,
};
use crate::pixels::{Filter, Pixels, Resampler, Size, Statistics, size_of};
use crate::sight::{Overview, Vision};
use crate::{Detail, LoadError};

const NAMES: BlockNames = BlockNames {
    query_key_value: &["attn.qkv"],
    query_key_norms: None,
    attention_output: "attn.proj",
    up: &["mlp.gate_proj", "mlp.up_proj"],
    down: "mlp.down_proj",
    norms: ["norm1", "norm2"],
    norm_first: true,
    scales: None,
};
const THETA: f32 = 10_000.0;
/// The most features at low, medium and automatic detail: of a picture, and of a pair of frames.
const PICTURE_FEATURES: [usize; 3] = [256, 1024, 4096];
const FRAME_FEATURES: [usize; 3] = [128, 384, 768];
/// Below high detail, the frames of a long clip are shrunk to keep it within this many features.
const CLIP_FEATURES: usize = 24_576;

#[derive(Deserialize)]
struct Config {
    vision_config: VisionConfig,
    image_token_id: u32,
    video_token_id: u32,
    tie_word_embeddings: bool,
}

#[derive(Clone, Deserialize)]
struct VisionConfig {
    #[serde(flatten)]
    encoder: EncoderConfig,
    patch_size: NonZeroUsize,
    spatial_merge_size: NonZeroUsize,
    temporal_patch_size: NonZeroUsize,
    tokens_per_second: f32,
    window_size: usize,
    fullatt_block_indexes: Vec<usize>,
}

#[derive(Deserialize)]
struct Settings {
    min_pixels: Option<u32>,
    max_pixels: Option<u32>,
    size: Bounds,
    fps: f64,
    min_frames: usize,
    max_frames: usize,
    #[serde(flatten)]
    statistics: Statistics,
}

/// Despite their names, both are areas.
#[derive(Deserialize)]
struct Bounds {
    shortest_edge: u32,
    longest_edge: u32,
}

pub(super) fn load<K: Kernels>(checkpoint: &Checkpoint, kernels: K, detail: Detail) -> Loaded<K> {
    #[derive(Deserialize)]
    struct Nested {
        text_config: DecoderConfig,
    }
    let config: Config = checkpoint.config(json!({
        "vision_config": {
            "depth": 32, "hidden_size": 3584, "intermediate_size": 3420, "num_heads": 16, "hidden_act": "silu",
            "layer_norm_eps": 1e-6, "patch_size": 14, "spatial_merge_size": 2, "temporal_patch_size": 2,
            "tokens_per_second": 4, "window_size": 112, "fullatt_block_indexes": [7, 15, 23, 31],
        },
        "image_token_id": 151_655, "video_token_id": 151_656, "tie_word_embeddings": false,
    }))?;
    // The published checkpoints keep the decoder's keys at the top.
    let defaults = DecoderConfig::defaults(32_768);
    let mut decoder = match checkpoint.json::<Value>("config.json")?["text_config"] {
        Value::Null => checkpoint.config(defaults)?,
        _ => checkpoint.config::<Nested>(json!({"text_config": defaults}))?.text_config,
    };
    decoder.tie_word_embeddings |= config.tie_word_embeddings;
    let vision = &config.vision_config;
    let head = vision.encoder.hidden_size.get() / vision.encoder.num_attention_heads;
    require(
        checkpoint,
        vision.window() > 0 && head.is_multiple_of(4),
        "a window must hold a feature, and a head's width divide by 4",
    )?;

    let defaults = |least: u32, most: u32| json!({"size": {"shortest_edge": least * 784, "longest_edge": most * 784}, "fps": 2, "min_frames": 4, "max_frames": 768});
    let settings = [
        checkpoint.picture_settings(defaults(4, 1280))?,
        checkpoint.video_settings(defaults(128, 768))?,
    ];
    let conventions = Conventions {
        placeholders: [config.image_token_id, config.video_token_id],
        markers: [Some("<|image_pad|>"), Some("<|video_pad|>")],
        system_message: None,
        end_token: None,
    };
    let text_width = decoder.hidden_size.get();
    Parts { checkpoint, decoder: &decoder, conventions }.assemble(kernels, |root| {
        Tower::load(&root.at_any(&["visual", "model.visual"]), vision, text_width, settings, detail)
    })
}

impl VisionConfig {
    /// The pixels along one feature's side.
    fn cell(&self) -> usize {
        self.patch_size.get() * self.spatial_merge_size.get()
    }

    /// The features along a window's side.
    fn window(&self) -> usize {
        self.window_size / self.cell()
    }
}

struct Tower<K: Kernels> {
    config: VisionConfig,
    pictures: Settings,
    frames: Settings,
    detail: Detail,
    patch_embedding: K::Linear,
    encoder: Encoder<K>,
    merger_norm: Norm<K::Backend>,
    merger: ProjectorSpec,
}

impl<K: Kernels> Tower<K> {
    fn load(
        visual: &Loader<K>,
        config: &VisionConfig,
        text_width: usize,
        [pictures, frames]: [Settings; 2],
        detail: Detail,
    ) -> Result<Self, LoadError> {
        let (width, patch) = (config.encoder.hidden_size.get(), config.patch_size.get());
        let merged = width * config.spatial_merge_size.get().pow(2);
        Ok(Self {
            config: config.clone(),
            pictures,
            frames,
            detail,
            patch_embedding: visual.fused_linear(
                &[("patch_embed.proj", width)],
                &[3, config.temporal_patch_size.get(), patch, patch],
            )?,
            encoder: Encoder::load(&visual.at("blocks"), &config.encoder, &NAMES)?,
            merger_norm: visual.rms_norm("merger.ln_q", width, config.encoder.layer_norm_eps)?,
            merger: ProjectorSpec::new(
                visual,
                &["merger.mlp.0", "merger.mlp.2"],
                &[merged, merged, text_width],
                Activation::Gelu,
            ),
        })
    }

    /// The columns and rows of features: the nearest to the picture's size within the bounds on area.
    fn grid(
        &self,
        (width, height): Size,
        settings: &Settings,
        [low, medium, automatic]: [usize; 3],
    ) -> Size {
        let (cell, sides) = (self.config.cell() as f64, [width as f64, height as f64]);
        let limit = match self.detail {
            Detail::Low => low,
            Detail::Medium => medium,
            Detail::Auto => automatic,
            Detail::High => usize::MAX,
        };
        let most = f64::from(settings.max_pixels.unwrap_or(settings.size.longest_edge))
            .min(limit as f64 * cell * cell);
        let least = f64::from(settings.min_pixels.unwrap_or(settings.size.shortest_edge)).min(most);
        let (nearest, area) =
            (sides.map(|side| (side / cell).round_ties_even()), sides[0] * sides[1]);
        let [columns, rows] = match nearest[0] * nearest[1] * cell * cell {
            rounded if rounded > most => {
                sides.map(|side| (side / (area / most).sqrt() / cell).floor())
            }
            rounded if rounded < least => {
                sides.map(|side| (side * (least / area).sqrt() / cell).ceil())
            }
            _ => nearest,
        };
        ((columns as usize).max(1), (rows as usize).max(1))
    }

    fn encode(&self, kernels: &K, frames: &[&Pixels], statistics: &Statistics) -> Rows<K> {
        let (config, device) = (&self.config, kernels.device());
        let (patch, merge, window) =
            (config.patch_size.get(), config.spatial_merge_size.get(), config.window());
        let (columns, rows) = (frames[0].width / config.cell(), frames[0].height / config.cell());

        // Features go window by window, so that each window is one run of the sequence.
        let window_of = |&feature: &usize| (feature / columns / window, feature % columns / window);
        let mut order: Vec<usize> = (0..columns * rows).collect();
        order.sort_by_key(window_of);
        let windows: Vec<usize> = order
            .chunk_by(|a, b| window_of(a) == window_of(b))
            .map(|run| run.len() * merge * merge)
            .collect();
        let patches_of = |&feature: &usize| {
            (0..merge * merge).map(move |part| {
                (feature % columns * merge + part % merge, feature / columns * merge + part / merge)
            })
        };
        let cells: Vec<Size> = order.iter().flat_map(patches_of).collect();

        let quarter = self.encoder.heads.width / 4;
        let turn = |at: usize| {
            (0..quarter)
                .map(move |pair| at as f32 * THETA.powf(pair as f32 / quarter as f32).recip())
        };
        let angles = cells.iter().flat_map(|&(x, y)| turn(y).chain(turn(x))).collect();
        let rotation = Rotation::new(Tensor::from_data(
            TensorData::new(angles, [cells.len(), 2 * quarter]),
            &device,
        ));

        let patches =
            statistics.patches(frames, cells.iter().map(|&(x, y)| (x * patch, y * patch)), patch);
        let state =
            kernels.linear(Tensor::from_data(patches, &device), &self.patch_embedding, None);
        let whole = [cells.len()];
        let lengths = |block| {
            if config.fullatt_block_indexes.contains(&block) { &whole[..] } else { &windows[..] }
        };
        let state = self.encoder.forward_with(
            kernels,
            state,
            &Attending { lengths: &lengths, bias: None, rotation: Some(&rotation) },
        );
        let merged = kernels.norm(state, &self.merger_norm).reshape([order.len() as i32, -1]);

        let mut places = vec![0; order.len()];
        (0u32..).zip(order).for_each(|(place, feature)| places[feature] = place);
        merged.select(0, Tensor::<_, 1, Int>::from_data(&places[..], &device))
    }

    fn frame_grid(&self, clip: &Clip) -> Size {
        let share = CLIP_FEATURES / clip.indices.len().div_ceil(self.frames_a_group());
        self.grid(clip.size(), &self.frames, FRAME_FEATURES.map(|limit| limit.min(share.max(1))))
    }

    fn in_pixels(&self, (columns, rows): Size) -> Size {
        (columns * self.config.cell(), rows * self.config.cell())
    }
}

impl<K: Kernels> Vision<K> for Tower<K> {
    fn projector(&self) -> &ProjectorSpec {
        &self.merger
    }

    fn sample(&self, video: &Video) -> Vec<usize> {
        let Settings { fps, min_frames, max_frames, .. } = self.frames;
        let count = ((video.seconds() * fps) as usize)
            .max(min_frames)
            .min(max_frames)
            .min(video.most_frames());
        starts_of_parts(video, (count - count % self.frames_a_group()).max(1))
    }

    fn picture_markup(&self, image: &Image, _alone: bool) -> Markup {
        let size = self.grid(size_of(image), &self.pictures, PICTURE_FEATURES);
        Markup { grid: Some(Grid { size, time_step: 0.0 }), ..Markup::default() }
            .features(size.0 * size.1)
    }

    fn picture_features(&self, kernels: &K, image: &Image, _alone: bool) -> Rows<K> {
        let size = self.in_pixels(self.grid(size_of(image), &self.pictures, PICTURE_FEATURES));
        let pixels = Pixels::from(image).resize(size, Resampler::Pillow(Filter::Bicubic));
        self.encode(kernels, &vec![&pixels; self.frames_a_group()], &self.pictures.statistics)
    }

    fn overview(&self, image: &Image, _alone: bool) -> Overview {
        let size = self.grid(size_of(image), &self.pictures, PICTURE_FEATURES);
        Overview { first: 0, size, stride: size.0, is_padded: false }
    }

    fn clip_markup(&self, clip: &Clip) -> Markup {
        let size = self.frame_grid(clip);
        let sampled_rate =
            clip.indices.len() as f64 / clip.video.frame_count() as f64 * clip.video.rate();
        let time_step =
            self.config.tokens_per_second * (self.frames_a_group() as f64 / sampled_rate) as f32;
        let groups = clip.indices.len().div_ceil(self.frames_a_group());
        Markup { grid: Some(Grid { size, time_step }), ..Markup::default() }
            .features(groups * size.0 * size.1)
    }

    fn frames_a_group(&self) -> usize {
        self.config.temporal_patch_size.get()
    }

    fn frame_features(&self, kernels: &K, frames: &[Image], clip: &Clip) -> Rows<K> {
        let size = self.in_pixels(self.frame_grid(clip));
        let resized: Vec<Pixels> = frames
            .iter()
            .map(|frame| Pixels::from(frame).resize(size, Resampler::Torchvision(Filter::Bicubic)))
            .collect();
        self.encode(kernels, &resized.iter().collect::<Vec<_>>(), &self.frames.statistics)
    }
}
