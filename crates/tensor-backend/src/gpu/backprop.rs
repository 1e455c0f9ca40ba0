//! Training on a GPU. Parameters, their gradients and the optimiser's moments are f32, and never leave it.

use burn::tensor::{DType, Tensor, TensorData};
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::attention::Attention;
use super::linear::Linear;
use super::rowwise::{Function, activate, like, slope};
use super::transformer::{Cube, owned, rows, view};
use super::view::{get, set};
use super::{Addend, Gpu, Matrices, UNITS, View, across_cube, product};
use crate::backprop::{MIXERS, dropout_threshold};
use crate::{Activation, AdamStep, Backprop, Heads, Norm, Rows};

/// The cubes that share the squares of one gradient.
const SUMMING_CUBES: usize = 32;
const FIRST_MIXER: u32 = MIXERS[0];
const SECOND_MIXER: u32 = MIXERS[1];

impl<R: CubeRuntime> Backprop for Gpu<R> {
    fn load_frozen(&self, matrix: TensorData) -> Rows<Self> {
        let matrix = matrix.convert_dtype(self.dtype);
        rows(Matrices::from_bytes(
            &self.device,
            matrix.shape.clone(),
            self.dtype,
            matrix.as_bytes(),
        ))
    }

    fn pack(&self, weight: Rows<Self>, bias: Option<Tensor<Cube<R>, 1>>) -> Linear<R> {
        Linear::pack(self, &view(weight), bias.map(view))
    }

    fn dropout(&self, input: Rows<Self>, share: f32, seed: u64) -> Rows<Self> {
        let input = view(input);
        let (out, (count, dim)) = (like(&input, DType::F32), input.unit_per_element());
        drop_out::launch::<R>(
            out.client(),
            count,
            dim,
            input.arg(),
            out.arg(),
            seed as u32,
            (seed >> 32) as u32,
            dropout_threshold(share),
            (1.0 - share).recip(),
        );
        rows(out)
    }

    fn length(&self, matrices: &[Rows<Self>]) -> f32 {
        let sums = Matrices::<R>::empty(&self.device, [matrices.len(), SUMMING_CUBES], DType::F32);
        for (index, matrix) in matrices.iter().enumerate() {
            let (count, dim) = sums.cubes(SUMMING_CUBES);
            add_squares::launch::<R>(
                sums.client(),
                count,
                dim,
                view(matrix.clone()).arg(),
                sums.rows(index..index + 1).arg(),
            );
        }
        rows(sums).into_data().iter::<f64>().sum::<f64>().sqrt() as f32
    }

    fn adamw(
        &self,
        value: &mut Rows<Self>,
        [mean, square]: &mut [Rows<Self>; 2],
        gradient: Rows<Self>,
        step: AdamStep,
    ) {
        let [value, mean, square] = [value, mean, square].map(|tensor| {
            tensor.inplace(|tensor| rows(owned(tensor)));
            view(tensor.clone())
        });
        let ([first_bias, second_bias], (count, dim)) = (step.biases(), value.unit_per_element());
        let numbers = StepLaunch::new(
            step.clip as f32,
            (1.0 - step.betas[0]) as f32,
            (1.0 - step.betas[1]) as f32,
            second_bias as f32,
            step.epsilon as f32,
            (1.0 - step.rate * step.weight_decay) as f32,
            (step.rate / first_bias) as f32,
        );
        update::launch::<R>(
            value.client(),
            count,
            dim,
            value.arg(),
            mean.arg(),
            square.arg(),
            view(gradient).arg(),
            numbers,
        );
    }

    fn product(&self, lhs: Rows<Self>, rhs: Rows<Self>) -> Rows<Self> {
        let out = Matrices::empty(&self.device, [lhs.dims()[0], rhs.dims()[1]], DType::F32);
        product(self.cores, &view(lhs), &view(rhs), Addend::Zero, &out);
        rows(out)
    }

    fn product_onto(
        &self,
        lhs: Rows<Self>,
        rhs: Rows<Self>,
        sum: Rows<Self>,
        first: usize,
    ) -> Rows<Self> {
        let (sum, columns) = (owned(sum), first..first + rhs.dims()[1]);
        product(self.cores, &view(lhs), &view(rhs), Addend::Output, &sum.columns(columns));
        rows(sum)
    }

    fn gate_backward(
        &self,
        both: Rows<Self>,
        activation: Activation,
        gradient: Rows<Self>,
    ) -> Rows<Self> {
        let (both, gradient) = (view(both), view(gradient));
        let (out, (count, dim)) = (like(&both, DType::F32), gradient.unit_per_element());
        through_gate::launch::<R>(
            out.client(),
            count,
            dim,
            both.arg(),
            gradient.arg(),
            out.arg(),
            Some(activation).into(),
        );
        rows(out)
    }

    fn norm_backward(
        &self,
        input: Rows<Self>,
        norm: &Norm<Cube<R>>,
        gradient: Rows<Self>,
    ) -> Rows<Self> {
        assert!(!norm.centre, "only RMS norms are trained through");
        let (input, weight) = (view(input), view(norm.weight.clone()));
        let (out, (count, dim)) = (like(&input, DType::F32), input.cubes(input.shape()[2]));
        through_norm::launch::<R>(
            out.client(),
            count,
            dim,
            input.arg(),
            weight.arg(),
            view(gradient).arg(),
            out.arg(),
            norm.epsilon,
        );
        rows(out)
    }

