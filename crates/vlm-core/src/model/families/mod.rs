//! The model families. Each is a [`Vision`] over the shared encoder, beside the shared decoder.

mod internvl;
mod llava;
mod phi4;
mod qwen;
mod smolvlm;

use std::path::PathBuf;
use std::sync::Arc;

use safekeep::Digest;
use serde_json::json;
use tensor_backend::Kernels;

use super::{DecoderConfig, DecoderSpec, Vision};
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::{Loader, Lora, rounded_weights_folder};
use crate::processor::{Chat, Conventions};
use crate::{Detail, LoadError};

const SUPPORTED: &str = "idefics3 (SmolVLM), smolvlm (SmolVLM2), internvl and internvl_chat (InternVL3 and 3.5), \
    qwen2_5_vl, qwen3_vl, llava_onevision, phi4_multimodal and phi4mm, and for text alone llama, qwen2 and qwen3";
/// How many frames a model takes that has no number of its own.
const DEFAULT_FRAMES: usize = 8;

/// A checkpoint, with its tower and its tokenizer loaded.
pub(crate) struct Family<K: Kernels> {
    /// `None` for a model of text alone.
    pub(crate) vision: Option<Arc<dyn Vision<K>>>,
    pub(crate) chat: Chat,
    pub(crate) decoder: DecoderSpec,
    pub(crate) source: Source,
}

/// Where the remaining weights come from.
pub(crate) struct Source {
    pub(crate) weights: Weights,
    /// Of the checkpoint's own weights, without the user's adapter.
    pub(crate) digest: Digest,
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
        "qwen2_5_vl" => qwen::v2_5::load(checkpoint, kernels, detail),
        "qwen3_vl" => qwen::v3::load(checkpoint, kernels, detail),
        "llava_onevision" => llava::load(checkpoint, kernels, detail),
        "phi4_multimodal" | "phi4mm" => phi4::load(checkpoint, kernels, detail),
        "llama" => load_text(checkpoint, kernels, 2048),
        "qwen2" | "qwen3" => load_text(checkpoint, kernels, 32_768),
        other => Err(checkpoint.unsupported(other, SUPPORTED)),
    }
}

/// A decoder with no tower. `context` is its family's default.
fn load_text<K: Kernels>(checkpoint: &Checkpoint, kernels: K, context: usize) -> Loaded<K> {
    let decoder = checkpoint.config(DecoderConfig::defaults(context))?;
    // Llama 2 and its kin have SentencePiece's vocabulary, whose tokens are spelled otherwise.
    checkpoint.require(
        "tokenizer.json",
        &checkpoint.json("tokenizer.json")?,
        &json!({"decoder": {"type": "ByteLevel"}}),
    )?;
    let conventions = Conventions {
        placeholders: [0; 2],
        markers: [None; 2],
        system_message: None,
        end_token: None,
    };
    Parts { checkpoint, decoder: &decoder, conventions }.assemble_any(
        kernels,
        |_| Ok(None),
        |_| Ok(None),
    )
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

    fn assemble_adapted<K: Kernels, V: Vision<K> + 'static>(
        self,
        kernels: K,
        lora: impl FnOnce(&Weights) -> Result<Option<Lora>, LoadError>,
        tower: impl FnOnce(&Loader<K>) -> Result<V, LoadError> + Send,
    ) -> Loaded<K> {
        self.assemble_any(kernels, lora, |root| Ok(Some(Arc::new(tower(root)?))))
    }

    /// Loads the tokenizer and any tower side by side.
    fn assemble_any<K: Kernels>(
        self,
        kernels: K,
        lora: impl FnOnce(&Weights) -> Result<Option<Lora>, LoadError>,
        tower: impl FnOnce(&Loader<K>) -> Result<Option<Arc<dyn Vision<K>>>, LoadError> + Send,
    ) -> Loaded<K> {
        let Self { checkpoint, decoder, conventions } = self;
        decoder.check().map_err(|reason| checkpoint.refuse("config.json", &reason))?;
        let mut weights = Weights::open(checkpoint)?;
        let lora = lora(&weights)?;
        let digest = match &lora {
            Some(lora) => {
                weights.digest()?.and(lora.weights.digest()?).and(lora.alpha.to_le_bytes())
            }
            None => weights.digest()?,
        };
        let cache = rounded_weights_folder(digest);
        if let Some(adapter) = &checkpoint.adapter {
            weights = adapter.patch(&checkpoint.name, weights)?;
        }
        let source = Source { weights, digest, lora, cache };
        let root = source.root(&kernels);
        let (chat, tower) = rayon::join(
            || Chat::load(checkpoint, decoder.vocab_size.get(), conventions),
            || tower(&source.root(&kernels).for_many_rows()),
        );
        let (vision, chat, decoder) = (tower?, chat?, DecoderSpec::find(&root, decoder));
        source.weights.check_all_used()?;
        source.lora.iter().try_for_each(|lora| lora.weights.check_all_used())?;
        Ok(Family { vision, chat, decoder, source })
    }
}

/// Refuses a configuration for which something does not hold.
fn require(checkpoint: &Checkpoint, holds: bool, reason: &str) -> Result<(), LoadError> {
    if holds { Ok(()) } else { Err(checkpoint.refuse("config.json", reason)) }
}
