//! Qwen3-VL: a rotary encoder with learned positions as well, and Qwen3 with interleaved positions on three axes.
//!
//! The outputs of a few inner blocks are also added to the first layers of the decoder (DeepStack).

use burn::tensor::{Int, Tensor, TensorData};
use serde::Deserialize;
use serde_json::json;
use tensor_backend::{Activation, Kernels, Norm, Rows};
use vlm_api::{Image, Video};

use super::{Patching, Preprocessor, Settings, THETA, rotation};
use crate::checkpoint::Checkpoint;
use crate::model::families::{Loaded, Parts, require};
use crate::model::{DecoderConfig, Projector, ProjectorSpec, Vision};
use crate::nn::{Attending, BlockNames, Encoder, EncoderConfig, Loader, Pause};
use crate::pixels::Size;
use crate::processor::{Clip, Conventions, Grid, ImageProcessor, Markup, Overview};
use crate::{Detail, LoadError};

const NAMES: BlockNames = BlockNames {
    query_key_value: &["attn.qkv"],
    query_key_norms: None,
    attention_output: "attn.proj",
    up: &["mlp.linear_fc1"],
    down: "mlp.linear_fc2",
    norms: ["norm1", "norm2"],
    norm_first: true,
    scales: None,
};
const EPSILON: f32 = 1e-6;

#[derive(Deserialize)]
struct Config {
    text_config: DecoderConfig,
    vision_config: VisionConfig,
    image_token_id: u32,
    video_token_id: u32,
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct VisionConfig {
    #[serde(flatten)]
    encoder: EncoderConfig,
    #[serde(flatten)]
    patching: Patching,
    num_position_embeddings: usize,
    deepstack_visual_indexes: Vec<usize>,
}

pub(in crate::model) fn load<K: Kernels>(
    checkpoint: &Checkpoint,
    kernels: K,
    detail: Detail,
) -> Loaded<K> {
    let mut text_defaults = DecoderConfig::defaults(128_000);
    text_defaults["model_type"] = "qwen3_vl_text".into();
    text_defaults["rope_theta"] = 500_000.into();
    let mut config: Config = checkpoint.config(json!({
        "text_config": text_defaults,
        "vision_config": {
            "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "hidden_act": "gelu_pytorch_tanh",
            "layer_norm_eps": EPSILON, "patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2,
            "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24],
        },
        "image_token_id": 151_655, "video_token_id": 151_656, "tie_word_embeddings": false,
    }))?;
    config.text_config.tie_word_embeddings |= config.tie_word_embeddings;
    let VisionConfig { encoder, patching, num_position_embeddings, deepstack_visual_indexes: taps } =
        &config.vision_config;
    require(
        checkpoint,
        (encoder.hidden_size.get() / encoder.num_attention_heads).is_multiple_of(4)
            && *num_position_embeddings > 0,
        "a head's width must divide by 4, and there must be position embeddings",
    )?;
    require(
        checkpoint,
        taps.is_sorted_by(|a, b| a < b)
            && taps.iter().all(|&block| block < encoder.num_hidden_layers.into()),
        "deepstack_visual_indexes must be blocks of the tower, in order",
    )?;
    checkpoint
        .require_config(&json!({"vision_config": {"rope_parameters": {"rope_theta": THETA}}}))?;

    let defaults = |least: u32, most: u32| json!({"size": {"shortest_edge": least, "longest_edge": most}, "fps": 2, "min_frames": 4, "max_frames": 768});
    let preprocessor = Preprocessor {
        patching: *patching,
        pictures: checkpoint
            .picture_settings(defaults(4 * 784, 1280 * 784), &patching.fixed_settings())?,
        frames: checkpoint
            .video_settings(defaults(128 * 1024, 768 * 1024), &patching.fixed_settings())?,
        detail,
    };
    let conventions = Conventions {
        placeholders: [config.image_token_id, config.video_token_id],
        // Each pair of frames gets a start and an end of its own, in place of the template's.
        markers: [Some("<|image_pad|>"), Some("<|vision_start|><|video_pad|><|vision_end|>")],
        system_message: None,
        end_token: None,
    };
    Parts { checkpoint, decoder: &config.text_config, conventions }.assemble(kernels, |root| {
        Tower::load(&root.at_any(&["model.visual", "visual"]), root, &config, preprocessor)
    })
}

struct Tower<K: Kernels> {
    preprocessor: Preprocessor,
    patch_embedding: K::Linear,
    /// A square of learned positions, row by row.
    positions: Rows<K>,
    encoder: Encoder<K>,
    taps: Vec<Tap<K>>,
    merger_norm: Norm<K::Backend>,
    merger: ProjectorSpec,
}

/// Makes DeepStack features of one block's output. It is never trained, and so counts as part of the tower.
struct Tap<K: Kernels> {
    block: usize,
    norm: Norm<K::Backend>,
    merger: Projector<K>,
}

impl<K: Kernels> Tower<K> {
    fn load(
        visual: &Loader<K>,
        root: &Loader<K>,
        config: &Config,
        preprocessor: Preprocessor,
    ) -> Result<Self, LoadError> {
        let (vision, text_width) = (&config.vision_config, config.text_config.hidden_size.get());
        let width = vision.encoder.hidden_size.get();
        let merged = width * vision.patching.spatial_merge_size.get().pow(2);
        let merger = |module: &Loader<K>| {
            ProjectorSpec::new(
                module,
                &["linear_fc1", "linear_fc2"],
                &[merged, merged, text_width],
                Activation::Gelu,
            )
        };
        let tap = |(index, &block): (usize, &usize)| {
            let module = visual.at("deepstack_merger_list").at(index);
            Ok(Tap {
                block,
                norm: module.layer_norm("norm", merged, EPSILON)?,
                merger: Projector::load(root, &merger(&module))?,
            })
        };
        Ok(Self {
            preprocessor,
            patch_embedding: visual
                .fused_linear(&[("patch_embed.proj", width)], &vision.patching.shape())?,
            positions: visual
                .tensor("pos_embed.weight", [vision.num_position_embeddings, width])?,
            encoder: Encoder::load(&visual.at("blocks"), &vision.encoder, &NAMES)?,
            taps: vision
                .deepstack_visual_indexes
                .iter()
                .enumerate()
                .map(tap)
                .collect::<Result<_, LoadError>>()?,
            merger_norm: visual.layer_norm("merger.norm", width, EPSILON)?,
            merger: merger(&visual.at("merger")),
        })
    }

