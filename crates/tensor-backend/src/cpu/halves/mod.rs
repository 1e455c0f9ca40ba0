//! Products of 16-bit integers, which AVX2 multiplies at twice the rate of f32.
//!
//! Its product of bytes saturates on codes of 8 bits, and it has none of bf16. So linear layers widen their codes,
//! and attention rounds to 12 bits or more. A word holds two depths.
#![allow(unsafe_code)]

mod attention;
mod codes;
mod linear;
mod strassen;
mod wide;

use std::arch::x86_64::*;

use bytemuck::{cast, cast_ref};

use super::microkernel::prefetch;
pub(super) use attention::attend;
pub(super) use linear::multiply;
pub(super) use wide::{Finish, Strips, Wide};

/// A tile's twelve vectors of sums leave two registers for the columns, one for a row's word and one for a product.
const TILE_ROWS: usize = 6;
const TILE_COLUMNS: usize = 16;

/// One word of each of a tile's columns.
type Step = [__m256i; 2];

/// The steps whose words fill a vector.
const CHUNK_STEPS: usize = 8;
/// That vector, for each of a tile's rows.
type Chunk = [__m256i; TILE_ROWS];
type Sums = [[__m256i; 2]; TILE_ROWS];

/// Adds one word of a row, times a step, to the row's sums.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_step([left, right]: &mut [__m256i; 2], word: u32, step: &Step) {
    // Left alone, the compiler reorders the additions and then runs out of registers.
    // SAFETY: it touches only its registers.
    unsafe {
        std::arch::asm!(
            "vpmaddwd {product}, {word}, {first}",
            "vpmaddwd {word}, {word}, {second}",
            "vpaddd {left}, {left}, {product}",
            "vpaddd {right}, {right}, {word}",
            left = inout(ymm_reg) *left, right = inout(ymm_reg) *right,
            first = in(ymm_reg) step[0], second = in(ymm_reg) step[1],
            word = inout(ymm_reg) _mm256_set1_epi32(cast(word)) => _, product = out(ymm_reg) _,
            options(nomem, nostack, preserves_flags),
        );
    }
}

/// The dot products of some rows with a tile's columns.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn tile<const ROWS: usize>(rows: [&[u32]; ROWS], steps: &[Step]) -> [[__m256; 2]; ROWS] {
    let mut sums = [[_mm256_setzero_si256(); 2]; ROWS];
    for row in rows {
        assert!(row.len() >= steps.len(), "the shapes do not multiply");
    }
    for (depth, step) in steps.iter().enumerate() {
        for r in 0..ROWS {
            // SAFETY: every row has a word for each step.
            add_step(&mut sums[r], unsafe { *rows[r].get_unchecked(depth) }, step);
        }
    }
    let mut floats = [[_mm256_setzero_ps(); 2]; ROWS];
    for r in 0..ROWS {
        floats[r] = [_mm256_cvtepi32_ps(sums[r][0]), _mm256_cvtepi32_ps(sums[r][1])];
    }
    floats
}

/// Like [`tile`], for rows that are laid out in the order in which it reads them. It fetches as much from `upcoming` on.
#[inline]
#[target_feature(enable = "avx2,fma")]
fn chunked_tile(chunks: &[Chunk], steps: &[[Step; CHUNK_STEPS]], upcoming: *const Chunk) -> Sums {
    let mut sums = [[_mm256_setzero_si256(); 2]; TILE_ROWS];
    for (index, (chunk, steps)) in chunks.iter().zip(steps).enumerate() {
        for byte in (0..size_of::<Chunk>()).step_by(64) {
            prefetch(upcoming.wrapping_add(index).cast::<u8>().wrapping_add(byte));
        }
        let rows: &[[u32; CHUNK_STEPS]; TILE_ROWS] = cast_ref(chunk);
        for (depth, step) in steps.iter().enumerate() {
            for r in 0..TILE_ROWS {
                add_step(&mut sums[r], rows[r][depth], step);
            }
        }
    }
    sums
}
