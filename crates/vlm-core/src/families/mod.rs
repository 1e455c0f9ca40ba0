//! The model families. Each is a [`Vision`] over the shared encoder, beside the shared decoder.

mod internvl;
mod llava;
mod phi4;
mod qwen;
mod smolvlm;

use tensor_backend::Kernels;

use crate::checkpoint::{Checkpoint, Weights};
use crate::generation::{Chat, Conventions};
use crate::network::{Network, Vision};
use crate::nn::{Decoder, DecoderConfig, Loader, Lora};
use crate::{Detail, LoadError};

const SUPPORTED: &str = "idefics3 (SmolVLM), smolvlm (SmolVLM2), internvl and internvl_chat (InternVL3), \
    qwen2_5_vl, llava_onevision, phi4_multimodal and phi4mm";
/// How many frames a model takes that has no number of its own.
const DEFAULT_FRAMES: usize = 8;

type Loaded<K> = Result<(Network<K>, Chat), LoadError>;

pub(crate) fn load<K: Kernels>(checkpoint: &Checkpoint, kernels: K, detail: Detail) -> Loaded<K> {
    match checkpoint.architecture()?.as_str() {
        "idefics3" => smolvlm::load(checkpoint, kernels, detail, false),
        "smolvlm" => smolvlm::load(checkpoint, kernels, detail, true),
        "internvl" => internvl::load(checkpoint, kernels, detail, &internvl::CONVERTED),
        "internvl_chat" => internvl::load(checkpoint, kernels, detail, &internvl::ORIGINAL),
        "qwen2_5_vl" => qwen::load(checkpoint, kernels, detail),
        "llava_onevision" => llava::load(checkpoint, kernels, detail),
        "phi4_multimodal" | "phi4mm" => phi4::load(checkpoint, kernels, detail),
        other => Err(checkpoint.unsupported(other, SUPPORTED)),
    }
}

/// What a family has read from its configuration, besides its tower.
struct Parts<'a> {
    checkpoint: &'a Checkpoint,
    decoder: &'a DecoderConfig,
    conventions: Conventions,
}

impl Parts<'_> {
    fn assemble<K: Kernels, V: Vision<K> + 'static>(
        self,
        kernels: K,
        tower: impl FnOnce(&Loader<K>) -> Result<V, LoadError> + Send,
    ) -> Loaded<K> {
        self.assemble_adapted(kernels, |_| Ok(None), tower)
    }

    /// Loads the tokenizer, the tower and the decoder side by side.
    fn assemble_adapted<K: Kernels, V: Vision<K> + 'static>(
        self,
        kernels: K,
        lora: impl FnOnce(&Weights) -> Result<Option<Lora>, LoadError>,
        tower: impl FnOnce(&Loader<K>) -> Result<V, LoadError> + Send,
    ) -> Loaded<K> {
        let Self { checkpoint, decoder, conventions } = self;
        decoder.check().map_err(|reason| checkpoint.refuse("config.json", &reason))?;
        let weights = Weights::open(checkpoint)?;
        let lora = lora(&weights)?;
        let root = Loader { kernels: &kernels, weights, lora: lora.as_ref() };
        let (chat, (tower, decoder)) = rayon::join(
            || Chat::load(checkpoint, decoder.vocab_size.get(), conventions),
            || rayon::join(|| tower(&root), || Decoder::load(&root, decoder)),
        );
        Ok((Network::new(kernels, Box::new(tower?), decoder?), chat?))
    }
}

/// Refuses a configuration for which something does not hold.
fn require(checkpoint: &Checkpoint, holds: bool, reason: &str) -> Result<(), LoadError> {
    if holds { Ok(()) } else { Err(checkpoint.refuse("config.json", reason)) }
}
