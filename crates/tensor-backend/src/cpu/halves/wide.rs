//! An encoder's layers: hundreds of rows by [`Quantised`] weights, as [wide codes](super::codes) in Strassen's products.

use std::arch::x86_64::*;
use std::cell::Cell;

use bytemuck::{Zeroable, cast, cast_slice, cast_slice_mut};
use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use pulp::x86::V3;
use rayon::prelude::*;

use super::codes::{
    CHUNK_DEPTH, GROUP_LINES, column_scales, inverse, of_tile, padded, round, row_scale, wide_grid,
    widen_codes,
};
use super::strassen::{self, Factors, Room, place};
use super::{CHUNK_STEPS, Chunk, Step, Sums, TILE_COLUMNS, TILE_ROWS};
use crate::Activation;
use crate::cpu::math;
use crate::cpu::microkernel::prefetch;
use crate::cpu::packed::PANEL;
use crate::cpu::quantised::Quantised;
use crate::cpu::rowwise::row;

/// Weights of 8 bits, and what widens them.
pub(in crate::cpu) struct Wide {
    pub(in crate::cpu) weight: Quantised,
    simd: V3,
    /// What a unit of each column's wide codes stands for.
    scales: Vec<[f32; PANEL]>,
    /// How often Strassen's method halves the product.
    levels: u32,
}

/// Rows of inputs, in strips that have a tile's rows for each block of Strassen's.
#[derive(Default)]
pub(in crate::cpu) struct Strips {
    chunks: Vec<Chunk>,
    scales: Vec<f32>,
}

#[derive(Default)]
struct Scratch {
    codes: Vec<__m256i>,
    spare: Vec<__m256i>,
    sums: Vec<Sums>,
    rooms: [Room; 2],
}

thread_local! {
    static SCRATCH: Cell<Scratch> = Cell::default();
    /// The memory of the last strips that were dropped.
    static CHUNKS: Cell<Vec<Chunk>> = Cell::default();
}

impl Drop for Strips {
    fn drop(&mut self) {
        if !self.chunks.is_empty() {
            CHUNKS.set(std::mem::take(&mut self.chunks));
        }
    }
}

impl Wide {
    /// The rows of a strip, at the most levels.
    pub(in crate::cpu) const STRIP_ROWS: usize = 4 * TILE_ROWS;
    /// Enough to make up for widening the weights, once for each block.
    pub(in crate::cpu) const BLOCK_ROWS: usize = 11 * Self::STRIP_ROWS;

    pub(in crate::cpu) fn new(simd: V3, weight: Quantised) -> Self {
        // SAFETY: the token is proof of AVX2.
        let of_panel = |index| unsafe { column_scales(weight.panel(index)) };
        let scales = (0..weight.columns.div_ceil(PANEL)).map(of_panel).collect();
        // Each level spares an eighth of the products, and adds passes over both sides and the result.
        let levels = match weight.depth.min(weight.columns) {
            ..256 => 0,
            256..512 => 1,
            512.. => 2,
        };
        Self { weight, simd, scales, levels }
    }

    /// The blocks along each side of a matrix.
    fn parts(&self) -> usize {
        1 << self.levels
    }

    /// The chunks in a block.
    fn block_depth(&self) -> usize {
        self.weight.depth.div_ceil(CHUNK_DEPTH * self.parts())
    }

    fn strip_chunks(&self) -> usize {
        7usize.pow(self.levels) * self.block_depth()
    }

    /// Overwrites `strips` with these rows.
    pub(in crate::cpu) fn stage(&self, rows: ArrayView2<f32>, strips: &mut Strips) {
        let strip_rows = TILE_ROWS * self.parts();
        if strips.chunks.is_empty() {
            strips.chunks = CHUNKS.take();
        }
        let wanted = rows.nrows().div_ceil(strip_rows) * self.strip_chunks();
        strips.chunks.resize(wanted.max(strips.chunks.len()), Zeroable::zeroed());
        strips.scales.resize(rows.nrows(), 0.0);
        (strips.chunks.par_chunks_mut(self.strip_chunks()))
            .zip(strips.scales.par_chunks_mut(strip_rows))
            .zip(rows.axis_chunks_iter(Axis(0), strip_rows))
            .with_min_len(2 * Self::STRIP_ROWS / strip_rows)
            // SAFETY: the token is proof of AVX2.
            .for_each(|((chunks, scales), rows)| unsafe { self.stage_strip(rows, chunks, scales) });
    }

