//! Attention to caches. All sequences with few new tokens go in one launch, split over their keys, and a second joins
//! the parts. The first also normalises and rotates, and appends to the caches.

use std::ops::Range;
use std::sync::Arc;

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::cache::{Cache, lock};
use super::{Attention, NO_SCORE, spans};
use crate::Heads;
use crate::gpu::rowwise::turned;
use crate::gpu::scalars::{SLOTS, slot, slots};
use crate::gpu::team::{across_team, lanes, team_and_lane};
use crate::gpu::view::{get, set};
use crate::gpu::{Matrices, TensorCores, UNITS, View, optional};

/// A sequence with more new tokens than this is worth the attention of many queries.
const LONGEST_RUN: usize = 8;
/// A team takes at least so many cached keys, and a query has at most so many teams for them.
const LEAST_KEYS: usize = 16;
const MOST_SPLITS: usize = 128;

/// What is done to queries and keys before they meet.
#[derive(Debug)]
pub struct Turning<R: CubeRuntime> {
    /// The weights of the queries' and of the keys' RMS norm.
    pub norms: Option<[Matrices<R>; 2]>,
    pub epsilon: f32,
    /// The cosines and the sines. Norms come only with these.
    pub rotation: Option<[Matrices<R>; 2]>,
}

impl<R: CubeRuntime> Turning<R> {
    fn arg<E: Float>(&self, qkv: &Matrices<R>, heads: Heads) -> TokensLaunch<E, R> {
        let of = |pair: &Option<[Matrices<R>; 2]>, which: usize| {
            optional(pair.as_ref().map(|pair| &pair[which]))
        };
        TokensLaunch::new(
            qkv.arg(),
            heads.query,
            heads.key_value,
            of(&self.norms, 0),
            of(&self.norms, 1),
            self.epsilon,
            of(&self.rotation, 0),
            of(&self.rotation, 1),
        )
    }
}

/// A new token of a sequence.
#[derive(Clone, Copy)]
struct Query {
    row: usize,
    /// How many of its sequence's new tokens come before it.
    earlier: usize,
    /// Where its cache starts in the pool, and how many tokens that held.
    start: usize,
    past: usize,
}

pub fn attend_runs<R: CubeRuntime>(
    qkv: &Matrices<R>,
    lengths: &[usize],
    turning: &Turning<R>,
    caches: &mut [&mut Cache<R>],
    cores: Option<TensorCores>,
) -> Matrices<R> {
    let heads = caches[0].heads;
    let out = qkv.allocate([qkv.shape()[2], heads.query * heads.width], qkv.dtype());
    let mut by_pool: Vec<(_, Vec<Query>)> = Vec::new();
    for (span, cache) in spans(qkv, lengths).into_iter().zip(caches) {
        let (start, past) = (cache.room.start, cache.length);
        cache.length += span.len();
        assert!(
            cache.length <= cache.room.len(),
            "the cache has no room for {} tokens",
            cache.length
        );
        if span.len() > LONGEST_RUN {
            let memory = &lock(&cache.pool).rows;
            prefill(
                qkv,
                span,
                heads,
                turning,
                &memory.rows(start..start + cache.length),
                cores,
                &out,
            );
            continue;
        }
        let queries = span.enumerate().map(|(earlier, row)| Query { row, earlier, start, past });
        match by_pool.iter_mut().find(|(pool, _)| Arc::ptr_eq(pool, &cache.pool)) {
            Some((_, known)) => known.extend(queries),
            None => by_pool.push((cache.pool.clone(), queries.collect())),
        }
    }
    for (pool, queries) in by_pool {
        queries
            .chunks(SLOTS)
            .for_each(|queries| decode(qkv, queries, heads, turning, &lock(&pool).rows, &out));
    }
    out
}

/// `memory` is the sequence's cache, whose last rows are for the tokens in `span`.
fn prefill<R: CubeRuntime>(
    qkv: &Matrices<R>,
    span: Range<usize>,
    heads: Heads,
    turning: &Turning<R>,
    memory: &Matrices<R>,
    cores: Option<TensorCores>,
    out: &Matrices<R>,
) {
    let [.., length, columns] = memory.shape();
    let queries = out.allocate([span.len(), out.shape()[3]], out.dtype());
    let (count, dim) = out.teams(span.len() * (heads.query + heads.key_value));
    append::launch::<R>(
        out.client(),
        count,
        dim,
        turning.arg(qkv, heads),
        span.start,
        queries.arg(),
        memory.rows(length - span.len()..length).arg(),
        heads.width,
        [qkv.dtype().into(), memory.dtype().into()],
    );
    let parts = [queries, memory.columns(0..columns / 2), memory.columns(columns / 2..columns)];
    Attention { parts, ..Attention::of(qkv, heads, true, None) }
        .of_all_rows(cores, &out.rows(span));
}

