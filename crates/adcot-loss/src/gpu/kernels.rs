//! The cubecl kernels. Every view is one matrix with a row for each position, except the teacher's.

// `#[cube]` generates public items, and modules named after the kernels.
#![allow(unreachable_pub)]

use cubecl::prelude::*;
use tensor_backend::gpu::{
    UNITS, View, across_cube, coordinates, element_count, locate, read, write,
};

use crate::backend::EMPTY;
use crate::backend::column::{COUNT, CROSS, MASS, REST};

/// Stands for no token, or no row.
pub(super) const NONE: u32 = u32::MAX;

#[cube(launch)]
pub(super) fn clear_summary(summary: &mut View<f32>) {
    if ABSOLUTE_POS < element_count::<f32>(summary) {
        let is_logit = ABSOLUTE_POS % summary.columns <= column_of(summary, REST);
        summary.values[ABSOLUTE_POS] = select(is_logit, EMPTY, 0.0f32);
    }
}

/// Adds a dense teacher's sums to the summary, with a cube for each position.
#[cube(launch)]
pub(super) fn add_teacher<E: Float>(
    logits: &View<f32>,
    teacher: &View<E>,
    teacher_rows: &View<u32>,
    summary: &mut View<f32>,
    #[define(E)] _type: StorageType,
) {
    let position = CUBE_POS;
    if position >= logits.rows {
        terminate!();
    }
    let row = teacher_rows.values[position];
    let mut cross = 0.0f32;
    let mut mass = 0.0f32;
    if row != NONE {
        for token in range_stepped(UNIT_POS as usize, logits.columns, UNITS) {
            let log_p = floored::<E>(teacher, row as usize, token);
            let p = log_p.exp();
            cross += p * (log_p - read::<f32>(logits, 0, position, token));
            mass += p;
        }
    }
    let cross = across_cube(cross, false);
    let mass = across_cube(mass, false);
    if UNIT_POS == 0 {
        let cross_at = locate::<f32>(summary, 0, position, column_of(summary, CROSS));
        let mass_at = locate::<f32>(summary, 0, position, column_of(summary, MASS));
        summary.values[cross_at] += cross;
        summary.values[mass_at] += mass;
    }
}

/// Moves the logits of the listed tokens to the summary. The chunk begins at token `start`.
#[cube(launch)]
pub(super) fn take_listed(
    logits: &mut View<f32>,
    listed: &View<u32>,
    summary: &mut View<f32>,
    start: u32,
) {
    if is_listed_here(logits, listed, start) {
        let (_, position, bucket) = coordinates::<u32>(listed, ABSOLUTE_POS);
        let at = locate::<f32>(logits, 0, position, (listed.values[ABSOLUTE_POS] - start) as usize);
        write::<f32>(summary, 0, position, bucket, logits.values[at]);
        logits.values[at] = EMPTY;
    }
}

/// Adds the logits that are left to the summary's log-sum-exp, with a cube for each position.
#[cube(launch)]
pub(super) fn add_rest(logits: &View<f32>, summary: &mut View<f32>) {
    let position = CUBE_POS;
    if position >= logits.rows {
        terminate!();
    }
    let rest_at = locate::<f32>(summary, 0, position, column_of(summary, REST));
    let so_far = summary.values[rest_at];
    let mut greatest = so_far;
    for token in range_stepped(UNIT_POS as usize, logits.columns, UNITS) {
        greatest = max(greatest, read::<f32>(logits, 0, position, token));
    }
    let shift = across_cube(greatest, true);
    let mut sum = 0.0f32;
    for token in range_stepped(UNIT_POS as usize, logits.columns, UNITS) {
        sum += (read::<f32>(logits, 0, position, token) - shift).exp();
    }
    let sum = across_cube(sum, false);
    if UNIT_POS == 0 {
        summary.values[rest_at] = shift + (sum + (so_far - shift).exp()).ln();
    }
}

/// Replaces each logit with the gradient that it would have as an unlisted token.
#[cube(launch)]
pub(super) fn rest_gradient(logits: &mut View<f32>, summary: &View<f32>, gradient: &View<f32>) {
    if ABSOLUTE_POS < element_count::<f32>(logits) {
        let (_, position, token) = coordinates::<f32>(logits, ABSOLUTE_POS);
        let at = locate::<f32>(logits, 0, position, token);
        let rest = column_of(summary, REST);
        let share = (logits.values[at] - read::<f32>(summary, 0, position, rest)).exp();
        logits.values[at] = share * read::<f32>(gradient, 0, position, rest);
    }
}

#[cube(launch)]
pub(super) fn listed_gradient(
    of_logits: &mut View<f32>,
    listed: &View<u32>,
    gradient: &View<f32>,
    start: u32,
) {
    if is_listed_here(of_logits, listed, start) {
        let (_, position, bucket) = coordinates::<u32>(listed, ABSOLUTE_POS);
        let token = (listed.values[ABSOLUTE_POS] - start) as usize;
        write::<f32>(of_logits, 0, position, token, read::<f32>(gradient, 0, position, bucket));
    }
}

#[cube(launch)]
pub(super) fn add_teacher_gradient<E: Float>(
    of_logits: &mut View<f32>,
    teacher: &View<E>,
    teacher_rows: &View<u32>,
    gradient: &View<f32>,
    #[define(E)] _type: StorageType,
) {
    if ABSOLUTE_POS < element_count::<f32>(of_logits) {
        let (_, position, token) = coordinates::<f32>(of_logits, ABSOLUTE_POS);
        let row = teacher_rows.values[position];
        if row != NONE {
            let p = floored::<E>(teacher, row as usize, token).exp();
            let at = locate::<f32>(of_logits, 0, position, token);
            of_logits.values[at] -=
                p * read::<f32>(gradient, 0, position, column_of(gradient, CROSS));
        }
    }
}

/// Where one of the summary's last columns lies.
#[cube]
fn column_of(summary: &View<f32>, #[comptime] column: usize) -> usize {
    summary.columns - comptime![COUNT - column]
}

/// A teacher's log-probability, with a floor that turns 0 · −∞ into zero.
#[cube]
fn floored<E: Float>(teacher: &View<E>, row: usize, token: usize) -> f32 {
    let log_p = read::<E>(teacher, 0, row, token);
    select(log_p < EMPTY, EMPTY, log_p)
}

/// Whether this unit has an entry of `listed`, and its token lies in the chunk.
#[cube]
fn is_listed_here(logits: &View<f32>, listed: &View<u32>, start: u32) -> bool {
    let mut here = false;
    if ABSOLUTE_POS < element_count::<u32>(listed) {
        let token = listed.values[ABSOLUTE_POS];
        here = token >= start && token < start + logits.columns as u32;
    }
    here
}
