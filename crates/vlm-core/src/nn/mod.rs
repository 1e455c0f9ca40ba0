//! The one encoder and the one decoder that every model family is built from.

mod cross_attention;
mod decoder;
mod decoder_spec;
mod encoder;
mod grids;
mod importance;
mod loader;
mod lora;
mod positions;
mod projector;
mod relative_buckets;
mod siglip;

pub(crate) use cross_attention::cross_attend;
pub(crate) use decoder::{Decoder, DecoderState, Step};
pub(crate) use decoder_spec::DecoderConfig;
pub use decoder_spec::{DecoderSpec, LayerSpec};
pub(crate) use encoder::{Attending, BlockNames, Encoder, EncoderConfig};
pub(crate) use grids::{Arrangement, Tiling, shuffle, stitch, with_row_ends};
pub(crate) use loader::Loader;
pub use loader::{Embedding, LinearSpec};
pub(crate) use lora::Lora;
pub use positions::Positions;
pub(crate) use projector::Projector;
pub use projector::ProjectorSpec;
pub(crate) use relative_buckets::RelativeBuckets;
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
    Relu,
}

impl From<ActivationName> for Activation {
    fn from(name: ActivationName) -> Self {
        match name {
            ActivationName::Gelu => Self::Gelu,
            ActivationName::GeluPytorchTanh => Self::GeluTanh,
            ActivationName::Silu => Self::Silu,
            ActivationName::Relu => Self::Relu,
        }
    }
}
