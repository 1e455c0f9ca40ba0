//! The inner loop of products over [`Quantised`] weights.
//!
//! Within a group, codes multiply exactly in integers. Each group's sums are then scaled and added up in f32.
#![allow(unsafe_code)]

use std::hint::black_box;

use ndarray::{ArrayViewMut2, Axis};
use pulp::Simd;

use super::buffer::Line;
use super::isa::Isa;
use super::microkernel::{STREAMING_ROWS, prefetch, prefetch_ahead_of, store_rows};
use super::packed::PANEL;
use super::quantised::{Bits, GROUP, GROUP_WORDS, InputGroup, Quantised};

/// With fewer rows, widening the codes ahead costs more than it saves.
#[cfg(target_arch = "x86_64")]
const LEAST_WIDENED_ROWS: usize = 5;

impl Quantised {
    /// Multiplies the rows of `inputs` by as many columns as `out` has, from `first_panel` on.
    pub(super) fn multiply_from(
        &self,
        isa: Isa,
        inputs: &[InputGroup],
        first_panel: usize,
        mut out: ArrayViewMut2<f32>,
        add: bool,
    ) {
        let groups = self.depth.div_ceil(GROUP);
        assert_eq!(inputs.len(), out.nrows() * groups, "the shapes do not multiply");
        // Widening codes of 4 bits for AMX costs as much as it gains.
        #[cfg(target_arch = "x86_64")]
        if self.bits == Bits::Eight
            && let Some(tiles) = super::amx::Tiles::for_rows(isa, out.nrows())
        {
            return tiles.multiply_bytes(inputs, self, first_panel, out, add);
        }
        #[cfg(target_arch = "x86_64")]
        if isa.avx2_alone().is_some()
            && self.bits == Bits::Eight
            && out.nrows() >= LEAST_WIDENED_ROWS
        {
            // SAFETY: the instructions were detected.
            return unsafe { super::halves::multiply(inputs, self, first_panel, out, add) };
        }
        #[cfg(target_arch = "aarch64")]
        if isa.has_i8mm() && self.bits == Bits::Eight && out.nrows() >= super::i8mm::TILE {
            // SAFETY: the instructions were detected.
            return unsafe { super::i8mm::multiply(inputs, self, first_panel, out, add) };
        }
        for (index, out) in (first_panel..).zip(out.axis_chunks_iter_mut(Axis(1), PANEL)) {
            let product =
                Product { inputs, groups, panel: self.panel(index), bits: self.bits, add };
            match isa.arch {
                // SAFETY: the instructions were detected.
                #[cfg(target_arch = "x86_64")]
                pulp::Arch::V4(simd) if isa.has_dot_products() => unsafe {
                    x86::vnni(simd, product, out)
                },
                // SAFETY: AVX-512 implies AVX2.
                #[cfg(target_arch = "x86_64")]
                pulp::Arch::V4(simd) => unsafe { x86::avx2(*simd, product, out) },
                // SAFETY: the instructions were detected.
                #[cfg(target_arch = "x86_64")]
                pulp::Arch::V3(simd) if isa.has_dot_products() => unsafe {
                    x86::avx_vnni(simd, product, out)
                },
                // SAFETY: `simd` is proof of AVX2.
                #[cfg(target_arch = "x86_64")]
                pulp::Arch::V3(simd) => unsafe { x86::avx2(simd, product, out) },
                // SAFETY: the instructions were detected.
                #[cfg(target_arch = "aarch64")]
                pulp::Arch::Neon(simd) if isa.has_dot_products() => unsafe {
                    arm::dot_products(simd, product, out)
                },
                _ => product.run::<_, Portable>(pulp::Scalar, out),
            }
        }
    }
}

/// An instruction set's way to multiply the four bytes in each lane.
trait Dot<S: Simd> {
    /// The rows of a tile, which is a panel wide or has two vectors.
    const ROWS: usize;
    /// Whether codes of 8 bits must come signed, with 128 taken off.
    const SIGNED: bool = false;
    /// Whether codes of 8 bits and their inputs must come as 16-bit numbers, two to a lane.
    const WIDE: bool = false;

    /// Adds each lane's dot product. The inputs are signed.
    fn add(sum: S::i32s, weights: S::u32s, inputs: S::u32s, wide: bool) -> S::i32s;

