//! Attention in one launch, with a running softmax over blocks of keys.

// `#[cube]` generates public items, and modules named after the kernels.
#![allow(unreachable_pub)]

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::matrices::{
    Matrices, UNITS, across_cube, coordinates, element_count, locate, read, write,
};
use crate::Heads;

const NO_SCORE: f32 = -1e30;

/// A key-value cache of [`Gpu`](super::Gpu).
#[derive(Debug)]
pub struct Cache<R: CubeRuntime> {
    pub(super) heads: Heads,
    /// A row for each token: its keys, then its values.
    pub(super) rows: Matrices<R>,
    pub(super) length: usize,
}

impl<R: CubeRuntime> Cache<R> {
    pub(super) fn append(&mut self, new: &Matrices<R>) {
        let out = self.rows.rows(self.length..self.length + new.shape()[2]);
        self.length += new.shape()[2];
        if new.shape()[2] > 0 {
            let (count, dim) = out.unit_per_element();
            copy::launch::<R>(
                out.client(),
                count,
                dim,
                new.arg(),
                out.arg(),
                [new.dtype().into(), out.dtype().into()],
            );
        }
    }

    pub(super) fn attend(&mut self, qkv: &Matrices<R>) -> Matrices<R> {
        self.append(&keys_and_values(qkv, self.heads));
        launch(qkv, &self.rows.rows(0..self.length), self.heads, None, None)
    }
}

/// Attention within each of several sequences whose rows follow one another.
pub(super) fn within<R: CubeRuntime>(
    qkv: &Matrices<R>,
    heads: Heads,
    lengths: &[usize],
    causal: bool,
    bias: Option<Matrices<R>>,
) -> Matrices<R> {
    let (mut spans, mut start) = (Vec::new(), 0);
    for &length in lengths {
        let end = start + length as u32;
        spans.extend((start..end).flat_map(|token| [start, if causal { token + 1 } else { end }]));
        start = end;
    }
    assert_eq!(start as usize, qkv.shape()[2], "the sequences must cover the rows");
    launch(qkv, &keys_and_values(qkv, heads), heads, Some(qkv.upload([spans.len()], &spans)), bias)
}

fn keys_and_values<R: CubeRuntime>(qkv: &Matrices<R>, heads: Heads) -> Matrices<R> {
    qkv.columns(heads.query * heads.width..heads.qkv_width())
}

fn launch<R: CubeRuntime>(
    qkv: &Matrices<R>,
    memory: &Matrices<R>,
    heads: Heads,
    spans: Option<Matrices<R>>,
    bias: Option<Matrices<R>>,
) -> Matrices<R> {
    assert!(heads.width <= UNITS, "a head may be at most {UNITS} wide on a GPU");
    let tokens = qkv.shape()[2];
    let out = qkv.allocate([tokens, heads.query * heads.width], DType::F32);
    let ((count, dim), [spans, bias]) = (
        out.cubes(tokens * heads.query),
        [spans, bias].map(|given| given.as_ref().map(Matrices::arg)),
    );
    attend::launch::<R>(
        out.client(),
        count,
        dim,
        qkv.arg(),
        memory.arg(),
        spans.into(),
        bias.into(),
        out.arg(),
        heads.group(),
        heads.width,
        memory.dtype().into(),
    );
    out
}

#[cube(launch)]
fn copy<I: Float, O: Float>(
    from: &Tensor<I>,
    to: &mut Tensor<O>,
    #[define(I, O)] _types: [StorageType; 2],
) {
    if ABSOLUTE_POS < element_count::<O>(to) {
        let (_, row, column) = coordinates::<O>(to, ABSOLUTE_POS);
        write::<O>(to, 0, row, column, read::<I>(from, 0, row, column));
    }
}

/// A cube for each token and query head. `spans` has each token's first key and the end of its keys;
/// without it, the tokens are the last in `memory`, and each sees itself and all before it.
#[cube(launch)]
fn attend<E: Float>(
    queries: &Tensor<f32>,
    memory: &Tensor<E>,
    spans: &ComptimeOption<Tensor<u32>>,
    bias: &ComptimeOption<Tensor<f32>>,
    out: &mut Tensor<f32>,
    group: usize,
    #[comptime] width: usize,
    #[define(E)] _type: StorageType,
) {
    let (tokens, unit) = (out.shape(2), UNIT_POS as usize);
    let (token, head) = (CUBE_POS % tokens, CUBE_POS / tokens);
    if head * width >= out.shape(3) {
        terminate!();
    }
    let mut first = 0usize;
    let mut end = memory.shape(2) - tokens + token + 1;
    #[comptime]
    if let ComptimeOption::Some(spans) = spans {
        first = spans[2 * token] as usize;
        end = spans[2 * token + 1] as usize;
    }
    let key_column = head / group * width;
    let value_column = key_column + memory.shape(3) / 2;

    let mut query = SharedMemory::<f32>::new(width);
    let mut shared = SharedMemory::<f32>::new(UNITS);
    if unit < width {
        query[unit] = read::<f32>(queries, 0, token, head * width + unit)
            * comptime![(width as f32).sqrt().recip()];
    }
    sync_cube();

    // Each unit scores one key of a block. Then teams of `width` units each mix a share of the block's values.
    let teams = comptime![UNITS / width];
    let (team, dimension) = (unit / width, unit % width);
    let mut greatest = f32::new(NO_SCORE);
    let mut total = 0.0f32;
    let mut mixed = 0.0f32;
    for block in range_stepped(first, end, UNITS) {
        let key = block + unit;
        let mut score = f32::new(NO_SCORE);
        if key < end {
            let at = locate::<E>(memory, 0, key, key_column);
            score = 0.0;
            for index in 0..width {
                score += query[index] * f32::cast_from(memory[at + index * memory.stride(3)]);
            }
            #[comptime]
            if let ComptimeOption::Some(bias) = bias {
                score += read::<f32>(bias, head, token - first, key - first);
            }
        }
        let shift = max(greatest, across_cube(score, true));
        let (weight, fading) = ((score - shift).exp(), (greatest - shift).exp());
        greatest = shift;
        total = total * fading + weight;
        mixed *= fading;
        shared[unit] = weight;
        sync_cube();
        if team < teams {
            for index in range_stepped(team, min(end - block, UNITS), teams) {
                mixed +=
                    shared[index] * read::<E>(memory, 0, block + index, value_column + dimension);
            }
        }
        sync_cube();
    }

    shared[unit] = mixed;
    let total = across_cube(total, false);
    if unit < width {
        for other in 1..teams {
            mixed += shared[other * width + unit];
        }
        write::<f32>(out, 0, token, head * width + unit, mixed / total);
    }
}
