//! Turns a checkpoint's tensors into layers.

use std::path::PathBuf;

use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};
use safekeep::{Digest, cache};
use tensor_backend::{Kernels, LayerInfo, Norm};

use super::Lora;
use crate::LoadError;
use crate::checkpoint::Weights;

/// Layers that read the same input, run as one whose outputs follow one another.
#[derive(Clone, Debug)]
pub struct LinearSpec {
    /// Each layer's whole name, and its number of outputs.
    pub parts: Vec<(String, usize)>,
    /// Their number of inputs.
    pub inputs: usize,
}

/// Where the rounded copy of the weights with this digest is kept.
pub(crate) fn rounded_weights_folder(weights: Digest) -> Option<PathBuf> {
    /// Changes when the layout of rounded weights, or their rounding, does.
    const ROUNDING_VERSION: &str = "2";
    Some(cache::section("weights")?.join(weights.and(ROUNDING_VERSION).to_string()))
}

/// Loads the layers of one module.
pub(crate) struct Loader<'a, K> {
    pub(crate) kernels: &'a K,
    pub(crate) weights: Weights,
    pub(crate) lora: Option<&'a Lora>,
    /// The folder for rounded weights.
    pub(crate) cache: Option<&'a PathBuf>,
    /// The mean squares of a layer's inputs. Without them, it keeps 8 bits where others get 4.
    pub(crate) importance: &'a [f32],
    /// Whether the layers get whole pictures or texts, and never a token at a time.
    pub(crate) has_many_rows: bool,
}

impl<'a, K: Kernels> Loader<'a, K> {
    pub(crate) fn new(kernels: &'a K, weights: Weights) -> Self {
        Self { kernels, weights, lora: None, cache: None, importance: &[], has_many_rows: false }
    }

    /// For layers that [have many rows](Self::has_many_rows).
    pub(crate) fn for_many_rows(self) -> Self {
        Self { has_many_rows: true, ..self }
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
        self.claim(layers);
        let mut info = LayerInfo::default();
        info.shape =
            [layers.iter().map(|(_, outputs)| outputs).sum(), input_shape.iter().product()];
        (info.is_sensitive, info.importance) = (self.importance.is_empty(), self.importance.into());
        info.has_many_rows = self.has_many_rows;
        let is_patched =
            self.named(layers, "weight").iter().any(|(name, _)| self.weights.is_patched(name));
        info.cache = self
            .cache
            .filter(|_| !is_patched)
            .map(|folder| folder.join(self.weights.name_of(layers[0].0)));
        let weight = || self.weight(layers, input_shape);
        // If both are misshapen, the weight's shape says more.
        let bias = self.bias(layers).map_err(|error| weight().err().unwrap_or(error))?;
        self.kernels.load_layer(&info, weight, bias)
    }

    /// `[outputs, inputs]`.
    pub(crate) fn weight(
        &self,
        layers: &[(&str, usize)],
        input_shape: &[usize],
    ) -> Result<TensorData, LoadError> {
        let mut weight = self.weights.read_stacked(&self.named(layers, "weight"), input_shape)?;
        weight.shape = [weight.shape[0], input_shape.iter().product()].into();
        match (self.lora, layers) {
            (Some(lora), [(layer, _)]) => lora.add_to(&self.weights.name_of(layer), weight),
            _ => Ok(weight),
        }
    }

    pub(crate) fn bias(&self, layers: &[(&str, usize)]) -> Result<Option<TensorData>, LoadError> {
        let biases = self.named(layers, "bias");
        let biased = biases.iter().any(|(name, _)| self.weights.contains(name));
        biased.then(|| self.weights.read_stacked(&biases, &[])).transpose()
    }

    fn named(&self, layers: &[(&str, usize)], tensor: &str) -> Vec<(String, usize)> {
        layers
            .iter()
            .map(|(layer, outputs)| (format!("{}.{tensor}", self.stored_name(layer)), *outputs))
            .collect()
    }

    fn claim(&self, layers: &[(&str, usize)]) {
        for (name, _) in [self.named(layers, "weight"), self.named(layers, "bias")].concat() {
            self.weights.claim(&name);
        }
        if let (Some(lora), [(layer, _)]) = (self.lora, layers) {
            lora.claim(&self.weights.name_of(layer));
        }
    }

    /// The whole name of a module that has only a weight, which is loaded later.
    pub(crate) fn reserve(&self, module: &str) -> String {
        self.weights.at(module).claim("weight");
        self.weights.name_of(module)
    }

    /// Names layers of this module, which are loaded later.
    pub(crate) fn spec(&self, layers: &[(&str, usize)], inputs: usize) -> LinearSpec {
        self.claim(layers);
        let parts = layers.iter().map(|(layer, outputs)| (self.weights.name_of(layer), *outputs));
        LinearSpec { parts: parts.collect(), inputs }
    }

    /// Loads layers by their whole names, which only the root can.
    pub(crate) fn load(&self, spec: &LinearSpec) -> Result<K::Linear, LoadError> {
        self.fused_linear(&spec.layers(), &[spec.inputs])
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
    ) -> Result<Embedding, LoadError> {
        Ok(Embedding(self.weights.at(name).read("weight", &[entries, width])?))
    }
}

impl LinearSpec {
    pub(crate) fn layers(&self) -> Vec<(&str, usize)> {
        self.parts.iter().map(|(name, outputs)| (name.as_str(), *outputs)).collect()
    }
}

/// A table of vectors. It stays in main memory, in the number format of its checkpoint.
pub struct Embedding(TensorData);

impl Embedding {
    /// `[entries, width]`.
    pub fn into_data(self) -> TensorData {
        self.0
    }

    /// `[ids, width]` in f32.
    pub fn look_up<B: Backend>(&self, ids: &[u32], device: &B::Device) -> Tensor<B, 2> {
        let (width, dtype) = (self.0.shape[1], self.0.dtype);
        let rows: Vec<&[u8]> = ids
            .iter()
            .map(|&id| {
                &self.0.as_bytes()[id as usize * width * dtype.size()..][..width * dtype.size()]
            })
            .collect();
        Tensor::from_data(
            TensorData::from_bytes_vec(rows.concat(), [ids.len(), width], dtype).convert::<f32>(),
            device,
        )
    }
}
