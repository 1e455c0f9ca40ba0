//! The learned parts of a layer, and the softmax attention that CAF is compared with.

use burn::module::{Module, Param};
use burn::nn::{Initializer, Linear};
use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;
use burn::tensor::{Bool, DType, Tensor, s};

use super::Tokens;
use crate::{CafOptions, Error};

/// The projections into the heads and back.
#[derive(Module, Debug)]
pub struct Attention<B: Backend> {
    pub(super) query: Linear<B>,
    pub(super) key: Linear<B>,
    pub(super) value: Linear<B>,
    pub(super) output: Linear<B>,
    pub(super) compression: Option<Compression<B>>,
    pub(super) heads: usize,
    #[module(skip)]
    pub(super) options: CafOptions,
    #[module(skip)]
    pub(super) norm_epsilon: Option<f32>,
}

/// Projected keys and values: `[batch, heads, keys, head_width]`.
#[derive(Debug, Clone)]
pub(super) struct KeyValues<B: Backend> {
    pub(super) key: Tensor<B, 4>,
    pub(super) value: Tensor<B, 4>,
    pub(super) padding: Option<Tensor<B, 2, Bool>>,
}

impl<B: Backend> Attention<B> {
    pub(super) fn queries(&self, tokens: &Tokens<B>) -> Tensor<B, 4> {
        self.split_heads(self.query.forward(self.normalised(tokens)))
    }

    pub(super) fn key_values(&self, tokens: &Tokens<B>) -> Result<KeyValues<B>, Error> {
        let input = self.normalised(tokens);
        let (mut key, mut value) = (self.key.forward(input.clone()), self.value.forward(input));
        let mut padding = tokens.padding.clone();
        if let Some(compression) = &self.compression {
            key = compress(compression.key.val(), key, tokens.padding_mask())?;
            value = compress(compression.value.val(), value, tokens.padding_mask())?;
            padding = None;
        }
        Ok(KeyValues { key: self.split_heads(key), value: self.split_heads(value), padding })
    }

    pub(super) fn merge_heads(&self, heads: Tensor<B, 4>) -> Tensor<B, 3> {
        self.output.forward(heads.swap_dims(1, 2).flatten(2, 3))
    }

    fn normalised(&self, tokens: &Tokens<B>) -> Tensor<B, 3> {
        let Some(epsilon) = self.norm_epsilon else { return tokens.embeddings.clone() };
        let wide = tokens.embeddings.clone().cast(DType::F32);
        (wide.clone() / (wide.square().mean_dim(2) + epsilon).sqrt())
            .cast(tokens.embeddings.dtype())
    }

    fn split_heads(&self, tokens: Tensor<B, 3>) -> Tensor<B, 4> {
        let [batch, count, width] = tokens.dims();
        tokens.reshape([batch, count, self.heads, width / self.heads]).swap_dims(1, 2)
    }
}

impl<B: Backend> KeyValues<B> {
    /// `[batch, heads, queries, keys]` in f32. As in CAF, a query with no valid key has only zeros.
    pub(super) fn softmax_weights(&self, query: Tensor<B, 4>) -> Tensor<B, 4> {
        let scale = (query.dims()[3] as f32).sqrt().recip();
        let scores = (query * scale).matmul(self.key.clone().transpose()).cast(DType::F32);
        let Some(padding) = self.padding.clone() else {
            return softmax(scores, 3);
        };
        let padding = padding.unsqueeze_dims::<4>(&[1, 2]).expand(scores.shape());
        softmax(scores.mask_fill(padding.clone(), f32::MIN), 3).mask_fill(padding, 0.0)
    }

    pub(super) fn softmax_attention(&self, query: Tensor<B, 4>) -> Tensor<B, 4> {
        self.softmax_weights(query).cast(self.value.dtype()).matmul(self.value.clone())
    }
}

/// Linformer's mixtures of the keys and of the values, `[rank, max_tokens]`, which all heads share.
#[derive(Module, Debug)]
pub struct Compression<B: Backend> {
    key: Param<Tensor<B, 2>>,
    value: Param<Tensor<B, 2>>,
}

impl<B: Backend> Compression<B> {
    pub(super) fn new(max_tokens: usize, rank: usize, device: &B::Device) -> Result<Self, Error> {
        if max_tokens == 0 || rank == 0 {
            return Err(Error::EmptyCompression { max_tokens, rank });
        }
        let initializer =
            Initializer::Normal { mean: 0.0, std: (max_tokens as f64).sqrt().recip() };
        let mixtures = || initializer.init([rank, max_tokens], device);
        Ok(Self { key: mixtures(), value: mixtures() })
    }
}

/// Mixes `[batch, tokens, width]` down to `[batch, rank, width]`.
fn compress<B: Backend>(
    mixtures: Tensor<B, 2>,
    rows: Tensor<B, 3>,
    padding: Tensor<B, 2, Bool>,
) -> Result<Tensor<B, 3>, Error> {
    let (tokens, max_tokens) = (rows.dims()[1], mixtures.dims()[1]);
    if tokens > max_tokens {
        return Err(Error::TooManyTokens { tokens, max_tokens });
    }
    let padding = padding.unsqueeze_dim::<3>(2).expand(rows.shape());
    Ok(mixtures.slice(s![.., ..tokens]).unsqueeze().matmul(rows.mask_fill(padding, 0.0)))
}
