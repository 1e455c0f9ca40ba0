//! A model's weights, and its passes over them. Nothing here has a thread or a queue: those are the [engine's](crate::engine).
//!
//! ```
//! use tensor_backend::{Cpu, Precision};
//! use vlm_api::Prompt;
//! use vlm_core::LoadOptions;
//! use vlm_core::model::{Model, Step};
//!
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tiny-smolvlm");
//! let (processor, model) = Model::load(folder, &LoadOptions::default(), Cpu::new(Precision::F32))?;
//! let input = processor.process(&Prompt::new().text("Is the road wet?"))?;
//! let embeddings = model.embed(&input, Vec::new())?;
//! let mut cache = model.decoder().new_cache(model.positions(&input), embeddings.length(), None);
//! let logits = model.decoder().forward(&mut [Step { input: embeddings.into(), cache: &mut cache, logits: 1 }])?;
//! assert_eq!(logits.unwrap().dims(), [1, model.spec().decoder.vocabulary]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod anchors;
mod decoder;
mod decoder_spec;
mod families;
mod feature_store;
mod fusion;
mod importance;
mod layer;
mod positions;
mod projector;
mod spec;
mod tower;

use burn::tensor::Tensor;
use caf_attention::CafBackend;
use tensor_backend::{Kernels, Rows};
use vlm_api::Error;

pub use anchors::AnchorMap;
pub(crate) use decoder::concat_rows;
pub use decoder::{Decoder, KvCache, Step, StepInput};
use decoder_spec::DecoderConfig;
pub use decoder_spec::{DecoderSpec, LayerSpec, NormSpec};
pub use feature_store::FeatureStore;
pub(crate) use fusion::Reach;
pub use fusion::{CustomFusion, Fusion, FusionDesign, FusionSpec, ImageStates};
pub use layer::{DecoderLayer, LayerOps};
pub use positions::Positions;
use projector::Projector;
pub use projector::ProjectorSpec;
pub(crate) use projector::split_columns;
pub use spec::{ModelSpec, Pretrained};
pub use tower::Tower;
use tower::Vision;

pub use crate::nn::{Embedding, LinearSpec};
use crate::processor::{Embeddings, ModelInput, Processor};
use crate::{LoadError, LoadOptions};

/// A tower, a projector, any fusion layer of an adapter, and a decoder.
pub struct Model<K: Kernels<Backend: CafBackend>> {
    kernels: K,
    spec: ModelSpec,
    tower: Option<Tower<K>>,
    projector: Projector<K>,
    row_end: Option<Rows<K>>,
    fusion: Option<Fusion<K::Backend>>,
    decoder: Decoder<K>,
}

impl<K: Kernels<Backend: CafBackend>> Model<K> {
    /// Loads a folder, or a name on the Hugging Face hub. The kernels decide the device and the precision.
    pub fn load(
        name: &str,
        options: &LoadOptions,
        kernels: K,
    ) -> Result<(Processor, Self), LoadError> {
        let Pretrained { processor, tower, spec } =
            Pretrained::open(name, options, kernels.clone())?;
        let (root, adapter) = (spec.source.root(&kernels), options.adapter.as_ref());
        let fusion = adapter.map(|adapter| {
            Fusion::load(adapter, options.fusion.as_ref(), spec.decoder.width, &kernels.device())
        });
        let model = Self {
            projector: Projector::load(&root, &spec.projector)?,
            decoder: Decoder::load(&root, spec.decoder.clone())?,
            row_end: tower.as_ref().and_then(|tower| tower.vision.row_end()),
            fusion: fusion.transpose()?.flatten(),
            tower,
            kernels,
            spec,
        };
        Ok((processor, model))
    }

    /// Its sizes, its names and its identity.
    pub fn spec(&self) -> &ModelSpec {
        &self.spec
    }

    /// `None` for a model of text alone.
    pub fn tower(&self) -> Option<&Tower<K>> {
        self.tower.as_ref()
    }

    /// The language model.
    pub fn decoder(&self) -> &Decoder<K> {
        &self.decoder
    }

    /// How many numbers its checkpoint holds.
    pub fn parameters(&self) -> u64 {
        self.spec.source.weights.parameters()
    }

    pub(crate) fn kernels(&self) -> &K {
        &self.kernels
    }

    pub(crate) fn fusion(&self) -> Option<&FusionSpec> {
        self.fusion.as_ref().map(|fusion| &fusion.spec)
    }

    /// Takes a piece's features from the tower's width to the decoder's.
    pub fn project(&self, features: Rows<K>) -> Rows<K> {
        let (features, deepstack) = self.spec.projector.split(features);
        let projected = self.projector.forward(&self.kernels, features);
        deepstack
            .into_iter()
            .fold(projected, |projected, deepstack| Tensor::cat(vec![projected, deepstack], 1))
    }

    /// What the decoder reads, from a prompt and each of its pieces' projected features.
    pub fn embed(
        &self,
        input: &ModelInput,
        projected: Vec<Rows<K>>,
    ) -> Result<Embeddings<K::Backend>, Error> {
        self.embed_with(input, projected, &mut ImageStates::default())
    }

    pub(crate) fn embed_with(
        &self,
        input: &ModelInput,
        projected: Vec<Rows<K>>,
        states: &mut ImageStates<K::Backend>,
    ) -> Result<Embeddings<K::Backend>, Error> {
        self.check_features(input)?;
        Ok(input.embed(
            self.decoder.embed(&input.tokens)?,
            projected,
            self.row_end.as_ref(),
            self.fusion.as_ref().map(|fusion| (fusion, states)),
        ))
    }

    /// Where the rows of [`embed`](Self::embed) stand.
    pub fn positions(&self, input: &ModelInput) -> Positions {
        input.positions(self.fusion().is_some_and(FusionSpec::replaces_features))
    }

    /// Each feature's share of the words' attention in the fusion layer.
    pub(crate) fn anchor_weights(
        &self,
        input: &ModelInput,
        projected: Vec<Rows<K>>,
    ) -> Result<Vec<f32>, Error> {
        let fusion = self.fusion.as_ref().ok_or_else(|| {
            Error::invalid("anchors need an adapter that was trained with a fusion layer")
        })?;
        self.check_features(input)?;
        let (_, words) = input.words(&self.decoder.embed(&input.tokens)?);
        let (features, _) =
            split_columns(input.arrange(projected, self.row_end.as_ref()), self.spec.decoder.width);
        fusion.anchors(words, features)
    }

    fn check_features(&self, input: &ModelInput) -> Result<(), Error> {
        match (input.features(), self.fusion().map_or(usize::MAX, FusionSpec::most_features)) {
            (features, most) if features > most => Err(Error::invalid(format!(
                "the pictures have {features} features, and the adapter's Linformer takes {most}"
            ))),
            _ => Ok(()),
        }
    }
}
