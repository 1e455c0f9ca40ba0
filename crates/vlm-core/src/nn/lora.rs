//! A low-rank adapter that is part of a checkpoint, and is added to the weights as those load.

use burn::tensor::TensorData;

use crate::LoadError;
use crate::checkpoint::{Weights, add_low_rank};

pub(crate) struct Lora {
    /// Has each adapted layer under its name in the model.
    pub(crate) weights: Weights,
    /// What a layer's two matrices are called.
    pub(crate) names: [&'static str; 2],
    pub(crate) rank: usize,
    pub(crate) alpha: f32,
}

impl Lora {
    /// Notes that a layer's two matrices are used.
    pub(super) fn claim(&self, layer: &str) {
        self.names.iter().for_each(|name| self.weights.at(layer).claim(name));
    }

    /// `weight + alpha / rank · B · A`, in the weight's own number format.
    pub(super) fn add_to(&self, layer: &str, weight: TensorData) -> Result<TensorData, LoadError> {
        let (adapter, [down, up]) = (self.weights.at(layer), self.names);
        if !adapter.contains(down) {
            return Ok(weight);
        }
        let ([outputs, inputs], dtype) = (weight.shape.dims(), weight.dtype);
        let (down, up) =
            (adapter.read(down, &[self.rank, inputs])?, adapter.read(up, &[outputs, self.rank])?);
        Ok(add_low_rank(weight, up, down, self.alpha / self.rank as f32).convert_dtype(dtype))
    }
}