    /// Each row is the merger's input, and then each tap's features.
    fn encode(
        &self,
        kernels: &K,
        pause: Pause,
        (columns, rows): Size,
        pixels: impl FnOnce(&[Size]) -> TensorData,
    ) -> Rows<K> {
        let (patching, device) = (self.preprocessor.patching, kernels.device());
        let patches = patching.patches_of(0..columns * rows, columns);
        let merge = patching.spatial_merge_size.get();
        let positions = self.stretched_positions(&patches, (columns * merge, rows * merge));
        let mut state = kernels.linear_onto(
            Tensor::from_data(pixels(&patches), &device),
            &self.patch_embedding,
            positions,
        );

        let (whole, rotation) =
            ([patches.len()], rotation(&patches, self.encoder.heads.width, &device));
        let attending =
            Attending { lengths: &|_| &whole[..], bias: None, rotation: Some(&rotation) };
        let merged = |state: Rows<K>| state.reshape([(columns * rows) as i32, -1]);
        let (mut features, mut next_block) = (Vec::new(), 0);
        for Tap { block, norm, merger } in &self.taps {
            state =
                self.encoder.forward_blocks(kernels, pause, state, &attending, next_block..=*block);
            features.push(merger.forward(kernels, kernels.norm(merged(state.clone()), norm)));
            next_block = block + 1;
        }
        state = self.encoder.forward_blocks(kernels, pause, state, &attending, next_block..);
        features.insert(0, merged(kernels.norm(state, &self.merger_norm)));
        Tensor::cat(features, 1)
    }

    /// The learned square, stretched bilinearly from corner to corner over a grid of patches.
    fn stretched_positions(&self, patches: &[Size], (columns, rows): Size) -> Rows<K> {
        let (side, device) = (self.positions.dims()[0].isqrt(), self.positions.device());
        // The learned cell before or after a place, and its weight.
        let neighbour = |at: usize, count: usize, is_after: bool| {
            let place = (at * (side - 1)) as f32 / (count - 1).max(1) as f32;
            let cell = (place as usize + usize::from(is_after)).min(side - 1);
            (cell, if is_after { place.fract() } else { 1.0 - place.fract() })
        };
        let corner = |(is_right, is_below)| {
            let tap = |&(x, y): &Size| {
                let ((column, across), (row, down)) =
                    (neighbour(x, columns, is_right), neighbour(y, rows, is_below));
                ((row * side + column) as u32, across * down)
            };
            let (cells, weights): (Vec<u32>, Vec<f32>) = patches.iter().map(tap).unzip();
            self.positions.clone().select(0, Tensor::<_, 1, Int>::from_data(&cells[..], &device))
                * Tensor::from_data(TensorData::new(weights, [patches.len(), 1]), &device)
        };
        let others = [(true, false), (false, true), (true, true)].into_iter();
        others.fold(corner((false, false)), |sum, other| sum + corner(other))
    }

    /// The checkpoint's bounds on area are for all the frames together.
    fn frame_grid(&self, clip: &Clip) -> Size {
        let frames = self.preprocessor.groups(clip) * self.frames_a_group();
        let (width, height) = clip.size();
        let scale = (self.preprocessor.patching.cell() as f64 / width.min(height) as f64).max(1.0);
        let size = ((width as f64 * scale) as usize, (height as f64 * scale) as usize);
        self.preprocessor.frame_grid(
            clip,
            size,
            self.preprocessor.frames.areas().map(|area| area / frames as f64),
        )
    }
}

impl<K: Kernels> ImageProcessor for Tower<K> {
    fn sample(&self, video: &Video) -> Vec<usize> {
        let Settings { fps, min_frames, max_frames, .. } = self.preprocessor.frames;
        let count = ((video.seconds() * fps) as usize)
            .max(min_frames)
            .min(max_frames)
            .clamp(1, video.most_frames());
        let step = (video.frame_count() - 1) as f64 / (count - 1).max(1) as f64;
        (0..count).map(|index| (index as f64 * step).round_ties_even() as usize).collect()
    }

    fn picture_markup(&self, image: &Image, _alone: bool) -> Markup {
        self.preprocessor.picture_markup(image)
    }

    fn overview(&self, image: &Image, _alone: bool) -> Overview {
        self.preprocessor.overview(image)
    }

    fn clip_markup(&self, clip: &Clip) -> Markup {
        let size = self.frame_grid(clip);
        let start = Markup { grid: Some(Grid { size, time_step: 0.0 }), ..Markup::default() };
        clip.indices.chunks(self.frames_a_group()).fold(start, |markup, group| {
            let seconds =
                (clip.video.time_of(group[0]) + clip.video.time_of(group[group.len() - 1])) / 2.0;
            markup
                .text(format!("<{seconds:.1} seconds><|vision_start|>"))
                .features(size.0 * size.1)
                .text("<|vision_end|>")
        })
    }

    fn frames_a_group(&self) -> usize {
        self.preprocessor.patching.temporal_patch_size.get()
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
