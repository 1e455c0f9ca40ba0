//! The inner loop of every product: a tile of sums held in registers while depth streams past.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::marker::PhantomData;

use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::{Simd, WithSimd};

use super::buffer::Line;
use super::isa::Isa;
use super::packed::{Format, PANEL};

/// The rows of a tile. With four vectors a row, its sums take 24 of 32 registers; with two, 12 of 16.
const TILE_ROWS: usize = 6;
/// Up to this many rows, a product is bound by memory rather than by arithmetic.
pub(super) const STREAMING_ROWS: usize = 3 * TILE_ROWS;
/// How far ahead such a product fetches, in bytes.
const STREAMING_DISTANCE: usize = 4096;
const CACHE_LINE: usize = 64;
const UNROLLED: usize = 4;

/// A run of a panel's lines.
#[derive(Clone, Copy)]
pub(super) struct Rhs<'a> {
    pub(super) lines: &'a [Line],
    pub(super) format: Format,
    /// The lines that will be multiplied next, to be brought into cache meanwhile.
    pub(super) upcoming: &'a [Line],
}

/// The left-hand side of a product.
#[derive(Clone, Copy)]
pub(super) enum Lhs<'a> {
    F32(ArrayView2<'a, f32>),
    /// Pairs of bf16, as [`narrow`] writes them.
    Bf16(ArrayView2<'a, u32>),
}

/// `out = lhs · rhs`, or `out += lhs · rhs`. `out` has at most a panel's columns.
pub(super) fn multiply_panel(isa: Isa, lhs: Lhs, rhs: Rhs, out: ArrayViewMut2<f32>, add: bool) {
    match (lhs, rhs.format) {
        (Lhs::F32(lhs), Format::F32) => {
            isa.arch.dispatch(Product::<Exact>::new(lhs, rhs, out, add))
        }
        (Lhs::F32(lhs), Format::Bf16) => {
            isa.arch.dispatch(Product::<Widening>::new(lhs, rhs, out, add))
        }
        #[cfg(target_arch = "x86_64")]
        (Lhs::Bf16(lhs), Format::Bf16) => avx512_bf16::multiply(isa, lhs, rhs, out, add),
        (Lhs::Bf16(_), _) => unreachable!("rows are narrowed only for bf16 products"),
    }
}

/// Rounds `values` to pairs of bf16. Needs a CPU that [multiplies them](Isa::multiplies_bf16).
pub(super) fn narrow(isa: Isa, values: &[f32], pairs: &mut [u32]) {
    assert!(isa.multiplies_bf16() && pairs.len() == values.len().div_ceil(2));
    // SAFETY: the instructions were detected.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        avx512_bf16::narrow(values, pairs);
    }
}

/// Writes a line of f32 sums to each row of `out`, or adds it.
#[inline(always)]
pub(super) fn store_rows(sums: &[Line], mut out: ArrayViewMut2<f32>, add: bool) {
    for (out, sums) in out.rows_mut().into_iter().zip(sums) {
        let out = out.into_slice().expect("rows are contiguous");
        for (out, &sum) in out.iter_mut().zip(&sums.0) {
            *out = f32::from_bits(sum) + if add { *out } else { 0.0 };
        }
    }
}

#[inline(always)]
pub(super) fn prefetch(_address: *const u8) {
    // SAFETY: a prefetch is a hint, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

#[inline(always)]
pub(super) fn prefetch_ahead_of(line: &Line) {
    for part in (0..size_of::<Line>()).step_by(CACHE_LINE) {
        prefetch(line.0.as_ptr().cast::<u8>().wrapping_add(STREAMING_DISTANCE + part));
    }
}

/// How the words of the two sides combine.
trait Arithmetic {
    type Word: bytemuck::Pod;
    /// The left-hand words that meet each line of the panel.
    const WORDS_A_STEP: usize = 1;

    /// What the `word`th left-hand word of a step is multiplied by.
    #[inline(always)]
    fn operand<S: Simd>(_: S, line: S::u32s, _word: usize) -> S::u32s {
        line
    }

    #[inline(always)]
    fn multiply_add<S: Simd>(simd: S, lhs: S::u32s, rhs: S::u32s, sum: S::f32s) -> S::f32s {
        simd.mul_add_e_f32s(simd.transmute_f32s_u32s(lhs), simd.transmute_f32s_u32s(rhs), sum)
    }
}

/// f32 by f32.
struct Exact;

impl Arithmetic for Exact {
    type Word = f32;
}

/// f32 by bf16, which is the upper half of an f32.
struct Widening;

impl Arithmetic for Widening {
    type Word = f32;
    const WORDS_A_STEP: usize = 2;

    #[inline(always)]
    fn operand<S: Simd>(simd: S, pairs: S::u32s, word: usize) -> S::u32s {
        match word {
            0 => simd.wrapping_dyn_shl_u32s(pairs, simd.splat_u32s(16)),
            _ => simd.and_u32s(pairs, simd.splat_u32s(0xFFFF_0000)),
        }
    }
}

/// One panel's product, with shapes that agree.
struct Product<'a, A: Arithmetic> {
    lhs: *const A::Word,
    lhs_strides: [isize; 2],
    panel: &'a [Line],
    upcoming: *const u8,
    upcoming_stride: usize,
    out: *mut f32,
    out_strides: [isize; 2],
    rows: usize,
    columns: usize,
    add: bool,
    borrow: PhantomData<&'a mut f32>,
}

