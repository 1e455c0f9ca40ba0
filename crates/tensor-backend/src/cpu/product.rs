//! Products, cut into blocks that stay in cache.

use std::cell::Cell;
use std::ops::Range;

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, Slice, s};

use super::buffer::Line;
use super::isa::Isa;
use super::microkernel::{self, Lhs, Rhs};
use super::packed::{Format, PANEL, Packed};

/// The most steps of depth taken at once: 128 KiB of a panel.
const BLOCK_STEPS: usize = 512;
/// The most rows taken at once. At full depth they are 256 KiB, and share the second-level cache
/// with a block of the panel.
pub(super) const BLOCK_ROWS: usize = 132;

thread_local! {
    /// Where [`matmul`] packs its right-hand side.
    static BLOCK: Cell<Option<Packed>> = const { Cell::new(None) };
}

/// `out = lhs · rhs`, or with `accumulate`, `out += lhs · rhs`, for views of any strides.
///
/// # Panics
/// If the shapes do not multiply.
///
/// ```
/// use ndarray::{Array2, array};
///
/// let matrix = array![[1.0, 2.0], [3.0, 4.0]];
/// let mut gram = Array2::zeros((2, 2));
/// tensor_backend::cpu::matmul(matrix.t(), matrix.view(), gram.view_mut(), false);
/// assert_eq!(gram, array![[10.0, 14.0], [14.0, 20.0]]);
/// ```
pub fn matmul(
    lhs: ArrayView2<f32>,
    rhs: ArrayView2<f32>,
    mut out: ArrayViewMut2<f32>,
    accumulate: bool,
) {
    assert_shapes(lhs.dim(), rhs.dim(), out.dim());
    if out.strides()[1] != 1 && out.strides()[0] == 1 {
        return matmul(rhs.t(), lhs.t(), out.reversed_axes(), accumulate);
    }
    let isa = Isa::detect();
    let mut block = BLOCK.take().unwrap_or_else(|| Packed::zeroed(BLOCK_STEPS, PANEL, Format::F32));
    for steps in depth_blocks(lhs.ncols()) {
        let (lhs, rhs) =
            (Lhs::F32(lhs.slice(s![.., steps.clone()])), rhs.slice(s![steps.clone(), ..]));
        for (rhs, out) in
            rhs.axis_chunks_iter(Axis(1), PANEL).zip(out.axis_chunks_iter_mut(Axis(1), PANEL))
        {
            block.fill(rhs);
            let rhs =
                Rhs { lines: &block.panel(0)[..steps.len()], format: Format::F32, upcoming: &[] };
            microkernel::multiply_panel(isa, lhs, rhs, out, accumulate || steps.start > 0);
        }
    }
    BLOCK.set(Some(block));
}

/// [`matmul`] on every thread. Each element is summed by one of them, so their number changes no bit.
pub fn parallel_matmul(
    lhs: ArrayView2<f32>,
    rhs: ArrayView2<f32>,
    mut out: ArrayViewMut2<f32>,
    accumulate: bool,
) {
    assert_shapes(lhs.dim(), rhs.dim(), out.dim());
    // Packing one narrow side beats packing a wide one for the sake of a few rows.
    if out.nrows() <= PANEL / 2 && out.ncols() > PANEL && rhs.strides()[1] != 1 {
        return parallel_matmul(rhs.t(), lhs.t(), out.reversed_axes(), accumulate);
    }
    let share = |length: usize| length.div_ceil(2 * rayon::current_num_threads()).max(1);
    if out.nrows() > out.ncols() {
        let (packed, rows) =
            (Packed::new(rhs), share(out.nrows()).next_multiple_of(6).min(BLOCK_ROWS));
        let parts = out.axis_chunks_iter_mut(Axis(0), rows).into_par_iter();
        parts
            .zip(lhs.axis_chunks_iter(Axis(0), rows))
            .for_each(|(out, lhs)| packed.multiply(lhs, out, accumulate));
    } else {
        let columns = share(out.ncols()).next_multiple_of(PANEL);
        let parts = out.axis_chunks_iter_mut(Axis(1), columns).into_par_iter();
        parts
            .zip(rhs.axis_chunks_iter(Axis(1), columns))
            .for_each(|(out, rhs)| matmul(lhs, rhs, out, accumulate));
    }
}

impl Packed {
    /// `out = lhs · self`, or with `accumulate`, `out += lhs · self`, for views of any strides.
    ///
    /// # Panics
    /// If the shapes do not multiply.
    pub fn multiply(&self, lhs: ArrayView2<f32>, mut out: ArrayViewMut2<f32>, accumulate: bool) {
        assert_shapes(lhs.dim(), (self.depth, self.columns), out.dim());
        for (lhs, out) in lhs
            .axis_chunks_iter(Axis(0), BLOCK_ROWS)
            .zip(out.axis_chunks_iter_mut(Axis(0), BLOCK_ROWS))
        {
            self.multiply_from(Isa::detect(), Lhs::F32(lhs), 0, out, accumulate);
        }
    }

