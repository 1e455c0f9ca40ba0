//! Attention a strip of queries at a time, so that the full matrix of scores never exists.

use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayView3, ArrayViewMut2, Axis, s};

use super::isa::Isa;
use super::packed::{Format, PANEL, Packed};
use super::product::Staging;
use super::rowwise::row;
use super::{Cpu, math};
use crate::Heads;

/// The rows of scores that are alive at once.
const STRIP_ROWS: usize = 24;
/// The same with AMX, which takes 32 rows at a time.
const TILED_STRIP_ROWS: usize = 32;

/// A key-value cache of [`Cpu`], allocated once and packed as the products read it.
#[derive(Debug)]
pub struct Cache {
    heads: Heads,
    memories: Vec<Memory>,
}

impl Cache {
    pub(super) fn new(heads: Heads, capacity: usize, format: Format) -> Self {
        Self {
            heads,
            memories: (0..heads.key_value)
                .map(|_| Memory::new(heads.width, capacity, format))
                .collect(),
        }
    }

    pub(super) fn copy(&self, length: usize, capacity: usize) -> Self {
        let copy = |old: &Memory| {
            let (width, length) = (self.heads.width, length.min(old.length));
            let mut new = Memory { length, ..Memory::new(width, capacity, old.keys.format) };
            new.keys.copy_from(&old.keys, width, length);
            new.values.copy_from(&old.values, length, width);
            new
        };
        Self { heads: self.heads, memories: self.memories.iter().map(copy).collect() }
    }

    pub(super) fn truncate(&mut self, length: usize) {
        self.memories.iter_mut().for_each(|memory| memory.length = memory.length.min(length));
    }

    pub(super) fn attend(&mut self, isa: Isa, qkv: ArrayView2<f32>) -> Array2<f32> {
        let heads = self.heads;
        let mut output = new_output(qkv, heads);
        let outputs =
            output.axis_chunks_iter_mut(Axis(1), heads.group() * heads.width).into_par_iter();
        outputs.zip(&mut self.memories).enumerate().for_each(|(index, (out, memory))| {
            let head = Head::new(qkv, heads, index);
            let past = memory.length;
            memory.append(isa, &head);
            memory.attend(isa, head.queries, Scope::Causal { past }, out);
        });
        output
    }
}

pub(super) fn attend(
    cpu: Cpu,
    qkv: ArrayView2<f32>,
    heads: Heads,
    lengths: &[usize],
    bias: Option<ArrayView3<f32>>,
) -> Array2<f32> {
    assert_eq!(lengths.iter().sum::<usize>(), qkv.nrows(), "the sequences must cover the rows");
    let mut output = new_output(qkv, heads);
    let mut sequences = Vec::new();
    let (mut inputs_left, mut outputs_left) = (qkv, output.view_mut());
    for &length in lengths.iter().filter(|&&length| length > 0) {
        let (input, out);
        (input, inputs_left) = inputs_left.split_at(Axis(0), length);
        (out, outputs_left) = outputs_left.split_at(Axis(0), length);
        sequences.push((input, out));
    }

    // These keys are never stored, so narrowing them pays only where the CPU multiplies bf16 itself.
    let format = if cpu.isa.multiplies_bf16() { cpu.format } else { Format::F32 };
    let group = heads.group();
    sequences.into_par_iter().for_each(|(qkv, mut out)| {
        out.axis_chunks_iter_mut(Axis(1), group * heads.width)
            .into_par_iter()
            .enumerate()
            .for_each(|(index, out)| {
                let head = Head::new(qkv, heads, index);
                #[cfg(target_arch = "x86_64")]
                if let (pulp::Arch::V3(simd), Some(_), None) = (cpu.isa.arch, cpu.bits, bias) {
                    let Head { queries, keys, values } = head;
                    return super::halves::attend(simd, cpu.isa, [queries, keys, values], out);
                }
                let mut memory = Memory::new(heads.width, qkv.nrows(), format);
                memory.append(cpu.isa, &head);
                let bias = bias
                    .map(|bias| bias.slice_move(s![index * group..(index + 1) * group, .., ..]));
                memory.attend(cpu.isa, head.queries, Scope::Whole { bias }, out);
            });
    });
    output
}

fn new_output(qkv: ArrayView2<f32>, heads: Heads) -> Array2<f32> {
    assert_eq!(qkv.ncols(), heads.qkv_width(), "a row must hold {heads:?}");
    Array2::zeros((qkv.nrows(), heads.query * heads.width))
}

/// The columns of one key-value head, and of the query heads that share it.
struct Head<'a> {
    queries: ArrayView2<'a, f32>,
    keys: ArrayView2<'a, f32>,
    values: ArrayView2<'a, f32>,
}

impl<'a> Head<'a> {
    fn new(qkv: ArrayView2<'a, f32>, heads: Heads, index: usize) -> Self {
        let columns = |first: usize, count: usize| {
            qkv.slice_move(s![.., first * heads.width..(first + count) * heads.width])
        };
        Self {
            queries: columns(index * heads.group(), heads.group()),
            keys: columns(heads.query + index, 1),
            values: columns(heads.query + heads.key_value + index, 1),
        }
    }
}

