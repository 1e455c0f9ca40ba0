//! The model families. Each is a [`Vision`] over the shared encoder, beside the shared decoder.

mod internvl;
mod llava;
mod phi4;
mod qwen;
mod smolvlm;

use std::path::PathBuf;

use tensor_backend::Kernels;

use crate::cache::weights_folder;
use crate::checkpoint::{Checkpoint, Weights};
use crate::generation::{Chat, Conventions};
use crate::nn::{DecoderConfig, DecoderSpec, Loader, Lora};
use crate::sight::Vision;
use crate::{Detail, LoadError};

const SUPPORTED: &str = "idefics3 (SmolVLM), smolvlm (SmolVLM2), internvl and internvl_chat (InternVL3), \
    qwen2_5_vl, llava_onevision, phi4_multimodal and phi4mm";
/// How many frames a model takes that has no number of its own.
const DEFAULT_FRAMES: usize = 8;

/// A checkpoint, with its tower and its tokenizer loaded.
pub(crate) struct Family<K: Kernels> {
    pub(crate) vision: Box<dyn Vision<K>>,
    pub(crate) chat: Chat,
    pub(crate) decoder: DecoderSpec,
    pub(crate) source: Source,
}

/// Where the remaining weights come from.
pub(crate) struct Source {
    pub(crate) weights: Weights,
    lora: Option<Lora>,
    cache: Option<PathBuf>,
}

impl Source {
    pub(crate) fn root<'a, K: Kernels>(&'a self, kernels: &'a K) -> Loader<'a, K> {
        Loader {
            lora: self.lora.as_ref(),
            cache: self.cache.as_ref(),
            ..Loader::new(kernels, self.weights.clone())
        }
    }
}

type Loaded<K> = Result<Family<K>, LoadError>;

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

    /// Loads the tokenizer and the tower side by side.
    fn assemble_adapted<K: Kernels, V: Vision<K> + 'static>(
        self,
        kernels: K,
        lora: impl FnOnce(&Weights) -> Result<Option<Lora>, LoadError>,
        tower: impl FnOnce(&Loader<K>) -> Result<V, LoadError> + Send,
    ) -> Loaded<K> {
        let Self { checkpoint, decoder, conventions } = self;
        decoder.check().map_err(|reason| checkpoint.refuse("config.json", &reason))?;
        let mut weights = Weights::open(checkpoint)?;
        let lora = lora(&weights)?;
        let stamp = lora
            .iter()
            .fold(weights.stamp(), |stamp, lora| stamp.and(lora.weights.stamp().to_string()));
        let cache = weights_folder(stamp);
        if let Some(adapter) = &checkpoint.adapter {
            weights = adapter.patch(&checkpoint.name, weights)?;
        }
        let source = Source { weights, lora, cache };
        let root = source.root(&kernels);
        let (chat, tower) = rayon::join(
            || Chat::load(checkpoint, decoder.vocab_size.get(), conventions),
            || tower(&root),
        );
        Ok(Family {
            vision: Box::new(tower?),
            chat: chat?,
            decoder: DecoderSpec::find(&root, decoder),
            source,
        })
    }
}

/// Refuses a configuration for which something does not hold.
fn require(checkpoint: &Checkpoint, holds: bool, reason: &str) -> Result<(), LoadError> {
    if holds { Ok(()) } else { Err(checkpoint.refuse("config.json", reason)) }
}