    fn to_floats(sum: S::i32s) -> S::f32s;
}

struct Portable;

impl Dot<pulp::Scalar> for Portable {
    const ROWS: usize = 2;

    #[inline(always)]
    fn add(sum: i32, weights: u32, inputs: u32, _: bool) -> i32 {
        let pairs = weights.to_le_bytes().into_iter().zip(inputs.to_le_bytes());
        pairs.fold(sum, |sum, (weight, input)| {
            sum + i32::from(weight) * i32::from(input.cast_signed())
        })
    }

    #[inline(always)]
    fn to_floats(sum: i32) -> f32 {
        sum as f32
    }
}

/// One panel's product.
#[derive(Clone, Copy)]
struct Product<'a> {
    inputs: &'a [InputGroup],
    /// How many of them a row has.
    groups: usize,
    panel: &'a [Line],
    bits: Bits,
    add: bool,
}

impl Product<'_> {
    #[inline(always)]
    fn run<S: Simd, D: Dot<S>>(self, simd: S, mut out: ArrayViewMut2<f32>) {
        for (strip, out) in out.axis_chunks_iter_mut(Axis(0), D::ROWS).enumerate() {
            let row = strip * D::ROWS;
            match out.nrows() {
                1 => self.strip::<S, D, 1>(simd, row, out),
                2 => self.strip::<S, D, 2>(simd, row, out),
                3 if D::ROWS >= 3 => self.strip::<S, D, 3>(simd, row, out),
                4 if D::ROWS >= 4 => self.strip::<S, D, 4>(simd, row, out),
                5 if D::ROWS >= 5 => self.strip::<S, D, 5>(simd, row, out),
                6 if D::ROWS >= 6 => self.strip::<S, D, 6>(simd, row, out),
                _ => unreachable!("a strip has at most six rows"),
            }
        }
    }

    #[inline(always)]
    fn strip<S: Simd, D: Dot<S>, const ROWS: usize>(
        self,
        simd: S,
        row: usize,
        out: ArrayViewMut2<f32>,
    ) {
        let mut totals = [Line([0; PANEL]); ROWS];
        // Hidden from the compiler, the totals stay in memory and leave the registers to the integer sums.
        let totals = black_box(&mut totals);
        let vectors = match (S::F32_LANES, ROWS) {
            (16, _) => 4,
            (_, 1) => 8,
            _ if S::REGISTER_COUNT >= 32 => 4,
            _ => 2,
        };
        for column in (0..out.ncols()).step_by(vectors * S::F32_LANES) {
            match (vectors, self.bits) {
                (2, Bits::Eight) => self.tile::<S, D, ROWS, 2, 1>(simd, row, column, totals),
                (2, Bits::Four) => self.tile::<S, D, ROWS, 2, 2>(simd, row, column, totals),
                (4, Bits::Eight) => self.tile::<S, D, ROWS, 4, 1>(simd, row, column, totals),
                (4, Bits::Four) => self.tile::<S, D, ROWS, 4, 2>(simd, row, column, totals),
                (_, Bits::Eight) => self.tile::<S, D, ROWS, 8, 1>(simd, row, column, totals),
                (_, Bits::Four) => self.tile::<S, D, ROWS, 8, 2>(simd, row, column, totals),
            }
        }
        store_rows(totals, out, self.add);
    }

    /// Adds a tile to `totals`. A line of codes holds `PARTS` steps of four depths.
    #[inline(always)]
    #[expect(
        clippy::needless_range_loop,
        reason = "indexed loops unroll and keep the sums in registers"
    )]
    fn tile<S: Simd, D: Dot<S>, const ROWS: usize, const VECTORS: usize, const PARTS: usize>(
        self,
        simd: S,
        row: usize,
        column: usize,
        totals: &mut [Line; ROWS],
    ) {
        let lines_a_group = if PARTS == 1 { Bits::Eight } else { Bits::Four }.lines_a_group();
        let (signed, wide) = (D::SIGNED && PARTS == 1, D::WIDE && PARTS == 1);
        let (parts, first) = (if wide { 2 } else { PARTS }, column / S::F32_LANES);
        assert!((first + VECTORS) * S::F32_LANES <= PANEL);
        let vector = |line: &Line, index: usize| S::as_simd_u32s(&line.0).0[first + index];
        let inputs = &self.inputs[row * self.groups..][..ROWS * self.groups];
        let streams = self.inputs.len() <= STREAMING_ROWS * self.groups;
        // With many rows, the first strips each fetch a quarter of the next panel.
        let mut upcoming = self.panel.as_ptr_range().end.cast::<u8>();
        upcoming = upcoming.wrapping_add(row / D::ROWS % 4 * size_of_val(self.panel) / 4);

        let mut widened = [[[0; GROUP_WORDS]; 2]; ROWS];

        for (group, lines) in self.panel.chunks_exact(lines_a_group).take(self.groups).enumerate() {
            // SAFETY: `inputs` has `groups` for each of the rows, and `group` is below that.
            let input = |r: usize| unsafe { inputs.get_unchecked(r * self.groups + group) };
            let mut sums = [[simd.splat_i32s(0); VECTORS]; ROWS];
            if streams {
                prefetch_ahead_of(&lines[0]);
            }
            if wide {
                for r in 0..ROWS {
                    widened[r] = even_and_odd_bytes(&input(r).words);
                }
            }
            for step in 0..lines_a_group - 1 {
                let line = &lines[1 + step];
                if streams {
                    prefetch_ahead_of(line);
                } else {
                    prefetch(upcoming);
                    upcoming = upcoming.wrapping_add(size_of::<Line>() / 4);
                }
                for part in 0..parts {
                    let mut weights = [simd.splat_u32s(0); VECTORS];
                    for v in 0..VECTORS {
                        weights[v] = codes::<S, D, PARTS>(simd, vector(line, v), part);
                    }
                    for r in 0..ROWS {
                        let word = simd.splat_u32s(match wide {
                            true => widened[r][part][step],
                            false => input(r).words[step * PARTS + part],
                        });
                        for v in 0..VECTORS {
                            sums[r][v] = D::add(sums[r][v], weights[v], word, wide);
                        }
                    }
                }
            }

            for v in 0..VECTORS {
                let pairs = vector(&lines[0], v);
                let scale =
                    simd.transmute_f32s_u32s(simd.and_u32s(pairs, simd.splat_u32s(0xFFFF_0000)));
                let mut offset = simd
                    .transmute_f32s_u32s(simd.wrapping_dyn_shl_u32s(pairs, simd.splat_u32s(16)));
                if signed {
                    offset = simd.mul_add_e_f32s(scale, simd.splat_f32s(128.0), offset);
                }
                for r in 0..ROWS {
                    let total =
                        &mut S::as_mut_simd_f32s(bytemuck::cast_slice_mut(&mut totals[r].0)).0
                            [first + v];
                    let shifted =
                        simd.mul_add_e_f32s(offset, simd.splat_f32s(input(r).sum), *total);
                    let scaled = simd.mul_f32s(D::to_floats(sums[r][v]), scale);
                    *total = simd.mul_add_e_f32s(scaled, simd.splat_f32s(input(r).scale), shifted);
                }
            }
        }
    }
}

