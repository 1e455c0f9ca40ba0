//! Wide codes: inputs and weights in up to 14 bits, with one scale for each row and each column.
//!
//! The scales hold a row's length times a column's under 2³¹. By the Cauchy–Schwarz inequality no dot product then
//! overflows, so sums stay integers over the whole depth. That is faster than scaling each group, and rounds the inputs
//! more finely than 8 bits do.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_ref};
use pulp::Simd;
use pulp::x86::V3;

use super::{CHUNK_STEPS, Step, TILE_COLUMNS};
use crate::cpu::buffer::Line;
use crate::cpu::packed::PANEL;
use crate::cpu::quantised::{Bits, GROUP};

pub(super) const CHUNK_DEPTH: usize = 2 * CHUNK_STEPS;
pub(super) const GROUP_LINES: usize = Bits::Eight.lines_a_group();
/// Two levels of Strassen's add four codes in 16 bits, and rounding may add two to each.
const GREATEST_CODE: f32 = 8180.0;
const LONGEST_ROW: f32 = 21_400.0;
/// Larger, since columns are held to it by a loose bound.
const LONGEST_COLUMN: f32 = 100_000.0;

#[inline(always)]
pub(super) fn of_tile(line: &Line, tile: usize) -> &Step {
    &cast_ref::<_, [Step; PANEL / TILE_COLUMNS]>(line)[tile]
}

#[inline(always)]
pub(super) fn padded<const N: usize>(values: &[f32]) -> [f32; N] {
    values.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0.0; N];
        padded[..values.len()].copy_from_slice(values);
        padded
    })
}

#[inline(always)]
pub(super) fn inverse(scale: f32) -> f32 {
    scale.max(f32::MIN_POSITIVE).recip()
}

/// The finest scale at which values of this count, greatest magnitude and length fit under `longest`, after rounding.
#[inline(always)]
fn scale_for(count: usize, greatest: f32, length: f32, longest: f32) -> f32 {
    let longest = longest - 2.0 * (count as f32).sqrt();
    // Unlike `max`, this keeps a NaN of the length.
    if greatest / GREATEST_CODE > length / longest {
        greatest / GREATEST_CODE
    } else {
        length / longest
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) fn row_scale(simd: V3, values: &[f32]) -> f32 {
    let (whole, rest) = values.as_chunks::<32>();
    let [mut squares, mut greatest] = [[_mm256_setzero_ps(); 4]; 2];
    let mut visit = |values: [f32; 32]| {
        for (index, vector) in cast::<_, [__m256; 4]>(values).into_iter().enumerate() {
            squares[index] = _mm256_fmadd_ps(vector, vector, squares[index]);
            greatest[index] =
                _mm256_max_ps(greatest[index], _mm256_andnot_ps(_mm256_set1_ps(-0.0), vector));
        }
    };
    whole.iter().for_each(|&values| visit(values));
    if !rest.is_empty() {
        visit(padded(rest));
    }
    let squares =
        _mm256_add_ps(_mm256_add_ps(squares[0], squares[1]), _mm256_add_ps(squares[2], squares[3]));
    let greatest = _mm256_max_ps(
        _mm256_max_ps(greatest[0], greatest[1]),
        _mm256_max_ps(greatest[2], greatest[3]),
    );
    scale_for(
        values.len(),
        simd.reduce_max_f32s(cast(greatest)),
        simd.reduce_sum_f32s(cast(squares)).sqrt(),
        LONGEST_ROW,
    )
}

/// Codes in the order of [`widen_codes`]: of each four depths, the even ones and then the odd ones.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) fn round(values: &[f32; CHUNK_DEPTH], factor: __m256) -> __m256i {
    let [first, second]: [__m256; 2] = cast(*values);
    let code = |values| _mm256_cvtps_epi32(_mm256_mul_ps(values, factor));
    let codes =
        _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(code(first), code(second)));
    let order: [u8; 16] = [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15];
    _mm256_shuffle_epi8(codes, cast([order; 2]))
}

/// A group's scale and offset, from their halves of a word.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn grid(words: __m256i) -> [__m256; 2] {
    cast([_mm256_and_si256(words, _mm256_set1_epi32(!0xFFFF)), _mm256_slli_epi32::<16>(words)])
}

/// The wide code that 128 steps of a group's codes add, and the one of its code 128, in both halves of a word.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) fn wide_grid(words: __m256i, factors: __m256) -> [__m256i; 2] {
    let [scale, offset] = grid(words);
    let span = _mm256_mul_ps(scale, _mm256_set1_ps(128.0));
    let both = |values| {
        let codes = _mm256_cvtps_epi32(_mm256_mul_ps(values, factors));
        _mm256_blend_epi16::<0b1010_1010>(codes, _mm256_slli_epi32::<16>(codes))
    };
    [both(span), both(_mm256_add_ps(span, offset))]
}

/// The even bytes' wide codes, and the odd ones'.
#[inline]
#[target_feature(enable = "avx2,fma")]
pub(super) fn widen_codes(codes: __m256i, [span, middle]: [__m256i; 2]) -> [__m256i; 2] {
    let centred = _mm256_xor_si256(codes, _mm256_set1_epi8(i8::MIN));
    let widen = |high_bytes| _mm256_add_epi16(_mm256_mulhrs_epi16(high_bytes, span), middle);
    [
        widen(_mm256_slli_epi16::<8>(centred)),
        widen(_mm256_and_si256(centred, _mm256_set1_epi16(!0xFF))),
    ]
}

/// Bounds each column by its groups' extremes. That costs the codes a bit or so, and spares a pass over the weights.
#[target_feature(enable = "avx2,fma")]
pub(super) fn column_scales(panel: &[Line]) -> [f32; PANEL] {
    let [mut squares, mut greatest] = [[0f32; PANEL]; 2];
    for group in panel.as_chunks::<GROUP_LINES>().0 {
        for (column, &word) in group[0].0.iter().enumerate() {
            let [scale, offset] = [word & !0xFFFF, word << 16].map(f32::from_bits);
            let extreme = (offset + scale).abs().max((offset + 255.0 * scale).abs());
            squares[column] += GROUP as f32 * extreme * extreme;
            greatest[column] = greatest[column].max(extreme);
        }
    }
    let count = panel.len() / GROUP_LINES * GROUP;
    std::array::from_fn(|column| {
        scale_for(count, greatest[column], squares[column].sqrt(), LONGEST_COLUMN)
    })
}
