//! The Llama-style language model. Its weights never change; each request has its own state.

use std::num::NonZeroUsize;

use burn::tensor::{Tensor, TensorData};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use tensor_backend::{FeedForward, Heads, Kernels, Norm, Rotation, Rows};

use super::positions::{Rotary, RotaryConfig};
use super::{ActivationName, Embedding, Loader, Positions};
use crate::LoadError;

/// A long prompt is read in pieces of this many tokens, which bounds the working memory.
const PREFILL_TOKENS: usize = 1056;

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

pub(crate) struct Decoder<K: Kernels> {
    pub(crate) embedding: Embedding<K>,
    /// The most tokens in a sequence.
    pub(crate) context: usize,
    layers: Vec<Layer<K>>,
    norm: Norm<K::Backend>,
    head: K::Linear,
    heads: Heads,
    rotary: Rotary,
}

struct Layer<K: Kernels> {
    input_layernorm: Norm<K::Backend>,
    qkv_proj: K::Linear,
    o_proj: K::Linear,
    post_attention_layernorm: Norm<K::Backend>,
    mlp: FeedForward<K::Linear>,
}

/// What the decoder remembers of one sequence.
pub(crate) struct DecoderState<K: Kernels> {
    caches: Vec<K::Cache>,
    positions: Positions,
    prompt: usize,
    /// How many tokens have been read.
    length: usize,
}

impl<K: Kernels> Layer<K> {
    fn load(layer: &Loader<K>, config: &DecoderConfig) -> Result<Self, LoadError> {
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
        Ok(Self {
            input_layernorm: layer.rms_norm("input_layernorm", width, config.rms_norm_eps)?,
            qkv_proj: attention.fused_linear(&qkv, &[width])?,
            o_proj: attention.linear("o_proj", queries, width)?,
            post_attention_layernorm: layer.rms_norm(
                "post_attention_layernorm",
                width,
                config.rms_norm_eps,
            )?,
            mlp: FeedForward::gated(
                mlp.fused_linear(&gate_up, &[width])?,
                config.hidden_act.into(),
                mlp.linear("down_proj", hidden, width)?,
            ),
        })
    }
}

impl<K: Kernels> Decoder<K> {
    /// Finds the decoder wherever a family or a version of transformers keeps it. `config` is checked.
    pub(crate) fn load(root: &Loader<K>, config: &DecoderConfig) -> Result<Self, LoadError> {
        let body = &root.at_any(&[
            "model.text_model",
            "model.language_model",
            "language_model.model",
            "model",
        ]);
        let head = ["lm_head", "language_model.lm_head"].into_iter().find(|name| root.has(name));
        let (width, vocabulary) = (config.hidden_size.get(), config.vocab_size.get());
        let ((embedding, head), layers) = rayon::join(
            || {
                let (module, name) = match head {
                    None if config.tie_word_embeddings => (body, "embed_tokens"),
                    head => (root, head.unwrap_or("lm_head")),
                };
                (
                    body.embedding("embed_tokens", vocabulary, width),
                    module.linear(name, width, vocabulary),
                )
            },
            || {
                let load = |index| Layer::load(&body.at("layers").at(index), config);
                (0..config.num_hidden_layers).into_par_iter().map(load).collect::<Result<_, _>>()
            },
        );
        Ok(Self {
            embedding: embedding?,
            context: config.rotary.max_position_embeddings,
            layers: layers?,
            norm: body.rms_norm("norm", width, config.rms_norm_eps)?,
            head: head?,
            heads: config.heads(),
            rotary: Rotary::new(&config.rotary, config.heads().width)
                .expect("the configuration is checked"),
        })
    }

    /// The state of an empty sequence, which will grow to its prompt and at most `more` tokens.
    pub(crate) fn start(
        &self,
        kernels: &K,
        positions: Positions,
        prompt: usize,
        more: usize,
    ) -> DecoderState<K> {
        let caches = self.layers.iter().map(|_| kernels.cache(self.heads, prompt + more)).collect();
        DecoderState { caches, positions, prompt, length: 0 }
    }

    /// Reads `[tokens, width]` embeddings, and gives the logits that follow each of the last `wanted`.
    pub(crate) fn forward(
        &self,
        kernels: &K,
        embeddings: Rows<K>,
        state: &mut DecoderState<K>,
        wanted: usize,
    ) -> Vec<Vec<f32>> {
        let [tokens, _] = embeddings.dims();
        let pieces = embeddings
            .split(PREFILL_TOKENS, 0)
            .into_iter()
            .map(|piece| self.hidden(kernels, piece, state));
        let last = Tensor::cat(pieces.collect(), 0).narrow(0, tokens - wanted, wanted);
        let logits = kernels
            .linear(kernels.norm(last, &self.norm), &self.head, None)
            .into_data()
            .convert::<f32>();
        let logits = logits.as_slice().expect("the logits are f32");
        logits.chunks(logits.len() / wanted).map(<[f32]>::to_vec).collect()
    }

    /// Forgets the last `tokens` that were read.
    pub(crate) fn rewind(&self, kernels: &K, state: &mut DecoderState<K>, tokens: usize) {
        state.length -= tokens;
        state.caches.iter_mut().for_each(|cache| kernels.truncate(cache, state.length));
    }

    fn hidden(&self, kernels: &K, mut hidden: Rows<K>, state: &mut DecoderState<K>) -> Rows<K> {
        let [tokens, _] = hidden.dims();
        let angles =
            self.rotary.angles(&state.positions, state.prompt, state.length..state.length + tokens);
        let angles = Tensor::from_data(
            TensorData::new(angles, [tokens, self.rotary.pairs()]),
            &kernels.device(),
        );
        let rotation = Rotation::new(angles).scaled(self.rotary.scale);
        state.length += tokens;
        for (layer, cache) in self.layers.iter().zip(&mut state.caches) {
            let qkv = kernels.linear(
                kernels.norm(hidden.clone(), &layer.input_layernorm),
                &layer.qkv_proj,
                None,
            );
            let attended = kernels.attend_causal(kernels.rotate(qkv, self.heads, &rotation), cache);
            hidden = kernels.linear_onto(attended, &layer.o_proj, hidden);

            hidden = kernels.feed_forward(
                kernels.norm(hidden.clone(), &layer.post_attention_layernorm),
                &layer.mlp,
                hidden,
            );
        }
        hidden
    }
}
