//! Turns a checkpoint's tensors into layers.

use burn::tensor::{FloatDType, Tensor, TensorData};
use tensor_backend::{Kernels, Norm, Rows};

use crate::LoadError;
use crate::checkpoint::Weights;

/// Loads the layers of one module.
pub(crate) struct Loader<'a, K> {
    pub(crate) kernels: &'a K,
    pub(crate) weights: Weights,
}

impl<K: Kernels> Loader<'_, K> {
    /// Descends into a module.
    pub(crate) fn at(&self, module: impl std::fmt::Display) -> Self {
        Self { kernels: self.kernels, weights: self.weights.at(module) }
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
                .map(|(layer, outputs)| (format!("{layer}.{tensor}"), *outputs))
                .collect::<Vec<_>>()
        };
        let mut weight = self.weights.read_stacked(&named("weight"), input_shape)?;
        weight.shape = [weight.shape[0], input_shape.iter().product()].into();
        let biases = named("bias");
        let biased = biases.iter().any(|(name, _)| self.weights.contains(name));
        let bias = biased.then(|| self.weights.read_stacked(&biases, &[])).transpose()?;
        Ok(self.kernels.load_linear(weight, bias))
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

/// A table of vectors, kept in the number format of its checkpoint.
pub(crate) struct Embedding<K: Kernels>(Rows<K>);

impl<K: Kernels> Embedding<K> {
    pub(crate) fn look_up(&self, ids: &[u32]) -> Rows<K> {
        let ids = Tensor::from_data(TensorData::from(ids), &self.0.device());
        self.0.clone().select(0, ids).cast(FloatDType::F32)
    }
}
