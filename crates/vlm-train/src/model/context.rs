//! What the model's parts share while they load, and during a pass.

use burn::backend::autodiff::grads;
use burn::tensor::{Tensor, TensorData};
use tensor_backend::Backprop;
use vlm_core::model::{DecoderSpec, FeatureStore, ModelSpec};

use super::{Tracked, Trainable};
use crate::Config;
use crate::parameters::{Entry, Gradients, Home, Id, Parameters};

pub(super) struct Builder<'a, K: Backprop> {
    pub(super) kernels: &'a K,
    pub(super) model_spec: &'a ModelSpec,
    pub(super) config: &'a Config,
    pub(super) parameters: Parameters<K::Backend>,
}

impl<K: Backprop> Builder<'_, K> {
    /// What PEFT calls a module's tensor.
    pub(super) fn name(&self, module: &str, tensor: &str) -> String {
        format!("base_model.model.{}.{tensor}", self.model_spec.loaded_name(module))
    }

    /// Makes one of the checkpoint's tensors a parameter.
    pub(super) fn add_whole(&mut self, module: &str, tensor: &str, start: TensorData) -> Id {
        self.parameters
            .add(Entry::new(self.name(module, tensor), Home::Weights, &start.shape), start)
    }
}

/// What the layers share during one micro-batch.
pub(super) struct Pass<'a, K: Backprop> {
    pub(super) kernels: &'a K,
    pub(super) spec: &'a DecoderSpec,
    pub(super) features: &'a FeatureStore,
    pub(super) config: &'a Config,
    pub(super) parameters: &'a Parameters<K::Backend>,
    /// The seed of the masks, if there are any.
    pub(super) dropout: Option<u64>,
}

impl<K: Backprop> Pass<'_, K> {
    pub(super) fn lora_scale(&self) -> f32 {
        self.config.lora.alpha / self.config.lora.rank as f32
    }
}

/// The parameters in one of autodiff's graphs.
pub(super) struct Leaves<K: Trainable>(Vec<(Id, Tracked<K>)>);

impl<K: Trainable> Leaves<K> {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    pub(super) fn track(&mut self, pass: &Pass<K>, id: Id) -> Tracked<K> {
        let leaf = self.0.iter().find(|(known, _)| *known == id).map(|(_, leaf)| leaf.clone());
        leaf.unwrap_or_else(|| {
            self.0
                .push_mut((id, Tensor::from_inner(pass.parameters.get(id)).require_grad()))
                .1
                .clone()
        })
    }

    pub(super) fn add_to(self, gradients: &mut Gradients<K::Backend>, found: &grads::Gradients) {
        self.0
            .into_iter()
            .filter_map(|(id, leaf)| Some((id, leaf.grad(found)?)))
            .for_each(|(id, gradient)| gradients.add(id, gradient));
    }
}
