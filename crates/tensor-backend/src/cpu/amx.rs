//! Products of many rows on Intel's AMX, which multiplies tiles of 16 rows by 16 words.
//!
//! Sixteen lines of a panel are four such tiles side by side, so weights need no other layout.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::marker::PhantomData;

use bytemuck::{cast, cast_mut, cast_ref};
use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};

use super::buffer::Line;
use super::isa::Isa;
use super::microkernel::{Lhs, Rhs, multiply_panel, store_rows};
use super::packed::{PANEL, Packed};
use super::quantised::{Bits, GROUP, InputGroup, Quantised};

/// The rows of a tile, and the words in each.
const TILE: usize = 16;
const GROUP_LINES: usize = Bits::Eight.lines_a_group();

/// Sixteen rows of a panel's sums.
type Sums = [Line; TILE];
const NO_SUMS: Sums = [Line([0; PANEL]); TILE];

/// Whether the CPU has tiles for bf16 and for bytes, and the system lets this process use them.
pub(super) fn is_available() -> bool {
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    __cpuid_count(7, 0).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8 && is_permitted()
}

#[cfg(target_os = "linux")]
fn is_permitted() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn is_permitted() -> bool {
    false
}

/// This thread's eight tile registers, each at its full size.
pub(super) struct Tiles {
    isa: Isa,
    not_send: PhantomData<*const ()>,
}

impl Tiles {
    /// `None` if the CPU has no tiles, or `rows` would not fill one.
    pub(super) fn for_rows(isa: Isa, rows: usize) -> Option<Self> {
        const SHAPES: [u8; 64] = {
            let (mut shapes, mut tile) = ([0; 64], 0);
            // The palette, then each tile's bytes a row and its rows.
            shapes[0] = 1;
            while tile < 8 {
                (shapes[16 + 2 * tile], shapes[48 + tile]) = (4 * TILE as u8, TILE as u8);
                tile += 1;
            }
            shapes
        };
        (isa.has_tiles() && rows >= TILE).then(|| {
            // SAFETY: the instruction was detected, and reads these 64 bytes.
            unsafe { asm!("ldtilecfg [{}]", in(reg) &SHAPES, options(nostack, readonly)) };
            Self { isa, not_send: PhantomData }
        })
    }

    /// # Safety
    /// Sixteen rows of 64 bytes, `stride` bytes apart, must be readable.
    #[inline(always)]
    unsafe fn load<const TO: u8>(&self, start: *const u32, stride: usize) {
        // SAFETY: passed on from the caller.
        unsafe {
            asm!("tileloadd tmm{}, [{} + {}]", const TO, in(reg) start, in(reg) stride, options(nostack, readonly));
        }
    }

    /// Loads one of the four tiles in the first sixteen `lines`.
    #[inline(always)]
    fn load_lines<const TO: u8>(&self, lines: &[Line], quarter: usize) {
        assert!(lines.len() >= TILE && quarter < PANEL / TILE);
        // SAFETY: the tile lies in `lines`.
        unsafe {
            self.load::<TO>(lines.as_ptr().cast::<u32>().add(quarter * TILE), size_of::<Line>());
        }
    }

    /// Stores a tile as a quarter of `sums`, and zeroes it.
    #[inline(always)]
    fn take<const FROM: u8>(&self, sums: &mut Sums, quarter: usize) {
        assert!(quarter < PANEL / TILE);
        // SAFETY: the tile lies in `sums`.
        unsafe {
            let start = sums.as_mut_ptr().cast::<u32>().add(quarter * TILE);
            asm!(
                "tilestored [{1} + {2}], tmm{0}", "tilezero tmm{0}",
                const FROM, in(reg) start, in(reg) size_of::<Line>(), options(nostack),
            );
        }
    }

