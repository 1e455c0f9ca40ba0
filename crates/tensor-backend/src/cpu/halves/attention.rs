//! One head's attention to all its keys, in 16-bit integers.
//!
//! Each query, each key and each column of the values has a scale of its own. The ranges of the codes are the widest
//! whose sums cannot overflow 32 bits.

use std::arch::x86_64::*;

use bytemuck::{Zeroable, cast, cast_slice, cast_slice_mut};
use ndarray::parallel::prelude::*;
use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use pulp::x86::V3;

use super::codes::inverse;
use super::{Step, TILE_COLUMNS, TILE_ROWS, tile};
use crate::cpu::isa::Isa;
use crate::cpu::math;
use crate::cpu::rowwise::row;

/// The queries whose scores are alive at once.
const STRIP_ROWS: usize = 4 * TILE_ROWS;
const GREATEST_VALUE: f32 = 2047.0;
/// What a query's weights may add up to, less half a unit of rounding for each key.
const WEIGHTS_TOTAL: f32 = (1 << 20) as f32;

/// A right-hand side, as one run of steps for each tile of columns.
struct Columns {
    steps: Vec<Step>,
    /// The words in a column.
    depth: usize,
    scales: Vec<f32>,
}

/// A left-hand side of [`STRIP_ROWS`].
#[derive(Default)]
struct Strip {
    words: Vec<u32>,
    scales: [f32; STRIP_ROWS],
}

/// `queries` and `out` have as many heads side by side as share these keys.
pub(in crate::cpu) fn attend(
    _: V3,
    isa: Isa,
    [queries, keys, values]: [ArrayView2<f32>; 3],
    mut out: ArrayViewMut2<f32>,
) {
    let (count, width) = keys.dim();
    // SAFETY: the token is proof of AVX2.
    let (keys, values) = unsafe { (Columns::of_keys(keys), Columns::of_values(values)) };
    let strips = queries.axis_chunks_iter(Axis(0), STRIP_ROWS).into_par_iter();
    strips.zip(out.axis_chunks_iter_mut(Axis(0), STRIP_ROWS)).with_min_len(4).for_each_init(
        <(Strip, Vec<f32>)>::default,
        |(strip, sums), (queries, mut out)| {
            let heads = queries.axis_chunks_iter(Axis(1), width);
            for (queries, out) in heads.zip(out.axis_chunks_iter_mut(Axis(1), width)) {
                // SAFETY: as above.
                unsafe { attend_strip(isa, queries, [&keys, &values], count, (strip, sums), out) };
            }
        },
    );
}

#[target_feature(enable = "avx2,fma")]
fn attend_strip(
    isa: Isa,
    queries: ArrayView2<f32>,
    [keys, values]: [&Columns; 2],
    count: usize,
    (strip, sums): (&mut Strip, &mut Vec<f32>),
    mut out: ArrayViewMut2<f32>,
) {
    let (rows, width) = queries.dim();
    strip.words.resize(STRIP_ROWS * keys.depth.max(values.depth), 0);
    for (index, words) in strip.words.chunks_mut(keys.depth).take(rows).enumerate() {
        strip.scales[index] = round_to_fit(row(queries, index), words) / (width as f32).sqrt();
    }
    keys.multiply(strip, rows, sums);

    let each = strip.words.chunks_mut(values.depth).zip(sums.chunks_mut(keys.stride()));
    for ((words, scores), scale) in each.zip(&mut strip.scales).take(rows) {
        let total = math::exponentiate(isa, &mut scores[..count]);
        let factor = ((WEIGHTS_TOTAL - 0.5 * count as f32) / total).min(i16::MAX.into());
        round(&scores[..count], factor, words);
        *scale = (factor * total).recip();
    }
    values.multiply(strip, rows, sums);
    for (out, sums) in out.rows_mut().into_iter().zip(sums.chunks(values.stride())) {
        out.into_slice().expect("rows are contiguous").copy_from_slice(&sums[..width]);
    }
}

impl Columns {
    fn zeroed(depth: usize, columns: usize) -> Self {
        let (depth, tiles) = (depth.div_ceil(2), columns.div_ceil(TILE_COLUMNS));
        Self {
            steps: vec![Step::zeroed(); tiles * depth],
            depth,
            scales: vec![0.0; tiles * TILE_COLUMNS],
        }
    }

