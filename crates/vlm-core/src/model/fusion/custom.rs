//! A fusion layer that a program defines, for whichever device is chosen at run time.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use burn::backend::{Autodiff, Flex};
use burn::module::Module;
use burn::tensor::backend::Backend;
use burn::tensor::{Device, Tensor, TensorData};
use caf_attention::CafBackend;
use vlm_api::Error;

use super::supplier::{Supply, parameters_of, with_parameters};

/// A fusion layer of your own: any burn module that changes a prompt's words and its pictures' features.
///
/// Put it in [`LoadOptions::fusion`](crate::LoadOptions::fusion), both to train and to load the adapter.
///
/// ```
/// use burn::nn::{Initializer, Linear, LinearConfig};
/// use burn::tensor::Tensor;
/// use caf_attention::CafBackend;
/// use vlm_core::{CustomFusion, FusionDesign, LoadOptions};
///
/// /// Adds a summary of the picture to every word.
/// struct Summary;
///
/// impl FusionDesign for Summary {
///     type Layer<B: CafBackend> = Linear<B>;
///
///     fn name(&self) -> &str {
///         "summary"
///     }
///
///     fn init<B: CafBackend>(&self, width: usize, device: &B::Device) -> Linear<B> {
///         LinearConfig::new(width, width).with_initializer(Initializer::Zeros).init(device)
///     }
///
///     fn forward<B: CafBackend>(layer: &Linear<B>, words: Tensor<B, 2>, features: Tensor<B, 2>) -> [Tensor<B, 2>; 2] {
///         [words + layer.forward(features.clone().mean_dim(0)), features]
///     }
/// }
///
/// let mut options = LoadOptions::default();
/// options.fusion = Some(CustomFusion::new(Summary));
/// ```
pub trait FusionDesign: Send + Sync + 'static {
    /// The module. All its parameters are trained, and saved under their paths.
    type Layer<B: CafBackend>: Module<B> + Sync;

    /// What an adapter records of the design. Change it when [`forward`](Self::forward) changes.
    fn name(&self) -> &str;

    /// A layer as training starts it, for a decoder of this width.
    fn init<B: CafBackend>(&self, width: usize, device: &B::Device) -> Self::Layer<B>;

    /// Gives the words and the features back in their own shapes, `[tokens, width]`.
    fn forward<B: CafBackend>(
        layer: &Self::Layer<B>,
        words: Tensor<B, 2>,
        features: Tensor<B, 2>,
    ) -> [Tensor<B, 2>; 2];
}

pub(super) type Forward<B> =
    Box<dyn Fn(Tensor<B, 2>, Tensor<B, 2>) -> (Tensor<B, 2>, Tensor<B, 2>) + Send + Sync>;
type Build<B> = Box<dyn Fn(usize, &Device<B>, Supply<B>) -> Forward<B> + Send + Sync>;
type Builder = Box<dyn Any + Send + Sync>;

/// A [`FusionDesign`], compiled for every device of this build.
#[derive(Clone)]
pub struct CustomFusion {
    name: String,
    /// A [`Build`] for each backend.
    builders: Arc<[Builder]>,
    first_weights: Arc<dyn Fn(usize) -> BTreeMap<String, TensorData> + Send + Sync>,
}

impl CustomFusion {
    /// Wraps a design.
    pub fn new(design: impl FusionDesign) -> Self {
        let design = Arc::new(design);
        let on_each_device = [
            builders::<Flex, _>(&design),
            #[cfg(feature = "cuda")]
            builders::<tensor_backend::gpu::OnCuda, _>(&design),
            #[cfg(feature = "wgpu")]
            builders::<tensor_backend::gpu::OnWgpu, _>(&design),
        ];
        Self {
            name: design.name().to_owned(),
            builders: on_each_device.into_iter().flatten().collect(),
            first_weights: Arc::new(move |width| {
                parameters_of(&design.init::<Flex>(width, &Default::default()))
            }),
        }
    }

    /// The design's [name](FusionDesign::name).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What training starts from. It seeds burn's random numbers for the CPU.
    pub fn first_weights(&self, width: usize, seed: u64) -> BTreeMap<String, TensorData> {
        <Flex as Backend>::seed(&Default::default(), seed);
        (self.first_weights)(width)
    }

    pub(super) fn build<B: CafBackend>(
        &self,
        width: usize,
        device: &B::Device,
        supply: Supply<B>,
    ) -> Result<Forward<B>, Error> {
        let build = self.builders.iter().find_map(|builder| builder.downcast_ref::<Build<B>>());
        let build = build
            .ok_or_else(|| Error::invalid("a custom fusion layer does not run on this backend"))?;
        Ok(build(width, device, supply))
    }
}

/// For answering, and for training.
fn builders<B: CafBackend, D: FusionDesign>(design: &Arc<D>) -> [Builder; 2]
where
    Autodiff<B>: CafBackend,
{
    [Box::new(builder::<B, D>(design.clone())), Box::new(builder::<Autodiff<B>, D>(design.clone()))]
}

fn builder<B: CafBackend, D: FusionDesign>(design: Arc<D>) -> Build<B> {
    Box::new(move |width, device, supply| {
        let layer = with_parameters(design.init::<B>(width, device), supply);
        Box::new(move |words, features| {
            let shapes = [words.dims(), features.dims()];
            let [words, features] = D::forward(&layer, words, features);
            assert_eq!(
                [words.dims(), features.dims()],
                shapes,
                "a fusion layer must keep both shapes"
            );
            (words, features)
        })
    })
}

impl fmt::Debug for CustomFusion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("CustomFusion").field(&self.name).finish()
    }
}