    #[inline(always)]
    fn add_bf16_product<const SUM: u8, const LHS: u8, const RHS: u8>(&self) {
        // SAFETY: it touches only tiles, which are configured.
        unsafe {
            asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const SUM, const LHS, const RHS, options(nostack, nomem));
        }
    }

    /// The left-hand bytes are signed, and the right-hand ones are not.
    #[inline(always)]
    fn add_byte_product<const SUM: u8, const LHS: u8, const RHS: u8>(&self) {
        // SAFETY: as above.
        unsafe {
            asm!("tdpbsud tmm{}, tmm{}, tmm{}", const SUM, const LHS, const RHS, options(nostack, nomem));
        }
    }

    /// As [`Packed::multiply_from`], for pairs of bf16.
    pub(super) fn multiply_bf16(
        &self,
        lhs: ArrayView2<u32>,
        rhs: &Packed,
        first_panel: usize,
        mut out: ArrayViewMut2<f32>,
        add: bool,
    ) {
        let (rows, steps) = lhs.dim();
        assert!(rows == out.nrows() && rows >= TILE && lhs.is_standard_layout());
        let whole = steps - steps % TILE;
        let (mut upper, mut lower) = (NO_SUMS, NO_SUMS);
        for (index, mut out) in (first_panel..).zip(out.axis_chunks_iter_mut(Axis(1), PANEL)) {
            let panel = &rhs.panel(index)[..steps];
            for row in (0..rows).step_by(2 * TILE) {
                let [top, bottom] = [row, row + TILE].map(|row| Strip::new(row, rows));
                for quarter in (0..out.ncols().div_ceil(TILE)).step_by(2) {
                    for step in (0..whole).step_by(TILE) {
                        // SAFETY: each strip's rows exist, and have a tile's words from `step` on.
                        unsafe {
                            let start = |row: usize| lhs.as_ptr().add(row * steps + step);
                            self.load::<4>(start(top.first), 4 * steps);
                            self.load::<5>(start(bottom.first), 4 * steps);
                        }
                        self.load_lines::<6>(&panel[step..], quarter);
                        self.add_bf16_product::<0, 4, 6>();
                        self.add_bf16_product::<2, 5, 6>();
                        self.load_lines::<7>(&panel[step..], quarter + 1);
                        self.add_bf16_product::<1, 4, 7>();
                        self.add_bf16_product::<3, 5, 7>();
                    }
                    self.take::<0>(&mut upper, quarter);
                    self.take::<2>(&mut lower, quarter);
                    self.take::<1>(&mut upper, quarter + 1);
                    self.take::<3>(&mut lower, quarter + 1);
                }
                // SAFETY: tiles are only used beside AVX-512.
                unsafe {
                    top.write(&upper, &mut out, add);
                    bottom.write(&lower, &mut out, add);
                }
            }
            if whole < steps {
                let rest = Rhs { lines: &panel[whole..], format: rhs.format, upcoming: &[] };
                multiply_panel(self.isa, Lhs::Bf16(lhs.slice(s![.., whole..])), rest, out, true);
            }
        }
    }

    /// As [`Quantised::multiply_from`], for codes of 8 bits.
    pub(super) fn multiply_bytes(
        &self,
        inputs: &[InputGroup],
        rhs: &Quantised,
        first_panel: usize,
        mut out: ArrayViewMut2<f32>,
        add: bool,
    ) {
        let (rows, groups) = (out.nrows(), rhs.depth.div_ceil(GROUP));
        for (index, mut out) in (first_panel..).zip(out.axis_chunks_iter_mut(Axis(1), PANEL)) {
            for strip in (0..rows).step_by(TILE).map(|row| Strip::new(row, rows)) {
                let inputs = &inputs[strip.first * groups..][..TILE * groups];
                // SAFETY: tiles are only used beside AVX-512.
                unsafe {
                    strip.write(&self.integer_strip(inputs, rhs.panel(index)), &mut out, add)
                };
            }
        }
    }

    /// The tiles work on one group while the vector units scale the one before.
    #[target_feature(enable = "avx512f")]
    fn integer_strip(&self, inputs: &[InputGroup], panel: &[Line]) -> Sums {
        let groups = panel.len() / GROUP_LINES;
        assert_eq!(inputs.len(), TILE * groups);
        let (mut totals, mut sums) = (NO_SUMS, NO_SUMS);
        for group in 0..=groups {
            if group > 0 {
                self.take::<0>(&mut sums, 0);
                self.take::<1>(&mut sums, 1);
                self.take::<2>(&mut sums, 2);
                self.take::<3>(&mut sums, 3);
            }
            if group < groups {
                let codes = &panel[group * GROUP_LINES + 1..];
                // SAFETY: each of the sixteen rows has this group, which starts with a tile's words.
                unsafe {
                    let start = inputs.as_ptr().add(group).cast();
                    self.load::<4>(start, groups * size_of::<InputGroup>());
                }
                self.load_lines::<5>(codes, 0);
                self.add_byte_product::<0, 4, 5>();
                self.load_lines::<6>(codes, 1);
                self.add_byte_product::<1, 4, 6>();
                self.load_lines::<7>(codes, 2);
                self.add_byte_product::<2, 4, 7>();
                self.load_lines::<5>(codes, 3);
                self.add_byte_product::<3, 4, 5>();
            }
            if let Some(done) = group.checked_sub(1) {
                let inputs = inputs[done..].iter().step_by(groups);
                add_scaled(&mut totals, &sums, &panel[done * GROUP_LINES], inputs);
            }
        }
        totals
    }
}

