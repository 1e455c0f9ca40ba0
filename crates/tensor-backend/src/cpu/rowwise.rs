//! Operations on one row at a time: norms, gates and rotary positions.
//!
//! They are plain loops, which the compiler vectorises once for each instruction set.

use burn::backend::Flex;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, aview_mut1, s};
use rayon::prelude::*;

use super::isa::Isa;
use super::{math, views};
use crate::{Activation, Heads, Norm, Rotation};

pub(super) fn norm(isa: Isa, input: ArrayView2<f32>, norm: &Norm<Flex>) -> Array2<f32> {
    let (weight, bias) = (views::dense(norm.weight.clone()), norm.bias.clone().map(views::dense));
    let (weight, bias) =
        (views::values(&weight), bias.as_ref().map(views::values).unwrap_or_default());
    let width = input.ncols();
    assert_eq!(weight.len(), width, "the norm must be as wide as its input");

    let mut output = Array2::zeros(input.dim());
    for_each_row(
        isa,
        output.view_mut(),
        #[inline(always)]
        |index, out| {
            let row = row(input, index);
            let mean = if norm.centre { sum(row, |value| value) / width as f32 } else { 0.0 };
            let variance = sum(row, |value| (value - mean) * (value - mean)) / width as f32;
            let scale = (variance + norm.epsilon).sqrt().recip();
            for ((out, value), weight) in out.iter_mut().zip(row).zip(weight) {
                *out = (value - mean) * scale * weight;
            }
            for (out, bias) in out.iter_mut().zip(bias) {
                *out += bias;
            }
        },
    );
    output
}

/// Overwrites each row's first half with its activation times the second half, and returns those halves.
pub(super) fn gate(
    isa: Isa,
    rows: &mut Array2<f32>,
    activation: Activation,
) -> ArrayView2<'_, f32> {
    let half = rows.ncols() / 2;
    for_each_row(
        isa,
        rows.view_mut(),
        #[inline(always)]
        |_, row| {
            let (gates, values) = row.split_at_mut(half);
            gate_row(isa, gates, values, activation);
        },
    );
    rows.slice(s![.., ..half])
}

/// What [`gate`] gives, as a new matrix.
pub(super) fn gated(isa: Isa, both: ArrayView2<f32>, activation: Activation) -> Array2<f32> {
    let mut output = Array2::zeros((both.nrows(), both.ncols() / 2));
    for_each_row(
        isa,
        output.view_mut(),
        #[inline(always)]
        |index, out| {
            let (gates, values) = row(both, index).split_at(out.len());
            out.copy_from_slice(gates);
            gate_row(isa, out, values, activation);
        },
    );
    output
}

#[inline(always)]
fn gate_row(isa: Isa, gates: &mut [f32], values: &[f32], activation: Activation) {
    math::shift_and_activate(isa, aview_mut1(gates).insert_axis(Axis(0)), None, Some(activation));
    gates.iter_mut().zip(values).for_each(|(gate, value)| *gate *= *value);
}

pub(super) fn rotate(isa: Isa, qkv: ArrayViewMut2<f32>, heads: Heads, rotation: &Rotation<Flex>) {
    let (cos, sin) = (views::dense(rotation.cos.clone()), views::dense(rotation.sin.clone()));
    let (cos, sin) = (views::view(&cos), views::view(&sin));
    assert!(
        cos.nrows() == qkv.nrows() && 2 * cos.ncols() <= heads.width,
        "there must be angles for each token, and no more than a head has pairs"
    );

    for_each_row(
        isa,
        qkv,
        #[inline(always)]
        |index, qkv| {
            let (cos, sin) = (row(cos, index), row(sin, index));
            for head in qkv.chunks_exact_mut(heads.width).take(heads.query + heads.key_value) {
                let (first, second) = head.split_at_mut(cos.len());
                for ((first, second), (cos, sin)) in
                    first.iter_mut().zip(second).zip(cos.iter().zip(sin))
                {
                    (*first, *second) =
                        (*first * cos - *second * sin, *second * cos + *first * sin);
                }
            }
        },
    );
}

#[inline(always)]
pub(super) fn row(matrix: ArrayView2<'_, f32>, index: usize) -> &[f32] {
    matrix.index_axis_move(Axis(0), index).to_slice().expect("rows are contiguous")
}

/// Visits the rows of a dense matrix in parallel. `visit` must be inlined to be vectorised.
pub(super) fn for_each_row(
    isa: Isa,
    matrix: ArrayViewMut2<f32>,
    visit: impl Fn(usize, &mut [f32]) + Sync,
) {
    const ROWS_A_TASK: usize = 16;
    let width = matrix.ncols();
    let rows = matrix.into_slice().expect("the matrix is dense").par_chunks_mut(width);
    rows.enumerate().with_min_len(ROWS_A_TASK).for_each(|(index, row)| {
        isa.vectorise(
            #[inline(always)]
            || visit(index, row),
        );
    });
}

/// Sums in independent lanes, since the compiler may not reorder one running sum.
#[inline(always)]
fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<32>();
    let mut lanes = [0.0; 32];
    for chunk in chunks {
        for (lane, &value) in lanes.iter_mut().zip(chunk) {
            *lane += term(value);
        }
    }
    lanes.iter().sum::<f32>() + rest.iter().map(|&value| term(value)).sum::<f32>()
}

/// The dot product, summed like [`sum`].
#[inline(always)]
pub(super) fn sum_of_pairs(first: &[f32], second: &[f32]) -> f32 {
    let ((first, first_rest), (second, second_rest)) =
        (first.as_chunks::<16>(), second.as_chunks::<16>());
    let mut lanes = [0.0; 16];
    for (first, second) in first.iter().zip(second) {
        for (lane, (first, second)) in lanes.iter_mut().zip(first.iter().zip(second)) {
            *lane += first * second;
        }
    }
    lanes.iter().sum::<f32>() + first_rest.iter().zip(second_rest).map(|(a, b)| a * b).sum::<f32>()
}
