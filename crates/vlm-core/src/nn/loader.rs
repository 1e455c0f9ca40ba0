//! Turns a checkpoint's tensors into layers.

use burn::tensor::{FloatDType, Tensor, TensorData};
use tensor_backend::{Activation, Kernels, Norm, Rows};

use super::Lora;
use crate::LoadError;
use crate::checkpoint::Weights;

/// Loads the layers of one module.
pub(crate) struct Loader<'a, K> {
    pub(crate) kernels: &'a K,
    pub(crate) weights: Weights,
    pub(crate) lora: Option<&'a Lora>,
}

impl<'a, K: Kernels> Loader<'a, K> {
    pub(crate) fn new(kernels: &'a K, weights: Weights) -> Self {
        Self { kernels, weights, lora: None }
    }

    /// Descends into a module.
    pub(crate) fn at(&self, module: impl std::fmt::Display) -> Self {
        Self { weights: self.weights.at(module), ..*self }
    }

    /// Descends into the first of these modules that the checkpoint has.
    pub(crate) fn at_any(&self, modules: &[&str]) -> Self {
        Self { weights: self.weights.at_any(modules), ..*self }
    }

    pub(crate) fn has(&self, layer: &str) -> bool {
        self.weights.contains(&format!("{}.weight", self.stored_name(layer)))
    }

    /// PEFT moves an adapted layer's own weight one level down.
    fn stored_name(&self, layer: &str) -> String {
        let wrapped = format!("{layer}.base_layer");
        if self.weights.at(&wrapped).contains("weight") { wrapped } else { layer.to_owned() }
    }

    pub(crate) fn tensor<const D: usize>(
        &self,
        name: &str,
        shape: [usize; D],
    ) -> Result<Tensor<K::Backend, D>, LoadError> {
        Ok(Tensor::from_data(
            self.weights.read(name, &shape)?.convert::<f32>(),
            &self.kernels.device(),
        ))
    }

    /// A linear layer, with a bias if the checkpoint has one.
    pub(crate) fn linear(
        &self,
        name: &str,
        inputs: usize,
        outputs: usize,
    ) -> Result<K::Linear, LoadError> {
        self.fused_linear(&[(name, outputs)], &[inputs])
    }

    /// Layers that read the same input, as one whose outputs follow one another.
    ///
    /// An input of several dimensions, as a patch convolution has, is flattened.
    pub(crate) fn fused_linear(
        &self,
        layers: &[(&str, usize)],
        input_shape: &[usize],
    ) -> Result<K::Linear, LoadError> {
        let named = |tensor: &str| {
            layers
                .iter()
                .map(|(layer, outputs)| (format!("{}.{tensor}", self.stored_name(layer)), *outputs))
                .collect::<Vec<_>>()
        };
        let mut weight = self.weights.read_stacked(&named("weight"), input_shape)?;
        weight.shape = [weight.shape[0], input_shape.iter().product()].into();
        if let (Some(lora), [(layer, _)]) = (self.lora, layers) {
            weight = lora.add_to(self.kernels, &self.weights.name_of(layer), weight)?;
        }
        let biases = named("bias");
        let biased = biases.iter().any(|(name, _)| self.weights.contains(name));
        let bias = biased.then(|| self.weights.read_stacked(&biases, &[])).transpose()?;
        Ok(self.kernels.load_linear(weight, bias))
    }

    /// Two layers from `widths[0]` through `widths[1]` to `widths[2]`.
    pub(crate) fn mlp(
        &self,
        [up, down]: [&str; 2],
        widths: [usize; 3],
        activation: Activation,
    ) -> Result<Mlp<K>, LoadError> {
        Ok(Mlp {
            up: self.linear(up, widths[0], widths[1])?,
            activation,
            down: self.linear(down, widths[1], widths[2])?,
        })
    }

    pub(crate) fn layer_norm(
        &self,
        name: &str,
        width: usize,
        epsilon: f32,
    ) -> Result<Norm<K::Backend>, LoadError> {
        let module = self.at(name);
        Ok(Norm::layer(module.tensor("weight", [width])?, module.tensor("bias", [width])?, epsilon))
    }

    pub(crate) fn rms_norm(
        &self,
        name: &str,
        width: usize,
        epsilon: f32,
    ) -> Result<Norm<K::Backend>, LoadError> {
        Ok(Norm::rms(self.at(name).tensor("weight", [width])?, epsilon))
    }

    pub(crate) fn embedding(
        &self,
        name: &str,
        entries: usize,
        width: usize,
    ) -> Result<Embedding<K>, LoadError> {
        let table = self.weights.at(name).read("weight", &[entries, width])?;
        let dtype = table.dtype;
        Ok(Embedding(Tensor::from_data(table, (&self.kernels.device(), dtype))))
    }
}

/// The projector from a vision tower to the decoder.
pub(crate) struct Mlp<K: Kernels> {
    up: K::Linear,
    activation: Activation,
    down: K::Linear,
}

impl<K: Kernels> Mlp<K> {
    pub(crate) fn forward(&self, kernels: &K, input: Rows<K>) -> Rows<K> {
        kernels.linear(kernels.linear(input, &self.up, Some(self.activation)), &self.down, None)
    }
}

/// A table of vectors, kept in the number format of its checkpoint.
pub(crate) struct Embedding<K: Kernels>(Rows<K>);

impl<K: Kernels> Embedding<K> {
    pub(crate) fn look_up(&self, ids: &[u32]) -> Rows<K> {
        let ids = Tensor::from_data(TensorData::from(ids), &self.0.device());
        self.0.clone().select(0, ids).cast(FloatDType::F32)
    }
}