impl<'a, A: Arithmetic> Product<'a, A> {
    fn new<'l: 'a, 'o: 'a>(
        lhs: ArrayView2<'l, A::Word>,
        rhs: Rhs<'a>,
        mut out: ArrayViewMut2<'o, f32>,
        add: bool,
    ) -> Self {
        let ((rows, columns), panel) = (out.dim(), rhs.lines);
        assert!(
            lhs.dim() == (rows, panel.len() * A::WORDS_A_STEP) && columns <= PANEL,
            "the shapes do not multiply"
        );
        let (lhs_strides, out_strides) =
            ([lhs.strides()[0], lhs.strides()[1]], [out.strides()[0], out.strides()[1]]);
        let (lhs, out) = (lhs.as_ptr(), out.as_mut_ptr());
        let (upcoming, upcoming_stride) = match rhs.upcoming {
            [] => (panel.as_ptr().cast(), 0),
            lines => {
                (lines.as_ptr().cast(), size_of::<Line>().div_ceil(rows.div_ceil(TILE_ROWS).max(1)))
            }
        };
        Self {
            lhs,
            lhs_strides,
            panel,
            upcoming,
            upcoming_stride,
            out,
            out_strides,
            rows,
            columns,
            add,
            borrow: PhantomData,
        }
    }

    /// Covers `ROWS` rows with the widest tiles that the registers hold.
    ///
    /// # Safety
    /// The rows from `row` must exist.
    #[inline(always)]
    unsafe fn strip<S: Simd, const ROWS: usize>(&self, simd: S, row: usize) {
        let mut column = 0;
        while column < self.columns {
            let wanted = (self.columns - column).div_ceil(S::F32_LANES);
            // SAFETY: each tile has at most `wanted` vectors, so its last one starts at a real column.
            column += unsafe {
                match wanted {
                    8.. if ROWS == 1 && S::F32_LANES <= 8 => {
                        self.tile::<S, ROWS, 8>(simd, row, column)
                    }
                    4.. if ROWS <= 2 || S::REGISTER_COUNT >= 32 => {
                        self.tile::<S, ROWS, 4>(simd, row, column)
                    }
                    3 if S::F32_LANES == 16 => self.tile::<S, ROWS, 3>(simd, row, column),
                    2.. => self.tile::<S, ROWS, 2>(simd, row, column),
                    _ => self.tile::<S, ROWS, 1>(simd, row, column),
                }
            };
        }
    }

