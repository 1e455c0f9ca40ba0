//! The right-hand side of a product, laid out in the order in which the microkernel reads it.
//!
//! Columns are grouped in panels of 64. A panel is a run of lines, one for each step of depth, and
//! a line holds one 32-bit word a column. A word is one f32, or two bf16 of consecutive depths,
//! which is the pairing that bf16 dot-product instructions expect.

use std::fmt;

use ndarray::{ArrayView2, Axis};

use super::buffer::{Buffer, Line};

/// The columns in a panel.
pub(super) const PANEL: usize = 64;

/// What a word holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    F32,
    Bf16,
}

impl Format {
    /// The steps that cover `depth` values.
    pub(super) fn steps(self, depth: usize) -> usize {
        match self {
            Self::F32 => depth,
            Self::Bf16 => depth.div_ceil(2),
        }
    }
}

/// A `[depth, columns]` matrix packed once, to be the right-hand side of many products.
///
/// ```
/// use ndarray::{Array2, array};
/// use tensor_backend::cpu::Packed;
///
/// let rhs = Packed::new(array![[1.0, 2.0], [3.0, 4.0]].view());
/// let mut out = Array2::zeros((1, 2));
/// rhs.multiply(array![[1.0, 1.0]].view(), out.view_mut(), false);
/// assert_eq!(out, array![[4.0, 6.0]]);
/// ```
pub struct Packed {
    lines: Buffer,
    pub(super) format: Format,
    pub(super) depth: usize,
    pub(super) columns: usize,
}

impl Packed {
    /// Packs a matrix of any strides.
    pub fn new(matrix: ArrayView2<f32>) -> Self {
        let (depth, columns) = matrix.dim();
        let lines = Buffer::on_heap(depth * columns.div_ceil(PANEL));
        let mut packed = Self { lines, format: Format::F32, depth, columns };
        packed.fill(matrix);
        packed
    }

    pub(super) fn zeroed(depth: usize, columns: usize, format: Format) -> Self {
        Self {
            lines: Buffer::zeroed(format.steps(depth) * columns.div_ceil(PANEL)),
            format,
            depth,
            columns,
        }
    }

    /// Zeros, in [memory of their own](Buffer::reserved).
    pub(super) fn reserved(depth: usize, columns: usize, format: Format) -> Self {
        let lines = Buffer::reserved(format.steps(depth) * columns.div_ceil(PANEL));
        Self { lines, format, depth, columns }
    }

    /// Packs the transpose of a row-major matrix whose rows are words already.
    pub(super) fn from_words(words: &[u32], depth: usize, columns: usize, format: Format) -> Self {
        let mut packed = Self::zeroed(depth, columns, format);
        let steps = format.steps(depth);
        for (panel, rows) in packed.lines.chunks_mut(steps).zip(words.chunks(PANEL * steps)) {
            transpose_into(panel, rows.chunks_exact(steps));
        }
        packed
    }

    pub(super) fn panel(&self, index: usize) -> &[Line] {
        let steps = self.format.steps(self.depth);
        &self.lines[index * steps..][..steps]
    }

    /// Copies as much of `other`'s top left corner as covers `depth` and `columns`.
    pub(super) fn copy_from(&mut self, other: &Self, depth: usize, columns: usize) {
        let steps = self.format.steps(depth);
        for index in 0..columns.div_ceil(PANEL) {
            self.panel_mut(index)[..steps].copy_from_slice(&other.panel(index)[..steps]);
        }
    }

    /// Every line from this step of this panel on.
    pub(super) fn lines_from(&self, panel: usize, step: usize) -> &[Line] {
        self.lines.get(panel * self.format.steps(self.depth) + step..).unwrap_or_default()
    }

    fn panel_mut(&mut self, index: usize) -> &mut [Line] {
        let steps = self.format.steps(self.depth);
        &mut self.lines[index * steps..][..steps]
    }

