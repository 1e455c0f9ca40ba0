//! Products of 16-bit integers, which AVX2 multiplies at twice the rate of f32.
//!
//! Its product of bytes saturates on codes of 8 bits, and it has none of bf16. So linear layers widen their codes,
//! and attention rounds to 12 bits or more. A word holds two depths.
#![allow(unsafe_code)]

mod attention;
mod linear;

use std::arch::x86_64::*;

use bytemuck::cast;

pub(super) use attention::attend;
pub(super) use linear::multiply;

/// A tile's twelve vectors of sums leave two registers for the columns, one for a row's word and one for a product.
const TILE_ROWS: usize = 6;
const TILE_COLUMNS: usize = 16;

/// One word of each of a tile's columns.
type Step = [__m256i; 2];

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
            let word = _mm256_set1_epi32(cast(unsafe { *rows[r].get_unchecked(depth) }));
            for half in 0..2 {
                let mut sum = _mm256_add_epi32(sums[r][half], _mm256_madd_epi16(step[half], word));
                // Left alone, the compiler reorders the additions and then runs out of registers.
                // SAFETY: it has no instruction.
                unsafe {
                    std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
                }
                sums[r][half] = sum;
            }
        }
    }
    let mut floats = [[_mm256_setzero_ps(); 2]; ROWS];
    for r in 0..ROWS {
        floats[r] = [_mm256_cvtepi32_ps(sums[r][0]), _mm256_cvtepi32_ps(sums[r][1])];
    }
    floats
}
