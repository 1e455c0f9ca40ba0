//! Matrix products in true f32, from and to any float type and strides.
//!
//! burn's own product rounds f32 inputs to TF32 where the card has it, and cannot add to its output.

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::matrices::{Matrices, UNITS, coordinates, element_count, locate, read, write};

/// The units of a cube form a square of this side.
const SIDE: usize = 16;
/// The depth that a cube stages in shared memory at once.
const STAGE: usize = 16;
/// Roughly the number of cubes that keeps a large card busy.
const ENOUGH_CUBES: usize = 128;
/// The least depth that is worth a cube of its own.
const MIN_SLICE: usize = 128;

/// What a product is added to.
#[derive(Debug)]
pub enum Addend<'a, R: CubeRuntime> {
    /// Nothing.
    Zero,
    /// One f32 row for each matrix, added to all of its rows.
    Row(&'a Matrices<R>),
    /// What the output held.
    Output,
}

/// `out = lhs · rhs + addend` for each matrix.
///
/// # Panics
/// If the shapes do not multiply.
pub fn product<R: CubeRuntime>(
    lhs: &Matrices<R>,
    rhs: &Matrices<R>,
    addend: Addend<R>,
    out: &Matrices<R>,
) {
    let ([batch, heads, rows, columns], depth) = (out.shape(), lhs.shape()[3]);
    assert_eq!(lhs.shape(), [batch, heads, rows, depth], "the left side does not fit");
    assert_eq!(rhs.shape(), [batch, heads, depth, columns], "the right side does not fit");

    let tiles = |tile: usize| batch * heads * rows.div_ceil(tile) * columns.div_ceil(tile);
    let large = rows.min(columns) >= 8 * SIDE && tiles(8 * SIDE) >= ENOUGH_CUBES;
    let per_unit = if large { 8 } else { 4 };
    let tiles = tiles(per_unit * SIDE);
    // A small output of great depth would leave most of the card idle, so its depth is shared out too.
    let slices = (2 * ENOUGH_CUBES / tiles).min(depth / MIN_SLICE).max(1);

    let (row, accumulate) = match addend {
        Addend::Zero => (None, false),
        Addend::Row(row) => (Some(row), false),
        Addend::Output => (None, true),
    };
    let multiply = |row: Option<&Matrices<R>>, accumulate: bool, out: &Matrices<R>| {
        let (count, dim) = out.cubes(tiles * slices);
        multiply_tiles::launch::<R>(
            out.client(),
            count,
            dim,
            lhs.arg(),
            rhs.t().arg(),
            row.map(Matrices::arg).into(),
            out.arg(),
            depth.div_ceil(slices),
            per_unit,
            accumulate,
            [lhs.dtype().into(), rhs.dtype().into(), out.dtype().into()],
        );
    };
    if slices == 1 {
        return multiply(row, accumulate, out);
    }
    let partial = out.allocate([slices, batch * heads, rows, columns], DType::F32);
    multiply(None, false, &partial);
    let (count, dim) = out.unit_per_element();
    add_slices::launch::<R>(
        out.client(),
        count,
        dim,
        partial.arg(),
        row.map(Matrices::arg).into(),
        out.arg(),
        accumulate,
        out.dtype().into(),
    );
}

/// A cube computes one tile over one slice of the depth, and each of its units a `per_unit` square of that tile.
/// The right side comes transposed. With several slices, `out` holds all matrices for one slice after another.
#[cube(launch)]
fn multiply_tiles<A: Float, B: Float, O: Float>(
    lhs: &Tensor<A>,
    rhs: &Tensor<B>,
    addend: &ComptimeOption<Tensor<f32>>,
    out: &mut Tensor<O>,
    slice_depth: usize,
    #[comptime] per_unit: usize,
    #[comptime] accumulate: bool,
    #[define(A, B, O)] _types: [StorageType; 3],
) {
    let tile = comptime![per_unit * SIDE];
    let (rows, columns) = (out.shape(2), out.shape(3));
    let (row_tiles, column_tiles) = (rows.div_ceil(tile), columns.div_ceil(tile));
    let out_matrix = CUBE_POS / (row_tiles * column_tiles);
    if out_matrix >= out.shape(0) * out.shape(1) {
        terminate!();
    }
    let first_row = ((CUBE_POS / column_tiles) % row_tiles) * tile;
    let first_column = (CUBE_POS % column_tiles) * tile;
    let matrices = lhs.shape(0) * lhs.shape(1);
    let matrix = out_matrix % matrices;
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

    let start = (out_matrix / matrices) * slice_depth;
    let end = min(start + slice_depth, lhs.shape(3));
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
                store::<O>(
                    out,
                    addend,
                    out_matrix,
                    row,
                    column,
                    sums[i * per_unit + j],
                    accumulate,
                );
            }
        }
    }
}

/// Copies `tile` rows over `STAGE` steps of depth to shared memory, with zeros past the edges.
#[cube]
fn stage<E: Float>(
    source: &Tensor<E>,
    stage: &mut SharedMemory<f32>,
    matrix: usize,
    first_row: usize,
    first_step: usize,
    end: usize,
    #[comptime] tile: usize,
) {
    let origin = locate::<E>(source, matrix, first_row, first_step);
    // Neighbouring units read neighbouring addresses, whichever way the matrix lies.
    let along_depth = source.stride(3) == 1;
    #[unroll]
    for pass in 0..comptime![tile * STAGE / UNITS] {
        let index = UNIT_POS as usize + pass * UNITS;
        let row = select(along_depth, index / STAGE, index % tile);
        let depth = select(along_depth, index % STAGE, index / tile);
        let mut value = 0.0f32;
        if first_row + row < source.shape(2) && first_step + depth < end {
            value =
                f32::cast_from(source[origin + row * source.stride(2) + depth * source.stride(3)]);
        }
        stage[depth * comptime![tile + 1] + row] = value;
    }
}

#[cube(launch)]
fn add_slices<O: Float>(
    partial: &Tensor<f32>,
    addend: &ComptimeOption<Tensor<f32>>,
    out: &mut Tensor<O>,
    #[comptime] accumulate: bool,
    #[define(O)] _type: StorageType,
) {
    let elements = element_count::<O>(out);
    if ABSOLUTE_POS < elements {
        let mut sum = 0.0f32;
        for slice in 0..partial.shape(0) {
            sum += partial[slice * elements + ABSOLUTE_POS];
        }
        let (matrix, row, column) = coordinates::<O>(out, ABSOLUTE_POS);
        store::<O>(out, addend, matrix, row, column, sum, accumulate);
    }
}

#[cube]
fn store<O: Float>(
    out: &mut Tensor<O>,
    addend: &ComptimeOption<Tensor<f32>>,
    matrix: usize,
    row: usize,
    column: usize,
    sum: f32,
    #[comptime] accumulate: bool,
) {
    let mut value = sum;
    #[comptime]
    if let ComptimeOption::Some(addend) = addend {
        value += read::<f32>(addend, matrix, 0, column);
    }
    if accumulate {
        value += read::<O>(out, matrix, row, column);
    }
    write::<O>(out, matrix, row, column, value);
}
