//! The fusions as a burn module.

mod attention;
mod config;
mod tokens;

use burn::module::{Module, Param};
use burn::tensor::backend::Backend;
use burn::tensor::{FloatDType, Tensor};

use self::attention::{Attention, KeyValues};
pub use self::config::{FusionLayerConfig, Method, Wiring};
pub use self::tokens::{Fused, Tokens};
use crate::error::check_type;
use crate::{CafBackend, CafState, Error, caf, caf_weights};

/// Fuses a question's embeddings with a picture's, ahead of a language model. Built by [`FusionLayerConfig`].
///
/// Pass only the prompt as the text. An answer token among the queries would leak the label.
#[derive(Module, Debug)]
pub struct FusionLayer<B: Backend> {
    attention: Option<Attention<B>>,
    gate: Option<Param<Tensor<B, 1>>>,
    #[module(skip)]
    method: Method,
    width: usize,
}

/// All that a layer computes from a picture alone. It is stale once the layer's weights change.
#[derive(Debug, Clone)]
pub struct ImageState<B: Backend> {
    image: Tokens<B>,
    projected: Projected<B>,
}

#[derive(Debug, Clone)]
enum Projected<B: Backend> {
    Nothing,
    Summed(CafState<B>),
    KeyValues(KeyValues<B>),
    Queries(Tensor<B, 4>),
}

impl<B: CafBackend> FusionLayer<B> {
    /// Fuses `text`, `[batch, text_tokens, width]`, with `image`, `[batch, image_tokens, width]`.
    ///
    /// | Wiring | The result's `image` | The result's `text` |
    /// | --- | --- | --- |
    /// | [`Wiring::Gated`] | unchanged | `text + gate · fused` |
    /// | [`Wiring::Replace`] | `fused`, with the text's length and padding | unchanged |
    ///
    /// With [`Method::ImageAsQuery`] the fused tokens belong to the image: they are added to it, or replace it.
    pub fn forward(&self, text: Tokens<B>, image: Tokens<B>) -> Result<Fused<B>, Error> {
        self.forward_with_state(text, &self.project(image)?)
    }

    /// Does the image's share of [`forward`](Self::forward) once, for any number of questions.
    pub fn image_state(&self, image: Tokens<B>) -> Result<ImageState<B>, Error> {
        let ImageState { image, projected } = self.project(image)?;
        let projected = match (self.method, &self.attention, projected) {
            (Method::CogniAnchor, Some(attention), Projected::KeyValues(keys)) => {
                let KeyValues { key, value, padding } = keys;
                Projected::Summed(CafState::new(key, value, padding, attention.options)?)
            }
            (_, _, projected) => projected,
        };
        Ok(ImageState { image, projected })
    }

    /// What [`forward`](Self::forward) gives for the image that this layer made `state` from.
    pub fn forward_with_state(
        &self,
        text: Tokens<B>,
        state: &ImageState<B>,
    ) -> Result<Fused<B>, Error> {
        let image = state.image.clone();
        self.check("image", &image, image.batch())?;
        self.check("text", &text, image.batch())?;
        let Some(attention) = &self.attention else {
            return Ok(Fused { image, text });
        };
        let caf = |query, KeyValues { key, value, padding }| {
            caf(query, key, value, padding, attention.options)
        };
        let heads = match (self.method, &state.projected) {
            (Method::CogniAnchor, Projected::Summed(sum)) => {
                sum.attend(attention.queries(&text))?
            }
            (Method::CogniAnchor, Projected::KeyValues(keys)) => {
                caf(attention.queries(&text), keys.clone())?
            }
            (Method::Softmax | Method::Linformer { .. }, Projected::KeyValues(keys)) => {
                keys.softmax_attention(attention.queries(&text))
            }
            (Method::ImageAsQuery, Projected::Queries(query)) => {
                caf(query.clone(), attention.key_values(&text)?)?
            }
            (method, _) => return Err(Error::ForeignState { method }),
        };
        Ok(self.wire(attention.merge_heads(heads), text, image))
    }

    /// Where in the picture the question anchors: `[batch, image_tokens]`, in f32.
    ///
    /// This is each visual token's weight, averaged over the heads and the question's tokens. A row sums to 1, so a
    /// token above `1 / image_tokens` draws more than its share. Reshape a row to the grid of patches to draw it.
    pub fn anchor_map(&self, text: Tokens<B>, image: Tokens<B>) -> Result<Tensor<B, 2>, Error> {
        self.check("image", &image, image.batch())?;
        self.check("text", &text, image.batch())?;
        let weights = match (self.method, &self.attention) {
            (Method::CogniAnchor, Some(attention)) => {
                let KeyValues { key, padding, .. } = attention.key_values(&image)?;
                caf_weights(attention.queries(&text), key, padding, attention.options)?
            }
            (Method::Softmax, Some(attention)) => {
                attention.key_values(&image)?.softmax_weights(attention.queries(&text))
            }
            (method, _) => return Err(Error::NoAnchors { method }),
        };
        let asked = text.padding_mask().bool_not().cast(FloatDType::F32).unsqueeze_dim::<3>(2);
        let by_query = weights.mean_dim(1).squeeze_dim::<3>(1) * asked.clone();
        Ok((by_query.sum_dim(1) / asked.sum_dim(1).clamp_min(1.0)).squeeze_dim(1))
    }

    fn project(&self, image: Tokens<B>) -> Result<ImageState<B>, Error> {
        self.check("image", &image, image.batch())?;
        let projected = match (self.method, &self.attention) {
            (_, None) => Projected::Nothing,
            (Method::ImageAsQuery, Some(attention)) => {
                Projected::Queries(attention.queries(&image))
            }
            (_, Some(attention)) => Projected::KeyValues(attention.key_values(&image)?),
        };
        Ok(ImageState { image, projected })
    }

    fn wire(&self, fused: Tensor<B, 3>, mut text: Tokens<B>, mut image: Tokens<B>) -> Fused<B> {
        let queries = if self.method == Method::ImageAsQuery { &mut image } else { &mut text };
        match &self.gate {
            Some(gate) => {
                queries.embeddings = queries.embeddings.clone() + fused * gate.val().unsqueeze();
            }
            None => image = Tokens { embeddings: fused, padding: queries.padding.clone() },
        }
        Fused { image, text }
    }

    fn check(&self, name: &'static str, tokens: &Tokens<B>, batch: usize) -> Result<(), Error> {
        tokens.check(name, batch, self.width)?;
        match &self.attention {
            Some(attention) => {
                check_type(name, tokens.embeddings.dtype(), attention.query.weight.val().dtype())
            }
            None => Ok(()),
        }
    }
}