    /// Computes one tile, and returns its width.
    ///
    /// # Safety
    /// The rows must exist, `column` must be a multiple of the vector's length, and each of the
    /// `VECTORS` vectors must start at a column of the output.
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "indexed loops unroll and keep the sums in registers"
    )]
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        row: usize,
        column: usize,
    ) -> usize {
        let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
        let mut lhs = self.lhs.wrapping_offset(row as isize * self.lhs_strides[0]);
        let mut upcoming =
            self.upcoming.wrapping_add(row / TILE_ROWS * self.panel.len() * self.upcoming_stride);
        let mut lines = self.panel;
        // With few registers a step is so short that its loop and its addresses count. Strides that are known to be 1,
        // and several steps at a time, spare most of those instructions.
        if const { S::REGISTER_COUNT < 32 && S::F32_LANES > 1 && ROWS * VECTORS >= 10 }
            && self.rows > STREAMING_ROWS
        {
            macro_rules! unrolled {
                ($strides:expr) => {{
                    let runs;
                    (runs, lines) = lines.as_chunks::<UNROLLED>();
                    for run in runs {
                        prefetch(
                            upcoming
                                .wrapping_add(column / (PANEL / UNROLLED) * self.upcoming_stride),
                        );
                        upcoming = upcoming.wrapping_add(UNROLLED * self.upcoming_stride);
                        for line in run {
                            // SAFETY: passed on from the caller.
                            unsafe {
                                Self::step(simd, &mut sums, &mut lhs, $strides, line, column)
                            };
                        }
                    }
                }};
            }
            match self.lhs_strides {
                [rows, 1] => unrolled!([rows, 1]),
                [1, depths] => unrolled!([1, depths]),
                _ => {}
            }
        }
        for line in lines {
            // Few rows wait on memory, and fetch just ahead. Many fetch the next panel, a little in each strip.
            if self.rows <= STREAMING_ROWS {
                prefetch_ahead_of(line);
            } else {
                prefetch(upcoming);
                upcoming = upcoming.wrapping_add(self.upcoming_stride);
            }
            // SAFETY: passed on from the caller.
            unsafe { Self::step(simd, &mut sums, &mut lhs, self.lhs_strides, line, column) };
        }

        let width = VECTORS * S::F32_LANES;
        if self.out_strides[1] != 1 || column + width > self.columns {
            // Only a copy may have an address. Otherwise the loop above stores every sum at every step.
            let spilled = black_box(sums);
            // SAFETY: passed on from the caller.
            unsafe { self.store_edge(simd, spilled.as_flattened(), VECTORS, row, column) };
            return width;
        }
        for r in 0..ROWS {
            for vector in 0..VECTORS {
                // SAFETY: the vector lies inside a contiguous row.
                unsafe {
                    let out = self.out.offset((row + r) as isize * self.out_strides[0]).add(column);
                    let (out, sum) = (out.cast::<S::f32s>().add(vector), sums[r][vector]);
                    out.write_unaligned(if self.add {
                        simd.add_f32s(out.read_unaligned(), sum)
                    } else {
                        sum
                    });
                }
            }
        }
        width
    }

    /// Adds one line's products to a tile, and moves `lhs` past them.
    ///
    /// # Safety
    /// As for [`tile`](Self::tile).
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "indexed loops unroll and keep the sums in registers"
    )]
    unsafe fn step<S: Simd, const ROWS: usize, const VECTORS: usize>(
        simd: S,
        sums: &mut [[S::f32s; VECTORS]; ROWS],
        lhs: &mut *const A::Word,
        [row_stride, depth_stride]: [isize; 2],
        line: &Line,
        column: usize,
    ) {
        for word in 0..A::WORDS_A_STEP {
            let mut operands = [simd.splat_u32s(0); VECTORS];
            for vector in 0..VECTORS {
                // SAFETY: a line is a whole number of vectors, and this one starts inside it.
                let words = unsafe {
                    line.0.as_ptr().add(column).cast::<S::u32s>().add(vector).read_unaligned()
                };
                operands[vector] = A::operand(simd, words, word);
            }
            for r in 0..ROWS {
                // SAFETY: the row exists, and `new` checked that it has a word for each pass.
                let value = simd
                    .splat_u32s(bytemuck::cast(unsafe { *lhs.offset(r as isize * row_stride) }));
                for vector in 0..VECTORS {
                    sums[r][vector] =
                        A::multiply_add(simd, value, operands[vector], sums[r][vector]);
                }
            }
            *lhs = lhs.wrapping_offset(depth_stride);
        }
    }

    /// Stores a tile that runs past the output's last column, or whose rows are not contiguous.
    ///
    /// # Safety
    /// As for [`tile`](Self::tile).
    #[inline(always)]
    unsafe fn store_edge<S: Simd>(
        &self,
        simd: S,
        tile: &[S::f32s],
        vectors: usize,
        row: usize,
        column: usize,
    ) {
        if self.out_strides[1] != 1 {
            // SAFETY: passed on from the caller.
            return unsafe {
                self.store_one_by_one(
                    bytemuck::cast_slice(tile),
                    vectors * S::F32_LANES,
                    row,
                    column,
                )
            };
        }
        for (row, sums) in (row..).zip(tile.chunks_exact(vectors)) {
            // SAFETY: this is the rest of one of the output's rows, which is borrowed exclusively.
            let rest = unsafe {
                let start = self.out.offset(row as isize * self.out_strides[0]).add(column);
                std::slice::from_raw_parts_mut(start, self.columns - column)
            };
            for (out, &sum) in rest.chunks_mut(S::F32_LANES).zip(sums) {
                let sum =
                    if self.add { simd.add_f32s(simd.partial_load_f32s(out), sum) } else { sum };
                simd.partial_store_f32s(out, sum);
            }
        }
    }

    /// Stores the part of a tile that lies inside the output.
    ///
    /// # Safety
    /// The tile's rows must exist.
    #[inline(never)]
    unsafe fn store_one_by_one(&self, tile: &[f32], width: usize, row: usize, column: usize) {
        for (row, sums) in (row..).zip(tile.chunks_exact(width)) {
            for (column, &sum) in (column..self.columns).zip(sums) {
                let offset =
                    row as isize * self.out_strides[0] + column as isize * self.out_strides[1];
                // SAFETY: the row and the column are the output's, which is borrowed exclusively.
                let out = unsafe { &mut *self.out.offset(offset) };
                *out = if self.add { *out + sum } else { sum };
            }
        }
    }
}

