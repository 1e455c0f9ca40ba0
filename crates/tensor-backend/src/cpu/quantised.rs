//! Weights and inputs rounded to small integers, in groups of 64 along the depth.
//!
//! A weight is `offset + scale · code`, with an unsigned code of 8 or 4 bits, and an offset and a
//! scale in bf16 for each group of each column. That makes 8.5 or 4.5 bits a weight. An input is
//! `scale · code`, with a signed code of 8 bits.
//!
//! As in [`Packed`](super::Packed), columns come in panels. In a panel, each group is a line of
//! scales and offsets, and then its lines of codes.

use std::path::Path;

use burn::tensor::{DType, TensorData};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndarray::ArrayView2;
use rayon::prelude::*;
use safekeep::cache;

use super::buffer::{Buffer, Line};
use super::isa::Isa;
use super::packed::{PANEL, round_to_bf16};
use super::rowwise::row;

pub(super) const GROUP: usize = 64;
/// The words that hold a group's codes of 8 bits.
pub(super) const GROUP_WORDS: usize = GROUP / 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bits {
    /// A word holds four depths.
    Eight,
    /// A word holds four depths in its bytes' low halves, and the next four in their high ones.
    Four,
}

impl Bits {
    pub(super) const fn lines_a_group(self) -> usize {
        match self {
            Self::Eight => 1 + GROUP_WORDS,
            Self::Four => 1 + GROUP_WORDS / 2,
        }
    }

    /// The least and the greatest code. Without 0, every code less 128 can be negated in a byte.
    const fn codes(self) -> (f32, f32) {
        match self {
            Self::Eight => (1.0, 255.0),
            Self::Four => (0.0, 15.0),
        }
    }
}

/// A `[depth, columns]` matrix.
pub(super) struct Quantised {
    lines: Buffer,
    pub(super) bits: Bits,
    pub(super) depth: usize,
    pub(super) columns: usize,
}

impl Quantised {
    fn zeroed([columns, depth]: [usize; 2], bits: Bits) -> Self {
        let lines = columns.div_ceil(PANEL) * depth.div_ceil(GROUP) * bits.lines_a_group();
        Self { lines: Buffer::zeroed(lines), bits, depth, columns }
    }

    /// Rounds the transpose of a `[columns, depth]` weight.
    pub(super) fn new(isa: Isa, weight: &TensorData, bits: Bits, importance: &[f32]) -> Self {
        let mut matrix = Self::zeroed(weight.shape.dims(), bits);
        let (depth, panel_lines) = (matrix.depth, matrix.panel_lines());
        let shares: Vec<_> = (0..depth)
            .step_by(GROUP)
            .map(|first| shares(importance.get(first..).unwrap_or_default()))
            .collect();
        let row_bytes = depth * weight.dtype.size();
        let panels = matrix.lines.par_chunks_mut(panel_lines);
        panels.zip(weight.as_bytes().par_chunks(PANEL * row_bytes)).for_each(|(panel, rows)| {
            let mut values = vec![0.0; depth.next_multiple_of(GROUP)];
            for (column, bytes) in rows.chunks(row_bytes).enumerate() {
                isa.vectorise(
                    #[inline(always)]
                    || {
                        widen(bytes, weight.dtype, &mut values[..depth]);
                        let groups = panel.chunks_mut(bits.lines_a_group());
                        for ((lines, values), shares) in
                            groups.zip(values.as_chunks().0).zip(&shares)
                        {
                            set_group(lines, column, values, Grid::fit(values, shares, bits), bits);
                        }
                    },
                );
            }
        });
        matrix
    }

    fn panel_lines(&self) -> usize {
        self.depth.div_ceil(GROUP) * self.bits.lines_a_group()
    }

    pub(super) fn panel(&self, index: usize) -> &[Line] {
        &self.lines[index * self.panel_lines()..][..self.panel_lines()]
    }

    /// Reads what [`write`](Self::write) wrote, unless the file has changed since.
    pub(super) fn read(path: &Path, shape: [usize; 2], bits: Bits) -> Option<Self> {
        let mut matrix = Self::zeroed(shape, bits);
        cache::read_into(path, bytemuck::cast_slice_mut(&mut matrix.lines)).then_some(matrix)
    }

    pub(super) fn write(&self, path: &Path) -> Result<(), safekeep::Error> {
        cache::write(path, bytemuck::cast_slice(&self.lines))
    }
}

#[inline(always)]
fn widen(bytes: &[u8], dtype: DType, values: &mut [f32]) {
    let halves = bytes.as_chunks().0.iter().map(|&half| u16::from_le_bytes(half));
    match dtype {
        DType::BF16 => (values.iter_mut().zip(halves))
            .for_each(|(value, half)| *value = f32::from_bits(u32::from(half) << 16)),
        DType::F16 => halves.map(f16::from_bits).collect::<Vec<_>>().convert_to_f32_slice(values),
        _ => bytemuck::cast_slice_mut(values).copy_from_slice(bytes),
    }
}

/// What each of a group's errors counts for, out of 1. None counts for nothing, since importance is an estimate.
fn shares(importance: &[f32]) -> [f32; GROUP] {
    let given = std::array::from_fn(|index| importance.get(index).copied().unwrap_or(0.0));
    let least = 0.01 * sum(given) / GROUP as f32 + f32::MIN_POSITIVE;
    let raised = given.map(|value| value + least);
    let total = sum(raised);
    raised.map(|value| value / total)
}

