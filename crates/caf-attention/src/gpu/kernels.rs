//! The cubecl kernels. `valid` is always `[1, 1, batch, keys]`.

// `#[cube]` generates public items, and modules named after the kernels.
#![allow(unreachable_pub)]

use cubecl::prelude::*;
use tensor_backend::gpu::{UNITS, View, coordinates, element_count, read, write};

use crate::Kernel;

/// The columns that a cube sums. Few, so that there are many cubes, but a whole 32-byte memory sector of f32.
pub(super) const COLUMNS: usize = 8;
/// The units that share the rows of one column.
const LANES: usize = UNITS / COLUMNS;

/// Writes the mean of φ over the valid rows to `mean`, and their number to `counts`.
#[cube(launch)]
pub(super) fn mean_of_rows<E: Float>(
    rows: &View<E>,
    valid: &View<f32>,
    mean: &mut View<f32>,
    counts: &mut View<f32>,
    #[comptime] kernel: Kernel,
    #[define(E)] _type: StorageType,
) {
    let (matrix, lane, column, inside) = place_in_column::<E>(rows);
    let mut sum = 0.0f32;
    let mut count = 0.0f32;
    if inside {
        for row in range_stepped(lane, rows.rows, LANES) {
            let counted = is_valid(valid, matrix / rows.heads, row);
            sum += select(counted, phi(read::<E>(rows, matrix, row, column), kernel), 0.0f32);
            count += select(counted, 1.0f32, 0.0f32);
        }
    }
    let sum = add_lanes(sum);
    let count = max(add_lanes(count), 1.0f32);
    if inside && lane == 0 {
        write::<f32>(mean, matrix, 0, column, sum / count);
        if column == 0 {
            counts.values[matrix] = count;
        }
    }
}

#[cube(launch)]
pub(super) fn sum_of_rows<E: Float>(
    rows: &View<E>,
    out: &mut View<f32>,
    #[define(E)] _type: StorageType,
) {
    let (matrix, lane, column, inside) = place_in_column::<E>(rows);
    let mut sum = 0.0f32;
    if inside {
        for row in range_stepped(lane, rows.rows, LANES) {
            sum += read::<E>(rows, matrix, row, column);
        }
    }
    let sum = add_lanes(sum);
    if inside && lane == 0 {
        write::<f32>(out, matrix, 0, column, sum);
    }
}

/// `out = scale · (φ(rows) − mean)`, divided by the count if `per_key`, and zero for padding.
#[cube(launch)]
pub(super) fn centre<E: Float>(
    rows: &View<E>,
    valid: &View<f32>,
    mean: &View<f32>,
    counts: &View<f32>,
    out: &mut View<f32>,
    scale: f32,
    #[comptime] per_key: bool,
    #[comptime] kernel: Kernel,
    #[define(E)] _type: StorageType,
) {
    if ABSOLUTE_POS < element_count::<E>(rows) {
        let (matrix, row, column) = coordinates::<E>(rows, ABSOLUTE_POS);
        let activated = phi(read::<E>(rows, matrix, row, column), kernel);
        let mut value = (activated - read::<f32>(mean, matrix, 0, column)) * scale;
        if per_key {
            value /= counts.values[matrix];
        }
        out.values[ABSOLUTE_POS] = select(is_valid(valid, matrix / rows.heads, row), value, 0.0f32);
    }
}

#[cube(launch)]
pub(super) fn activate<E: Float>(
    input: &View<E>,
    out: &mut View<f32>,
    #[comptime] kernel: Kernel,
    #[define(E)] _type: StorageType,
) {
    if ABSOLUTE_POS < element_count::<E>(input) {
        let (matrix, row, column) = coordinates::<E>(input, ABSOLUTE_POS);
        out.values[ABSOLUTE_POS] = phi(read::<E>(input, matrix, row, column), kernel);
    }
}

/// `out = gradient · φ′(input) · scale / counts`
#[cube(launch)]
pub(super) fn chain<E: Float>(
    gradient: &View<f32>,
    input: &View<E>,
    counts: &ComptimeOption<View<f32>>,
    out: &mut View<E>,
    scale: f32,
    #[comptime] kernel: Kernel,
    #[define(E)] _type: StorageType,
) {
    if ABSOLUTE_POS < element_count::<E>(input) {
        let (matrix, row, column) = coordinates::<E>(input, ABSOLUTE_POS);
        let slope = slope_of_phi(read::<E>(input, matrix, row, column), kernel);
        let mut value = gradient.values[ABSOLUTE_POS] * slope * scale;
        #[comptime]
        if let ComptimeOption::Some(counts) = counts {
            value /= counts.values[matrix];
        }
        out.values[ABSOLUTE_POS] = E::cast_from(value);
    }
}

/// `out = gradient + of_mean / counts`, and zero for padding.
#[cube(launch)]
pub(super) fn add_share_of_mean<E: Float>(
    gradient: &View<f32>,
    of_mean: &View<f32>,
    valid: &View<f32>,
    counts: &View<f32>,
    out: &mut View<E>,
    #[define(E)] _type: StorageType,
) {
    if ABSOLUTE_POS < element_count::<f32>(gradient) {
        let (matrix, row, column) = coordinates::<f32>(gradient, ABSOLUTE_POS);
        let value = gradient.values[ABSOLUTE_POS]
            + read::<f32>(of_mean, matrix, 0, column) / counts.values[matrix];
        let counted = is_valid(valid, matrix / gradient.heads, row);
        out.values[ABSOLUTE_POS] = E::cast_from(select(counted, value, 0.0f32));
    }
}

#[cube]
fn phi(x: f32, #[comptime] kernel: Kernel) -> f32 {
    match kernel {
        Kernel::Identity => x,
        Kernel::Relu => select(x < 0.0, 0.0f32, x),
        Kernel::EluPlusOne => select(x < 0.0, x.exp(), x + 1.0),
    }
}

#[cube]
fn slope_of_phi(x: f32, #[comptime] kernel: Kernel) -> f32 {
    match kernel {
        Kernel::Identity => 1.0f32.runtime(),
        Kernel::Relu => select(x > 0.0, 1.0f32, 0.0f32),
        Kernel::EluPlusOne => select(x < 0.0, x.exp(), 1.0f32),
    }
}

#[cube]
fn is_valid(valid: &View<f32>, sample: usize, key: usize) -> bool {
    read::<f32>(valid, 0, sample, key) != 0.0
}

/// This unit's matrix, lane and column in a sum over rows, and whether that column exists.
#[cube]
fn place_in_column<E: Float>(rows: &View<E>) -> (usize, usize, usize, bool) {
    let groups = rows.columns.div_ceil(COLUMNS);
    let matrix = CUBE_POS / groups;
    let column = (CUBE_POS % groups) * COLUMNS + UNIT_POS as usize % COLUMNS;
    let inside = matrix < rows.batch * rows.heads && column < rows.columns;
    (matrix, UNIT_POS as usize / COLUMNS, column, inside)
}

/// The sum of `value` over the lanes of this unit's column. Every unit of the cube must call it.
#[cube]
fn add_lanes(value: f32) -> f32 {
    let mut values = SharedMemory::<f32>::new(UNITS);
    values[UNIT_POS as usize] = value;
    sync_cube();
    let mut sum = 0.0f32;
    for lane in 0..LANES {
        sum += values[lane * COLUMNS + UNIT_POS as usize % COLUMNS];
    }
    sync_cube();
    sum
}