impl<A: Arithmetic> WithSimd for Product<'_, A> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        // Widening takes three more registers.
        let most = if A::WORDS_A_STEP > 1 && S::REGISTER_COUNT < 32 { 5 } else { TILE_ROWS };
        for row in (0..self.rows).step_by(most) {
            // SAFETY: each strip has no more rows than are left.
            unsafe {
                match most.min(self.rows - row) {
                    1 => self.strip::<S, 1>(simd, row),
                    2 => self.strip::<S, 2>(simd, row),
                    3 => self.strip::<S, 3>(simd, row),
                    4 => self.strip::<S, 4>(simd, row),
                    5 => self.strip::<S, 5>(simd, row),
                    _ => self.strip::<S, TILE_ROWS>(simd, row),
                }
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod avx512_bf16 {
    use std::arch::x86_64::*;
    use std::mem::{transmute, transmute_copy};

    use pulp::x86::V4;

    use super::*;

    /// Pairs of bf16 by pairs of bf16, at twice the rate of f32.
    struct Paired;

    impl Arithmetic for Paired {
        type Word = u32;

        #[inline(always)]
        fn multiply_add<S: Simd>(_: S, lhs: S::u32s, rhs: S::u32s, sum: S::f32s) -> S::f32s {
            // SAFETY: only `run` uses this arithmetic, with 512-bit vectors and the instruction enabled.
            unsafe {
                transmute_copy(&_mm512_dpbf16_ps(
                    transmute_copy(&sum),
                    transmute_copy(&lhs),
                    transmute_copy(&rhs),
                ))
            }
        }
    }

    pub(super) fn multiply(
        isa: Isa,
        lhs: ArrayView2<u32>,
        rhs: Rhs,
        out: ArrayViewMut2<f32>,
        add: bool,
    ) {
        let (pulp::Arch::V4(simd), true) = (isa.arch, isa.multiplies_bf16()) else {
            unreachable!("rows are narrowed only for bf16 products")
        };
        // SAFETY: the instructions were detected.
        unsafe { run(simd, Product::new(lhs, rhs, out, add)) }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
    fn run(simd: V4, product: Product<Paired>) {
        product.with_simd(simd);
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
    pub(super) fn narrow(values: &[f32], pairs: &mut [u32]) {
        let convert = |values: &[f32; 32]| {
            let [low, high]: [__m512; 2] = bytemuck::cast(*values);
            // SAFETY: both types are 64 plain bytes.
            unsafe { transmute::<__m512bh, [u32; 16]>(_mm512_cvtne2ps_pbh(high, low)) }
        };
        let (blocks, rest) = values.as_chunks();
        let (whole, last) = pairs.split_at_mut(blocks.len() * 16);
        for (pairs, values) in whole.as_chunks_mut().0.iter_mut().zip(blocks) {
            *pairs = convert(values);
        }
        if !rest.is_empty() {
            let mut padded = [0.0; 32];
            padded[..rest.len()].copy_from_slice(rest);
            last.copy_from_slice(&convert(&padded)[..last.len()]);
        }
    }
}
