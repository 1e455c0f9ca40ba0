//! RoadMind's addition to a model: a fusion layer between the projector and the decoder.

mod custom;
mod supplier;

use std::collections::VecDeque;

use burn::tensor::Tensor;
use caf_attention::{
    CafBackend, FusionLayer, FusionLayerConfig, ImageState, Method, Tokens, Wiring,
};
use safekeep::Digest;
use vlm_api::Error;

pub use self::custom::{CustomFusion, FusionDesign};
use self::supplier::with_parameters;
use crate::adapter::FUSION_FILE;
use crate::checkpoint::TensorFile;
use crate::{Adapter, LoadError};

const REMEMBERED_STATES: usize = 4;
const CHECKED: &str = "the width and the length were checked";

/// Which fusion layer a model has.
#[derive(Clone, Debug)]
pub enum FusionSpec {
    /// CAF, or one of its rivals.
    BuiltIn(FusionLayerConfig),
    /// The program's own.
    Custom(CustomFusion),
}

/// Which rows of a prompt a layer changes, and what those then depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Each word, by the pictures.
    Words,
    /// The features give way to a row for each word, made of that word and the pictures.
    InPlaceOfFeatures,
    /// Each feature, by all the words.
    Features,
    /// Any word or feature, by all the others.
    Everything,
}

impl FusionSpec {
    pub(crate) fn reach(&self) -> Reach {
        match self {
            Self::Custom(_) => Reach::Everything,
            Self::BuiltIn(config) => match (config.method, config.wiring) {
                (Method::ImageAsQuery, _) => Reach::Features,
                (Method::Concat, _) => Reach::Words,
                (_, Wiring::Replace) => Reach::InPlaceOfFeatures,
                _ => Reach::Words,
            },
        }
    }

    /// Whether its fused words stand in for the pictures' features, which changes a prompt's length.
    pub fn replaces_features(&self) -> bool {
        self.reach() == Reach::InPlaceOfFeatures
    }

    /// The most features that it takes.
    pub fn most_features(&self) -> usize {
        match self {
            Self::BuiltIn(FusionLayerConfig {
                method: Method::Linformer { max_tokens, .. },
                ..
            }) => *max_tokens,
            _ => usize::MAX,
        }
    }
}

/// A fusion layer with given parameters.
pub struct Fusion<B: CafBackend> {
    pub(crate) spec: FusionSpec,
    layer: Layer<B>,
}

enum Layer<B: CafBackend> {
    BuiltIn(Box<FusionLayer<B>>),
    Custom(custom::Forward<B>),
}

/// What one [`Fusion`] made of the last few prompts' pictures, for further questions about them.
pub struct ImageStates<B: CafBackend>(VecDeque<(Digest, ImageState<B>)>);

impl<B: CafBackend> Default for ImageStates<B> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<B: CafBackend> Fusion<B> {
    /// `supply` gives each parameter as a matrix of any shape, from its name and its shape.
    pub fn new(
        spec: &FusionSpec,
        width: usize,
        device: &B::Device,
        supply: supplier::Supply<B>,
    ) -> Result<Self, Error> {
        let layer = match spec {
            FusionSpec::BuiltIn(config) if config.width != width => {
                return Err(Error::invalid(format!(
                    "it is {} wide, and the model {width}",
                    config.width
                )));
            }
            FusionSpec::BuiltIn(config) => {
                let layer =
                    config.init(device).map_err(|error| Error::invalid(error.to_string()))?;
                Layer::BuiltIn(Box::new(with_parameters(layer, supply)))
            }
            FusionSpec::Custom(custom) => Layer::Custom(custom.build(width, device, supply)?),
        };
        Ok(Self { spec: spec.clone(), layer })
    }

    pub(super) fn load(
        adapter: &Adapter,
        custom: Option<&CustomFusion>,
        width: usize,
        device: &B::Device,
    ) -> Result<Option<Self>, LoadError> {
        let Some(spec) = adapter.fusion(custom)? else { return Ok(None) };
        let path = adapter.folder.join(FUSION_FILE);
        let (file, mut failure) = (TensorFile::open(&path)?, None);
        let fusion = Self::new(&spec, width, device, &mut |name, shape| {
            let row = [1, shape.iter().product()];
            match file.read(name, shape) {
                Ok(mut data) => {
                    data.shape = row.into();
                    Tensor::from_data(data, device)
                }
                Err(error) => {
                    failure = Some(error);
                    Tensor::<B, 2>::zeros([1, 1], device).expand(row)
                }
            }
        });
        let fusion = fusion.map_err(|error| LoadError::bad_file(&path, error))?;
        failure.or(file.check_all_read().err()).map_or(Ok(Some(fusion)), Err)
    }

    /// The words and the features, fused. `pictures` is a hash of the features, of which there are not too many.
    pub(crate) fn forward(
        &self,
        words: Tensor<B, 2>,
        (pictures, features): (Digest, Tensor<B, 2>),
        ImageStates(states): &mut ImageStates<B>,
    ) -> (Tensor<B, 2>, Tensor<B, 2>) {
        let layer = match &self.layer {
            Layer::BuiltIn(layer) => layer,
            Layer::Custom(forward) => return forward(words, features),
        };
        let known = states.iter().position(|(known, _)| *known == pictures);
        let state = match known.and_then(|place| states.remove(place)) {
            Some((_, state)) => state,
            None => layer.image_state(tokens(features)).expect(CHECKED),
        };
        let fused = layer.forward_with_state(tokens(words), &state).expect(CHECKED);
        states.push_front((pictures, state));
        states.truncate(REMEMBERED_STATES);
        (fused.text.embeddings.squeeze_dim(0), fused.image.embeddings.squeeze_dim(0))
    }

    /// Each feature's share of the words' attention.
    pub(crate) fn anchors(
        &self,
        words: Tensor<B, 2>,
        features: Tensor<B, 2>,
    ) -> Result<Vec<f32>, Error> {
        let Layer::BuiltIn(layer) = &self.layer else {
            return Err(Error::invalid("a custom fusion layer has no anchors"));
        };
        let map = layer.anchor_map(tokens(words), tokens(features)).map_err(Error::other)?;
        Ok(map.into_data().iter().collect())
    }
}

fn tokens<B: CafBackend>(rows: Tensor<B, 2>) -> Tokens<B> {
    Tokens::new(rows.unsqueeze())
}
