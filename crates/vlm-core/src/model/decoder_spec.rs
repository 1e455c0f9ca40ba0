//! The decoder's sizes, and where a checkpoint keeps its weights.

use std::num::NonZeroUsize;
use std::ops::Range;

use burn::tensor::Tensor;
use serde::Deserialize;
use serde_json::{Value, json};
use tensor_backend::{FeedForward, Heads, Kernels, Rotation};

use super::positions::{Rotary, RotaryConfig};
use super::{DecoderLayer, Positions};
use crate::nn::{ActivationName, LinearSpec, Loader};

/// The decoders that compute what this one does. Others can have the same tensors, and scale or order them otherwise.
const MODEL_TYPES: [&str; 10] = [
    "llama",
    "mistral",
    "phi3",
    "phi4_multimodal",
    "phi4mm",
    "qwen2",
    "qwen2_5_vl",
    "qwen2_5_vl_text",
    "qwen3",
    "qwen3_vl_text",
];

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct DecoderConfig {
    model_type: Option<String>,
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
    use_sliding_window: Option<bool>,
    sliding_window: Option<usize>,
    #[serde(default)]
    layer_types: Vec<String>,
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
        let (heads, kind) = (self.heads(), self.model_type.as_deref().unwrap_or(MODEL_TYPES[0]));
        if !MODEL_TYPES.contains(&kind) {
            return Err(format!(
                "its decoder is of the type `{kind}`; supported: {}",
                MODEL_TYPES.join(", ")
            ));
        }
        if !heads.query.is_multiple_of(heads.key_value) {
            return Err("num_key_value_heads must divide num_attention_heads".into());
        }
        // Qwen names a window whether or not it uses it, and Llama never does.
        let has_window = self
            .model_type
            .as_ref()
            .is_none_or(|kind| !kind.starts_with("qwen") && kind != "llama");
        let is_narrow =
            self.sliding_window.is_some_and(|window| window < self.rotary.max_position_embeddings);
        if self.use_sliding_window.unwrap_or(has_window && is_narrow)
            || self.layer_types.iter().any(|layer| layer != "full_attention")
        {
            return Err("a sliding window of attention is not supported".into());
        }
        self.rotary().map(drop)
    }

    fn rotary(&self) -> Result<Rotary, String> {
        let is_interleaved = self.model_type.as_deref() == Some("qwen3_vl_text");
        Rotary::new(&self.rotary, self.heads().width, is_interleaved)
    }

    /// Qwen3 normalises each head's queries and keys, and its heads are 128 wide by default.
    fn is_qwen3(&self) -> bool {
        self.model_type.as_ref().is_some_and(|kind| kind.starts_with("qwen3"))
    }

    fn heads(&self) -> Heads {
        let usual_width =
            if self.is_qwen3() { 128 } else { self.hidden_size.get() / self.num_attention_heads };
        Heads {
            query: self.num_attention_heads.get(),
            key_value: self.num_key_value_heads.unwrap_or(self.num_attention_heads).get(),
            width: self.head_dim.map_or(usual_width, NonZeroUsize::get),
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
    pub norm: NormSpec,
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
    /// What the norms add to a mean square before its root is taken.
    pub epsilon: f32,
    pub(super) rotary: Rotary,
}

/// An RMS norm, not yet loaded.
#[derive(Clone, Debug)]
pub struct NormSpec {
    /// The module's whole name.
    pub name: String,
    /// The length of the rows that it normalises.
    pub width: usize,
}

/// One layer of a [`DecoderSpec`].
pub type LayerSpec = DecoderLayer<LinearSpec, NormSpec>;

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
        let embedding = body.reserve("embed_tokens");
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
            norm: NormSpec { name: body.reserve("norm"), width },
            heads,
            width,
            vocabulary,
            context: config.rotary.max_position_embeddings,
            epsilon: config.rms_norm_eps,
            rotary: config.rotary().expect("the configuration is checked"),
        }
    }

    /// The rotation for rows that are runs of several sequences' tokens.
    pub fn rotation<'a, K: Kernels>(
        &self,
        kernels: &K,
        runs: impl Iterator<Item = (&'a Positions, Range<usize>)>,
    ) -> Rotation<K::Backend> {
        self.rotary.rotation(
            kernels,
            &Tensor::from_data(self.rotary.frequencies(), &kernels.device()),
            runs,
        )
    }

    /// Whether a prompt is so long that all its positions turn at other rates, as with LongRoPE.
    pub fn is_stretched(&self, positions: &Positions) -> bool {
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
        let norm = |module: &Loader<K>, name, width| NormSpec { name: module.reserve(name), width };
        Self {
            input_norm: norm(layer, "input_layernorm", width),
            qkv: attention.spec(&qkv, width),
            qk_norm: config
                .is_qwen3()
                .then(|| ["q_norm", "k_norm"].map(|name| norm(&attention, name, heads.width))),
            out: attention.spec(&[("o_proj", width)], queries),
            mlp_norm: norm(layer, "post_attention_layernorm", width),
            mlp: FeedForward::gated(
                mlp.spec(&gate_up, width),
                config.hidden_act.into(),
                mlp.spec(&[("down_proj", width)], hidden),
            ),
        }
    }
}