fn decode<R: CubeRuntime>(
    qkv: &Matrices<R>,
    queries: &[Query],
    heads: Heads,
    turning: &Turning<R>,
    memory: &Matrices<R>,
    out: &Matrices<R>,
) {
    let most = |field: fn(&Query) -> usize| queries.iter().map(field).max().unwrap_or(0);
    let each = |field: fn(&Query) -> usize| slots(queries.iter().map(|query| field(query) as u32));
    let (fresh, past) = (most(|query| query.earlier + 1), most(|query| query.past));
    let keys = past.div_ceil(MOST_SPLITS).max(LEAST_KEYS);
    let shape = [queries.len(), heads.query, fresh + past.div_ceil(keys), heads.width + 2];
    let parts = out.allocate(shape, DType::F32);
    let (count, dim) = out.teams(shape[..3].iter().product());
    attend_in_parts::launch::<R>(
        out.client(),
        count,
        dim,
        turning.arg(qkv, heads),
        each(|query| query.row * LONGEST_RUN + query.earlier),
        each(|query| query.start),
        each(|query| query.past),
        memory.arg(),
        parts.arg(),
        fresh,
        keys,
        heads.width,
        [qkv.dtype().into(), memory.dtype().into()],
    );
    let (count, dim) = out.cubes((queries.len() * out.shape()[3]).div_ceil(UNITS));
    join_parts::launch::<R>(
        out.client(),
        count,
        dim,
        parts.arg(),
        each(|query| query.row),
        out.arg(),
        out.dtype().into(),
    );
}

/// The new tokens' rows, and their [`Turning`].
#[derive(CubeLaunch, CubeType)]
pub struct Tokens<E: Float> {
    qkv: View<E>,
    query_heads: usize,
    key_heads: usize,
    query_norm: ComptimeOption<View<f32>>,
    key_norm: ComptimeOption<View<f32>>,
    epsilon: f32,
    cos: ComptimeOption<View<f32>>,
    sin: ComptimeOption<View<f32>>,
}

/// An element of a query head or, counted on from those, of a key head, times its norm's weight.
#[cube]
fn weighed<E: Float>(
    tokens: &Tokens<E>,
    row: usize,
    head: usize,
    within: usize,
    #[comptime] width: usize,
) -> f32 {
    let mut value = get::<E>(&tokens.qkv, row, head * width + within);
    #[comptime]
    if let ComptimeOption::Some(of_queries) = &tokens.query_norm {
        #[comptime]
        if let ComptimeOption::Some(of_keys) = &tokens.key_norm {
            value *= select(
                head < tokens.query_heads,
                get::<f32>(of_queries, 0, within),
                get::<f32>(of_keys, 0, within),
            );
        }
    }
    value
}

/// This unit's elements of such a head, normalised and rotated. The team's units take them in turn, and zeros past the end.
#[cube]
#[allow(
    clippy::collapsible_if,
    reason = "a condition at compile time cannot be joined with one at run time"
)]
fn load_head<E: Float>(
    tokens: &Tokens<E>,
    row: usize,
    head: usize,
    lane: usize,
    #[comptime] width: usize,
) -> Array<f32> {
    let size = lanes();
    let mut scale = 1.0f32;
    #[comptime]
    if let ComptimeOption::Some(_) = &tokens.query_norm {
        let mut squares = 0.0f32;
        for within in range_stepped(lane, width, size) {
            let value = get::<E>(&tokens.qkv, row, head * width + within);
            squares += value * value;
        }
        scale /= (across_team(squares, false) / comptime![width as f32] + tokens.epsilon).sqrt();
    }
    let mut own = Array::<f32>::new(comptime![width.div_ceil(size)]);
    for index in 0..comptime![width.div_ceil(size)] {
        let within = lane + index * size;
        let mut value = 0.0f32;
        if within < width {
            value = weighed::<E>(tokens, row, head, within, width);
            #[comptime]
            if let ComptimeOption::Some(cos) = &tokens.cos {
                #[comptime]
                if let ComptimeOption::Some(sin) = &tokens.sin {
                    if within < 2 * cos.columns {
                        let partner = weighed::<E>(
                            tokens,
                            row,
                            head,
                            (within + cos.columns) % (2 * cos.columns),
                            width,
                        );
                        value = turned(value, partner, cos, sin, row, within);
                    }
                }
            }
        }
        own[index] = value * scale;
    }
    own
}

/// A team for each query head and each key head of the rows from `first` on. That of a key also stores its value.
#[cube(launch)]
fn append<E: Float, M: Float>(
    tokens: &Tokens<E>,
    first: usize,
    queries: &mut View<E>,
    memory: &mut View<M>,
    #[comptime] width: usize,
    #[define(E, M)] _types: [StorageType; 2],
) {
    let size = lanes();
    let (team, lane) = team_and_lane();
    let heads = tokens.query_heads + tokens.key_heads;
    let (row, head) = (team / heads, team % heads);
    if row >= queries.rows {
        terminate!();
    }
    let own = load_head::<E>(tokens, first + row, head, lane, width);
    for within in range_stepped(lane, width, size) {
        if head < tokens.query_heads {
            set::<E>(queries, row, head * width + within, own[within / size]);
        } else {
            let (column, apart) =
                ((head - tokens.query_heads) * width + within, tokens.key_heads * width);
            set::<M>(memory, row, column, own[within / size]);
            set::<M>(
                memory,
                row,
                column + apart,
                get::<E>(&tokens.qkv, first + row, head * width + within + apart),
            );
        }
    }
}

