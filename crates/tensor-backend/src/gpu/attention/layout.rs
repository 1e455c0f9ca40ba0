//! Between rows of tokens, and a matrix for each head of each sequence.

use std::ops::Range;

use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use crate::gpu::view::{get, set};
use crate::gpu::{Matrices, View, coordinates, element_count, read};

/// Where some sequences lie among rows of tokens.
pub(super) struct Layout<R: CubeRuntime> {
    /// Each one's first row and its length.
    table: Matrices<R>,
    pub(super) sequences: usize,
    pub(super) longest: usize,
    /// Of a head.
    width: usize,
}

impl<R: CubeRuntime> Layout<R> {
    pub(super) fn new(beside: &Matrices<R>, spans: &[Range<usize>], width: usize) -> Self {
        let table: Vec<u32> =
            spans.iter().flat_map(|span| [span.start as u32, span.len() as u32]).collect();
        let longest = spans.iter().map(Range::len).max().unwrap_or(0);
        Self { table: beside.upload([table.len()], &table), sequences: spans.len(), longest, width }
    }

    /// Fills `out`, `[sequences, heads, tokens, width]`, with `factor` times the rows, and with zeros past them.
    /// If it has more heads than the rows do, each is repeated.
    pub(super) fn split(&self, rows: &Matrices<R>, factor: f32, out: Matrices<R>) -> Matrices<R> {
        let (count, dim) = out.unit_per_element();
        split::launch::<R>(
            out.client(),
            count,
            dim,
            rows.arg(),
            self.table.arg(),
            out.arg(),
            self.width,
            factor,
            [rows.dtype().into(), out.dtype().into()],
        );
        out
    }

    /// The reverse of [`split`](Self::split), in which repeated heads add up.
    pub(super) fn join(&self, heads: &Matrices<R>, factor: f32, out: &Matrices<R>) {
        let (count, dim) =
            out.cubes((self.sequences * self.longest * out.shape()[3]).div_ceil(crate::gpu::UNITS));
        join::launch::<R>(
            out.client(),
            count,
            dim,
            heads.arg(),
            self.table.arg(),
            out.arg(),
            self.width,
            self.longest,
            factor,
            [heads.dtype().into(), out.dtype().into()],
        );
    }
}

#[cube(launch)]
fn split<I: Float, O: Float>(
    rows: &View<I>,
    table: &View<u32>,
    out: &mut View<O>,
    width: usize,
    factor: f32,
    #[define(I, O)] _types: [StorageType; 2],
) {
    if ABSOLUTE_POS < element_count::<O>(out) {
        let (matrix, token, column) = coordinates::<O>(out, ABSOLUTE_POS);
        let (sequence, repeats) = (matrix / out.heads, out.heads * width / rows.columns);
        let mut value = 0.0f32;
        if token < table.values[2 * sequence + 1] as usize && column < width {
            let row = table.values[2 * sequence] as usize + token;
            value = get::<I>(rows, row, matrix % out.heads / repeats * width + column) * factor;
        }
        out.values[ABSOLUTE_POS] = O::cast_from(value);
    }
}

#[cube(launch)]
fn join<I: Float, O: Float>(
    heads: &View<I>,
    table: &View<u32>,
    out: &mut View<O>,
    width: usize,
    longest: usize,
    factor: f32,
    #[define(I, O)] _types: [StorageType; 2],
) {
    let (place, column) = (ABSOLUTE_POS / out.columns, ABSOLUTE_POS % out.columns);
    let (sequence, token) = (place / longest, place % longest);
    if sequence >= heads.batch {
        terminate!();
    }
    if token < table.values[2 * sequence + 1] as usize {
        let repeats = heads.heads * width / out.columns;
        let first = sequence * heads.heads + column / width * repeats;
        let mut sum = 0.0f32;
        for matrix in first..first + repeats {
            sum += read::<I>(heads, matrix, token, column % width);
        }
        let row = table.values[2 * sequence] as usize + token;
        set::<O>(out, row, column, sum * factor);
    }
}
