//! Low-rank adapters, which are added to the weights as those load.

use burn::tensor::{DType, Tensor, TensorData};
use tensor_backend::Kernels;

use crate::LoadError;
use crate::checkpoint::Weights;

pub(crate) struct Lora {
    /// Has each adapted layer under its name in the model.
    pub(crate) weights: Weights,
    /// What a layer's two matrices are called.
    pub(crate) names: [&'static str; 2],
    pub(crate) rank: usize,
    pub(crate) alpha: f32,
}

impl Lora {
    /// `weight + alpha / rank · B · A`, in the weight's own number format.
    pub(super) fn add_to<K: Kernels>(
        &self,
        kernels: &K,
        layer: &str,
        weight: TensorData,
    ) -> Result<TensorData, LoadError> {
        let (adapter, [down, up]) = (self.weights.at(layer), self.names);
        if !adapter.contains(down) {
            return Ok(weight);
        }
        let ([outputs, inputs], dtype) = (weight.shape.dims(), weight.dtype);
        let load = |data: TensorData| {
            Tensor::<K::Backend, 2>::from_data(data.convert_dtype(DType::F32), &kernels.device())
        };
        let down = kernels.load_linear(
            load(adapter.read(down, &[self.rank, inputs])?).transpose().into_data(),
            None,
        );
        let up = load(adapter.read(up, &[outputs, self.rank])?) * (self.alpha / self.rank as f32);
        Ok(kernels.linear_onto(up, &down, load(weight)).into_data().convert_dtype(dtype))
    }
}
