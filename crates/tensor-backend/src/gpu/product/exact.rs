//! Products in true f32, from any float type and strides.
//!
//! burn's own product rounds f32 inputs to TF32 where the card has it.

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::{ENOUGH_CUBES, cubes_for};
use crate::gpu::{Matrices, UNITS, View, locate, write};

/// The units of a cube form a square of this side.
const SIDE: usize = 16;
/// The depth that a cube stages in shared memory at once.
const STAGE: usize = 16;

/// The side of the square that one cube computes of a product of this shape.
pub(super) fn block(shape: [usize; 4]) -> usize {
    let is_large =
        shape[2].min(shape[3]) >= 8 * SIDE && cubes_for(shape, [8 * SIDE; 2]) >= ENOUGH_CUBES;
    if is_large { 8 * SIDE } else { 4 * SIDE }
}

/// Writes each matrix's sums over each slice of the depth to `out`, which is f32.
pub(super) fn multiply<R: CubeRuntime>(
    lhs: &Matrices<R>,
    rhs: &Matrices<R>,
    slices: usize,
    block: usize,
    out: &Matrices<R>,
) {
    let (count, dim) = out.cubes(cubes_for(out.shape(), [block; 2]));
    multiply_tiles::launch::<R>(
        out.client(),
        count,
        dim,
        lhs.arg(),
        rhs.t().arg(),
        out.arg(),
        slices,
        block / SIDE,
        [lhs.dtype().into(), rhs.dtype().into()],
    );
}

/// A cube computes one tile over one slice of the depth, and each of its units a `per_unit` square of that tile.
/// The right side comes transposed. With several slices, `out` holds all slices of one matrix after another.
#[cube(launch)]
fn multiply_tiles<A: Float, B: Float>(
    lhs: &View<A>,
    rhs: &View<B>,
    out: &mut View<f32>,
    slices: usize,
    #[comptime] per_unit: usize,
    #[define(A, B)] _types: [StorageType; 2],
) {
    let tile = comptime![per_unit * SIDE];
    let (rows, columns) = (out.rows, out.columns);
    let (row_tiles, column_tiles) = (rows.div_ceil(tile), columns.div_ceil(tile));
    let out_matrix = CUBE_POS / (row_tiles * column_tiles);
    if out_matrix >= out.batch * out.heads {
        terminate!();
    }
    let first_row = ((CUBE_POS / column_tiles) % row_tiles) * tile;
    let first_column = (CUBE_POS % column_tiles) * tile;
    let matrix = out_matrix / slices;
    let (unit_row, unit_column) = (UNIT_POS as usize / SIDE, UNIT_POS as usize % SIDE);

    // The extra element in each line keeps transposing writes off a single memory bank.
    let line = comptime![tile + 1];
    let mut lhs_stage = SharedMemory::<f32>::new(comptime![STAGE * line]);
    let mut rhs_stage = SharedMemory::<f32>::new(comptime![STAGE * line]);
    let mut from_rhs = Array::<f32>::new(per_unit);
    let mut sums = Array::<f32>::new(comptime![per_unit * per_unit]);
    #[unroll]
    for index in 0..comptime![per_unit * per_unit] {
        sums[index] = 0.0;
    }

    let whole_depth = min(lhs.columns, rhs.columns);
    let start = (out_matrix % slices) * whole_depth.div_ceil(slices);
    let end = min(start + whole_depth.div_ceil(slices), whole_depth);
    for step in range_stepped(start, end, STAGE) {
        stage::<A>(lhs, &mut lhs_stage, matrix, first_row, step, end, tile);
        stage::<B>(rhs, &mut rhs_stage, matrix, first_column, step, end, tile);
        sync_cube();
        for depth in 0..STAGE {
            #[unroll]
            for j in 0..per_unit {
                from_rhs[j] = rhs_stage[depth * line + unit_column + j * SIDE];
            }
            #[unroll]
            for i in 0..per_unit {
                let from_lhs = lhs_stage[depth * line + unit_row + i * SIDE];
                #[unroll]
                for j in 0..per_unit {
                    sums[i * per_unit + j] += from_lhs * from_rhs[j];
                }
            }
        }
        sync_cube();
    }

    #[unroll]
    for i in 0..per_unit {
        #[unroll]
        for j in 0..per_unit {
            let row = first_row + unit_row + i * SIDE;
            let column = first_column + unit_column + j * SIDE;
            if row < rows && column < columns {
                write::<f32>(out, out_matrix, row, column, sums[i * per_unit + j]);
            }
        }
    }
}

/// Copies `tile` rows over `STAGE` steps of depth to shared memory, with zeros past the edges.
#[cube]
fn stage<E: Float>(
    source: &View<E>,
    stage: &mut SharedMemory<f32>,
    matrix: usize,
    first_row: usize,
    first_step: usize,
    end: usize,
    #[comptime] tile: usize,
) {
    let origin = locate::<E>(source, matrix, first_row, first_step);
    // Neighbouring units read neighbouring addresses, whichever way the matrix lies.
    let along_depth = source.column_stride == 1;
    #[unroll]
    for pass in 0..comptime![tile * STAGE / UNITS] {
        let index = UNIT_POS as usize + pass * UNITS;
        let row = select(along_depth, index / STAGE, index % tile);
        let depth = select(along_depth, index % STAGE, index / tile);
        let mut value = 0.0f32;
        if first_row + row < source.rows && first_step + depth < end {
            value = f32::cast_from(
                source.values[origin + row * source.row_stride + depth * source.column_stride],
            );
        }
        stage[depth * comptime![tile + 1] + row] = value;
    }
}
