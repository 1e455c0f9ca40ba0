//! What follows a product's sums: a bias, a residual, and an activation or a gate.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use crate::Activation;
use crate::gpu::rowwise::{Function, activate};
use crate::gpu::{Matrices, View, coordinates, element_count, optional, read, write};

/// `out = activation(sums + bias + residual)`.
#[derive(Clone, Debug)]
pub struct Epilogue<R: CubeRuntime> {
    /// An f32 row for each matrix.
    pub bias: Option<Matrices<R>>,
    /// In f32.
    pub residual: Option<Matrices<R>>,
    pub activation: Option<Activation>,
    /// The sums have twice the output's columns: the first half is activated, and multiplied by the second.
    pub is_gated: bool,
    /// The result is added to what the output held.
    pub accumulates: bool,
}

impl<R: CubeRuntime> Default for Epilogue<R> {
    fn default() -> Self {
        Self { bias: None, residual: None, activation: None, is_gated: false, accumulates: false }
    }
}

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Form {
    function: Function,
    pub is_gated: bool,
    accumulates: bool,
    given: [bool; 2],
}

impl<R: CubeRuntime> Epilogue<R> {
    pub fn form(&self) -> Form {
        Form {
            function: self.activation.into(),
            is_gated: self.is_gated,
            accumulates: self.accumulates,
            given: [self.bias.is_some(), self.residual.is_some()],
        }
    }

    /// `sums` is `[matrices, slices, rows, at least the columns]`, of a product whose sides were divided by `divisors`.
    pub fn apply(&self, sums: &Matrices<R>, divisors: &[Matrices<R>], out: &Matrices<R>) {
        let ((count, dim), mut factors) = (out.unit_per_element(), SequenceArg::new());
        divisors.iter().for_each(|divisor| factors.push(divisor.arg()));
        finish_all::launch::<R>(
            out.client(),
            count,
            dim,
            sums.arg(),
            factors,
            optional(self.bias.as_ref()),
            optional(self.residual.as_ref()),
            out.arg(),
            self.form(),
            out.dtype().into(),
        );
    }
}

#[cube(launch)]
fn finish_all<O: Float>(
    sums: &View<f32>,
    factors: &Sequence<View<f32>>,
    bias: &ComptimeOption<View<f32>>,
    residual: &ComptimeOption<View<f32>>,
    out: &mut View<O>,
    #[comptime] form: Form,
    #[define(O)] _type: StorageType,
) {
    if ABSOLUTE_POS < element_count::<O>(out) {
        let (matrix, row, column) = coordinates::<O>(out, ABSOLUTE_POS);
        let mut sum = 0.0f32;
        let mut gated = 0.0f32;
        for slice in matrix * sums.heads..(matrix + 1) * sums.heads {
            sum += read::<f32>(sums, slice, row, column);
            if comptime![form.is_gated] {
                gated += read::<f32>(sums, slice, row, column + out.columns);
            }
        }
        #[unroll]
        for index in 0..factors.len() {
            sum *= factors[index].values[0];
            gated *= factors[index].values[0];
        }
        finish::<O>(sum, gated, bias, residual, out, (matrix, row, column), form);
    }
}

/// Stores one element. `gated` is the sum that its gate multiplies, if it has one.
#[cube]
pub fn finish<O: Float>(
    sum: f32,
    gated: f32,
    bias: &ComptimeOption<View<f32>>,
    residual: &ComptimeOption<View<f32>>,
    out: &mut View<O>,
    place: (usize, usize, usize),
    #[comptime] form: Form,
) {
    let (matrix, row, column) = place;
    let mut value = sum;
    let mut factor = gated;
    #[comptime]
    if let ComptimeOption::Some(bias) = bias {
        value += read::<f32>(bias, matrix, 0, column);
        if comptime![form.is_gated] {
            factor += read::<f32>(bias, matrix, 0, column + out.columns);
        }
    }
    #[comptime]
    if let ComptimeOption::Some(residual) = residual {
        value += read::<f32>(residual, matrix, row, column);
    }
    value = activate(value, comptime![form.function]);
    if comptime![form.is_gated] {
        value *= factor;
    }
    if comptime![form.accumulates] {
        value += read::<O>(out, matrix, row, column);
    }
    write::<O>(out, matrix, row, column, value);
}
