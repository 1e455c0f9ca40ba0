//! Norms, gates and rotary positions, in one launch each.

// `#[cube]` generates public items, and modules named after the kernels.
#![allow(unreachable_pub)]

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::matrices::{Matrices, UNITS, across_cube, coordinates, element_count, read, write};
use super::transformer::{Cube, view};
use crate::{Activation, Heads, Norm, Rotation};

const TANH_SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// An activation or none, as a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function(Option<Activation>);

impl From<Option<Activation>> for Function {
    fn from(activation: Option<Activation>) -> Self {
        Self(activation)
    }
}

fn like<R: CubeRuntime>(input: &Matrices<R>) -> Matrices<R> {
    input.allocate([input.shape()[2], input.shape()[3]], DType::F32)
}

pub(super) fn norm<R: CubeRuntime>(input: &Matrices<R>, norm: &Norm<Cube<R>>) -> Matrices<R> {
    let (out, bias) = (like(input), norm.bias.clone().map(|bias| view(bias).arg()));
    let ((count, dim), weight) = (out.cubes(out.shape()[2]), view(norm.weight.clone()));
    normalise::launch::<R>(
        out.client(),
        count,
        dim,
        input.arg(),
        weight.arg(),
        bias.into(),
        out.arg(),
        norm.epsilon,
        norm.centre,
    );
    out
}

pub(super) fn gate<R: CubeRuntime>(both: &Matrices<R>, activation: Activation) -> Matrices<R> {
    let out = both.allocate([both.shape()[2], both.shape()[3] / 2], DType::F32);
    let (count, dim) = out.unit_per_element();
    multiply_halves::launch::<R>(
        out.client(),
        count,
        dim,
        both.arg(),
        out.arg(),
        Function(Some(activation)),
    );
    out
}

pub(super) fn rotate<R: CubeRuntime>(
    qkv: &Matrices<R>,
    heads: Heads,
    rotation: &Rotation<Cube<R>>,
) -> Matrices<R> {
    let (out, [cos, sin]) =
        (like(qkv), [&rotation.cos, &rotation.sin].map(|table| view(table.clone()).arg()));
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
    );
    out
}

/// A cube for each row.
#[cube(launch)]
fn normalise(
    input: &Tensor<f32>,
    weight: &Tensor<f32>,
    bias: &ComptimeOption<Tensor<f32>>,
    out: &mut Tensor<f32>,
    epsilon: f32,
    #[comptime] centre: bool,
) {
    let (row, width) = (CUBE_POS, input.shape(3));
    if row >= input.shape(2) {
        terminate!();
    }
    let mut mean = 0.0f32;
    if centre {
        for column in range_stepped(UNIT_POS as usize, width, UNITS) {
            mean += read::<f32>(input, 0, row, column);
        }
        mean = across_cube(mean, false) / f32::cast_from(width);
    }
    let mut squares = 0.0f32;
    for column in range_stepped(UNIT_POS as usize, width, UNITS) {
        let centred = read::<f32>(input, 0, row, column) - mean;
        squares += centred * centred;
    }
    let deviation = (across_cube(squares, false) / f32::cast_from(width) + epsilon).sqrt();
    for column in range_stepped(UNIT_POS as usize, width, UNITS) {
        let mut value = (read::<f32>(input, 0, row, column) - mean) / deviation;
        value *= read::<f32>(weight, 0, 0, column);
        #[comptime]
        if let ComptimeOption::Some(bias) = bias {
            value += read::<f32>(bias, 0, 0, column);
        }
        write::<f32>(out, 0, row, column, value);
    }
}

#[cube(launch)]
fn multiply_halves(both: &Tensor<f32>, out: &mut Tensor<f32>, #[comptime] function: Function) {
    if ABSOLUTE_POS < element_count::<f32>(out) {
        let (_, row, column) = coordinates::<f32>(out, ABSOLUTE_POS);
        let gate = activate(read::<f32>(both, 0, row, column), function);
        out[ABSOLUTE_POS] = gate * read::<f32>(both, 0, row, column + out.shape(3));
    }
}

#[cube(launch)]
fn turn(
    qkv: &Tensor<f32>,
    cos: &Tensor<f32>,
    sin: &Tensor<f32>,
    out: &mut Tensor<f32>,
    turned_heads: usize,
    width: usize,
) {
    if ABSOLUTE_POS < element_count::<f32>(out) {
        let (_, row, column) = coordinates::<f32>(out, ABSOLUTE_POS);
        let (pairs, within) = (cos.shape(3), column % width);
        let mut value = read::<f32>(qkv, 0, row, column);
        if column / width < turned_heads && within < 2 * pairs {
            let partner =
                read::<f32>(qkv, 0, row, column - within + (within + pairs) % (2 * pairs));
            value *= read::<f32>(cos, 0, row, within % pairs);
            value += select(within < pairs, -partner, partner)
                * read::<f32>(sin, 0, row, within % pairs);
        }
        out[ABSOLUTE_POS] = value;
    }
}

#[cube]
pub(super) fn activate(x: f32, #[comptime] function: Function) -> f32 {
    let mut value = x;
    if comptime![function.0 == Some(Activation::Silu)] {
        value = times_sigmoid(x, x);
    } else if comptime![function.0 == Some(Activation::GeluTanh)] {
        value = times_sigmoid(x, x * (x * x * 0.044715f32 + 1.0f32) * TANH_SLOPE);
    } else if comptime![function.0 == Some(Activation::Relu)] {
        value = max(x, 0.0f32);
    } else if comptime![function.0 == Some(Activation::Gelu)] {
        value = x * (Erf::erf(x * FRAC_1_SQRT_2) + 1.0f32) * 0.5f32;
    }
    value
}

/// The floor keeps the exponential finite, which wgpu does not promise to handle otherwise.
#[cube]
fn times_sigmoid(x: f32, logit: f32) -> f32 {
    x / ((-max(logit, -80.0f32)).exp() + 1.0f32)
}