    #[target_feature(enable = "avx2,fma")]
    fn stage_strip(&self, rows: ArrayView2<f32>, out: &mut [Chunk], scales: &mut [f32]) {
        let (mut scratch, parts, depth) = (SCRATCH.take(), self.parts(), self.block_depth());
        let length = parts * parts * depth * TILE_ROWS;
        scratch.codes.resize(length, Zeroable::zeroed());
        scratch.spare.resize(length, Zeroable::zeroed());
        if rows.nrows() < parts * TILE_ROWS {
            scratch.codes.fill(Zeroable::zeroed());
        }
        let blocks: &mut [Chunk] = cast_slice_mut(&mut scratch.codes);
        for (index, scale) in scales.iter_mut().enumerate() {
            let values = row(rows, index);
            *scale = row_scale(self.simd, values);
            // What is not finite has spoilt the scale. Its codes must not spoil other rows.
            let factor = _mm256_set1_ps(inverse(*scale));
            let values = if scale.is_finite() { values } else { &[] };
            for part in 0..parts {
                let block = &mut blocks[place(index / TILE_ROWS, part) * depth..][..depth];
                let (whole, rest) =
                    values.get(part * depth * CHUNK_DEPTH..).unwrap_or(&[]).as_chunks();
                for (chunk, values) in block.iter_mut().zip(whole) {
                    chunk[index % TILE_ROWS] = round(values, factor);
                }
                for chunk in block.iter_mut().skip(whole.len()) {
                    chunk[index % TILE_ROWS] = Zeroable::zeroed();
                }
                if let Some(chunk) = block.get_mut(whole.len()) {
                    chunk[index % TILE_ROWS] = round(&padded(rest), factor);
                }
            }
        }
        strassen::expand(self.levels, &scratch.codes, cast_slice_mut(out), &mut scratch.spare);
        SCRATCH.set(scratch);
    }

    /// `out = activation(strips · weight + bias)`, with `out` itself in the sum if `add`. Its columns start at `first_panel`.
    pub(in crate::cpu) fn multiply_from(
        &self,
        strips: &Strips,
        first_panel: usize,
        mut out: ArrayViewMut2<f32>,
        finish: Finish,
    ) {
        assert_eq!(strips.scales.len(), out.nrows(), "the shapes do not multiply");
        let mut scratch = SCRATCH.take();
        for (panel, out) in (first_panel..).zip(out.axis_chunks_iter_mut(Axis(1), PANEL)) {
            // SAFETY: the token is proof of AVX2.
            unsafe {
                self.multiply_panel(strips, panel, out.ncols(), &mut scratch);
                self.store(strips, panel, &scratch.sums, out, finish);
            }
        }
        SCRATCH.set(scratch);
    }

    /// Leaves the sums of each run of columns in `scratch`, one run after another.
    #[target_feature(enable = "avx2,fma")]
    fn multiply_panel(&self, strips: &Strips, panel: usize, columns: usize, scratch: &mut Scratch) {
        let (parts, depth) = (self.parts(), self.block_depth());
        let left = Factors { chunks: &strips.chunks, stride: self.strip_chunks(), depth };
        let tiles = parts * parts * strips.scales.len().div_ceil(TILE_ROWS * parts);
        scratch.sums.resize(PANEL / (parts * TILE_COLUMNS) * tiles, Zeroable::zeroed());
        scratch.codes.resize(parts * parts * depth * CHUNK_STEPS * 2, Zeroable::zeroed());
        let runs = scratch.sums.chunks_mut(tiles).take(columns.div_ceil(parts * TILE_COLUMNS));
        for (run, sums) in runs.enumerate() {
            self.widen(panel, run * parts, cast_slice_mut(&mut scratch.codes));
            let rooms = &mut scratch.rooms[..self.levels as usize];
            strassen::multiply(left, &scratch.codes, sums, rooms);
        }
    }

