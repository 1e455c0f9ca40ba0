//! Opens a checkpoint, and says where its trainable weights are.

use std::path::Path;

use burn::tensor::{DType, TensorData};
use tensor_backend::{Activation, Cpu, Kernels};
use vlm_api::Identity;

use super::families::{self, Family, Source};
use super::{DecoderSpec, FeatureStore, NormSpec, ProjectorSpec, Tower};
use crate::adapter::Manifest;
use crate::checkpoint::{Checkpoint, plain_name};
use crate::nn::{Embedding, LinearSpec, Loader};
use crate::processor::Processor;
use crate::{Adapter, Detail, LoadError, LoadOptions, Precision};

/// A checkpoint whose frozen parts are loaded. [`Model`](super::Model) and training each load the rest in their own way.
pub struct Pretrained<K: Kernels> {
    /// The template and the tokenizer.
    pub processor: Processor,
    /// `None` for a model of text alone.
    pub tower: Option<Tower<K>>,
    /// The projector and the decoder.
    pub spec: ModelSpec,
}

/// The parts of a model that can be trained, not yet loaded.
pub struct ModelSpec {
    /// The decoder.
    pub decoder: DecoderSpec,
    /// The projector.
    pub projector: ProjectorSpec,
    /// The vector with which [`ModelInput::embed`](crate::processor::ModelInput::embed) ends a row of features.
    pub row_end: Option<TensorData>,
    /// The tower's features, if [a folder](LoadOptions::feature_cache) keeps them.
    pub features: Option<FeatureStore>,
    /// The model's hub name, or its folder's whole path.
    pub name: String,
    /// Hashes of its files and of any adapter, its precision and its detail.
    pub identity: Identity,
    architecture: String,
    detail: Detail,
    pub(super) source: Source,
    kernels: Cpu,
}

impl<K: Kernels> Pretrained<K> {
    /// Opens a folder, or a name on the Hugging Face hub. The weights have any adapter's changes.
    pub fn open(name: &str, options: &LoadOptions, kernels: K) -> Result<Self, LoadError> {
        let (checkpoint, detail) = (Checkpoint::open(name, options)?, options.chosen_detail());
        let Family { vision, chat, decoder, source } =
            families::load(&checkpoint, kernels.clone(), detail)?;
        let projector = match &vision {
            Some(vision) => vision.projector().clone(),
            None => ProjectorSpec { layers: Vec::new(), activation: Activation::Gelu },
        };

        let settings = checkpoint.settings_digest()?;
        let adapter = options.adapter.as_ref().map(Adapter::content_digest).transpose()?;
        let mut identity = Identity::default()
            .with("weights", source.digest)
            .with("configuration", settings)
            .with("precision", format!("{:?}", kernels.precision()).to_lowercase())
            .with("detail", format!("{:?}", options.detail).to_lowercase());
        if let Some(adapter) = adapter {
            identity = identity.with("adapter", adapter);
        }

        let features = options.feature_cache.as_ref().map(|cache| {
            // Rounding to four bits spares the tower.
            let precision = if kernels.precision() == Precision::Int4 {
                Precision::Int8
            } else {
                kernels.precision()
            };
            let mut tower = source.digest.and(settings).and(format!("{detail:?} {precision:?}"));
            if source
                .weights
                .patch()
                .is_some_and(|patch| patch.targets().any(|name| is_in_tower(name, &projector)))
            {
                tower = tower.and(adapter.unwrap_or_default());
            }
            FeatureStore::new(
                cache,
                tower,
                if precision == Precision::F32 { DType::F32 } else { DType::BF16 },
            )
        });
        let folder = Path::new(name).canonicalize().ok().filter(|path| path.is_dir());
        Ok(Self {
            processor: Processor::new(
                name,
                chat,
                vision.clone().map(|vision| vision as _),
                decoder.context,
            ),
            spec: ModelSpec {
                decoder,
                projector,
                row_end: vision.as_ref().and_then(|vision| Some(vision.row_end()?.into_data())),
                features: features.clone(),
                name: folder.map_or(name.to_owned(), |path| path.display().to_string()),
                identity,
                architecture: checkpoint.architecture()?,
                detail,
                source,
                kernels: Cpu::new(Precision::F32),
            },
            tower: vision.map(|vision| Tower { kernels, vision, store: features }),
        })
    }

    /// Like [`open`](Self::open), for training: any adapter is only checked against the model, since its tensors
    /// are where the parameters start. The tower's features go to the folder `cache`.
    pub fn open_to_train(
        name: &str,
        options: &LoadOptions,
        kernels: K,
        cache: &Path,
    ) -> Result<Self, LoadError> {
        let base = LoadOptions {
            adapter: None,
            feature_cache: Some(cache.to_owned()),
            detail: options.chosen_detail(),
            ..options.clone()
        };
        let mut opened = Self::open(name, &base, kernels)?;
        if let Some(adapter) = &options.adapter {
            adapter.patch(name, opened.spec.source.weights.clone())?;
            opened.spec.identity = opened.spec.identity.with("adapter", adapter.content_digest()?);
        }
        Ok(opened)
    }
}

/// Whether the tensor of this plain name comes before the projector's layers.
fn is_in_tower(name: &str, projector: &ProjectorSpec) -> bool {
    let projector = projector.layers.iter().map(|layer| plain_name(&layer.parts[0].0));
    let mut later = ["layers", "embed_tokens", "norm", "lm_head"]
        .map(String::from)
        .into_iter()
        .chain(projector);
    !later.any(|module| name.strip_prefix(&module).is_some_and(|rest| rest.starts_with('.')))
}

impl ModelSpec {
    fn root(&self) -> Loader<'_, Cpu> {
        self.source.root(&self.kernels)
    }

    /// The layers' `[outputs, inputs]` weight, and their bias.
    pub fn linear(&self, spec: &LinearSpec) -> Result<(TensorData, Option<TensorData>), LoadError> {
        let (root, layers) = (self.root(), spec.layers());
        Ok((root.weight(&layers, &[spec.inputs])?, root.bias(&layers)?))
    }

    /// The weight of one of the decoder's norms.
    pub fn norm(&self, norm: &NormSpec) -> Result<TensorData, LoadError> {
        self.source.weights.at(&norm.name).read("weight", &[norm.width])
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
    pub fn manifest(&self, fusion: Option<&super::FusionSpec>) -> Result<Manifest, LoadError> {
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
