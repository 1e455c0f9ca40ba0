use burn::config::Config;
use burn::nn::{Initializer, LinearConfig};
use burn::tensor::backend::Backend;
use serde::{Deserialize, Serialize};

use super::FusionLayer;
use super::attention::{Attention, Compression};
use crate::{CafOptions, Error};

/// How a question and a picture are fused: CAF, and what the RoadSceneVQA paper compares it with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Method {
    /// CAF, with the text as the queries.
    #[default]
    CogniAnchor,
    /// No fusion and no parameters: the tokens pass unchanged, for the model to concatenate.
    Concat,
    /// Softmax cross-attention, with the text as the queries.
    Softmax,
    /// Softmax cross-attention to a few learned mixtures of the visual tokens.
    Linformer {
        /// The most visual tokens that the layer takes. Each position has its own weights, so pad on the right.
        max_tokens: usize,
        /// The number of mixtures.
        rank: usize,
    },
    /// CAF, with the visual tokens as the queries and the text as the keys.
    ImageAsQuery,
}

/// Where the fused tokens go. There is one for each query.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Wiring {
    /// They are added to the queries' embeddings through a gate that starts at zero, so a pretrained model is
    /// unchanged before training.
    #[default]
    Gated,
    /// They stand in for the visual tokens, as in the paper. This shortens the prompt, but needs training.
    Replace,
}

/// The settings of a [`FusionLayer`].
#[derive(Config, Debug)]
pub struct FusionLayerConfig {
    /// The width of a text or visual token.
    pub width: usize,
    /// The number of heads, which must divide the width.
    #[config(default = 8)]
    pub heads: usize,
    /// The kind of fusion.
    #[config(default = "Method::default()")]
    pub method: Method,
    /// Where the fused tokens go.
    #[config(default = "Wiring::default()")]
    pub wiring: Wiring,
    /// φ and s, for the methods that use CAF.
    #[config(default = "CafOptions::default()")]
    pub caf: CafOptions,
    /// With a value, each token is scaled to a root mean square of 1 before it is projected. A model's visual tokens
    /// are often tens of times as long as its words, and no one learning rate suits both.
    pub norm_epsilon: Option<f32>,
}

impl FusionLayerConfig {
    /// Builds a layer with random projections.
    pub fn init<B: Backend>(&self, device: &B::Device) -> Result<FusionLayer<B>, Error> {
        let Self { width, heads, method, wiring, caf, norm_epsilon } = *self;
        if method == Method::Concat {
            return Ok(FusionLayer { attention: None, gate: None, method, width });
        }
        if width == 0 || !width.is_multiple_of(heads) {
            return Err(Error::Heads { width, heads });
        }

        let compression = match method {
            Method::Linformer { max_tokens, rank } => {
                Some(Compression::new(max_tokens, rank, device)?)
            }
            _ => None,
        };
        let projection = || LinearConfig::new(width, width).init(device);
        let attention = Attention {
            query: projection(),
            key: projection(),
            value: projection(),
            output: projection(),
            compression,
            heads,
            options: caf,
            norm_epsilon,
        };
        let gate = (wiring == Wiring::Gated).then(|| Initializer::Zeros.init([width], device));
        Ok(FusionLayer { attention: Some(attention), gate, method, width })
    }
}