/// One part of a line's codes, as `D` multiplies them.
#[inline(always)]
fn codes<S: Simd, D: Dot<S>, const PARTS: usize>(simd: S, words: S::u32s, part: usize) -> S::u32s {
    let (shift, mask) = match PARTS {
        1 if D::SIGNED => return simd.xor_u32s(words, simd.splat_u32s(0x8080_8080)),
        1 if D::WIDE => (8, 0x00FF_00FF),
        1 => return words,
        _ => (4, 0x0F0F_0F0F),
    };
    let shifted = simd.wrapping_dyn_shr_u32s(words, simd.splat_u32s(shift * part as u32));
    simd.and_u32s(shifted, simd.splat_u32s(mask))
}

/// Each as a signed 16-bit number.
#[inline(always)]
fn even_and_odd_bytes(words: &[u32; GROUP_WORDS]) -> [[u32; GROUP_WORDS]; 2] {
    let pairs: [i16; GROUP / 2] = bytemuck::cast(*words);
    let (mut even, mut odd) = (pairs, pairs);
    for (even, odd) in even.iter_mut().zip(&mut odd) {
        (*even, *odd) = (*even << 8 >> 8, *odd >> 8);
    }
    bytemuck::cast([even, odd])
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;
    use pulp::x86::{V3, V4};
    use pulp::{f32x8, f32x16, i32x8, i32x16, u32x8, u32x16};

    use super::*;

    struct Vnni;

    impl Dot<V4> for Vnni {
        const ROWS: usize = 6;

        #[inline(always)]
        fn add(sum: i32x16, weights: u32x16, inputs: u32x16, _: bool) -> i32x16 {
            // SAFETY: only `vnni` uses this, with the instruction enabled.
            cast(unsafe { _mm512_dpbusd_epi32(cast(sum), cast(weights), cast(inputs)) })
        }

        #[inline(always)]
        fn to_floats(sum: i32x16) -> f32x16 {
            // SAFETY: as above.
            cast(unsafe { _mm512_cvtepi32_ps(cast(sum)) })
        }
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
    pub(super) fn vnni(simd: V4, product: Product, out: ArrayViewMut2<f32>) {
        product.run::<_, Vnni>(simd, out);
    }

    impl Dot<V3> for Vnni {
        const ROWS: usize = 6;

        #[inline(always)]
        fn add(sum: i32x8, weights: u32x8, inputs: u32x8, _: bool) -> i32x8 {
            // SAFETY: only `avx_vnni` uses this, with the instruction enabled.
            cast(unsafe { _mm256_dpbusd_avx_epi32(cast(sum), cast(weights), cast(inputs)) })
        }

        #[inline(always)]
        fn to_floats(sum: i32x8) -> f32x8 {
            Avx2::to_floats(sum)
        }
    }

    #[target_feature(enable = "avx2,fma,avxvnni")]
    pub(super) fn avx_vnni(simd: V3, product: Product, out: ArrayViewMut2<f32>) {
        product.run::<_, Vnni>(simd, out);
    }

    /// AVX2 adds pairs of bytes' products in 16 bits, which codes of 8 bits would overflow.
    struct Avx2;

    impl Dot<V3> for Avx2 {
        const ROWS: usize = 4;
        const WIDE: bool = true;

        #[inline(always)]
        fn add(sum: i32x8, weights: u32x8, inputs: u32x8, wide: bool) -> i32x8 {
            let (weights, inputs) = (cast(weights), cast(inputs));
            // SAFETY: only `avx2` uses this, with the instructions enabled.
            unsafe {
                let products = match wide {
                    true => _mm256_madd_epi16(weights, inputs),
                    false => _mm256_madd_epi16(
                        _mm256_maddubs_epi16(weights, inputs),
                        _mm256_set1_epi16(1),
                    ),
                };
                cast(_mm256_add_epi32(cast(sum), products))
            }
        }

        #[inline(always)]
        fn to_floats(sum: i32x8) -> f32x8 {
            // SAFETY: as above.
            cast(unsafe { _mm256_cvtepi32_ps(cast(sum)) })
        }
    }

    #[target_feature(enable = "avx2,fma")]
    pub(super) fn avx2(simd: V3, product: Product, out: ArrayViewMut2<f32>) {
        product.run::<_, Avx2>(simd, out);
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use bytemuck::cast;
    use pulp::aarch64::Neon;
    use pulp::{f32x4, i32x4, u32x4};

    use super::*;

    struct DotProducts;

    impl Dot<Neon> for DotProducts {
        const ROWS: usize = 6;
        const SIGNED: bool = true;

        #[inline(always)]
        fn add(sum: i32x4, weights: u32x4, inputs: u32x4, _: bool) -> i32x4 {
            // SAFETY: only `dot_products` uses this, with the instruction enabled.
            cast(unsafe { sdot(cast(sum), cast(weights), cast(inputs)) })
        }

        #[inline(always)]
        fn to_floats(sum: i32x4) -> f32x4 {
            // SAFETY: as above.
            cast(unsafe { vcvtq_f32_s32(cast(sum)) })
        }
    }

    /// The instruction's intrinsic is not stable.
    #[inline]
    #[target_feature(enable = "neon,dotprod")]
    fn sdot(mut sum: int32x4_t, weights: int8x16_t, inputs: int8x16_t) -> int32x4_t {
        // SAFETY: it touches only its registers.
        unsafe {
            std::arch::asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sum, in(vreg) weights, in(vreg) inputs,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }

    #[target_feature(enable = "neon,dotprod")]
    pub(super) fn dot_products(simd: Neon, product: Product, out: ArrayViewMut2<f32>) {
        product.run::<_, DotProducts>(simd, out);
    }
}