    #[target_feature(enable = "avx2,fma")]
    fn of_keys(keys: ArrayView2<f32>) -> Self {
        let mut packed = Self::zeroed(keys.ncols(), keys.nrows());
        let steps: &mut [[u32; TILE_COLUMNS]] = cast_slice_mut(&mut packed.steps);
        let mut words = vec![0; packed.depth];
        for key in 0..keys.nrows() {
            packed.scales[key] = round_to_fit(row(keys, key), &mut words);
            for (step, &word) in steps[key / TILE_COLUMNS * packed.depth..].iter_mut().zip(&words) {
                step[key % TILE_COLUMNS] = word;
            }
        }
        packed
    }

    #[target_feature(enable = "avx2,fma")]
    fn of_values(values: ArrayView2<f32>) -> Self {
        let mut packed = Self::zeroed(values.nrows(), values.ncols());
        for key in 0..values.nrows() {
            for (largest, &value) in packed.scales.iter_mut().zip(row(values, key)) {
                *largest = f32::from_bits(largest.to_bits().max(magnitude(value)));
            }
        }
        packed.scales.iter_mut().for_each(|largest| *largest /= GREATEST_VALUE);
        let factors = Vec::from_iter(packed.scales.iter().map(|&scale| inverse(scale)));
        let steps: &mut [[u32; TILE_COLUMNS]] = cast_slice_mut(&mut packed.steps);
        for key in 0..values.nrows() {
            let tiles = row(values, key).chunks(TILE_COLUMNS).zip(factors.chunks(TILE_COLUMNS));
            for (steps, (values, factors)) in steps.chunks_mut(packed.depth).zip(tiles) {
                for ((word, value), factor) in steps[key / 2].iter_mut().zip(values).zip(factors) {
                    *word |= u32::from(code(value * factor)) << (16 * (key % 2));
                }
            }
        }
        packed
    }

    /// From one row of a product to the next. A power of two would put them all into one set of the cache.
    fn stride(&self) -> usize {
        self.scales.len() | TILE_COLUMNS
    }

    /// Overwrites `out` with a row for each of the strip's first `rows`.
    #[target_feature(enable = "avx2,fma")]
    fn multiply(&self, strip: &Strip, rows: usize, out: &mut Vec<f32>) {
        let (stride, scales) = (self.stride(), self.scales.as_chunks::<TILE_COLUMNS>().0);
        out.resize(out.len().max(STRIP_ROWS * stride), 0.0);
        for (place, (steps, &scales)) in self.steps.chunks(self.depth).zip(scales).enumerate() {
            let [left, right]: [__m256; 2] = cast(scales);
            for first in (0..rows).step_by(TILE_ROWS) {
                let mut words: [&[u32]; TILE_ROWS] = [&[]; TILE_ROWS];
                for (index, words) in (first..).zip(&mut words) {
                    *words = &strip.words[index * self.depth..][..self.depth];
                }
                for (index, sums) in (first..).zip(tile(words, steps)) {
                    let scale = _mm256_set1_ps(strip.scales[index]);
                    let scaled = |sums, scales| _mm256_mul_ps(_mm256_mul_ps(sums, scales), scale);
                    out[index * stride + place * TILE_COLUMNS..][..TILE_COLUMNS].copy_from_slice(
                        cast_slice(&[scaled(sums[0], left), scaled(sums[1], right)]),
                    );
                }
            }
        }
    }
}

/// Rounds a query or a key, and gives its scale.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn round_to_fit(values: &[f32], words: &mut [u32]) -> f32 {
    let greatest = (i32::MAX as f32 / values.len().max(4) as f32).sqrt() - 1.0;
    let largest = values.iter().fold(0, |largest, &value| magnitude(value).max(largest));
    let scale = f32::from_bits(largest) / greatest;
    round(values, inverse(scale), words);
    scale
}

/// The half of a last word that is left over meets a zero on the other side.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn round(values: &[f32], factor: f32, words: &mut [u32]) {
    for (half, value) in cast_slice_mut::<_, u16>(words).iter_mut().zip(values) {
        *half = code(value * factor);
    }
}

#[inline(always)]
fn code(value: f32) -> u16 {
    (value + crate::cpu::quantised::ROUNDER).to_bits() as u16
}

/// As integers, magnitudes keep their order, and a NaN is the greatest and spoils the scale.
#[inline(always)]
fn magnitude(value: f32) -> u32 {
    value.abs().to_bits()
}
