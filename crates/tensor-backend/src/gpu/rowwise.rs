//! Norms, activations and rotary positions, in one launch each.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, TAU};

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::scalars::{SLOTS, slot, slots};
use super::transformer::{Cube, view};
use super::view::{get, set};
use super::{Matrices, UNITS, View, across_cube, optional};
use crate::{Activation, Heads, Norm, Rotation};

const ROOT_TWO_OVER_PI: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const TANH_SLOPE: f32 = 2.0 * ROOT_TWO_OVER_PI;
const TANH_CUBIC: f32 = 0.044715;
/// A whole turn in two parts. The first has so few bits that its multiples are exact.
const TURN_HIGH: f32 = 6.28125;
const TURN_LOW: f32 = (std::f64::consts::TAU - TURN_HIGH as f64) as f32;

/// An activation or none, as a kernel is compiled for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function(Option<Activation>);

impl From<Option<Activation>> for Function {
    fn from(activation: Option<Activation>) -> Self {
        Self(activation)
    }
}

pub(super) fn like<R: CubeRuntime>(input: &Matrices<R>, dtype: DType) -> Matrices<R> {
    input.allocate([input.shape()[2], input.shape()[3]], dtype)
}

pub(super) fn norm<R: CubeRuntime>(
    input: &Matrices<R>,
    norm: &Norm<Cube<R>>,
    dtype: DType,
) -> Matrices<R> {
    let (out, bias) = (like(input, dtype), norm.bias.clone().map(view));
    let ((count, dim), weight) = (out.cubes(out.shape()[2]), view(norm.weight.clone()));
    normalise::launch::<R>(
        out.client(),
        count,
        dim,
        input.arg(),
        weight.arg(),
        optional(bias.as_ref()),
        out.arg(),
        norm.epsilon,
        norm.centre,
        [input.dtype().into(), dtype.into()],
    );
    out
}

/// The cosines and the sines.
pub(super) fn rotation<R: CubeRuntime>(
    positions: &[u32],
    frequencies: &Matrices<R>,
) -> [Matrices<R>; 2] {
    let [.., axes, pairs] = frequencies.shape();
    let tables =
        [(); 2].map(|()| frequencies.allocate([positions.len() / axes, pairs], DType::F32));
    for (index, positions) in positions.chunks(SLOTS * axes).enumerate() {
        let rows = index * SLOTS..index * SLOTS + positions.len() / axes;
        let ([cos, sin], mut by_axis) =
            (tables.each_ref().map(|table| table.rows(rows.clone())), SequenceArg::new());
        (0..axes)
            .for_each(|axis| by_axis.push(slots(positions[axis..].iter().copied().step_by(axes))));
        let (count, dim) = cos.unit_per_element();
        angles::launch::<R>(
            cos.client(),
            count,
            dim,
            by_axis,
            frequencies.arg(),
            cos.arg(),
            sin.arg(),
        );
    }
    tables
}

pub(super) fn rotate<R: CubeRuntime>(
    qkv: &Matrices<R>,
    heads: Heads,
    rotation: &Rotation<Cube<R>>,
) -> Matrices<R> {
    let (out, [cos, sin]) = (
        like(qkv, qkv.dtype()),
        [&rotation.cos, &rotation.sin].map(|table| view(table.clone()).arg()),
    );
    let (count, dim) = out.unit_per_element();
    turn::launch::<R>(
        out.client(),
        count,
        dim,
        qkv.arg(),
        cos,
        sin,
        out.arg(),
        heads.query + heads.key_value,
        heads.width,
        qkv.dtype().into(),
    );
    out
}

/// A cube for each row.
#[cube(launch)]
fn normalise<I: Float, O: Float>(
    input: &View<I>,
    weight: &View<f32>,
    bias: &ComptimeOption<View<f32>>,
    out: &mut View<O>,
    epsilon: f32,
    #[comptime] centre: bool,
    #[define(I, O)] _types: [StorageType; 2],
) {
    let (row, width) = (CUBE_POS, input.columns);
    if row >= input.rows {
        terminate!();
    }
    let mut mean = 0.0f32;
    if centre {
        for column in range_stepped(UNIT_POS as usize, width, UNITS) {
            mean += get::<I>(input, row, column);
        }
        mean = across_cube(mean, false) / f32::cast_from(width);
    }
    let mut squares = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, UNITS) {
        let centred = get::<I>(input, row, column) - mean;
        squares += centred * centred;
    }
    let deviation = (across_cube(squares, false) / f32::cast_from(width) + epsilon).sqrt();
    for column in range_stepped(UNIT_POS as usize, width, UNITS) {
        let mut value =
            (get::<I>(input, row, column) - mean) / deviation * get::<f32>(weight, 0, column);
        #[comptime]
        if let ComptimeOption::Some(bias) = bias {
            value += get::<f32>(bias, 0, column);
        }
        set::<O>(out, row, column, value);
    }
}

