//! What `vlm-train` needs of a model. It is no part of the public API, and changes with that crate.

use std::collections::HashMap;
use std::path::Path;

use burn::tensor::TensorData;
use caf_attention::FusionLayerConfig;
use tensor_backend::{Cpu, Kernels};
use vlm_api::{Error, Prompt};

pub use crate::adapter::{FUSION_FILE, MANIFEST_FILE, Manifest, PEFT_FILE, WEIGHTS_FILE};
use crate::checkpoint::Checkpoint;
pub use crate::checkpoint::{TensorFile, replace_file, write_tensors};
use crate::families::Source;
use crate::front::Front;
pub use crate::fusion::{Fusion, most_features, replaces_features};
pub use crate::network::on_pool;
use crate::nn::Loader;
pub use crate::nn::{DecoderSpec, Embedding, LayerSpec, LinearSpec, Positions, ProjectorSpec};
pub use crate::sight::{FeatureStore, Piece};
pub use crate::transcript::Transcript;
use crate::{Detail, LoadError, LoadOptions, Precision};

/// A model's tokenizer and its frozen tower.
pub struct Reader<K: Kernels>(Front<K>);

/// The part of a model that is trained, not yet loaded.
pub struct Anatomy {
    /// The decoder.
    pub decoder: DecoderSpec,
    /// The projector.
    pub projector: ProjectorSpec,
    /// The vector with which [`Transcript::embed`] ends a row of features.
    pub row_end: Option<TensorData>,
    /// The tower's features.
    pub features: FeatureStore,
    /// The model's hub name, or its folder's whole path.
    pub name: String,
    architecture: String,
    detail: Detail,
    source: Source,
    kernels: Cpu,
}

/// Opens a model whose tower's features go to the folder `cache`.
pub fn open<K: Kernels>(
    name: &str,
    options: &LoadOptions,
    kernels: K,
    cache: &Path,
) -> Result<(Reader<K>, Anatomy), LoadError> {
    let adapter = options.adapter.as_ref();
    let options = LoadOptions {
        adapter: None,
        feature_cache: Some(cache.to_owned()),
        detail: options.chosen_detail(),
        ..options.clone()
    };
    let checkpoint = Checkpoint::open(name, &options)?;
    let (front, decoder, source) = Front::load(&checkpoint, kernels, &options)?;
    // Training loads the adapter's tensors itself; here it is only checked against the model.
    adapter.map(|adapter| adapter.patch(name, source.weights.clone())).transpose()?;
    let folder = Path::new(name).canonicalize().ok().filter(|path| path.is_dir());
    let anatomy = Anatomy {
        decoder,
        projector: front.vision.projector().clone(),
        row_end: front.vision.row_end().map(|row| row.into_data()),
        features: front.store.clone().expect("a folder was given"),
        name: folder.map_or(name.to_owned(), |path| path.display().to_string()),
        architecture: checkpoint.architecture()?,
        detail: options.detail,
        source,
        kernels: Cpu::new(Precision::F32),
    };
    Ok((Reader(front), anatomy))
}

impl<K: Kernels> Reader<K> {
    /// The prompt's tokens and pieces. The tower does not run.
    pub fn transcribe(&self, prompt: &Prompt) -> Result<Transcript, Error> {
        self.0.transcribe(&self.0.fit(prompt, 1)?.0, |_, _| Ok(()))
    }

    /// The tokens of a reply, and then the one that ends it.
    pub fn reply(&self, text: &str) -> Result<Vec<u32>, Error> {
        let mut prompt = Prompt::new().text("?");
        prompt.reply_start = text.to_owned();
        let (asked, mut tokens) =
            self.0.fit(&prompt, 1).map(|(prompt, _)| (prompt.asked, prompt.tokens))?;
        let end = self.0.chat.end_token(&tokens);
        tokens.push(end.ok_or_else(|| Error::invalid("the model has no token that ends a reply"))?);
        Ok(tokens.split_off(asked))
    }

    /// Runs the tower on those of the prompt's pictures whose features are not stored yet.
    pub fn store_features(&self, prompt: &Prompt) -> Result<(), Error> {
        let tokenised = self.0.fit(prompt, 1)?.0;
        on_pool(|| self.0.transcribe(&tokenised, |_, features| features().map(drop))).map(drop)
    }

    /// The bytes that a token stands for.
    pub fn bytes(&self, token: u32) -> Vec<u8> {
        self.0.chat.bytes(token)
    }

    /// The first `count` tokens by their bytes.
    pub fn vocabulary(&self, count: usize) -> HashMap<Vec<u8>, u32> {
        (0..count as u32).rev().map(|token| (self.bytes(token), token)).collect()
    }
}

impl Anatomy {
    fn root(&self) -> Loader<'_, Cpu> {
        self.source.root(&self.kernels)
    }

    /// The layers' `[outputs, inputs]` weight, and their bias.
    pub fn linear(&self, spec: &LinearSpec) -> Result<(TensorData, Option<TensorData>), LoadError> {
        let (root, layers) = (self.root(), spec.layers());
        Ok((root.weight(&layers, &[spec.inputs])?, root.bias(&layers)?))
    }

    /// The weight of the decoder's norm of this name.
    pub fn norm(&self, name: &str) -> Result<TensorData, LoadError> {
        self.source.weights.at(name).read("weight", &[self.decoder.width])
    }

    /// The table of token embeddings.
    pub fn embedding(&self) -> Result<Embedding, LoadError> {
        self.root().embedding(&self.decoder.embedding, self.decoder.vocabulary, self.decoder.width)
    }

    /// Whether the checkpoint adds an adapter of its own to its weights, which new weights would get a second time.
    pub fn has_own_adapter(&self) -> bool {
        self.root().lora.is_some()
    }

    /// What an adapter for this model records.
    pub fn manifest(&self, fusion: Option<FusionLayerConfig>) -> Result<Manifest, LoadError> {
        Manifest::new(&self.name, &self.source.weights, self.detail, fusion)
    }

    /// What transformers calls a module once it is loaded, which is the name that PEFT goes by.
    pub fn loaded_name(&self, stored: &str) -> String {
        let moves: &[(&str, &str)] = match self.architecture.as_str() {
            _ if stored.starts_with("model.language_model.")
                || stored.starts_with("model.visual.") =>
            {
                &[]
            }
            "qwen2_5_vl" => &[("model.", "model.language_model."), ("visual.", "model.visual.")],
            "internvl" | "llava_onevision" => &[
                ("language_model.model.", "model.language_model."),
                ("language_model.lm_head", "lm_head"),
                ("multi_modal_projector.", "model.multi_modal_projector."),
            ],
            _ => &[],
        };
        let moved =
            moves.iter().find_map(|(from, to)| Some(format!("{to}{}", stored.strip_prefix(from)?)));
        moved.unwrap_or_else(|| stored.to_owned())
    }
}
