//! The decoder's sizes, and where a checkpoint keeps its weights.

use std::num::NonZeroUsize;
use std::ops::Range;

use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};
use serde::Deserialize;
use serde_json::{Value, json};
use tensor_backend::{Activation, Heads, Kernels, Rotation};

use super::positions::{Rotary, RotaryConfig};
use super::{ActivationName, LinearSpec, Loader, Positions};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct DecoderConfig {
    pub(crate) vocab_size: NonZeroUsize,
    pub(crate) hidden_size: NonZeroUsize,
    intermediate_size: NonZeroUsize,
    num_hidden_layers: u16,
    num_attention_heads: NonZeroUsize,
    num_key_value_heads: Option<NonZeroUsize>,
    head_dim: Option<NonZeroUsize>,
    hidden_act: ActivationName,
    rms_norm_eps: f32,
    #[serde(default)]
    pub(crate) tie_word_embeddings: bool,
    #[serde(default)]
    use_sliding_window: bool,
    #[serde(flatten)]
    rotary: RotaryConfig,
}

impl DecoderConfig {
    /// transformers' defaults for Llama or Qwen2, which differ in their context.
    pub(crate) fn defaults(context: usize) -> Value {
        json!({
            "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32,
            "hidden_act": "silu", "rms_norm_eps": 1e-6, "max_position_embeddings": context,
        })
    }

    /// Says what is wrong with a configuration that this decoder cannot run.
    pub(crate) fn check(&self) -> Result<(), String> {
        let heads = self.heads();
        if !heads.query.is_multiple_of(heads.key_value) {
            return Err("num_key_value_heads must divide num_attention_heads".into());
        }
        if self.use_sliding_window {
            return Err("a sliding window of attention is not supported".into());
        }
        Rotary::new(&self.rotary, heads.width).map(drop)
    }

    fn heads(&self) -> Heads {
        Heads {
            query: self.num_attention_heads.get(),
            key_value: self.num_key_value_heads.unwrap_or(self.num_attention_heads).get(),
            width: self
                .head_dim
                .map_or(self.hidden_size.get() / self.num_attention_heads, NonZeroUsize::get),
        }
    }
}

/// A Llama-style decoder. Names are those of modules, from the checkpoint's root.
#[derive(Clone, Debug)]
pub struct DecoderSpec {
    /// The table of token embeddings.
    pub embedding: String,
    /// The layers, in order.
    pub layers: Vec<LayerSpec>,
    /// The RMS norm before the head.
    pub norm: String,
    /// The output head, which may be the table of embeddings.
    pub head: LinearSpec,
    /// The heads of attention.
    pub heads: Heads,
    /// The width of a token.
    pub width: usize,
    /// The number of tokens.
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// That of the norms.
    pub epsilon: f32,
    /// That of the gates.
    pub activation: Activation,
    rotary: Rotary,
}

/// One layer of a [`DecoderSpec`].
#[derive(Clone, Debug)]
pub struct LayerSpec {
    /// The RMS norms before the attention and before the feed-forward block.
    pub norms: [String; 2],
    /// Queries, keys and values; the attention's output; gate and up; down.
    pub linears: [LinearSpec; 4],
}

impl DecoderSpec {
    /// Finds the decoder wherever a family or a version of transformers keeps it. `config` is checked.
    pub(crate) fn find<K: Kernels>(root: &Loader<K>, config: &DecoderConfig) -> Self {
        let body = root.at_any(&[
            "model.text_model",
            "model.language_model",
            "language_model.model",
            "model",
        ]);
        let (width, vocabulary, heads) =
            (config.hidden_size.get(), config.vocab_size.get(), config.heads());
        let embedding = body.weights.name_of("embed_tokens");
        let head =
            match ["lm_head", "language_model.lm_head"].into_iter().find(|name| root.has(name)) {
                None if config.tie_word_embeddings => &embedding,
                head => head.unwrap_or("lm_head"),
            };
        let layer = |index| LayerSpec::find(&body.at("layers").at(index), config);
        Self {
            head: root.spec(&[(head, vocabulary)], width),
            embedding,
            layers: (0..config.num_hidden_layers).map(layer).collect(),
            norm: body.weights.name_of("norm"),
            heads,
            width,
            vocabulary,
            context: config.rotary.max_position_embeddings,
            epsilon: config.rms_norm_eps,
            activation: config.hidden_act.into(),
            rotary: Rotary::new(&config.rotary, heads.width).expect("the configuration is checked"),
        }
    }

    /// The rotation for rows that are runs of several sequences' tokens.
    pub fn rotation<'a, B: Backend>(
        &self,
        runs: impl Iterator<Item = (&'a Positions, Range<usize>)>,
        device: &B::Device,
    ) -> Rotation<B> {
        let angles: Vec<f32> =
            runs.flat_map(|(positions, tokens)| self.rotary.angles(positions, tokens)).collect();
        let shape = [angles.len() / self.rotary.pairs(), self.rotary.pairs()];
        let rotation = Rotation::new(Tensor::from_data(TensorData::new(angles, shape), device));
        if self.rotary.scale == 1.0 { rotation } else { rotation.scaled(self.rotary.scale) }
    }

    pub(crate) fn is_stretched(&self, positions: &Positions) -> bool {
        self.rotary.is_stretched(positions)
    }
}

impl LayerSpec {
    fn find<K: Kernels>(layer: &Loader<K>, config: &DecoderConfig) -> Self {
        let (width, hidden, heads) =
            (config.hidden_size.get(), config.intermediate_size.get(), config.heads());
        let (queries, keys) = (heads.query * heads.width, heads.key_value * heads.width);
        let (attention, mlp) = (layer.at("self_attn"), layer.at("mlp"));
        let (qkv, gate_up) = if attention.has("qkv_proj") {
            (vec![("qkv_proj", queries + 2 * keys)], vec![("gate_up_proj", 2 * hidden)])
        } else {
            (
                vec![("q_proj", queries), ("k_proj", keys), ("v_proj", keys)],
                vec![("gate_proj", hidden), ("up_proj", hidden)],
            )
        };
        Self {
            norms: ["input_layernorm", "post_attention_layernorm"]
                .map(|name| layer.weights.name_of(name)),
            linears: [
                attention.spec(&qkv, width),
                attention.spec(&[("o_proj", width)], queries),
                mlp.spec(&gate_up, width),
                mlp.spec(&[("down_proj", width)], hidden),
            ],
        }
    }
}