/// A team for each row of `parts`, `[queries, heads, parts, width + 2]`: the values mixed, the greatest score, and the
/// sum of the weights. Each of the first `fresh` parts is one new key, and each further one `keys` cached ones.
///
/// New keys are computed wherever they are needed, so no team reads what another appends.
#[cube(launch)]
fn attend_in_parts<E: Float, M: Float>(
    tokens: &Tokens<E>,
    rows: &Sequence<u32>,
    starts: &Sequence<u32>,
    pasts: &Sequence<u32>,
    memory: &mut View<M>,
    parts: &mut View<f32>,
    fresh: usize,
    keys: usize,
    #[comptime] width: usize,
    #[define(E, M)] _types: [StorageType; 2],
) {
    let size = lanes();
    let held = comptime![width.div_ceil(size)];
    let (team, lane) = team_and_lane();
    let (part, head, query) =
        (team % parts.rows, team / parts.rows % parts.heads, team / parts.rows / parts.heads);
    if query >= parts.batch {
        terminate!();
    }
    let (row, earlier) =
        (slot(rows, query) as usize / LONGEST_RUN, slot(rows, query) as usize % LONGEST_RUN);
    let (start, past) = (slot(starts, query) as usize, slot(pasts, query) as usize);
    let (group, apart) = (tokens.query_heads / tokens.key_heads, tokens.key_heads * width);
    let (own, scale) =
        (load_head::<E>(tokens, row, head, lane, width), comptime![(width as f32).sqrt().recip()]);

    let mut greatest = f32::new(NO_SCORE);
    let mut total = 0.0f32;
    let mut mixed = Array::<f32>::new(held);
    for index in 0..held {
        mixed[index] = 0.0;
    }
    if part <= earlier {
        let (source, key_head) = (row - earlier + part, tokens.query_heads + head / group);
        let key = load_head::<E>(tokens, source, key_head, lane, width);
        let mut score = 0.0f32;
        for index in 0..held {
            let within = lane + index * size;
            if within < width {
                // Rounded as the cache will hold them.
                let value = get::<E>(&tokens.qkv, source, key_head * width + within + apart);
                score += own[index] * f32::cast_from(M::cast_from(key[index]));
                mixed[index] = f32::cast_from(M::cast_from(value));
                if part == earlier && head % group == 0 {
                    let column = head / group * width + within;
                    set::<M>(memory, start + past + part, column, key[index]);
                    set::<M>(memory, start + past + part, column + apart, value);
                }
            }
        }
        greatest = across_team(score, false) * scale;
        total = 1.0;
    } else if part >= fresh {
        let first = start + (part - fresh) * keys;
        for key in first..min(first + keys, start + past) {
            let mut score = 0.0f32;
            for index in 0..held {
                score += own[index]
                    * get::<M>(
                        memory,
                        key,
                        head / group * width + min(lane + index * size, width - 1),
                    );
            }
            score = across_team(score, false) * scale;
            let shift = max(greatest, score);
            let (weight, fading) = ((score - shift).exp(), (greatest - shift).exp());
            greatest = shift;
            total = total * fading + weight;
            for index in 0..held {
                let column = apart + head / group * width + min(lane + index * size, width - 1);
                mixed[index] = mixed[index] * fading + weight * get::<M>(memory, key, column);
            }
        }
    }

    let origin = team * parts.columns;
    for index in 0..held {
        if lane + index * size < width {
            parts.values[origin + lane + index * size] = mixed[index];
        }
    }
    if lane == 0 {
        parts.values[origin + width] = greatest;
        parts.values[origin + width + 1] = total;
    }
}

#[cube(launch)]
fn join_parts<O: Float>(
    parts: &View<f32>,
    rows: &Sequence<u32>,
    out: &mut View<O>,
    #[define(O)] _type: StorageType,
) {
    let (query, column, width) =
        (ABSOLUTE_POS / out.columns, ABSOLUTE_POS % out.columns, parts.columns - 2);
    if query >= parts.batch {
        terminate!();
    }
    let first = (query * parts.heads + column / width) * parts.rows;
    let mut greatest = f32::new(NO_SCORE);
    for part in first..first + parts.rows {
        greatest = max(greatest, parts.values[part * parts.columns + width]);
    }
    let mut total = 0.0f32;
    let mut mixed = 0.0f32;
    for part in first..first + parts.rows {
        let origin = part * parts.columns;
        let fading = (parts.values[origin + width] - greatest).exp();
        total += parts.values[origin + width + 1] * fading;
        mixed += parts.values[origin + column % width] * fading;
    }
    set::<O>(out, slot(rows, query) as usize, column, mixed / total);
}