/// Whole turns are taken off first, since a GPU's sine is accurate only within one.
#[cube(launch)]
fn angles(
    positions: &Sequence<Sequence<u32>>,
    frequencies: &View<f32>,
    cos: &mut View<f32>,
    sin: &mut View<f32>,
) {
    let (row, pair) = (ABSOLUTE_POS / cos.columns, ABSOLUTE_POS % cos.columns);
    if row < cos.rows {
        let mut angle = 0.0f32;
        #[unroll]
        for axis in 0..positions.len() {
            angle +=
                f32::cast_from(slot(&positions[axis], row)) * get::<f32>(frequencies, axis, pair);
        }
        let turns = (angle / TAU).round();
        let within = fma(turns, -TURN_LOW, fma(turns, -TURN_HIGH, angle));
        set::<f32>(cos, row, pair, within.cos());
        set::<f32>(sin, row, pair, within.sin());
    }
}

#[cube(launch)]
fn turn<E: Float>(
    qkv: &View<E>,
    cos: &View<f32>,
    sin: &View<f32>,
    out: &mut View<E>,
    turned_heads: usize,
    width: usize,
    #[define(E)] _type: StorageType,
) {
    let (row, column) = (ABSOLUTE_POS / out.columns, ABSOLUTE_POS % out.columns);
    if row < out.rows {
        let (pairs, within) = (cos.columns, column % width);
        let mut value = get::<E>(qkv, row, column);
        if column / width < turned_heads && within < 2 * pairs {
            let partner = get::<E>(qkv, row, column - within + (within + pairs) % (2 * pairs));
            value = turned(value, partner, cos, sin, row, within);
        }
        set::<E>(out, row, column, value);
    }
}

/// The element at the place `within` a head, after its pair has turned.
#[cube]
pub(super) fn turned(
    value: f32,
    partner: f32,
    cos: &View<f32>,
    sin: &View<f32>,
    row: usize,
    within: usize,
) -> f32 {
    let pair = within % cos.columns;
    value * get::<f32>(cos, row, pair)
        + select(within < cos.columns, -partner, partner) * get::<f32>(sin, row, pair)
}

#[cube]
pub(super) fn activate(x: f32, #[comptime] function: Function) -> f32 {
    let mut value = x;
    if comptime![function.0 == Some(Activation::Silu)] {
        value = x * sigmoid(x);
    } else if comptime![function.0 == Some(Activation::GeluTanh)] {
        value = x * sigmoid(x * (x * x * TANH_CUBIC + 1.0f32) * TANH_SLOPE);
    } else if comptime![function.0 == Some(Activation::Relu)] {
        value = max(x, 0.0f32);
    } else if comptime![function.0 == Some(Activation::Gelu)] {
        value = x * (Erf::erf(x * FRAC_1_SQRT_2) + 1.0f32) * 0.5f32;
    }
    value
}

/// The derivative of [`activate`].
#[cube]
pub(super) fn slope(x: f32, #[comptime] function: Function) -> f32 {
    let mut value = 1.0f32;
    if comptime![function.0 == Some(Activation::Silu)] {
        value = sigmoid(x) * (x * (1.0f32 - sigmoid(x)) + 1.0f32);
    } else if comptime![function.0 == Some(Activation::GeluTanh)] {
        let cubic = x * x * x * TANH_CUBIC;
        let open = sigmoid((x + cubic) * TANH_SLOPE);
        value = open * ((x + cubic * 3.0f32) * TANH_SLOPE * (1.0f32 - open) + 1.0f32);
    } else if comptime![function.0 == Some(Activation::Relu)] {
        value = select(x > 0.0f32, 1.0f32, 0.0f32);
    } else if comptime![function.0 == Some(Activation::Gelu)] {
        let bell = (x * x * -0.5f32).exp() * ROOT_TWO_OVER_PI;
        value = (Erf::erf(x * FRAC_1_SQRT_2) + 1.0f32 + x * bell) * 0.5f32;
    }
    value
}

/// The floor keeps the exponential finite, which wgpu does not promise to handle otherwise.
#[cube]
fn sigmoid(logit: f32) -> f32 {
    1.0f32 / ((-max(logit, -80.0f32)).exp() + 1.0f32)
}
