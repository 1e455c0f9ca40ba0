//! Linear layers: a tiled product for many rows, and one launch that streams the weights for a few.

// `#[cube]` generates public items, and modules named after the kernels.
#![allow(unreachable_pub)]

use burn::tensor::{DType, TensorData};
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::matrices::{Matrices, UNITS, coordinates, element_count, locate, read, write};
use super::rowwise::{Function, activate};
use super::transformer::{Cube, view};
use super::{Addend, product};
use crate::Activation;

/// Every wgpu adapter binds a buffer of this size.
const MAX_PIECE_BYTES: usize = 128 << 20;
/// Up to this many rows, a product waits on the weights' memory.
const STREAMING_ROWS: usize = 8;
/// The units that share one output's dot product.
const TEAM: usize = 32;

/// A linear layer of [`Gpu`](super::Gpu).
#[derive(Debug)]
pub struct Linear<R: CubeRuntime> {
    /// Runs of the `[outputs, inputs]` weight's rows.
    pieces: Vec<Matrices<R>>,
    bias: Option<Matrices<R>>,
    outputs: usize,
}

impl<R: CubeRuntime> Linear<R> {
    pub(super) fn new(
        weight: TensorData,
        bias: Option<TensorData>,
        device: &R::Device,
        dtype: DType,
    ) -> Self {
        let upload = |data: TensorData| {
            let dtype = data.dtype;
            view(burn::tensor::Tensor::<Cube<R>, 1>::from_data(data, (device, dtype)))
        };
        let ([outputs, inputs], weight) = (weight.shape.dims(), weight.convert_dtype(dtype));
        let row_bytes = inputs * dtype.size();
        let pieces = weight
            .as_bytes()
            .chunks((MAX_PIECE_BYTES / row_bytes).max(1) * row_bytes)
            .map(|bytes| {
                // Uploaded flat, since CUDA would pad a matrix's rows.
                let flat =
                    TensorData::from_bytes_vec(bytes.to_vec(), [bytes.len() / dtype.size()], dtype);
                upload(flat).folded(inputs)
            });
        Self {
            pieces: pieces.collect(),
            bias: bias.map(|bias| upload(bias.convert::<f32>())),
            outputs,
        }
    }

    /// `activation(input · weightᵀ + bias) + residual`.
    pub(super) fn apply(
        &self,
        input: &Matrices<R>,
        activation: Option<Activation>,
        residual: Option<&Matrices<R>>,
    ) -> Matrices<R> {
        let [.., rows, depth] = input.shape();
        let (whole, function) =
            (input.allocate([rows, self.outputs], DType::F32), Function::from(activation));
        let mut first = 0;
        for weight in &self.pieces {
            assert_eq!(weight.shape()[3], depth, "the input does not fit the layer");
            let columns = first..first + weight.shape()[2];
            first = columns.end;
            let out = whole.columns(columns.clone());
            let [bias, residual] = [self.bias.as_ref(), residual]
                .map(|addend| addend.map(|addend| addend.columns(columns.clone()).arg()));
            // cubecl's cache on disk tells kernels apart by a hash that is the same for a lone bias and a lone residual.
            let has_bias = bias.is_some();
            if rows <= STREAMING_ROWS {
                let (count, dim) = out.cubes((rows * columns.len()).div_ceil(UNITS / TEAM));
                let vector = if depth.is_multiple_of(4) { 4 } else { 1 };
                stream_weights::launch::<R>(
                    out.client(),
                    count,
                    dim,
                    vector,
                    input.arg(),
                    weight.arg_of_vectors(),
                    bias.into(),
                    residual.into(),
                    out.arg(),
                    function,
                    has_bias,
                    weight.dtype().into(),
                );
                continue;
            }
            product(input, &weight.t(), Addend::Zero, &out);
            if bias.is_some() || residual.is_some() || activation.is_some() {
                let (count, dim) = out.unit_per_element();
                finish_all::launch::<R>(
                    out.client(),
                    count,
                    dim,
                    bias.into(),
                    residual.into(),
                    out.arg(),
                    function,
                    has_bias,
                );
            }
        }
        whole
    }
}

/// A team of units computes each output. Neighbouring teams take the same column, and so share its weights in cache.
#[cube(launch)]
fn stream_weights<W: Float, N: Size>(
    input: &Tensor<f32>,
    weight: &Tensor<Vector<W, N>>,
    bias: &ComptimeOption<Tensor<f32>>,
    residual: &ComptimeOption<Tensor<f32>>,
    out: &mut Tensor<f32>,
    #[comptime] function: Function,
    #[comptime] _has_bias: bool,
    #[define(W)] _type: StorageType,
) {
    let (unit, length) = (UNIT_POS as usize, weight.vector_size());
    let output = CUBE_POS * comptime![UNITS / TEAM] + unit / TEAM;
    let (row, column) = (output % out.shape(2), output / out.shape(2));
    let (vectors, start) = (input.shape(3) / length, locate::<f32>(input, 0, row, 0));

    let mut sum = 0.0f32;
    if column < out.shape(3) {
        for index in range_stepped(unit % TEAM, vectors, TEAM) {
            let weights = weight[column * vectors + index];
            #[unroll]
            for lane in 0..length {
                sum += f32::cast_from(weights[lane])
                    * input[start + (index * length + lane) * input.stride(3)];
            }
        }
    }
    let mut sums = SharedMemory::<f32>::new(UNITS);
    sums[unit] = sum;
    sync_cube();
    if unit % TEAM == 0 && column < out.shape(3) {
        #[unroll]
        for member in 1..TEAM {
            sum += sums[unit + member];
        }
        finish(sum, bias, residual, out, row, column, function);
    }
}

#[cube(launch)]
fn finish_all(
    bias: &ComptimeOption<Tensor<f32>>,
    residual: &ComptimeOption<Tensor<f32>>,
    out: &mut Tensor<f32>,
    #[comptime] function: Function,
    #[comptime] _has_bias: bool,
) {
    if ABSOLUTE_POS < element_count::<f32>(out) {
        let (_, row, column) = coordinates::<f32>(out, ABSOLUTE_POS);
        finish(read::<f32>(out, 0, row, column), bias, residual, out, row, column, function);
    }
}

#[cube]
fn finish(
    sum: f32,
    bias: &ComptimeOption<Tensor<f32>>,
    residual: &ComptimeOption<Tensor<f32>>,
    out: &mut Tensor<f32>,
    row: usize,
    column: usize,
    #[comptime] function: Function,
) {
    let mut value = sum;
    #[comptime]
    if let ComptimeOption::Some(bias) = bias {
        value += read::<f32>(bias, 0, 0, column);
    }
    value = activate(value, function);
    #[comptime]
    if let ComptimeOption::Some(residual) = residual {
        value += read::<f32>(residual, 0, row, column);
    }
    write::<f32>(out, 0, row, column, value);
}