    /// Multiplies by as much depth as `lhs` has, and as many columns as `out` has from `first_panel` on.
    pub(super) fn multiply_from(
        &self,
        isa: Isa,
        lhs: Lhs,
        first_panel: usize,
        mut out: ArrayViewMut2<f32>,
        add: bool,
    ) {
        #[cfg(target_arch = "x86_64")]
        if let Lhs::Bf16(pairs) = lhs
            && let Some(tiles) = super::amx::Tiles::for_rows(isa, out.nrows())
        {
            return tiles.multiply_bf16(pairs, self, first_panel, out, add);
        }
        let words_a_step =
            if matches!((lhs, self.format), (Lhs::F32(_), Format::Bf16)) { 2 } else { 1 };
        let total_steps = lhs.words() / words_a_step;
        for steps in depth_blocks(total_steps) {
            let lhs = lhs.slice(Axis(1), steps.start * words_a_step..steps.end * words_a_step);
            let end_panel = first_panel + out.ncols().div_ceil(PANEL);
            for (index, out) in (first_panel..).zip(out.axis_chunks_iter_mut(Axis(1), PANEL)) {
                let upcoming = match index + 1 {
                    next if next == end_panel && steps.end < total_steps => {
                        self.lines_from(first_panel, steps.end)
                    }
                    next if next == end_panel => self.lines_from(next, 0),
                    next => self.lines_from(next, steps.start),
                };
                let rhs =
                    Rhs { lines: &self.panel(index)[steps.clone()], format: self.format, upcoming };
                microkernel::multiply_panel(isa, lhs, rhs, out, add || steps.start > 0);
            }
        }
    }
}

/// Blocks that cover `steps`; for none, one empty block, so that the output is written. They start
/// at fixed places, so zeros at the end of the depth change no bit of a sum.
fn depth_blocks(steps: usize) -> impl Iterator<Item = Range<usize>> {
    (0..steps.max(1)).step_by(BLOCK_STEPS).map(move |start| start..steps.min(start + BLOCK_STEPS))
}

fn assert_shapes(lhs: (usize, usize), rhs: (usize, usize), out: (usize, usize)) {
    assert!(
        lhs.1 == rhs.0 && out == (lhs.0, rhs.1),
        "cannot multiply {lhs:?} by {rhs:?} into {out:?}"
    );
}

impl Lhs<'_> {
    fn words(self) -> usize {
        match self {
            Self::F32(rows) => rows.ncols(),
            Self::Bf16(rows) => rows.ncols(),
        }
    }

    pub(super) fn slice(self, axis: Axis, range: Range<usize>) -> Self {
        match self {
            Self::F32(rows) => Self::F32(rows.slice_axis_move(axis, Slice::from(range))),
            Self::Bf16(rows) => Self::Bf16(rows.slice_axis_move(axis, Slice::from(range))),
        }
    }
}

/// Reusable room for rows that must be converted before they meet a bf16 matrix.
#[derive(Default)]
pub(super) struct Staging {
    /// Lines for their alignment: AMX then loads each of a tile's rows from one cache line.
    pairs: Vec<Line>,
    padded: Array2<f32>,
}

impl Staging {
    /// Contiguous `rows` in the form that multiplies fastest with a matrix of `format`.
    pub(super) fn stage<'a, 'r: 'a>(
        &'a mut self,
        isa: Isa,
        rows: ArrayView2<'r, f32>,
        format: Format,
    ) -> Lhs<'a> {
        let (count, depth) = rows.dim();
        let steps = format.steps(depth);
        match format {
            Format::Bf16 if isa.multiplies_bf16() => {
                let lines = (count * steps).div_ceil(PANEL).max(self.pairs.len());
                self.pairs.resize(lines, Line([0; PANEL]));
                let pairs: &mut [u32] = bytemuck::cast_slice_mut(&mut self.pairs);
                for (row, pairs) in rows.rows().into_iter().zip(pairs.chunks_exact_mut(steps)) {
                    microkernel::narrow(isa, row.as_slice().expect("rows are contiguous"), pairs);
                }
                Lhs::Bf16(
                    ArrayView2::from_shape((count, steps), pairs)
                        .expect("there is room for the rows"),
                )
            }
            Format::Bf16 if depth % 2 == 1 => {
                self.padded = Array2::zeros((count, depth + 1));
                self.padded.slice_mut(s![.., ..depth]).assign(&rows);
                Lhs::F32(self.padded.view())
            }
            _ => Lhs::F32(rows.reborrow()),
        }
    }
}
