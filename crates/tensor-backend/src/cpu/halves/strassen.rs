//! Strassen's seven products in place of eight, on tiles of 16-bit integers.
//!
//! Sums wrap, so the result is exact whenever the true one fits in 32 bits. A matrix that is halved `levels` times is
//! stored as its four quadrants in turn, each of them likewise, down to single blocks.

use std::arch::x86_64::*;

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::{Chunk, Sums, chunked_tile};

/// A quadrant, with another one added or subtracted. They count by rows: 0 and 1 are the upper ones.
#[derive(Clone, Copy)]
enum Factor {
    Only(usize),
    Sum(usize, usize),
    Difference(usize, usize),
}

use Factor::*;

const LEFT: [Factor; 7] =
    [Sum(0, 3), Sum(2, 3), Only(0), Only(3), Sum(0, 1), Difference(2, 0), Difference(1, 3)];
const RIGHT: [Factor; 7] =
    [Sum(0, 3), Only(0), Difference(1, 3), Difference(2, 0), Only(3), Sum(0, 1), Sum(2, 3)];

/// Where a block is stored, among those of a matrix that is halved at most twice.
pub(super) fn place(row: usize, column: usize) -> usize {
    (row & 2) << 2 | (column & 2) << 1 | (row & 1) << 1 | column & 1
}

impl Factor {
    /// Its values, which are written to `room` unless they are a quadrant's own.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    fn of<'a>(self, matrix: &'a [__m256i], room: &'a mut [__m256i]) -> &'a [__m256i] {
        let quadrant = |index: usize| &matrix[index * matrix.len() / 4..][..matrix.len() / 4];
        let (first, second) = match self {
            Only(only) => return quadrant(only),
            Sum(first, second) | Difference(first, second) => (quadrant(first), quadrant(second)),
        };
        for (out, (&first, &second)) in room.iter_mut().zip(first.iter().zip(second)) {
            *out = match self {
                Difference(..) => _mm256_sub_epi16(first, second),
                _ => _mm256_add_epi16(first, second),
            };
        }
        room
    }
}

/// Writes the left-hand factor of each of the 7^`levels` products. `room` is as long as `matrix`.
#[target_feature(enable = "avx2,fma")]
pub(super) fn expand(levels: u32, matrix: &[__m256i], out: &mut [__m256i], room: &mut [__m256i]) {
    if levels == 0 {
        return out.copy_from_slice(matrix);
    }
    let (own, room) = room.split_at_mut(matrix.len() / 4);
    for (factor, out) in LEFT.into_iter().zip(out.chunks_mut(out.len() / 7)) {
        match factor {
            Sum(..) | Difference(..) if levels == 1 => _ = factor.of(matrix, out),
            _ => expand(levels - 1, factor.of(matrix, own), out, room),
        }
    }
}

/// Strips of rows that were each [expanded](expand), from one of their factors on.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a> {
    pub(super) chunks: &'a [Chunk],
    /// From one strip to the next.
    pub(super) stride: usize,
    /// The chunks in a factor.
    pub(super) depth: usize,
}

/// A level's right-hand factor, and its seven products.
#[derive(Default)]
pub(super) struct Room(Vec<__m256i>, Vec<Sums>);

/// Overwrites `out` with the product's blocks, each of which has a tile for every strip. There is a room for each level.
#[target_feature(enable = "avx2,fma")]
pub(super) fn multiply(left: Factors, right: &[__m256i], out: &mut [Sums], rooms: &mut [Room]) {
    let Some((Room(factor, products), rooms)) = rooms.split_first_mut() else {
        let last = out.len() - 1;
        for (strip, out) in out.iter_mut().enumerate() {
            let chunks = &left.chunks[strip * left.stride..][..left.depth];
            let next = if strip < last { (strip + 1) * left.stride } else { left.depth };
            *out = chunked_tile(chunks, cast_slice(right), left.chunks.as_ptr().wrapping_add(next));
        }
        return;
    };
    let tiles = out.len() / 4;
    factor.resize(right.len() / 4, Zeroable::zeroed());
    products.resize(7 * tiles, Zeroable::zeroed());
    let share = left.depth * 7usize.pow(rooms.len() as u32);
    for (index, product) in products.chunks_mut(tiles).enumerate() {
        let left = Factors { chunks: &left.chunks[index * share..], ..left };
        multiply(left, RIGHT[index].of(right, factor), product, rooms);
    }

    let (products, out): (&[__m256i], &mut [__m256i]) = (cast_slice(products), cast_slice_mut(out));
    let length = out.len() / 4;
    let [m1, m2, m3, m4, m5, m6, m7] =
        std::array::from_fn(|index| &products[index * length..][..length]);
    let (add, sub) = (_mm256_add_epi32, _mm256_sub_epi32);
    for i in 0..length {
        out[i] = add(add(m1[i], m4[i]), sub(m7[i], m5[i]));
        out[length + i] = add(m3[i], m5[i]);
        out[2 * length + i] = add(m2[i], m4[i]);
        out[3 * length + i] = add(sub(m1[i], m2[i]), add(m3[i], m6[i]));
    }
}
