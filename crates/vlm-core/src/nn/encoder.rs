//! The bidirectional transformer of vision towers and text embedders.

use std::num::NonZeroUsize;

use burn::tensor::Tensor;
use rayon::prelude::*;
use serde::Deserialize;
use tensor_backend::{FeedForward, Heads, Kernels, Norm, Rows};

use super::{ActivationName, Loader};
use crate::LoadError;

/// The keys that SigLIP's, BERT's and MPNet's configurations share.
///
/// A checkpoint leaves out what equals its family's default. Only SmolVLM's do, so these are its.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub(crate) struct EncoderConfig {
    pub(crate) hidden_size: NonZeroUsize,
    intermediate_size: NonZeroUsize,
    num_hidden_layers: u16,
    pub(crate) num_attention_heads: NonZeroUsize,
    hidden_act: ActivationName,
    pub(crate) layer_norm_eps: f32,
}

impl Default for EncoderConfig {
    fn default() -> Self {
        let size = |size| NonZeroUsize::new(size).expect("the defaults are not zero");
        Self {
            hidden_size: size(1152),
            intermediate_size: size(3072),
            num_hidden_layers: 12,
            num_attention_heads: size(16),
            hidden_act: ActivationName::GeluPytorchTanh,
            layer_norm_eps: 1e-6,
        }
    }
}

/// What a family calls the layers of a block, and where its norms stand.
pub(crate) struct BlockNames {
    pub(crate) query_key_value: [&'static str; 3],
    pub(crate) attention_output: &'static str,
    pub(crate) attention_norm: &'static str,
    pub(crate) up: &'static str,
    pub(crate) down: &'static str,
    pub(crate) feed_forward_norm: &'static str,
    /// Whether a norm comes before its branch, or after the residual sum.
    pub(crate) norm_first: bool,
}

pub(crate) struct Encoder<K: Kernels> {
    blocks: Vec<Block<K>>,
    heads: Heads,

    norm_first: bool,
}

struct Block<K: Kernels> {
    qkv: K::Linear,
    attention_output: K::Linear,
    attention_norm: Norm<K::Backend>,
    feed_forward: FeedForward<K::Linear>,
    feed_forward_norm: Norm<K::Backend>,
}

impl<K: Kernels> Encoder<K> {
    /// `blocks` is the module whose children are numbered.
    pub(crate) fn load(
        blocks: &Loader<K>,
        config: &EncoderConfig,
        names: &BlockNames,
    ) -> Result<Self, LoadError> {
        let (width, hidden, count) = (
            config.hidden_size.get(),
            config.intermediate_size.get(),
            config.num_attention_heads.get(),
        );
        let heads = Heads { query: count, key_value: count, width: width / count };
        // If the heads do not divide the width, this differs from it and the shapes are refused.
        let attention_width = count * heads.width;
        let load = |index| {
            let block = blocks.at(index);
            Ok(Block {
                qkv: block.fused_linear(
                    &names.query_key_value.map(|name| (name, attention_width)),
                    &[width],
                )?,
                attention_output: block.linear(names.attention_output, attention_width, width)?,
                attention_norm: block.layer_norm(
                    names.attention_norm,
                    width,
                    config.layer_norm_eps,
                )?,
                feed_forward: FeedForward::new(
                    block.linear(names.up, width, hidden)?,
                    config.hidden_act.into(),
                    block.linear(names.down, hidden, width)?,
                ),
                feed_forward_norm: block.layer_norm(
                    names.feed_forward_norm,
                    width,
                    config.layer_norm_eps,
                )?,
            })
        };
        let blocks = (0..config.num_hidden_layers)
            .into_par_iter()
            .map(load)
            .collect::<Result<_, LoadError>>()?;
        Ok(Self { blocks, heads, norm_first: names.norm_first })
    }

    /// `[tokens, width]` to the same, for sequences of these lengths that follow one another.
    pub(crate) fn forward(
        &self,
        kernels: &K,
        mut state: Rows<K>,
        lengths: &[usize],
        bias: Option<&Tensor<K::Backend, 3>>,
    ) -> Rows<K> {
        for block in &self.blocks {
            state = self.with_norm(kernels, state, &block.attention_norm, |input, residual| {
                let attended = kernels.attend(
                    kernels.linear(input, &block.qkv, None),
                    self.heads,
                    lengths,
                    bias,
                );
                kernels.linear_onto(attended, &block.attention_output, residual)
            });
            state = self.with_norm(kernels, state, &block.feed_forward_norm, |input, residual| {
                kernels.feed_forward(input, &block.feed_forward, residual)
            });
        }
        state
    }

    /// Runs a branch that adds to its residual, with the norm where the family has it.
    fn with_norm(
        &self,
        kernels: &K,
        state: Rows<K>,
        norm: &Norm<K::Backend>,
        branch: impl FnOnce(Rows<K>, Rows<K>) -> Rows<K>,
    ) -> Rows<K> {
        if self.norm_first {
            branch(kernels.norm(state.clone(), norm), state)
        } else {
            kernels.norm(branch(state.clone(), state), norm)
        }
    }
}