    /// The blocks of one run of a panel's columns, from its `first` tile on.
    #[target_feature(enable = "avx2,fma")]
    fn widen(&self, panel: usize, first: usize, blocks: &mut [[Step; CHUNK_STEPS]]) {
        let (parts, depth, lines) = (self.parts(), self.block_depth(), self.weight.panel(panel));
        let factors: [[__m256; 2]; PANEL / TILE_COLUMNS] = cast(self.scales[panel].map(inverse));
        let (mut part, mut chunk) = (0, 0);
        for group in lines.as_chunks::<GROUP_LINES>().0 {
            let mut grids = [[[_mm256_setzero_si256(); 2]; 2]; PANEL / TILE_COLUMNS];
            for tile in first..first + parts {
                for half in 0..2 {
                    grids[tile][half] =
                        wide_grid(of_tile(&group[0], tile)[half], factors[tile][half]);
                }
            }
            for lines in group[1..].as_chunks::<{ CHUNK_STEPS / 2 }>().0 {
                if part == parts {
                    return;
                }
                for tile in first..first + parts {
                    let steps = &mut blocks[place(part, tile - first) * depth + chunk];
                    for (line, [even, odd]) in lines.iter().zip(steps.as_chunks_mut().0) {
                        let codes = of_tile(line, tile);
                        prefetch(
                            std::ptr::from_ref(codes).wrapping_add(4 * 2 * GROUP_LINES).cast(),
                        );
                        for half in 0..2 {
                            [even[half], odd[half]] = widen_codes(codes[half], grids[tile][half]);
                        }
                    }
                }
                (part, chunk) = if chunk + 1 == depth { (part + 1, 0) } else { (part, chunk + 1) };
            }
        }
    }

    #[target_feature(enable = "avx2,fma")]
    fn store(
        &self,
        strips: &Strips,
        panel: usize,
        sums: &[Sums],
        mut out: ArrayViewMut2<f32>,
        Finish { add, bias, activation }: Finish,
    ) {
        let (parts, columns) = (self.parts(), out.ncols());
        let count = out.nrows().div_ceil(TILE_ROWS * parts);
        let bias = bias.map_or(&[][..], |bias| &bias[panel * PANEL..][..columns]);
        let (scales, bias): ([__m256; 8], [__m256; 8]) =
            (cast(self.scales[panel]), cast(padded::<PANEL>(bias)));
        let stride = out.strides()[0];
        for (index, (out, &scale)) in out.rows_mut().into_iter().zip(&strips.scales).enumerate() {
            let (out, scale) =
                (out.into_slice().expect("rows are contiguous"), _mm256_set1_ps(scale));
            for line in (0..PANEL).step_by(16) {
                prefetch(out.as_ptr().wrapping_offset(8 * stride).wrapping_add(line).cast());
            }
            let (strip, block) =
                ((index / TILE_ROWS) >> self.levels, (index / TILE_ROWS) & (parts - 1));
            let mut values: [__m256; 8] =
                if add { cast(padded::<PANEL>(out)) } else { Zeroable::zeroed() };
            for (vector, value) in values.iter_mut().enumerate() {
                let (run, tile) = ((vector / 2) >> self.levels, (vector / 2) & (parts - 1));
                let tile = &sums[(run * parts * parts + place(block, tile)) * count + strip];
                let sum = _mm256_cvtepi32_ps(tile[index % TILE_ROWS][vector % 2]);
                let start = _mm256_add_ps(*value, bias[vector]);
                *value = _mm256_fmadd_ps(_mm256_mul_ps(sum, scales[vector]), scale, start);
            }
            if let Some(activation) = activation {
                for value in &mut values {
                    *value = cast(math::activate(self.simd, cast(*value), activation));
                }
            }
            match out.first_chunk_mut::<PANEL>() {
                Some(whole) => *whole = cast(values),
                None => out.copy_from_slice(&cast_slice(&values)[..columns]),
            }
        }
    }
}

/// What happens to a product's sums.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Finish<'a> {
    pub(in crate::cpu) add: bool,
    pub(in crate::cpu) bias: Option<&'a [f32]>,
    pub(in crate::cpu) activation: Option<Activation>,
}
