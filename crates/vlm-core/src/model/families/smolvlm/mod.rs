//! SmolVLM, which transformers calls Idefics3, and SmolVLM2: SigLIP over tiles, a pixel shuffle, and Llama.

mod tiling;
mod video;

use std::num::NonZeroUsize;

use burn::tensor::{Tensor, TensorData};
use serde::Deserialize;
use serde_json::json;
use tensor_backend::{Activation, Kernels, Norm, Rows};
use vlm_api::{Image, Video};

use super::{DEFAULT_FRAMES, Loaded, Parts, require};
use crate::checkpoint::Checkpoint;
use crate::model::{DecoderConfig, ProjectorSpec, Vision};
use crate::nn::{Loader, Pause, Siglip, SiglipConfig, shuffle};
use crate::processor::{Clip, Conventions, ImageProcessor, Markup, Overview};
use crate::{Detail, LoadError};
use tiling::Tiler;
use video::Sampling;

const AROUND: &str = "<fake_token_around_image>";

#[derive(Deserialize)]
struct Config {
    text_config: DecoderConfig,
    vision_config: SiglipConfig,
    scale_factor: NonZeroUsize,
    image_token_id: u32,
    tie_word_embeddings: bool,
}

pub(super) fn load<K: Kernels>(
    checkpoint: &Checkpoint,
    kernels: K,
    detail: Detail,
    knows_video: bool,
) -> Loaded<K> {
    let mut config: Config = checkpoint.config(json!({
        "text_config": DecoderConfig::defaults(2048),
        "vision_config": SiglipConfig::defaults(12, 3072, 224),
        "scale_factor": 2, "image_token_id": 128_257, "tie_word_embeddings": false,
    }))?;
    config.text_config.tie_word_embeddings |= config.tie_word_embeddings;
    let (side, scale) = (config.vision_config.side(), config.scale_factor.get());
    require(
        checkpoint,
        side > 0 && side.is_multiple_of(scale),
        "scale_factor must divide the patches along a tile's side",
    )?;
    let tiler = Tiler::load(checkpoint, &config.vision_config, detail)?;
    let sampling = knows_video.then(|| Sampling::load(checkpoint)).transpose()?;

    let conventions = Conventions {
        placeholders: [config.image_token_id; 2],
        markers: [Some("<image>"), None],
        system_message: None,
        end_token: None,
    };
    Parts { checkpoint, decoder: &config.text_config, conventions }
        .assemble(kernels, |root| Tower::load(&root.at("model"), &config, tiler, sampling))
}

struct Tower<K: Kernels> {
    tiler: Tiler,
    /// Absent for a model that was not trained on video.
    sampling: Option<Sampling>,
    siglip: Siglip<K>,
    post_layernorm: Norm<K::Backend>,
    projector: ProjectorSpec,
    scale_factor: usize,
    features_a_tile: usize,
}

impl<K: Kernels> Tower<K> {
    fn load(
        model: &Loader<K>,
        config: &Config,
        tiler: Tiler,
        sampling: Option<Sampling>,
    ) -> Result<Self, LoadError> {
        let (tower, vision, scale_factor) =
            (model.at("vision_model"), &config.vision_config, config.scale_factor.get());
        Ok(Self {
            tiler,
            sampling,
            siglip: Siglip::load(&tower, vision)?,
            post_layernorm: tower.layer_norm(
                "post_layernorm",
                vision.width(),
                vision.encoder.layer_norm_eps,
            )?,
            projector: ProjectorSpec::new(
                model,
                &["connector.modality_projection.proj"],
                &[
                    vision.width() * scale_factor * scale_factor,
                    config.text_config.hidden_size.get(),
                ],
                Activation::Gelu,
            ),
            scale_factor,
            features_a_tile: (vision.side() / scale_factor).pow(2),
        })
    }

    fn encode(
        &self,
        kernels: &K,
        pause: Pause,
        tiles: impl Iterator<Item = TensorData>,
    ) -> Rows<K> {
        let finish = |state| shuffle(kernels.norm(state, &self.post_layernorm), self.scale_factor);
        Tensor::cat(self.siglip.encode(kernels, pause, tiles).map(finish).collect(), 0)
    }

    fn with_overview(&self, markup: Markup) -> Markup {
        markup.text(format!("{AROUND}<global-img>")).features(self.features_a_tile).text(AROUND)
    }
}

impl<K: Kernels> ImageProcessor for Tower<K> {
    fn sample(&self, video: &Video) -> Vec<usize> {
        self.sampling
            .as_ref()
            .map_or_else(|| video.evenly(DEFAULT_FRAMES), |sampling| sampling.frames(video))
    }

    fn picture_markup(&self, image: &Image, _alone: bool) -> Markup {
        let mut markup = Markup::default();
        if let Some((columns, rows)) = self.tiler.grid(image) {
            for row in 1..=rows {
                for column in 1..=columns {
                    markup = markup
                        .text(format!("{AROUND}<row_{row}_col_{column}>"))
                        .features(self.features_a_tile);
                }
                markup = markup.text("\n");
            }
            markup = markup.text("\n");
        }
        self.with_overview(markup)
    }

    fn overview(&self, image: &Image, _alone: bool) -> Overview {
        let tiles = self.tiler.grid(image).map_or(0, |(columns, rows)| columns * rows);
        Overview::of_tile(tiles, self.features_a_tile.isqrt())
    }

    fn clip_markup(&self, clip: &Clip) -> Markup {
        let frame = |markup: Markup, &index: &usize| {
            self.with_overview(markup.text(video::label(clip, index)))
        };
        clip.indices
            .iter()
            .fold(Markup::default().text(video::introduction(clip)), frame)
            .text("\n\n")
    }
}

impl<K: Kernels> Vision<K> for Tower<K> {
    fn projector(&self) -> &ProjectorSpec {
        &self.projector
    }

    fn picture_features(&self, kernels: &K, pause: Pause, image: &Image, _alone: bool) -> Rows<K> {
        self.encode(kernels, pause, self.tiler.tiles(image))
    }

    fn frame_features(&self, kernels: &K, pause: Pause, frames: &[Image], _: &Clip) -> Rows<K> {
        let edge = self.sampling.as_ref().map(Sampling::longest_edge);
        self.encode(kernels, pause, frames.iter().map(|frame| self.tiler.frame(frame, edge)))
    }
}
