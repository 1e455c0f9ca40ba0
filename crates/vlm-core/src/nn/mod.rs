//! The one encoder and the one decoder that every model family is built from.

mod decoder;
mod encoder;
mod grids;
mod loader;
mod lora;
mod positions;
mod siglip;

pub(crate) use decoder::{Decoder, DecoderConfig, DecoderState};
pub(crate) use encoder::{Attending, BlockNames, Encoder, EncoderConfig};
pub(crate) use grids::{shuffle, stitch, with_row_ends};
pub(crate) use loader::{Embedding, Loader, Mlp};
pub(crate) use lora::Lora;
pub(crate) use positions::Positions;
pub(crate) use siglip::{Siglip, SiglipConfig};

use serde::Deserialize;
use tensor_backend::Activation;

/// An activation as `config.json` names it.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ActivationName {
    Gelu,
    #[serde(alias = "gelu_new")]
    GeluPytorchTanh,
    Silu,
}

impl From<ActivationName> for Activation {
    fn from(name: ActivationName) -> Self {
        match name {
            ActivationName::Gelu => Self::Gelu,
            ActivationName::GeluPytorchTanh => Self::GeluTanh,
            ActivationName::Silu => Self::Silu,
        }
    }
}