    fn attend_each(&self, qkv: Rows<Self>, heads: Heads, lengths: &[usize]) -> Rows<Self> {
        rows(Attention::of(&view(qkv), heads, true, None).within(lengths, self.cores))
    }

    fn attend_each_backward(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        lengths: &[usize],
        gradient: Rows<Self>,
    ) -> Rows<Self> {
        rows(Attention::backward(&view(qkv), heads, lengths, &view(gradient), self.cores))
    }
}

#[cube(launch)]
fn drop_out(
    input: &View<f32>,
    out: &mut View<f32>,
    low_seed: u32,
    high_seed: u32,
    threshold: u32,
    scale: f32,
) {
    let (row, column) = (ABSOLUTE_POS / out.columns, ABSOLUTE_POS % out.columns);
    if row < out.rows {
        let is_kept = mix(mix(ABSOLUTE_POS as u32 ^ low_seed) ^ high_seed) >= threshold;
        set::<f32>(
            out,
            row,
            column,
            select(is_kept, get::<f32>(input, row, column) * scale, 0.0f32),
        );
    }
}

/// The hash of [`Backprop::dropout`]. A GPU's integers wrap.
#[cube]
fn mix(bits: u32) -> u32 {
    let once = (bits ^ (bits >> 16)) * FIRST_MIXER;
    let twice = (once ^ (once >> 13)) * SECOND_MIXER;
    twice ^ (twice >> 16)
}

#[cube(launch)]
fn add_squares(matrix: &View<f32>, sums: &mut View<f32>) {
    let mut sum = 0.0f32;
    for index in range_stepped(ABSOLUTE_POS, matrix.rows * matrix.columns, sums.columns * UNITS) {
        let value = get::<f32>(matrix, index / matrix.columns, index % matrix.columns);
        sum += value * value;
    }
    sum = across_cube(sum, false);
    if UNIT_POS == 0 && CUBE_POS < sums.columns {
        set::<f32>(sums, 0, CUBE_POS, sum);
    }
}

/// An [`AdamStep`], worked out.
#[derive(CubeLaunch, CubeType)]
pub struct Step {
    clip: f32,
    /// The new gradient's share of each running mean.
    mean_share: f32,
    square_share: f32,
    square_bias: f32,
    epsilon: f32,
    kept: f32,
    rate: f32,
}

#[cube(launch)]
fn update(
    value: &mut View<f32>,
    means: &mut View<f32>,
    squares: &mut View<f32>,
    gradient: &View<f32>,
    step: &Step,
) {
    let (row, column) = (ABSOLUTE_POS / value.columns, ABSOLUTE_POS % value.columns);
    if row < value.rows {
        let clipped = get::<f32>(gradient, row, column) * step.clip;
        let mut mean = get::<f32>(means, row, column);
        let mut square = get::<f32>(squares, row, column);
        mean += (clipped - mean) * step.mean_share;
        square += (clipped * clipped - square) * step.square_share;
        let change = mean / ((square / step.square_bias).sqrt() + step.epsilon) * step.rate;
        let updated = get::<f32>(value, row, column) * step.kept - change;
        set::<f32>(means, row, column, mean);
        set::<f32>(squares, row, column, square);
        set::<f32>(value, row, column, updated);
    }
}

#[cube(launch)]
fn through_gate(
    both: &View<f32>,
    gradient: &View<f32>,
    out: &mut View<f32>,
    #[comptime] function: Function,
) {
    let half = gradient.columns;
    let (row, column) = (ABSOLUTE_POS / half, ABSOLUTE_POS % half);
    if row < out.rows {
        let (gate, upstream) = (get::<f32>(both, row, column), get::<f32>(gradient, row, column));
        set::<f32>(
            out,
            row,
            column,
            upstream * get::<f32>(both, row, column + half) * slope(gate, function),
        );
        set::<f32>(out, row, column + half, upstream * activate(gate, function));
    }
}

/// A cube for each row.
#[cube(launch)]
fn through_norm(
    input: &View<f32>,
    weight: &View<f32>,
    gradient: &View<f32>,
    out: &mut View<f32>,
    epsilon: f32,
) {
    let (row, width) = (CUBE_POS, input.columns);
    if row >= input.rows {
        terminate!();
    }
    let mut squares = 0.0f32;
    let mut along = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, UNITS) {
        let value = get::<f32>(input, row, column);
        squares += value * value;
        along += value * get::<f32>(gradient, row, column) * get::<f32>(weight, 0, column);
    }
    let variance = across_cube(squares, false) / f32::cast_from(width) + epsilon;
    let share = across_cube(along, false) / f32::cast_from(width) / variance;
    for column in range_stepped(UNIT_POS as usize, width, UNITS) {
        let weighted = get::<f32>(gradient, row, column) * get::<f32>(weight, 0, column);
        set::<f32>(
            out,
            row,
            column,
            (weighted - get::<f32>(input, row, column) * share) / variance.sqrt(),
        );
    }
}
