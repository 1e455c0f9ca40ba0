//! A layer for a few rows, which waits on the weights' memory. One launch also does the norm before it and all after it.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::weights::{Four, Piece, Weights, four_weights};
use crate::gpu::product::epilogue::{Epilogue, Form, finish};
use crate::gpu::team::{across_team, lanes, team_and_lane};
use crate::gpu::{Matrices, View, optional};

/// The rows that a team computes from one reading of its weights.
const ROWS: usize = 4;
/// The reads of weights that a unit has under way at once, to hide the memory's delay.
const AHEAD: usize = 4;

/// `input` and the weight of any RMS norm, which comes with its epsilon, must have [vector rows](Matrices::has_vector_rows).
pub(super) fn multiply<R: CubeRuntime>(
    input: &Matrices<R>,
    norm: Option<&(Matrices<R>, f32)>,
    piece: &Piece<R>,
    epilogue: &Epilogue<R>,
    out: &Matrices<R>,
) {
    let [.., rows, columns] = out.shape();
    let (count, dim) = out.teams(rows.div_ceil(ROWS) * columns);
    stream_weights::launch::<R>(
        out.client(),
        count,
        dim,
        input.arg(),
        optional(norm.map(|(weight, _)| weight)),
        norm.map_or(0.0, |&(_, epsilon)| epsilon),
        piece.arg(),
        optional(epilogue.bias.as_ref()),
        optional(epilogue.residual.as_ref()),
        out.arg(),
        epilogue.form(),
        [input.dtype().into(), piece.dtype().into(), out.dtype().into()],
    );
}

/// A team computes one column of [`ROWS`] rows. Its neighbours take that column's other rows, and share it in cache.
#[cube(launch)]
fn stream_weights<I: Float, W: Float, O: Float>(
    input: &View<Four<I>>,
    norm: &ComptimeOption<View<Four<f32>>>,
    epsilon: f32,
    weights: &Weights<W>,
    bias: &ComptimeOption<View<f32>>,
    residual: &ComptimeOption<View<f32>>,
    out: &mut View<O>,
    #[comptime] form: Form,
    #[define(I, W, O)] _types: [StorageType; 3],
) {
    let size = lanes();
    let (team, lane) = team_and_lane();
    let (blocks, fours) = (out.rows.div_ceil(ROWS), input.columns / 4);
    let (column, first_row) = (team / blocks, team % blocks * ROWS);
    if column >= out.columns {
        terminate!();
    }

    let mut sums = Array::<f32>::new(ROWS);
    let mut gated = Array::<f32>::new(ROWS);
    let mut squares = Array::<f32>::new(ROWS);
    #[unroll]
    for row in 0..ROWS {
        sums[row] = 0.0;
        gated[row] = 0.0;
        squares[row] = 0.0;
    }
    let mut own = Array::<Four<f32>>::new(AHEAD);
    let mut of_gated = Array::<Four<f32>>::new(AHEAD);
    for start in range_stepped(lane, fours, comptime![AHEAD * size]) {
        #[unroll]
        for ahead in 0..AHEAD {
            let index = min(start + ahead * size, fours - 1);
            let mut scale = Vector::<f32, Const<4>>::new(1.0f32);
            #[comptime]
            if let ComptimeOption::Some(norm) = norm {
                scale = norm.values[norm.offset / 4 + index];
            }
            own[ahead] = four_weights::<W>(weights, column, index) * scale;
            if comptime![form.is_gated] {
                of_gated[ahead] = four_weights::<W>(weights, column + out.columns, index) * scale;
            }
        }
        #[unroll]
        for row in 0..ROWS {
            let origin = (input.offset + (first_row + row) * input.row_stride) / 4;
            #[unroll]
            for ahead in 0..AHEAD {
                if first_row + row < out.rows && start + ahead * size < fours {
                    let values = Vector::<f32, Const<4>>::cast_from(
                        input.values[origin + start + ahead * size],
                    );
                    sums[row] += dot(values, own[ahead]);
                    if comptime![form.is_gated] {
                        gated[row] += dot(values, of_gated[ahead]);
                    }
                    #[comptime]
                    if let ComptimeOption::Some(_) = norm {
                        squares[row] += dot(values, values);
                    }
                }
            }
        }
    }

    // The norm divides a whole row by one number, and so can wait until after the sum.
    #[unroll]
    for row in 0..ROWS {
        if first_row + row < out.rows {
            let mut scale = 1.0f32;
            #[comptime]
            if let ComptimeOption::Some(_) = norm {
                scale /= (across_team(squares[row], false) / f32::cast_from(input.columns)
                    + epsilon)
                    .sqrt();
            }
            let sum = across_team(sums[row], false) * scale;
            let mut factor = 0.0f32;
            if comptime![form.is_gated] {
                factor = across_team(gated[row], false) * scale;
            }
            if lane == 0 {
                finish::<O>(
                    sum,
                    factor,
                    bias,
                    residual,
                    out,
                    (0usize, first_row + row, column),
                    form,
                );
            }
        }
    }
}

#[cube]
fn dot(a: Four<f32>, b: Four<f32>) -> f32 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
}
