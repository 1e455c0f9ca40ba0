//! SigLIP, the vision tower of SmolVLM, LLaVA-OneVision and Phi-4-multimodal.

use std::num::NonZeroUsize;

use burn::tensor::{Tensor, TensorData};
use serde::Deserialize;
use serde_json::{Value, json};
use tensor_backend::{Kernels, Rows};

use super::{BlockNames, Encoder, EncoderConfig, Loader, Pause};
use crate::LoadError;

const NAMES: BlockNames = BlockNames {
    query_key_value: &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    query_key_norms: None,
    attention_output: "self_attn.out_proj",
    up: &["mlp.fc1"],
    down: "mlp.fc2",
    norms: ["layer_norm1", "layer_norm2"],
    norm_first: true,
    scales: None,
};

#[derive(Clone, Deserialize)]
pub(crate) struct SiglipConfig {
    #[serde(flatten)]
    pub(crate) encoder: EncoderConfig,
    image_size: NonZeroUsize,
    patch_size: NonZeroUsize,
}

impl SiglipConfig {
    /// Those of the large tower, whose depth and tile differ between families.
    pub(crate) fn defaults(layers: u16, hidden: usize, tile: usize) -> Value {
        json!({
            "hidden_size": 1152, "intermediate_size": hidden, "num_hidden_layers": layers, "num_attention_heads": 16,
            "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6, "image_size": tile, "patch_size": 14,
        })
    }

    pub(crate) fn width(&self) -> usize {
        self.encoder.hidden_size.get()
    }

    pub(crate) fn tile(&self) -> usize {
        self.image_size.get()
    }

    pub(crate) fn patch(&self) -> usize {
        self.patch_size.get()
    }

    /// The patches along a tile's side.
    pub(crate) fn side(&self) -> usize {
        self.tile() / self.patch()
    }

    /// Keeps the blocks up to one of transformers' hidden states, where −1 is the last.
    pub(crate) fn cut_at(&mut self, hidden_state: i32) -> Result<(), String> {
        let layers = &mut self.encoder.num_hidden_layers;
        let kept =
            if hidden_state < 0 { i32::from(*layers) + 1 + hidden_state } else { hidden_state };
        *layers = u16::try_from(kept)
            .map_err(|_| format!("the vision tower has no layer {hidden_state}"))?;
        Ok(())
    }
}

/// The tower without its last norm.
pub(crate) struct Siglip<K: Kernels> {
    patch_embedding: K::Linear,
    pub(crate) position_embedding: Rows<K>,
    pub(crate) encoder: Encoder<K>,
}

impl<K: Kernels> Siglip<K> {
    pub(crate) fn load(tower: &Loader<K>, config: &SiglipConfig) -> Result<Self, LoadError> {
        let (width, patch) = (config.width(), config.patch());
        Ok(Self {
            patch_embedding: tower
                .fused_linear(&[("embeddings.patch_embedding", width)], &[3, patch, patch])?,
            position_embedding: tower
                .tensor("embeddings.position_embedding.weight", [config.side().pow(2), width])?,
            encoder: Encoder::load(&tower.at("encoder.layers"), &config.encoder, &NAMES)?,
        })
    }

    /// Notes that a model which takes its features from a [hidden state](SiglipConfig::cut_at) needs nothing after it.
    pub(crate) fn ignore_rest(tower: &Loader<K>, config: &SiglipConfig) {
        let block = |name: &str| {
            name.strip_prefix("encoder.layers.")?.split('.').next()?.parse::<u16>().ok()
        };
        tower.weights.ignore(|name| {
            name.starts_with("post_layernorm.")
                || name.starts_with("head.")
                || block(name).is_some_and(|block| block >= config.encoder.num_hidden_layers)
        });
    }

    /// Each tile from `[patches, values of a patch]` to `[patches, width]`.
    pub(crate) fn encode(
        &self,
        kernels: &K,
        pause: Pause,
        tiles: impl Iterator<Item = TensorData>,
    ) -> impl Iterator<Item = Rows<K>> {
        let embed = |patches| (self.embed(kernels, patches, self.position_embedding.clone()), None);
        self.encoder.forward_tiles(kernels, pause, tiles.map(embed))
    }

    /// What the first block reads of a tile.
    pub(crate) fn embed(&self, kernels: &K, patches: TensorData, positions: Rows<K>) -> Rows<K> {
        kernels.linear_onto(
            Tensor::from_data(patches, &kernels.device()),
            &self.patch_embedding,
            positions,
        )
    }
}