/// Which keys a query sees.
#[derive(Clone, Copy)]
enum Scope<'a> {
    /// All of them, with a bias by query head, token and key.
    Whole { bias: Option<ArrayView3<'a, f32>> },
    /// Its own and those before it. The first query has `past` keys before it.
    Causal { past: usize },
}

/// The keys and values of one head.
#[derive(Debug)]
struct Memory {
    /// `[width, capacity]`.
    keys: Packed,
    /// `[capacity, width]`.
    values: Packed,
    length: usize,
}

/// A thread's working room. Its matrices have a row for each token and query head.
#[derive(Default)]
struct Scratch {
    queries: Vec<f32>,
    scores: Vec<f32>,
    divisors: Vec<f32>,
    mixed: Vec<f32>,
    staging: Staging,
}

impl Memory {
    fn new(width: usize, capacity: usize, format: Format) -> Self {
        Self {
            keys: Packed::reserved(width, capacity, format),
            values: Packed::reserved(capacity, width, format),
            length: 0,
        }
    }

    fn append(&mut self, isa: Isa, head: &Head) {
        let tokens = head.keys.nrows();
        assert!(
            self.length + tokens <= self.keys.columns,
            "the cache holds only {} tokens",
            self.keys.columns
        );
        isa.vectorise(
            #[inline(always)]
            || {
                for token in 0..tokens {
                    self.keys.set_column(self.length + token, row(head.keys, token));
                    self.values.set_row(self.length + token, row(head.values, token));
                }
            },
        );
        self.length += tokens;
    }

    fn attend(
        &self,
        isa: Isa,
        queries: ArrayView2<f32>,
        scope: Scope,
        mut out: ArrayViewMut2<f32>,
    ) {
        let group = queries.ncols() / self.keys.depth;
        let strip_tokens = if isa.has_tiles() {
            (TILED_STRIP_ROWS / group).max(1)
        } else {
            STRIP_ROWS.div_ceil(group)
        };
        let strips = queries.axis_chunks_iter(Axis(0), strip_tokens).into_par_iter();
        strips
            .zip(out.axis_chunks_iter_mut(Axis(0), strip_tokens))
            .enumerate()
            .with_min_len(4)
            .for_each_init(Scratch::default, |scratch, (strip, (queries, out))| {
                self.attend_strip(isa, queries, strip * strip_tokens, scope, out, scratch)
            });
    }

    fn attend_strip(
        &self,
        isa: Isa,
        queries: ArrayView2<f32>,
        first_token: usize,
        scope: Scope,
        mut out: ArrayViewMut2<f32>,
        scratch: &mut Scratch,
    ) {
        let (width, format) = (self.keys.depth, self.keys.format);
        let (tokens, group) = (queries.nrows(), queries.ncols() / width);
        let rows = tokens * group;
        let visible = |token: usize| match scope {
            Scope::Whole { .. } => self.length,
            Scope::Causal { past } => past + first_token + token + 1,
        };
        let keys = visible(tokens - 1);

        let scale = (width as f32).sqrt().recip();
        scratch.queries.clear();
        for token in 0..tokens {
            scratch.queries.extend(row(queries, token).iter().map(|value| value * scale));
        }
        // Whole panels of keys are scored, which is faster than a ragged edge. The surplus is zeroed.
        let mut scores = matrix(&mut scratch.scores, rows, keys.next_multiple_of(PANEL));
        let scaled = matrix(&mut scratch.queries, rows, width);
        let lhs = scratch.staging.stage(isa, scaled.view(), format);
        self.keys.multiply_from(isa, lhs, 0, scores.view_mut(), false);

        scratch.divisors.clear();
        for (index, scores) in scores.rows_mut().into_iter().enumerate() {
            let (token, head) = (index / group, index % group);
            let (seen, unseen) =
                scores.into_slice().expect("rows are contiguous").split_at_mut(visible(token));
            if let Scope::Whole { bias: Some(bias) } = scope {
                let bias =
                    &row(bias.index_axis_move(Axis(0), head), first_token + token)[..seen.len()];
                seen.iter_mut().zip(bias).for_each(|(score, bias)| *score += bias);
            }
            scratch.divisors.push(math::exponentiate(isa, seen));
            unseen.fill(0.0);
        }

        let depth = if format == Format::Bf16 { keys.next_multiple_of(2) } else { keys };
        let lhs = scratch.staging.stage(isa, scores.slice(s![.., ..depth]), format);
        self.values.multiply_from(isa, lhs, 0, matrix(&mut scratch.mixed, rows, width), false);

        let mut mixed = scratch.mixed.chunks_exact(width).zip(&scratch.divisors);
        for out in out.rows_mut() {
            let heads = out.into_slice().expect("rows are contiguous").chunks_exact_mut(width);
            for (out, (mixed, divisor)) in heads.zip(&mut mixed) {
                let scale = divisor.recip();
                out.iter_mut().zip(mixed).for_each(|(out, value)| *out = value * scale);
            }
        }
    }
}

/// The start of `room` as a matrix, grown if need be.
fn matrix(room: &mut Vec<f32>, rows: usize, columns: usize) -> ArrayViewMut2<'_, f32> {
    if room.len() < rows * columns {
        room.resize(rows * columns, 0.0);
    }
    ArrayViewMut2::from_shape((rows, columns), room).expect("there is room for the matrix")
}
