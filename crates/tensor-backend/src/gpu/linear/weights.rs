//! A weight on the device, as floats or as bytes with a scale for each block of inputs.

use std::ops::Range;

use burn::tensor::{DType, TensorData};
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;
use rayon::prelude::*;

use crate::gpu::matrices::VECTOR;
use crate::gpu::scalars::{SLOTS, slot, slots};
use crate::gpu::view::set;
use crate::gpu::{Matrices, View, optional};

/// The inputs that share a scale.
const BLOCK: usize = 64;
/// What a byte holds for zero. WGSL has no signed bytes.
const ZERO: f32 = 128.0;

/// Four weights, which are what a unit reads at once.
pub type Four<E> = Vector<E, Const<4>>;

/// Some of a layer's outputs, a row each, with zeros up to whole vectors both ways.
#[derive(Debug)]
pub struct Piece<R: CubeRuntime> {
    pub outputs: Range<usize>,
    /// Floats, or four codes in each word.
    stored: Matrices<R>,
    /// Those of the codes.
    scales: Option<Matrices<R>>,
    /// What the weights are multiplied as.
    dtype: DType,
}

impl<R: CubeRuntime> Piece<R> {
    /// From a weight of any type and strides.
    pub fn of_floats(outputs: Range<usize>, weight: &Matrices<R>, dtype: DType) -> Self {
        let [.., rows, inputs] = weight.shape();
        let floats =
            weight.allocate([rows, inputs].map(|size| size.next_multiple_of(VECTOR)), dtype);
        weight.copy_to(&floats);
        Self { outputs, stored: floats, scales: None, dtype }
    }

    /// From the host's rows, which are rounded there.
    pub fn upload(
        outputs: Range<usize>,
        weight: TensorData,
        device: &R::Device,
        dtype: DType,
        as_bytes: bool,
    ) -> Self {
        let [rows, inputs] = weight.shape.dims();
        let padded = [rows, inputs].map(|size| size.next_multiple_of(VECTOR));
        if !as_bytes {
            let floats = Matrices::from_bytes(
                device,
                [rows, inputs],
                dtype,
                weight.convert_dtype(dtype).as_bytes(),
            );
            return match padded == [rows, inputs] {
                true => Self { outputs, stored: floats, scales: None, dtype },
                false => Self::of_floats(outputs, &floats, dtype),
            };
        }
        let (weight, blocks) = (weight.convert::<f32>(), inputs.div_ceil(BLOCK));
        let (mut codes, mut scales) =
            (vec![ZERO as u8; padded[0] * padded[1]], vec![0f32; padded[0] * blocks]);
        let values = weight.as_slice::<f32>().expect("they are f32").par_chunks(inputs);
        (values, codes.par_chunks_mut(padded[1]), scales.par_chunks_mut(blocks))
            .into_par_iter()
            .for_each(|(values, codes, scales)| {
                for ((values, codes), scale) in
                    values.chunks(BLOCK).zip(codes.chunks_mut(BLOCK)).zip(scales)
                {
                    *scale = values
                        .iter()
                        .map(|value| value.abs())
                        .max_by(f32::total_cmp)
                        .unwrap_or(0.0)
                        / 127.0;
                    let steps =
                        values.iter().map(|value| (value / scale.max(f32::MIN_POSITIVE)).round());
                    codes
                        .iter_mut()
                        .zip(steps)
                        .for_each(|(code, steps)| *code = (steps + ZERO) as u8);
                }
            });
        let stored = Matrices::from_bytes(device, [padded[0], padded[1] / 4], DType::U32, &codes);
        let scales = Matrices::from_bytes(
            device,
            [padded[0], blocks],
            DType::F32,
            bytemuck::cast_slice(&scales),
        );
        Self { outputs, stored, scales: Some(scales), dtype }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The weights as floats. Bytes are widened into a copy, which many rows of input pay for.
    pub fn floats(&self) -> Matrices<R> {
        if self.scales.is_none() {
            return self.stored.clone();
        }
        let ([.., rows, words], (count, dim)) =
            (self.stored.shape(), self.stored.unit_per_element());
        let out = self.stored.allocate([rows, 4 * words], self.dtype);
        widen::launch::<R>(out.client(), count, dim, self.arg(), out.arg(), self.dtype.into());
        out
    }

    /// Fills those rows of `out` whose wanted output is among this piece's.
    pub fn look_up(&self, wanted: &[u32], out: &Matrices<R>) {
        for (index, wanted) in wanted.chunks(SLOTS).enumerate() {
            let out = out.rows(index * SLOTS..index * SLOTS + wanted.len());
            let own = wanted.iter().map(|&output| output.wrapping_sub(self.outputs.start as u32));
            let (count, dim) = out.unit_per_element();
            copy_rows::launch::<R>(
                out.client(),
                count,
                dim,
                self.arg(),
                slots(own),
                self.outputs.len(),
                out.arg(),
                self.dtype.into(),
            );
        }
    }

    pub fn arg<W: Float>(&self) -> WeightsLaunch<W, R> {
        let (stored, scales) = (Some(&self.stored), self.scales.as_ref());
        WeightsLaunch::new(
            optional(stored.xor(scales)),
            optional(scales.and(stored)),
            optional(scales),
        )
    }
}

/// A [`Piece`] as a kernel sees it.
#[derive(CubeLaunch, CubeType)]
pub struct Weights<W: Float> {
    floats: ComptimeOption<View<Four<W>>>,
    codes: ComptimeOption<View<u32>>,
    scales: ComptimeOption<View<f32>>,
}

/// A row's `index`th four weights.
#[cube]
pub fn four_weights<W: Float>(weights: &Weights<W>, row: usize, index: usize) -> Four<f32> {
    let mut four = Vector::<f32, Const<4>>::new(0.0f32);
    #[comptime]
    if let ComptimeOption::Some(floats) = &weights.floats {
        four = Vector::cast_from(floats.values[row * (floats.columns / 4) + index]);
    }
    #[comptime]
    if let ComptimeOption::Some(codes) = &weights.codes {
        let word = codes.values[row * codes.columns + index];
        #[unroll]
        for byte in 0..4usize {
            four[byte] = f32::cast_from((word >> (8 * byte) as u32) & 0xff) - ZERO;
        }
    }
    #[comptime]
    if let ComptimeOption::Some(scales) = &weights.scales {
        four *= Vector::new(scales.values[row * scales.columns + index / comptime![BLOCK / 4]]);
    }
    four
}

#[cube(launch)]
fn widen<W: Float>(weights: &Weights<W>, out: &mut View<Four<W>>, #[define(W)] _type: StorageType) {
    let fours = out.columns / 4;
    if ABSOLUTE_POS < out.rows * fours {
        out.values[ABSOLUTE_POS] = Vector::cast_from(four_weights::<W>(
            weights,
            ABSOLUTE_POS / fours,
            ABSOLUTE_POS % fours,
        ));
    }
}

#[cube(launch)]
fn copy_rows<W: Float>(
    weights: &Weights<W>,
    wanted: &Sequence<u32>,
    held: usize,
    out: &mut View<f32>,
    #[define(W)] _type: StorageType,
) {
    let fours = out.columns.div_ceil(4);
    let (row, index) = (ABSOLUTE_POS / fours, ABSOLUTE_POS % fours);
    let source = slot(wanted, row) as usize;
    if row < out.rows && source < held {
        let four = four_weights::<W>(weights, source, index);
        #[unroll]
        for place in 0..4usize {
            if 4 * index + place < out.columns {
                set::<f32>(out, row, 4 * index + place, four[place]);
            }
        }
    }
}
