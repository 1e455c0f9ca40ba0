//! RoadMind's addition to a model: a fusion layer between the projector and the decoder.

use burn::module::{Module, ModuleMapper, Param};
use burn::tensor::Tensor;
use caf_attention::{CafBackend, FusionLayer, FusionLayerConfig, Method, Tokens, Wiring};

use crate::adapter::FUSION_FILE;
use crate::checkpoint::TensorFile;
use crate::{Adapter, LoadError};

/// A fusion layer with given parameters.
#[derive(Debug)]
pub struct Fusion<B: CafBackend> {
    layer: FusionLayer<B>,
    replaces: bool,
}

/// Whether a layer's fused words stand in for the pictures' features, which changes a prompt's length.
pub fn replaces_features(config: &FusionLayerConfig) -> bool {
    config.wiring == Wiring::Replace
        && !matches!(config.method, Method::Concat | Method::ImageAsQuery)
}

/// The most features that a layer takes.
pub fn most_features(config: &FusionLayerConfig) -> usize {
    if let Method::Linformer { max_tokens, .. } = config.method { max_tokens } else { usize::MAX }
}

impl<B: CafBackend> Fusion<B> {
    /// `supply` gives each parameter as a matrix of any shape, from its name and its shape.
    pub fn new(
        config: &FusionLayerConfig,
        device: &B::Device,
        supply: impl FnMut(&str, &[usize]) -> Tensor<B, 2>,
    ) -> Result<Self, caf_attention::Error> {
        let layer = config.init(device)?.map(&mut Supplier { path: Vec::new(), supply });
        Ok(Self { layer, replaces: replaces_features(config) })
    }

    pub(super) fn load(
        adapter: &Adapter,
        width: usize,
        device: &B::Device,
    ) -> Result<Option<Self>, LoadError> {
        let Some(config) = adapter.fusion() else { return Ok(None) };
        let path = adapter.folder.join(FUSION_FILE);
        if config.width != width {
            return Err(LoadError::bad_file(
                &path,
                format!("it is {} wide, and the model {width}", config.width),
            ));
        }
        let (file, mut failure) = (TensorFile::open(&path)?, None);
        let fusion = Self::new(config, device, |name, shape| {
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
        let failure = failure.or(file.check_all_read().err());
        failure.map_or(fusion.map(Some).map_err(|error| LoadError::bad_file(&path, error)), Err)
    }

    pub(crate) fn replaces(&self) -> bool {
        self.replaces
    }

    /// The words and the features, fused. There must be no more than [`most_features`].
    pub(crate) fn forward(
        &self,
        words: Tensor<B, 2>,
        features: Tensor<B, 2>,
    ) -> (Tensor<B, 2>, Tensor<B, 2>) {
        let fused = self
            .layer
            .forward(tokens(words), tokens(features))
            .expect("the width and the length were checked");
        (fused.text.embeddings.squeeze_dim(0), fused.image.embeddings.squeeze_dim(0))
    }

    /// Each feature's share of the words' attention.
    pub(crate) fn anchors(
        &self,
        words: Tensor<B, 2>,
        features: Tensor<B, 2>,
    ) -> Result<Vec<f32>, caf_attention::Error> {
        Ok(self.layer.anchor_map(tokens(words), tokens(features))?.into_data().iter().collect())
    }
}

fn tokens<B: CafBackend>(rows: Tensor<B, 2>) -> Tokens<B> {
    Tokens::new(rows.unsqueeze())
}

struct Supplier<F> {
    path: Vec<String>,
    supply: F,
}

impl<B: CafBackend, F: FnMut(&str, &[usize]) -> Tensor<B, 2>> ModuleMapper<B> for Supplier<F> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let shape = parameter.lazy_shape();
        Param::initialized(parameter.id, (self.supply)(&self.path.join("."), &shape).reshape(shape))
    }
}
