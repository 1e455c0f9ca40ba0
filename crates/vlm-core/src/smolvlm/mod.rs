//! SmolVLM, which transformers calls Idefics3: SigLIP over tiles, a pixel shuffle, and Llama.

mod tiling;

use std::num::NonZeroUsize;

use burn::tensor::{Tensor, TensorData};
use serde::Deserialize;
use tensor_backend::{Kernels, Norm, Rows};
use vlm_api::Image;

use crate::checkpoint::{Checkpoint, Weights};
use crate::generation::Chat;
use crate::network::{Network, Vision};
use crate::nn::{BlockNames, Decoder, DecoderConfig, Encoder, EncoderConfig, Loader};
use crate::{Detail, LoadError};
use tiling::Tiler;

const PLACEHOLDER: &str = "<image>";
const AROUND: &str = "<fake_token_around_image>";

const SIGLIP: BlockNames = BlockNames {
    query_key_value: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    attention_output: "self_attn.out_proj",
    attention_norm: "layer_norm1",
    up: "mlp.fc1",
    down: "mlp.fc2",
    feed_forward_norm: "layer_norm2",
    norm_first: true,
};

#[derive(Deserialize)]
struct Config {
    text_config: DecoderConfig,
    vision_config: VisionConfig,
    scale_factor: NonZeroUsize,
    #[serde(default)]
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct VisionConfig {
    #[serde(flatten)]
    encoder: EncoderConfig,
    image_size: NonZeroUsize,
    patch_size: NonZeroUsize,
}

impl Config {
    fn patches_a_side(&self) -> usize {
        self.vision_config.image_size.get() / self.vision_config.patch_size
    }

    fn check(&self) -> Result<(), String> {
        if self.patches_a_side() == 0
            || !self.patches_a_side().is_multiple_of(self.scale_factor.get())
        {
            return Err("scale_factor must divide the patches along a tile's side".into());
        }
        self.text_config.check()
    }
}

pub(crate) fn load<K: Kernels>(
    checkpoint: &Checkpoint,
    kernels: K,
    detail: Detail,
) -> Result<(Network<K>, Chat), LoadError> {
    let config: Config = checkpoint.json("config.json")?;
    config.check().map_err(|reason| checkpoint.refuse("config.json", &reason))?;
    let tiler = Tiler::load(
        checkpoint,
        config.vision_config.image_size.get(),
        config.vision_config.patch_size.get(),
        detail,
    )?;

    let root = Loader { kernels: &kernels, weights: Weights::open(checkpoint)? };
    let model = root.at("model");
    let (chat, (tower, decoder)) = rayon::join(
        || Chat::load(checkpoint, config.text_config.vocab_size.get(), PLACEHOLDER),
        || {
            rayon::join(
                || Tower::load(&model, &config, tiler),
                || {
                    Decoder::load(
                        &model.at("text_model"),
                        &root,
                        &config.text_config,
                        config.tie_word_embeddings,
                    )
                },
            )
        },
    );
    Ok((Network::new(kernels, Box::new(tower?), decoder?), chat?))
}

struct Tower<K: Kernels> {
    tiler: Tiler,
    patch_embedding: K::Linear,
    position_embedding: Rows<K>,
    encoder: Encoder<K>,
    post_layernorm: Norm<K::Backend>,
    modality_projection: K::Linear,
    /// The shuffle joins squares of this many patches a side into one feature.
    scale_factor: usize,
    features_a_side: usize,
}

impl<K: Kernels> Tower<K> {
    fn load(model: &Loader<K>, config: &Config, tiler: Tiler) -> Result<Self, LoadError> {
        let VisionConfig { encoder, patch_size, .. } = &config.vision_config;
        let (width, patch, scale_factor) =
            (encoder.hidden_size.get(), patch_size.get(), config.scale_factor.get());
        let (vision, side) = (model.at("vision_model"), config.patches_a_side());
        let (shuffled, text_width) =
            (width * scale_factor * scale_factor, config.text_config.hidden_size.get());
        Ok(Self {
            tiler,
            patch_embedding: vision
                .fused_linear(&[("embeddings.patch_embedding", width)], &[3, patch, patch])?,
            position_embedding: vision
                .tensor("embeddings.position_embedding.weight", [side * side, width])?,
            encoder: Encoder::load(&vision.at("encoder.layers"), encoder, &SIGLIP)?,
            post_layernorm: vision.layer_norm("post_layernorm", width, encoder.layer_norm_eps)?,
            modality_projection: model.linear(
                "connector.modality_projection.proj",
                shuffled,
                text_width,
            )?,
            scale_factor,
            features_a_side: side / scale_factor,
        })
    }

    /// `[patches, values of a patch]` to `[features, scale factor² × width]`.
    fn encode(&self, kernels: &K, patches: TensorData) -> Rows<K> {
        let patches = Tensor::from_data(patches, &kernels.device());
        let state =
            kernels.linear_onto(patches, &self.patch_embedding, self.position_embedding.clone());
        let [count, width] = state.dims();
        let state = kernels
            .norm(self.encoder.forward(kernels, state, &[count], None), &self.post_layernorm);

        let (side, scale) = (self.features_a_side, self.scale_factor);
        state
            .reshape([side, scale, side, scale * width])
            .swap_dims(1, 2)
            .reshape([side * side, scale * scale * width])
    }
}

impl<K: Kernels> Vision<K> for Tower<K> {
    fn markup(&self, image: &Image) -> String {
        let features = PLACEHOLDER.repeat(self.features_a_side.pow(2));
        let mut markup = String::new();
        if let Some((columns, rows)) = self.tiler.grid(image) {
            for row in 1..=rows {
                markup.extend(
                    (1..=columns)
                        .map(|column| format!("{AROUND}<row_{row}_col_{column}>{features}")),
                );
                markup.push('\n');
            }
            markup.push('\n');
        }
        markup + &format!("{AROUND}<global-img>{features}{AROUND}")
    }

    fn features(&self, kernels: &K, image: &Image) -> Rows<K> {
        let tiles = self.tiler.tiles(image).map(|patches| self.encode(kernels, patches));
        kernels.linear(Tensor::cat(tiles.collect(), 0), &self.modality_projection, None)
    }
}
