//! The Llama-style language model. Its weights never change; each request has its own state.

use std::num::NonZeroUsize;

use burn::tensor::{Tensor, TensorData};
use rayon::prelude::*;
use serde::Deserialize;
use tensor_backend::{FeedForward, Heads, Kernels, Norm, Rotation, Rows};

use super::{ActivationName, Embedding, Loader};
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
    max_position_embeddings: usize,
    rope_theta: Option<f32>,
    #[serde(alias = "rope_scaling")]
    rope_parameters: Option<RopeParameters>,
}

#[derive(Clone, Debug, Deserialize)]
struct RopeParameters {
    rope_theta: Option<f32>,
    #[serde(alias = "type")]
    rope_type: Option<String>,
}

impl DecoderConfig {
    /// Says what is wrong with a configuration that this decoder cannot run.
    pub(crate) fn check(&self) -> Result<(), String> {
        let heads = self.heads();
        match self.rope_parameters.as_ref().and_then(|rope| rope.rope_type.as_deref()) {
            Some(kind) if kind != "default" => {
                Err(format!("rotary scaling of the kind `{kind}` is not supported"))
            }
            _ if !heads.query.is_multiple_of(heads.key_value) => {
                Err("num_key_value_heads must divide num_attention_heads".into())
            }
            _ if heads.width == 0 || heads.width % 2 == 1 => {
                Err("the width of a head must be even".into())
            }
            _ => Ok(()),
        }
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

    /// Radians a position, for each pair of a head.
    fn frequencies(&self) -> Vec<f32> {
        let theta = self
            .rope_parameters
            .as_ref()
            .and_then(|rope| rope.rope_theta)
            .or(self.rope_theta)
            .unwrap_or(10_000.0);
        let width = self.heads().width;
        (0..width / 2).map(|pair| theta.powf((2 * pair) as f32 / width as f32).recip()).collect()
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

    frequencies: Vec<f32>,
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
    position: usize,
}

impl<K: Kernels> Layer<K> {
    fn load(layer: &Loader<K>, config: &DecoderConfig) -> Result<Self, LoadError> {
        let (width, hidden, heads) =
            (config.hidden_size.get(), config.intermediate_size.get(), config.heads());
        let (queries, keys) = (heads.query * heads.width, heads.key_value * heads.width);
        let (attention, mlp) = (layer.at("self_attn"), layer.at("mlp"));
        Ok(Self {
            input_layernorm: layer.rms_norm("input_layernorm", width, config.rms_norm_eps)?,
            qkv_proj: attention.fused_linear(
                &[("q_proj", queries), ("k_proj", keys), ("v_proj", keys)],
                &[width],
            )?,
            o_proj: attention.linear("o_proj", queries, width)?,
            post_attention_layernorm: layer.rms_norm(
                "post_attention_layernorm",
                width,
                config.rms_norm_eps,
            )?,
            mlp: FeedForward::gated(
                mlp.fused_linear(&[("gate_proj", hidden), ("up_proj", hidden)], &[width])?,
                config.hidden_act.into(),
                mlp.linear("down_proj", hidden, width)?,
            ),
        })
    }
}

impl<K: Kernels> Decoder<K> {
    /// `body` holds the layers, and `root` the output head unless that is `tied` to the embedding.
    pub(crate) fn load(
        body: &Loader<K>,
        root: &Loader<K>,
        config: &DecoderConfig,
        tied: bool,
    ) -> Result<Self, LoadError> {
        let (width, vocabulary) = (config.hidden_size.get(), config.vocab_size.get());
        let ((embedding, head), layers) = rayon::join(
            || {
                let (module, name) = if tied { (body, "embed_tokens") } else { (root, "lm_head") };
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
            context: config.max_position_embeddings,
            layers: layers?,
            norm: body.rms_norm("norm", width, config.rms_norm_eps)?,
            head: head?,
            heads: config.heads(),

            frequencies: config.frequencies(),
        })
    }

    /// The state of an empty sequence that will grow to at most `capacity` tokens.
    pub(crate) fn start(&self, kernels: &K, capacity: usize) -> DecoderState<K> {
        DecoderState {
            caches: self.layers.iter().map(|_| kernels.cache(self.heads, capacity)).collect(),
            position: 0,
        }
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
        state.position -= tokens;
        state.caches.iter_mut().for_each(|cache| kernels.truncate(cache, state.position));
    }

    fn hidden(&self, kernels: &K, mut hidden: Rows<K>, state: &mut DecoderState<K>) -> Rows<K> {
        let [tokens, _] = hidden.dims();
        let rotation = self.rotation(kernels, state.position, tokens);
        state.position += tokens;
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

    fn rotation(&self, kernels: &K, first: usize, tokens: usize) -> Rotation<K::Backend> {
        let angles = (first..first + tokens).flat_map(|position| {
            self.frequencies.iter().map(move |frequency| position as f32 * frequency)
        });
        let angles = TensorData::new(angles.collect(), [tokens, self.frequencies.len()]);
        Rotation::new(Tensor::from_data(angles, &kernels.device()))
    }
}
