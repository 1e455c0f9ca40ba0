use burn::tensor::backend::Backend;
use burn::tensor::{DType, Device, Tensor, TensorData};
use burn_cubecl::{CubeBackend, CubeRuntime};

use super::attention::{self, Cache};
use super::linear::Linear;
use super::{Addend, Matrices, product, rowwise};
use crate::{
    Activation, Backprop, FeedForward, Heads, Kernels, Norm, Precision, Rotation, Rows,
    from_primitive, into_primitive,
};

/// Without burn's fusion of operations, since these kernels are fused already.
pub(super) type Cube<R> = CubeBackend<R, f32, i32, u32>;

/// [`Kernels`] for CUDA and wgpu.
///
/// Weights and caches are in half precision, unless f32 is asked for. Nothing is tuned at run
/// time, and no kernel is compiled for a particular number of tokens.
#[derive(Clone, Debug)]
pub struct Gpu<R: CubeRuntime> {
    device: R::Device,
    dtype: DType,
}

impl<R: CubeRuntime> Gpu<R> {
    /// Kernels on a device that you have set up yourself. Any precision but f32 means its half precision.
    pub fn new(device: R::Device, precision: Precision) -> Self {
        let is_usable = |&dtype: &DType| {
            precision != Precision::F32 && Cube::<R>::supports_dtype(&device, dtype)
        };
        let dtype = [DType::BF16, DType::F16].into_iter().find(is_usable).unwrap_or(DType::F32);
        Self { device, dtype }
    }
}

pub(super) fn view<R: CubeRuntime, const D: usize>(tensor: Tensor<Cube<R>, D>) -> Matrices<R> {
    Matrices::new(into_primitive(tensor))
}

fn rows<R: CubeRuntime>(matrices: Matrices<R>) -> Rows<Gpu<R>> {
    from_primitive(matrices.into_tensor())
}

impl<R: CubeRuntime> Kernels for Gpu<R> {
    type Backend = Cube<R>;
    type Linear = Linear<R>;
    type Cache = Cache<R>;

    fn device(&self) -> Device<Cube<R>> {
        self.device.clone()
    }

    fn load_linear(&self, weight: TensorData, bias: Option<TensorData>) -> Linear<R> {
        Linear::new(weight, bias, &self.device, self.dtype)
    }

    fn precision(&self) -> Precision {
        if self.dtype == DType::F32 { Precision::F32 } else { Precision::Bf16 }
    }

    fn linear(
        &self,
        input: Rows<Self>,
        layer: &Linear<R>,
        activation: Option<Activation>,
    ) -> Rows<Self> {
        rows(layer.apply(&view(input), activation, None))
    }

    fn linear_onto(
        &self,
        input: Rows<Self>,
        layer: &Linear<R>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        rows(layer.apply(&view(input), None, Some(&view(residual))))
    }

    fn feed_forward(
        &self,
        input: Rows<Self>,
        block: &FeedForward<Linear<R>>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        let hidden = self.linear(input, &block.up, (!block.gated).then_some(block.activation));
        let hidden = if block.gated { self.gate(hidden, block.activation) } else { hidden };
        self.linear_onto(hidden, &block.down, residual)
    }

    fn gate(&self, both: Rows<Self>, activation: Activation) -> Rows<Self> {
        rows(rowwise::gate(&view(both), activation))
    }

    fn norm(&self, input: Rows<Self>, norm: &Norm<Cube<R>>) -> Rows<Self> {
        rows(rowwise::norm(&view(input), norm))
    }

    fn rotate(&self, qkv: Rows<Self>, heads: Heads, rotation: &Rotation<Cube<R>>) -> Rows<Self> {
        rows(rowwise::rotate(&view(qkv), heads, rotation))
    }

    fn attend(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        lengths: &[usize],
        bias: Option<&Tensor<Cube<R>, 3>>,
    ) -> Rows<Self> {
        rows(attention::within(&view(qkv), heads, lengths, false, bias.cloned().map(view)))
    }

    fn cache(&self, heads: Heads, capacity: usize) -> Cache<R> {
        let shape = [capacity.max(1), 2 * heads.key_value * heads.width];
        Cache {
            heads,
            rows: view(Rows::<Self>::empty(shape, (&self.device, self.dtype))),
            length: 0,
        }
    }

    fn attend_causal(&self, qkv: Rows<Self>, cache: &mut Cache<R>) -> Rows<Self> {
        rows(cache.attend(&view(qkv)))
    }

    fn copy_cache(&self, cache: &Cache<R>, length: usize, capacity: usize) -> Cache<R> {
        let mut copy = self.cache(cache.heads, capacity);
        copy.append(&cache.rows.rows(0..length.min(cache.length)));
        copy
    }

    fn truncate(&self, cache: &mut Cache<R>, length: usize) {
        cache.length = cache.length.min(length);
    }
}

impl<R: CubeRuntime> Backprop for Gpu<R> {
    fn product(&self, lhs: Rows<Self>, rhs: Rows<Self>) -> Rows<Self> {
        let (shape, lhs) = ([lhs.dims()[0], rhs.dims()[1]], view(lhs));
        let out = lhs.allocate(shape, DType::F32);
        product(&lhs, &view(rhs), Addend::Zero, &out);
        rows(out)
    }

    fn attend_each(&self, qkv: Rows<Self>, heads: Heads, lengths: &[usize]) -> Rows<Self> {
        rows(attention::within(&view(qkv), heads, lengths, true, None))
    }
}