    /// Writes `matrix` to the top left corner of an f32 matrix.
    pub(super) fn fill(&mut self, matrix: ArrayView2<f32>) {
        for (index, block) in matrix.axis_chunks_iter(Axis(1), PANEL).enumerate() {
            let panel = &mut self.panel_mut(index)[..block.nrows()];
            if block.strides()[0] == 1 {
                let columns = block.axis_iter(Axis(1)).filter_map(|column| column.to_slice());
                transpose_into(panel, columns.map(bytemuck::cast_slice));
                continue;
            }
            for (line, row) in panel.iter_mut().zip(block.rows()) {
                match row.as_slice() {
                    Some(row) => line.0[..row.len()].copy_from_slice(bytemuck::cast_slice(row)),
                    None => {
                        line.0.iter_mut().zip(row).for_each(|(word, value)| *word = value.to_bits())
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn set_column(&mut self, column: usize, values: &[f32]) {
        let format = self.format;
        let panel = self.panel_mut(column / PANEL);
        if format == Format::F32 {
            return panel
                .iter_mut()
                .zip(values)
                .for_each(|(line, value)| line.0[column % PANEL] = value.to_bits());
        }
        // Rounding is kept apart from the scattered writes, so that it is vectorised.
        for (lines, values) in panel.chunks_mut(PANEL / 2).zip(values.chunks(PANEL)) {
            let mut halves = [0; PANEL];
            halves
                .iter_mut()
                .zip(values)
                .for_each(|(half, &value)| *half = round_to_bf16(value) as u16);
            let pairs: [u32; PANEL / 2] = bytemuck::cast(halves);
            lines.iter_mut().zip(pairs).for_each(|(line, pair)| line.0[column % PANEL] = pair);
        }
    }

    #[inline(always)]
    pub(super) fn set_row(&mut self, row: usize, values: &[f32]) {
        let format = self.format;
        for (index, values) in values.chunks(PANEL).enumerate() {
            let panel = self.panel_mut(index);
            match format {
                Format::F32 => {
                    panel[row].0[..values.len()].copy_from_slice(bytemuck::cast_slice(values))
                }
                Format::Bf16 => {
                    let shift = 16 * (row % 2);
                    for (word, &value) in panel[row / 2].0.iter_mut().zip(values) {
                        *word = *word & !(0xFFFF << shift) | round_to_bf16(value) << shift;
                    }
                }
            }
        }
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Packed({}×{} {:?})", self.depth, self.columns, self.format)
    }
}

/// Makes each run of words a column of the panel, in blocks that stay in the first-level cache.
fn transpose_into<'a>(panel: &mut [Line], columns: impl Iterator<Item = &'a [u32]>) {
    const BLOCK: usize = 32;
    let mut runs: [&[u32]; PANEL] = [&[]; PANEL];
    let count = runs.iter_mut().zip(columns).map(|(run, words)| *run = words).count();
    for (block, lines) in panel.chunks_mut(BLOCK).enumerate() {
        let start = block * BLOCK;
        let done = transpose_squares(lines, &runs[..count], start);
        for (column, words) in runs[..count].iter().enumerate() {
            let first = if column < done[1] { done[0] } else { 0 };
            (lines[first..].iter_mut().zip(&words[start + first..]))
                .for_each(|(line, &word)| line.0[column] = word);
        }
    }
}

/// Transposes as many whole squares as fit, from each run's word `start` on. Gives the lines and columns that are done.
#[cfg(target_arch = "x86_64")]
fn transpose_squares(lines: &mut [Line], runs: &[&[u32]], start: usize) -> [usize; 2] {
    use std::arch::x86_64::__m256;

    use bytemuck::cast;

    let Some(simd) = pulp::x86::V3::try_new() else { return [0, 0] };
    let (squares, runs, avx) = (lines.as_chunks_mut::<8>().0, runs.as_chunks::<8>().0, simd.avx);
    let done = [8 * squares.len(), 8 * runs.len()];
    super::isa::vectorise(
        pulp::Arch::V3(simd),
        #[inline(always)]
        || {
            for (column, runs) in (0..).step_by(8).zip(runs) {
                for (word, lines) in (start..).step_by(8).zip(&mut *squares) {
                    // Each vector gets four words of one run, and the same four of the run four on.
                    for half in [0, 4] {
                        let four = |run: &[u32]| {
                            *run[word + half..].first_chunk::<4>().expect("runs are whole")
                        };
                        let pair =
                            |run: usize| -> __m256 { cast([four(runs[run]), four(runs[run + 4])]) };
                        let (a, b, c, d) = (pair(0), pair(1), pair(2), pair(3));
                        let low = [avx._mm256_unpacklo_ps(a, b), avx._mm256_unpacklo_ps(c, d)];
                        let high = [avx._mm256_unpackhi_ps(a, b), avx._mm256_unpackhi_ps(c, d)];
                        for (line, [left, right]) in [(half, low), (half + 2, high)] {
                            let first: [u32; 8] = cast(avx._mm256_shuffle_ps::<0x44>(left, right));
                            let second: [u32; 8] = cast(avx._mm256_shuffle_ps::<0xEE>(left, right));
                            lines[line].0[column..][..8].copy_from_slice(&first);
                            lines[line + 1].0[column..][..8].copy_from_slice(&second);
                        }
                    }
                }
            }
        },
    );
    done
}

#[cfg(not(target_arch = "x86_64"))]
fn transpose_squares(_: &mut [Line], _: &[&[u32]], _: usize) -> [usize; 2] {
    [0, 0]
}

/// The bits of the nearest bf16, ties to even. Unlike `half`'s conversion, it has no branch.
#[inline(always)]
pub(super) fn round_to_bf16(value: f32) -> u32 {
    let bits = if value.is_nan() { f32::NAN.to_bits() } else { value.to_bits() };
    (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
}
