//! The tuned CPU implementation of [`Kernels`], which spreads its work over the current rayon pool.

// Of the pieces that the other crates build kernels from, only `parallel_matmul` leaves the calling thread.
#[cfg(target_arch = "x86_64")]
mod amx;
mod attention;
mod backprop;
mod buffer;
mod convolution;
#[cfg(target_arch = "x86_64")]
mod halves;
#[cfg(target_arch = "aarch64")]
mod i8mm;
mod integer;
mod isa;
mod linear;
mod math;
mod microkernel;
mod packed;
mod product;
mod quantised;
mod recycled;
mod rowwise;
#[cfg(test)]
mod tests;
mod views;

use burn::backend::Flex;
use burn::tensor::{Device, Tensor, TensorData};

use crate::{
    Activation, FeedForward, Heads, Kernels, LayerInfo, Norm, Precision, Rotation, Rows, Window,
};
pub use attention::Cache;
use isa::Isa;
pub use linear::Linear;
use linear::Weight;
#[doc(hidden)]
pub use math::{exp_and_sum, max};
use packed::Format;
#[doc(hidden)]
pub use packed::Packed;
#[doc(hidden)]
pub use product::{matmul, parallel_matmul};
use quantised::{Bits, Quantised};
#[doc(hidden)]
pub use recycled::Recycled;
use views::{from_array, view};

/// Smaller weights are rounded faster than their file is opened.
const LEAST_CACHED_WEIGHTS: usize = 1 << 16;

/// [`Kernels`] tuned for the CPU.
///
/// It uses AMX (on Linux), AVX-512, AVX2 or Neon as it finds them.
/// `ROADVQA_ISA=avx512bf16|avx512vnni|avx512|avxvnni|avx2|scalar` holds an x86 CPU to a lesser set, and `dotprod` an Arm one.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    isa: Isa,
    /// The format of the cache, and the widest that a weight is kept in.
    format: Format,
    bits: Option<Bits>,
}

impl Cpu {
    /// Kernels for this CPU at the given precision.
    pub fn new(precision: Precision) -> Self {
        let isa = Isa::detect();
        match precision {
            Precision::Auto if isa.multiplies_integers() => Self::on(isa, Precision::Int8),
            Precision::Auto => Self::on(isa, Precision::F32),
            given => Self::on(isa, given),
        }
    }

    /// Kernels that keep weights as floats, for training and for small models. Anything but f32 and
    /// bf16 means the faster of those here.
    pub fn with_floats(precision: Precision) -> Self {
        let isa = Isa::detect();
        match precision {
            Precision::F32 | Precision::Bf16 => Self::on(isa, precision),
            _ if isa.multiplies_bf16() => Self::on(isa, Precision::Bf16),
            _ => Self::on(isa, Precision::F32),
        }
    }

    fn on(isa: Isa, precision: Precision) -> Self {
        let narrow = |bits| Self { isa, format: Format::Bf16, bits };
        match precision {
            Precision::Auto | Precision::F32 => {
                Self { isa: isa.without_bf16(), format: Format::F32, bits: None }
            }
            Precision::Bf16 => narrow(None),
            Precision::Int8 => narrow(Some(Bits::Eight)),
            Precision::Int4 => narrow(Some(Bits::Four)),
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
        let weight = match self.bits {
            Some(bits) => Weight::Integer(Quantised::new(self.isa, &weight, bits, &[])),
            None => Weight::float(weight, self.format),
        };
        Linear::new(weight, bias)
    }

    fn load_layer<E>(
        &self,
        layer: &LayerInfo,
        weight: impl FnOnce() -> Result<TensorData, E>,
        bias: Option<TensorData>,
    ) -> Result<Linear, E> {
        let Some(bits) = self.bits.map(|bits| if layer.is_sensitive { Bits::Eight } else { bits })
        else {
            return Ok(self.load_linear(weight()?, bias));
        };
        let file = (layer.cache.as_ref())
            .filter(|_| layer.shape.iter().product::<usize>() >= LEAST_CACHED_WEIGHTS)
            .map(|stem| {
                stem.with_added_extension(match bits {
                    Bits::Eight => "int8",
                    Bits::Four if layer.importance.is_empty() => "int4",
                    Bits::Four => "weighed.int4",
                })
            });
        let prepare =
            |weight| Linear::new(Weight::integer(self.isa, weight, layer.has_many_rows), bias);
        if let Some(cached) =
            file.as_ref().and_then(|file| Quantised::read(file, layer.shape, bits))
        {
            return Ok(prepare(cached));
        }
        let rounded = Quantised::new(self.isa, &weight()?, bits, &layer.importance);
        // Without the file, the next load is only slower.
        let _ = file.map(|file| rounded.write(&file));
        Ok(prepare(rounded))
    }

    fn precision(&self) -> Precision {
        match (self.bits, self.format) {
            (Some(Bits::Eight), _) => Precision::Int8,
            (Some(Bits::Four), _) => Precision::Int4,
            (None, Format::Bf16) => Precision::Bf16,
            (None, Format::F32) => Precision::F32,
        }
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

    fn convolve(
        &self,
        input: Rows<Self>,
        window: Window,
        layer: &Linear,
        residual: Option<Rows<Self>>,
        activation: Option<Activation>,
    ) -> Rows<Self> {
        let (input, add) = (views::dense(input), residual.is_some());
        let convolve = |out: ndarray::ArrayViewMut2<f32>| {
            convolution::convolve(self.isa, view(&input), window, layer, out, add, activation)
        };
        match residual {
            Some(residual) => views::update(residual, convolve),
            None => views::overwrite([window.places(), layer.weight.shape().1], convolve),
        }
    }

    fn max_pool(&self, input: Rows<Self>, window: Window) -> Rows<Self> {
        views::overwrite([window.places(), input.dims()[1]], |out| {
            convolution::max_pool(self.isa, view(&views::dense(input)), window, out)
        })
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

    fn gate(&self, both: Rows<Self>, activation: Activation) -> Rows<Self> {
        from_array(rowwise::gated(self.isa, view(&views::dense(both)), activation))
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

    fn copy_cache(&self, cache: &Cache, length: usize, capacity: usize) -> Cache {
        cache.copy(length, capacity)
    }

    fn truncate(&self, cache: &mut Cache, length: usize) {
        cache.truncate(length);
    }
}