impl Drop for Tiles {
    /// Tiles in use make each switch of threads save 8 KiB more.
    fn drop(&mut self) {
        // SAFETY: it touches only tiles.
        unsafe { asm!("tilerelease", options(nostack, nomem)) };
    }
}

/// Sixteen rows. At the bottom of a matrix they move up to fit, and so repeat some.
#[derive(Clone, Copy)]
struct Strip {
    first: usize,
    repeated: usize,
}

impl Strip {
    fn new(row: usize, rows: usize) -> Self {
        let first = row.min(rows - TILE);
        Self { first, repeated: (row - first).min(TILE) }
    }

    #[target_feature(enable = "avx512f")]
    fn write(self, sums: &Sums, out: &mut ArrayViewMut2<f32>, add: bool) {
        let out = out.slice_mut(s![self.first + self.repeated..self.first + TILE, ..]);
        store_rows(&sums[self.repeated..], out, add);
    }
}

/// Adds what one group's integer `sums` stand for. `grids` is its line of scales and offsets.
#[inline]
#[target_feature(enable = "avx512f")]
fn add_scaled<'a>(
    totals: &mut Sums,
    sums: &Sums,
    grids: &Line,
    inputs: impl Iterator<Item = &'a InputGroup>,
) {
    let (mut scales, mut offsets) = (*grids, *grids);
    scales.0.iter_mut().for_each(|grid| *grid &= 0xFFFF_0000);
    offsets.0.iter_mut().for_each(|grid| *grid <<= 16);
    let [scales, offsets]: [[__m512; 4]; 2] = cast([scales, offsets]);
    let mut upcoming = std::ptr::from_ref(grids).wrapping_add(2 * GROUP_LINES);
    for ((totals, sums), input) in totals.iter_mut().zip(sums).zip(inputs) {
        // Tiles load slowly from beyond the first-level cache, so the group after next is fetched meanwhile.
        upcoming = upcoming.wrapping_add(1);
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(input).wrapping_add(3).cast());
        let (totals, sums): (&mut [__m512; 4], &[__m512i; 4]) = (cast_mut(totals), cast_ref(sums));
        for (quarter, total) in totals.iter_mut().enumerate() {
            _mm_prefetch::<_MM_HINT_T0>(upcoming.cast::<__m512>().wrapping_add(quarter).cast());
            let shifted = _mm512_fmadd_ps(offsets[quarter], _mm512_set1_ps(input.sum), *total);
            let scaled = _mm512_mul_ps(_mm512_cvtepi32_ps(sums[quarter]), scales[quarter]);
            *total = _mm512_fmadd_ps(scaled, _mm512_set1_ps(input.scale), shifted);
        }
    }
}
