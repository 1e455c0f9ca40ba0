//! The blocks that towers, text encoders and the detector share, and the loading of layers.

mod encoder;
mod grids;
mod loader;
mod lora;
mod relative_buckets;
mod siglip;

pub(crate) use encoder::{Attending, BlockNames, Encoder, EncoderConfig, Pause};
pub(crate) use grids::{Arrangement, Tiling, shuffle, stitch, with_row_ends};
pub use loader::{Embedding, LinearSpec};
pub(crate) use loader::{Loader, rounded_weights_folder};
pub(crate) use lora::Lora;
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

/// Runs on a rayon worker. From any other thread, each of the many small parallel steps in `work`
/// would put the caller to sleep and wake it again.
pub(crate) fn on_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}