#[inline(always)]
fn set_group(lines: &mut [Line], column: usize, values: &[f32; GROUP], grid: Grid, bits: Bits) {
    let [scale, offset] = [grid.scale, grid.offset].map(round_to_bf16);
    let [stored_scale, stored_offset] =
        [scale, offset].map(|bits| bf16::from_bits(bits as u16).to_f32());
    let codes = Grid { scale: stored_scale, offset: stored_offset }.codes(values, bits);
    let words: [u32; GROUP_WORDS] = bytemuck::cast(low_bytes(&codes));

    lines[0].0[column] = scale << 16 | offset;
    for (index, line) in lines[1..].iter_mut().enumerate() {
        line.0[column] = match bits {
            Bits::Eight => words[index],
            Bits::Four => words[2 * index] | words[2 * index + 1] << 4,
        };
    }
}

/// The values that a group's codes stand for.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    offset: f32,
}

impl Grid {
    /// With sixteen codes, clipping the extremes pays: several spans are tried, and the best is refined.
    #[inline(always)]
    fn fit(values: &[f32; GROUP], shares: &[f32; GROUP], bits: Bits) -> Self {
        let (low, high) = (fold(*values, lesser), fold(*values, greater));
        let ((first, last), span) = (bits.codes(), high - low);
        let clipped = |below: f32, above: f32| {
            let scale = span * (1.0 - below - above) / (last - first);
            Self { scale, offset: low + below * span - first * scale }
        };
        let mut best = (clipped(0.0, 0.0), f32::INFINITY);
        if bits == Bits::Eight || span == 0.0 {
            return best.0;
        }
        const CLIPS: [f32; 4] = [-0.01, 0.015, 0.04, 0.075];
        for below in CLIPS {
            for above in CLIPS {
                let candidate = clipped(below, above).refined(values, shares, bits);
                if candidate.1 < best.1 {
                    best = candidate;
                }
            }
        }
        best.0.refined(values, shares, bits).0
    }

    /// The weighted least-squares grid for the codes that this one gives, and its squared error up to a constant.
    #[inline(always)]
    fn refined(self, values: &[f32; GROUP], shares: &[f32; GROUP], bits: Bits) -> (Self, f32) {
        let codes = self.codes(values, bits);
        let (mean_code, mean_value) = (mean(codes, shares), mean(*values, shares));
        let (mut squares, mut products) = (codes, codes);
        for index in 0..GROUP {
            let centred = codes[index] - mean_code;
            (squares[index], products[index]) = (centred * centred, centred * values[index]);
        }
        let covariance = mean(products, shares);
        let scale = covariance / mean(squares, shares).max(f32::MIN_POSITIVE);
        (Self { scale, offset: mean_value - scale * mean_code }, -scale * covariance)
    }

    #[inline(always)]
    fn codes(self, values: &[f32; GROUP], bits: Bits) -> [f32; GROUP] {
        let ((first, last), steps) = (bits.codes(), self.scale.max(f32::MIN_POSITIVE).recip());
        let mut codes = *values;
        for code in &mut codes {
            *code = lesser(greater((*code - self.offset) * steps, first), last) + ROUNDER - ROUNDER;
        }
        codes
    }
}

/// Adding this rounds to a whole number, and leaves that number in the low bits.
pub(super) const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn low_bytes(values: &[f32; GROUP]) -> [u8; GROUP] {
    let mut bytes = [0; GROUP];
    for (byte, value) in bytes.iter_mut().zip(values) {
        *byte = (value + ROUNDER).to_bits() as u8;
    }
    bytes
}

/// Combines halves, which the compiler can vectorise where it may not reorder a running result.
#[inline(always)]
fn fold(mut values: [f32; GROUP], combine: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [32, 16, 8, 4, 2, 1] {
        for index in 0..half {
            values[index] = combine(values[index], values[index + half]);
        }
    }
    values[0]
}

#[inline(always)]
fn sum(values: [f32; GROUP]) -> f32 {
    fold(values, |a, b| a + b)
}

#[inline(always)]
fn mean(mut values: [f32; GROUP], shares: &[f32; GROUP]) -> f32 {
    for (value, share) in values.iter_mut().zip(shares) {
        *value *= share;
    }
    sum(values)
}

/// One instruction, unlike `f32::min`, which also looks for NaN.
#[inline(always)]
fn lesser(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn greater(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// One group of one row of inputs.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct InputGroup {
    pub(super) words: [u32; GROUP_WORDS],
    pub(super) scale: f32,
    /// The sum of the inputs that the codes stand for, which meets the weights' offset.
    pub(super) sum: f32,
}

/// Overwrites `groups` with those of each row in turn.
pub(super) fn quantise_inputs(isa: Isa, rows: ArrayView2<f32>, groups: &mut Vec<InputGroup>) {
    groups.clear();
    isa.vectorise(
        #[inline(always)]
        || {
            for index in 0..rows.nrows() {
                let (whole, rest) = row(rows, index).as_chunks();
                for values in whole {
                    groups.push(InputGroup::new(values));
                }
                if !rest.is_empty() {
                    let mut padded = [0.0; GROUP];
                    padded[..rest.len()].copy_from_slice(rest);
                    groups.push(InputGroup::new(&padded));
                }
            }
        },
    );
}

impl InputGroup {
    #[inline(always)]
    fn new(values: &[f32; GROUP]) -> Self {
        // As integers, magnitudes keep their order, and a NaN is the greatest and spoils the scale.
        let largest = values.iter().fold(0, |largest, value| largest.max(value.abs().to_bits()));
        let scale = f32::from_bits(largest) / 127.0;
        let (mut scaled, steps) = (*values, scale.max(f32::MIN_POSITIVE).recip());
        for value in &mut scaled {
            *value *= steps;
        }
        let bytes = low_bytes(&scaled);
        let total: i32 = bytes.iter().map(|&byte| i32::from(byte.cast_signed())).sum();
        Self { words: bytemuck::cast(bytes), scale, sum: scale * total as f32 }
    }
}
