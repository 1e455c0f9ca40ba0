//! The tuned CPU implementation of [`Kernels`], and the pieces that other crates build kernels from.
//!
//! [`matmul`], [`Packed`], [`max`] and [`exp_and_sum`] run on the calling thread. [`Cpu`] spreads
//! its work over the current rayon pool.

mod attention;
mod buffer;
mod isa;
mod linear;
mod math;
mod microkernel;
mod packed;
mod product;
mod recycled;
mod rowwise;
#[cfg(test)]
mod tests;
mod views;

use burn::backend::Flex;
use burn::tensor::{Device, Tensor, TensorData};

use crate::{Activation, FeedForward, Heads, Kernels, Norm, Rotation, Rows};
pub use attention::Cache;
use isa::Isa;
pub use linear::Linear;
pub use math::{exp_and_sum, max};
use packed::Format;
pub use packed::Packed;
pub use product::matmul;
pub use recycled::Recycled;
use views::{from_array, view};

/// The number format of weights and products. Sums are always kept in f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// [`Bf16`](Self::Bf16) where the CPU multiplies bf16 itself, and otherwise [`F32`](Self::F32).
    #[default]
    Auto,
    /// Exact weights and f32 products. Weights that come as bf16 stay so, and are widened in registers.
    F32,
    /// Weights and the attention cache in bf16, and bf16 products where the CPU has them.
    Bf16,
}

/// [`Kernels`] tuned for the CPU.
///
/// It uses AVX-512, AVX2 or Neon as it finds them. `ROADVQA_ISA=avx512|avx2|scalar` holds an x86
/// CPU to a lesser set, where `avx512` means without bf16 products.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    isa: Isa,
    /// The format of the cache, and the widest that a weight is kept in.
    format: Format,
}

impl Cpu {
    /// Kernels for this CPU at the given precision.
    pub fn new(precision: Precision) -> Self {
        let isa = Isa::detect();
        let narrow =
            precision == Precision::Bf16 || (precision == Precision::Auto && isa.multiplies_bf16());
        Self::on(isa, if narrow { Format::Bf16 } else { Format::F32 })
    }

    fn on(isa: Isa, format: Format) -> Self {
        Self { isa: if format == Format::F32 { isa.without_bf16() } else { isa }, format }
    }

    /// The precision in use, with [`Precision::Auto`] resolved.
    pub fn precision(&self) -> Precision {
        match self.format {
            Format::F32 => Precision::F32,
            Format::Bf16 => Precision::Bf16,
        }
    }
}

impl Kernels for Cpu {
    type Backend = Flex;
    type Linear = Linear;
    type Cache = Cache;

    fn device(&self) -> Device<Flex> {
        Device::<Flex>::default()
    }

    fn load_linear(&self, weight: TensorData, bias: Option<TensorData>) -> Linear {
        Linear::new(weight, bias, self.format)
    }

    fn linear(
        &self,
        input: Rows<Self>,
        layer: &Linear,
        activation: Option<Activation>,
    ) -> Rows<Self> {
        from_array(layer.apply(self.isa, view(&views::dense(input)), activation))
    }

    fn linear_onto(&self, input: Rows<Self>, layer: &Linear, residual: Rows<Self>) -> Rows<Self> {
        views::update(residual, |sum| layer.add_to(self.isa, view(&views::dense(input)), sum))
    }

    fn feed_forward(
        &self,
        input: Rows<Self>,
        block: &FeedForward<Linear>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        views::update(residual, |sum| {
            linear::feed_forward(self.isa, view(&views::dense(input)), block, sum)
        })
    }

    fn norm(&self, input: Rows<Self>, norm: &Norm<Flex>) -> Rows<Self> {
        from_array(rowwise::norm(self.isa, view(&views::dense(input)), norm))
    }

    fn rotate(&self, qkv: Rows<Self>, heads: Heads, rotation: &Rotation<Flex>) -> Rows<Self> {
        views::update(qkv, |qkv| rowwise::rotate(self.isa, qkv, heads, rotation))
    }

    fn attend(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        lengths: &[usize],
        bias: Option<&Tensor<Flex, 3>>,
    ) -> Rows<Self> {
        let bias = bias.cloned().map(views::dense);
        from_array(attention::attend(
            *self,
            view(&views::dense(qkv)),
            heads,
            lengths,
            bias.as_ref().map(view),
        ))
    }

    fn cache(&self, heads: Heads, capacity: usize) -> Cache {
        Cache::new(heads, capacity, self.format)
    }

    fn attend_causal(&self, qkv: Rows<Self>, cache: &mut Cache) -> Rows<Self> {
        from_array(cache.attend(self.isa, view(&views::dense(qkv))))
    }

    fn truncate(&self, cache: &mut Cache, length: usize) {
        cache.truncate(length);
    }
}
