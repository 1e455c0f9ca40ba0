//! Many rows by [`Quantised`] weights of 8 bits, with Arm's instruction that multiplies two rows by two columns.
//!
//! Both sides are interleaved once for all the tiles. The result has the bits of the dot products'.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::cell::Cell;

use bytemuck::{Zeroable, cast, cast_mut, cast_ref};
use ndarray::{ArrayViewMut2, Axis};

use super::buffer::Line;
use super::microkernel::store_rows;
use super::packed::PANEL;
use super::quantised::{Bits, GROUP, GROUP_WORDS, InputGroup, Quantised};

/// A tile has this many rows, and as many columns. Its sums take half of the registers.
pub(super) const TILE: usize = 8;
const PAIRS: usize = TILE / 2;
const GROUP_LINES: usize = Bits::Eight.lines_a_group();

/// For each eight depths of a group, a vector for each pair of a tile's rows or columns.
type Steps = [[int8x16_t; PAIRS]; GROUP_WORDS / 2];

/// One group of a tile's rows.
struct Strip {
    steps: Steps,
    scales: [f32; TILE],
    sums: [f32; TILE],
}

thread_local! {
    /// The strips by group and then by row, and a panel's totals.
    static ROOM: Cell<(Vec<Strip>, Vec<Line>)> = const { Cell::new((Vec::new(), Vec::new())) };
}

/// As [`Quantised::multiply_from`].
#[target_feature(enable = "neon,i8mm")]
pub(super) fn multiply(
    inputs: &[InputGroup],
    weight: &Quantised,
    first_panel: usize,
    mut out: ArrayViewMut2<f32>,
    add: bool,
) {
    let ((mut strips, mut totals), groups) = (ROOM.take(), weight.depth.div_ceil(GROUP));
    strips.clear();
    for group in 0..groups {
        strips.extend(inputs.chunks(TILE * groups).map(|rows| strip(&rows[group..], groups)));
    }
    let count = out.nrows().div_ceil(TILE);
    for (index, out) in (first_panel..).zip(out.axis_chunks_iter_mut(Axis(1), PANEL)) {
        totals.clear();
        totals.resize(count * TILE, Line([0; PANEL]));
        let lines = weight.panel(index).as_chunks::<GROUP_LINES>().0;
        for (lines, strips) in lines.iter().zip(strips.chunks(count)) {
            for place in 0..out.ncols().div_ceil(TILE) {
                let (steps, grids) = (columns(&lines[1..], place), of_tile(&lines[0], place));
                for (strip, totals) in strips.iter().zip(totals.as_chunks_mut().0) {
                    add_tile(strip, &steps, grids, place, totals);
                }
            }
        }
        store_rows(&totals, out, add);
    }
    ROOM.set((strips, totals));
}

/// Of every `groups`th input. Rows that are missing are zero.
fn strip(inputs: &[InputGroup], groups: usize) -> Strip {
    let mut words = [[[0u32; 2]; TILE]; GROUP_WORDS / 2];
    let (mut scales, mut sums) = ([0.0; TILE], [0.0; TILE]);
    for (row, input) in inputs.iter().step_by(groups).enumerate() {
        (scales[row], sums[row]) = (input.scale, input.sum);
        for (step, &pair) in words.iter_mut().zip(input.words.as_chunks().0) {
            step[row] = pair;
        }
    }
    Strip { steps: cast(words), scales, sums }
}

#[inline(always)]
fn of_tile(line: &Line, place: usize) -> [uint32x4_t; 2] {
    cast_ref::<_, [[uint32x4_t; 2]; PANEL / TILE]>(line)[place]
}

/// The codes less 128.
#[inline]
#[target_feature(enable = "neon")]
fn columns(lines: &[Line], place: usize) -> Steps {
    let mut steps = Steps::zeroed();
    let signed = |words| cast(veorq_u32(words, vdupq_n_u32(0x8080_8080)));
    for (step, [first, second]) in steps.iter_mut().zip(lines.as_chunks().0) {
        let ([a, b], [c, d]) = (of_tile(first, place), of_tile(second, place));
        *step =
            [vzip1q_u32(a, c), vzip2q_u32(a, c), vzip1q_u32(b, d), vzip2q_u32(b, d)].map(signed);
    }
    steps
}

/// `grids` has each column's scale and offset, and `place` is the tile's in the panel.
#[inline]
#[target_feature(enable = "neon,i8mm")]
fn add_tile(
    strip: &Strip,
    steps: &Steps,
    grids: [uint32x4_t; 2],
    place: usize,
    totals: &mut [Line; TILE],
) {
    let mut sums = [[vdupq_n_s32(0); PAIRS]; PAIRS];
    for (rows, columns) in strip.steps.iter().zip(steps) {
        for (sums, &rows) in sums.iter_mut().zip(rows) {
            for (sum, &columns) in sums.iter_mut().zip(columns) {
                // SAFETY: it touches only its registers. The instruction's intrinsic is not stable.
                unsafe {
                    std::arch::asm!(
                        "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                        inout(vreg) *sum, in(vreg) columns, in(vreg) rows,
                        options(pure, nomem, nostack, preserves_flags),
                    );
                }
            }
        }
    }
    for (half, grids) in grids.into_iter().enumerate() {
        let scales = cast(vandq_u32(grids, vdupq_n_u32(0xFFFF_0000)));
        let offsets = vfmaq_n_f32(cast(vshlq_n_u32::<16>(grids)), scales, 128.0);
        for (pair, sums) in sums.iter().enumerate() {
            // Each vector of sums has both rows of one column, and then of the next.
            let (left, right) = (sums[2 * half], sums[2 * half + 1]);
            for (row, sums) in (2 * pair..).zip([vuzp1q_s32(left, right), vuzp2q_s32(left, right)])
            {
                let total = &mut cast_mut::<_, [[float32x4_t; 2]; PANEL / TILE]>(&mut totals[row])
                    [place][half];
                let shifted = vfmaq_n_f32(*total, offsets, strip.sums[row]);
                *total =
                    vfmaq_n_f32(shifted, vmulq_f32(vcvtq_f32_s32(sums), scales), strip.scales[row]);
            }
        }
    }
}
