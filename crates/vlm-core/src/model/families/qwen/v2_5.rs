//! Qwen2.5-VL: a windowed, rotary encoder over a picture at its own shape, and Qwen2 with positions
//! on three axes.

use burn::tensor::{Int, Tensor, TensorData};
use serde::Deserialize;
use serde_json::{Value, json};
use tensor_backend::{Activation, Kernels, Norm, Rows};
use vlm_api::{Image, Video};

use super::{Patching, Preprocessor, Settings, THETA, rotation};
use crate::checkpoint::Checkpoint;
use crate::model::families::{Loaded, Parts, require};
use crate::model::{DecoderConfig, ProjectorSpec, Vision};
use crate::nn::{Attending, BlockNames, Encoder, EncoderConfig, Loader, Pause};
use crate::pixels::Size;
use crate::processor::{
    Clip, Conventions, Grid, ImageProcessor, Markup, Overview, starts_of_parts,
};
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
    #[serde(flatten)]
    patching: Patching,
    tokens_per_second: f32,
    window_size: usize,
    fullatt_block_indexes: Vec<usize>,
}

pub(in crate::model) fn load<K: Kernels>(
    checkpoint: &Checkpoint,
    kernels: K,
    detail: Detail,
) -> Loaded<K> {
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
    let fixed = vision.patching.fixed_settings();
    checkpoint
        .require_config(&json!({"vision_config": {"rope_parameters": {"rope_theta": THETA}}}))?;
    let preprocessor = Preprocessor {
        patching: vision.patching,
        pictures: checkpoint.picture_settings(defaults(4, 1280), &fixed)?,
        frames: checkpoint.video_settings(defaults(128, 768), &fixed)?,
        detail,
    };
    let conventions = Conventions {
        placeholders: [config.image_token_id, config.video_token_id],
        markers: [Some("<|image_pad|>"), Some("<|video_pad|>")],
        system_message: None,
        end_token: None,
    };
    let text_width = decoder.hidden_size.get();
    Parts { checkpoint, decoder: &decoder, conventions }.assemble(kernels, |root| {
        Tower::load(&root.at_any(&["visual", "model.visual"]), vision, text_width, preprocessor)
    })
}

impl VisionConfig {
    /// The features along a window's side.
    fn window(&self) -> usize {
        self.window_size / self.patching.cell()
    }
}

struct Tower<K: Kernels> {
    config: VisionConfig,
    preprocessor: Preprocessor,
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
        preprocessor: Preprocessor,
    ) -> Result<Self, LoadError> {
        let width = config.encoder.hidden_size.get();
        let merged = width * config.patching.spatial_merge_size.get().pow(2);
        Ok(Self {
            config: config.clone(),
            preprocessor,
            patch_embedding: visual
                .fused_linear(&[("patch_embed.proj", width)], &config.patching.shape())?,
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

    /// `pixels` gives the values of the patches at some columns and rows.
    fn encode(
        &self,
        kernels: &K,
        pause: Pause,
        (columns, rows): Size,
        pixels: impl FnOnce(&[Size]) -> TensorData,
    ) -> Rows<K> {
        let (config, device) = (&self.config, kernels.device());
        let (merge, window) = (config.patching.spatial_merge_size.get(), config.window());

        // Features go window by window, so that each window is one run of the sequence.
        let window_of = |&feature: &usize| (feature / columns / window, feature % columns / window);
        let mut order: Vec<usize> = (0..columns * rows).collect();
        order.sort_by_key(window_of);
        let windows: Vec<usize> = order
            .chunk_by(|a, b| window_of(a) == window_of(b))
            .map(|run| run.len() * merge * merge)
            .collect();
        let patches = config.patching.patches_of(order.iter().copied(), columns);

        let state = kernels.linear(
            Tensor::from_data(pixels(&patches), &device),
            &self.patch_embedding,
            None,
        );
        let whole = [patches.len()];
        let lengths = |block| {
            if config.fullatt_block_indexes.contains(&block) { &whole[..] } else { &windows[..] }
        };
        let rotation = rotation(&patches, self.encoder.heads.width, &device);
        let attending = Attending { lengths: &lengths, bias: None, rotation: Some(&rotation) };
        let state = self.encoder.forward_blocks(kernels, pause, state, &attending, ..);
        let merged = kernels.norm(state, &self.merger_norm).reshape([order.len() as i32, -1]);

        let mut places = vec![0; order.len()];
        (0u32..).zip(order).for_each(|(place, feature)| places[feature] = place);
        merged.select(0, Tensor::<_, 1, Int>::from_data(&places[..], &device))
    }

    fn frame_grid(&self, clip: &Clip) -> Size {
        self.preprocessor.frame_grid(clip, clip.size(), self.preprocessor.frames.areas())
    }
}

impl<K: Kernels> ImageProcessor for Tower<K> {
    fn sample(&self, video: &Video) -> Vec<usize> {
        let Settings { fps, min_frames, max_frames, .. } = self.preprocessor.frames;
        let count = ((video.seconds() * fps) as usize)
            .max(min_frames)
            .min(max_frames)
            .min(video.most_frames());
        starts_of_parts(video, (count - count % self.frames_a_group()).max(1))
    }

    fn picture_markup(&self, image: &Image, _alone: bool) -> Markup {
        self.preprocessor.picture_markup(image)
    }

    fn overview(&self, image: &Image, _alone: bool) -> Overview {
        self.preprocessor.overview(image)
    }

    fn clip_markup(&self, clip: &Clip) -> Markup {
        let size = self.frame_grid(clip);
        let sampled_rate =
            clip.indices.len() as f64 / clip.video.frame_count() as f64 * clip.video.rate();
        let time_step =
            self.config.tokens_per_second * (self.frames_a_group() as f64 / sampled_rate) as f32;
        Markup { grid: Some(Grid { size, time_step }), ..Markup::default() }
            .features(self.preprocessor.groups(clip) * size.0 * size.1)
    }

    fn frames_a_group(&self) -> usize {
        self.config.patching.temporal_patch_size.get()
    }
}

impl<K: Kernels> Vision<K> for Tower<K> {
    fn projector(&self) -> &ProjectorSpec {
        &self.merger
    }

    fn picture_features(&self, kernels: &K, pause: Pause, image: &Image, _alone: bool) -> Rows<K> {
        let grid = self.preprocessor.picture_grid(image);
        self.encode(kernels, pause, grid, |patches| {
            self.preprocessor.picture_patches(image, patches)
        })
    }

    fn frame_features(&self, kernels: &K, pause: Pause, frames: &[Image], clip: &Clip) -> Rows<K> {
        let grid = self.frame_grid(clip);
        self.encode(kernels, pause, grid, |patches| {
            self.preprocessor.frame_patches(frames, grid, patches)
        })
    }
}
