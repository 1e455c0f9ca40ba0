//! Many rows by [`Quantised`] weights of 8 bits. Each code is widened once for all the rows, and the result has the
//! bits of the other integer kernels'.

use std::arch::x86_64::*;
use std::cell::Cell;

use bytemuck::{Zeroable, cast, cast_mut, cast_ref};
use ndarray::{ArrayViewMut2, Axis};

use super::codes::GROUP_LINES;
use super::{Step, TILE_COLUMNS, TILE_ROWS, tile};
use crate::cpu::buffer::Line;
use crate::cpu::microkernel::{prefetch, store_rows};
use crate::cpu::packed::PANEL;
use crate::cpu::quantised::{GROUP, GROUP_WORDS, InputGroup, Quantised};

const TILES: usize = PANEL / TILE_COLUMNS;

/// An [`InputGroup`] as its even depths, and then its odd ones.
#[derive(Clone, Copy)]
struct WideGroup {
    words: [u32; 2 * GROUP_WORDS],
    scale: f32,
    sum: f32,
}

thread_local! {
    /// The widened inputs by group and then by row, and a panel's totals.
    static ROOM: Cell<(Vec<WideGroup>, Vec<Line>)> = const { Cell::new((Vec::new(), Vec::new())) };
}

/// As [`Quantised::multiply_from`].
#[target_feature(enable = "avx2,fma")]
pub(in crate::cpu) fn multiply(
    inputs: &[InputGroup],
    weight: &Quantised,
    first_panel: usize,
    mut out: ArrayViewMut2<f32>,
    add: bool,
) {
    let (mut wide, mut totals) = ROOM.take();
    widen_inputs(inputs, weight.depth.div_ceil(GROUP), &mut wide);
    for (index, out) in (first_panel..).zip(out.axis_chunks_iter_mut(Axis(1), PANEL)) {
        totals.clear();
        totals.resize(out.nrows(), Line([0; PANEL]));
        let lines = weight.panel(index).as_chunks().0;
        for (lines, inputs) in lines.iter().zip(wide.chunks(out.nrows())) {
            add_group(inputs, lines, out.ncols(), &mut totals);
        }
        store_rows(&totals, out, add);
    }
    ROOM.set((wide, totals));
}

#[target_feature(enable = "avx2,fma")]
fn widen_inputs(inputs: &[InputGroup], groups: usize, wide: &mut Vec<WideGroup>) {
    wide.clear();
    for group in 0..groups {
        for &InputGroup { words, scale, sum } in inputs[group..].iter().step_by(groups) {
            let [first, second]: Step = cast(words);
            let even = |bytes| _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(bytes));
            let odd = |bytes| _mm256_srai_epi16::<8>(bytes);
            let words = cast([even(first), even(second), odd(first), odd(second)]);
            wide.push(WideGroup { words, scale, sum });
        }
    }
}

#[target_feature(enable = "avx2,fma")]
fn add_group(
    inputs: &[WideGroup],
    lines: &[Line; GROUP_LINES],
    columns: usize,
    totals: &mut [Line],
) {
    let mut steps = [Step::zeroed(); 2 * GROUP_WORDS];
    for place in 0..columns.div_ceil(TILE_COLUMNS) {
        let part = |line: &Line| cast_ref::<_, [Step; TILES]>(line)[place];
        for (index, line) in lines.iter().enumerate() {
            prefetch(
                std::ptr::from_ref(line)
                    .wrapping_add(GROUP_LINES)
                    .cast::<Step>()
                    .wrapping_add(place)
                    .cast(),
            );
            let Some(step) = index.checked_sub(1) else { continue };
            for (half, codes) in part(line).into_iter().enumerate() {
                steps[step][half] = _mm256_and_si256(codes, _mm256_set1_epi16(0xFF));
                steps[GROUP_WORDS + step][half] = _mm256_srli_epi16::<8>(codes);
            }
        }
        let grids = part(&lines[0]);
        let ((strips, last), (of_strips, of_last)) = (inputs.as_chunks(), totals.as_chunks_mut());
        for (inputs, totals) in strips.iter().zip(of_strips) {
            add_tile::<TILE_ROWS>(inputs, &steps, grids, place, totals);
        }
        let ((pairs, last), (of_pairs, of_last)) = (last.as_chunks(), of_last.as_chunks_mut());
        for (inputs, totals) in pairs.iter().zip(of_pairs) {
            add_tile::<2>(inputs, &steps, grids, place, totals);
        }
        for (input, totals) in last.iter().zip(of_last) {
            add_tile(
                std::array::from_ref(input),
                &steps,
                grids,
                place,
                std::array::from_mut(totals),
            );
        }
    }
}

/// `grids` has each column's scale and offset, and `place` is the tile's in the panel.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_tile<const ROWS: usize>(
    inputs: &[WideGroup; ROWS],
    steps: &[Step; 2 * GROUP_WORDS],
    grids: Step,
    place: usize,
    totals: &mut [Line; ROWS],
) {
    let mut rows: [&[u32]; ROWS] = [&[]; ROWS];
    rows.iter_mut().zip(inputs).for_each(|(row, input)| *row = &input.words);
    let sums = tile(rows, steps);
    for half in 0..2 {
        let scales = cast(_mm256_and_si256(grids[half], _mm256_set1_epi32(!0xFFFF)));
        let offsets = cast(_mm256_slli_epi32::<16>(grids[half]));
        for r in 0..ROWS {
            let total = &mut cast_mut::<_, [[__m256; 2]; TILES]>(&mut totals[r])[place][half];
            let shifted = _mm256_fmadd_ps(offsets, _mm256_set1_ps(inputs[r].sum), *total);
            let scaled = _mm256_mul_ps(sums[r][half], scales);
            *total = _mm256_fmadd_ps(scaled, _mm256_set1_ps(inputs[r].scale), shifted);
        }
    }
}
