//! Picks tokens where their logits are, so that only their numbers come back.

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::scalars::{SLOTS, slot, slots};
use super::view::{get, set};
use super::{Matrices, UNITS, View, across_cube};
use crate::Draw;

/// The bits of 1.0, which is the likeliest token's weight. Less those of a lower weight, they are that one's rank.
const ONE: u32 = 0x3f80_0000;
const RANK_BITS: u32 = 30;
/// An f32 holds every token's number exactly up to here.
const TOKEN_BITS: u32 = 24;
const LOWEST: f32 = -3e38;

pub(super) fn penalise<R: CubeRuntime>(
    logits: &Matrices<R>,
    factors: &Matrices<R>,
    (seen, factor): (u32, f32),
) {
    let (count, dim) = factors.unit_per_element();
    lower::launch::<R>(
        logits.client(),
        count,
        dim,
        logits.arg(),
        factors.arg(),
        seen as usize,
        factor,
    );
}

pub(super) fn draw<R: CubeRuntime>(logits: &Matrices<R>, draws: &[Draw]) -> Matrices<R> {
    let vocabulary = logits.shape()[3];
    assert!(vocabulary < 1 << TOKEN_BITS, "a vocabulary of {vocabulary} is too large");
    let out = logits.allocate([draws.len()], DType::U32);
    let shortlists = logits.allocate([draws.len().min(SLOTS), vocabulary], DType::U32);
    for (index, draws) in draws.chunks(SLOTS).enumerate() {
        let rows = index * SLOTS..index * SLOTS + draws.len();
        let each = |field: fn(&Draw) -> f32| slots(draws.iter().map(|draw| field(draw).to_bits()));
        let (count, dim) = out.cubes(draws.len());
        pick::launch::<R>(
            out.client(),
            count,
            dim,
            logits.rows(rows.clone()).arg(),
            each(|draw| draw.temperature),
            each(|draw| draw.top_p),
            each(|draw| draw.share as f32),
            shortlists.arg(),
            out.columns(rows).arg(),
            vocabulary.ilog2() + 1,
        );
    }
    out
}

#[cube(launch)]
fn lower(logits: &mut View<f32>, factors: &mut View<f32>, seen: usize, factor: f32) {
    let token = ABSOLUTE_POS;
    if token < logits.columns {
        let own = select(token == seen, factor, get::<f32>(factors, 0, token));
        set::<f32>(factors, 0, token, own);
        for row in 0..logits.rows {
            let logit = get::<f32>(logits, row, token);
            set::<f32>(logits, row, token, select(logit < 0.0, logit * own, logit / own));
        }
    }
}

/// The tokens that can be drawn from one row. Each unit has listed `count` of them.
#[derive(CubeType, Clone, Copy)]
struct Candidates {
    row: usize,
    count: usize,
    greatest: f32,
    temperature: f32,
    is_ranked: bool,
    token_bits: u32,
}

/// A cube for each row. Nothing is sorted: the place at which the weights add up to a target is found bit by bit.
#[cube(launch)]
fn pick(
    logits: &View<f32>,
    temperatures: &Sequence<u32>,
    top_ps: &Sequence<u32>,
    shares: &Sequence<u32>,
    shortlists: &mut View<u32>,
    out: &mut View<u32>,
    token_bits: u32,
) {
    let (row, unit) = (CUBE_POS, UNIT_POS as usize);
    if row >= logits.rows {
        terminate!();
    }
    let mut best = f32::new(LOWEST);
    let mut place = 0usize;
    for token in range_stepped(unit, logits.columns, UNITS) {
        let logit = get::<f32>(logits, row, token);
        place = select(logit > best, token, place);
        best = max(best, logit);
    }
    let greatest = across_cube(best, true);
    let first =
        -across_cube(-f32::cast_from(select(best == greatest, place, logits.columns - 1)), true);
    let mut picked = u32::cast_from(first);

    let (temperature, top_p) =
        (f32::reinterpret(slot(temperatures, row)), f32::reinterpret(slot(top_ps, row)));
    if temperature > 0.0 {
        // All tokens below this weight together are less than what `top_p` leaves out.
        let least = (1.0 - top_p) / f32::cast_from(logits.columns);
        let mut count = 0usize;
        let mut own = 0.0f32;
        for token in range_stepped(unit, logits.columns, UNITS) {
            let weight = ((get::<f32>(logits, row, token) - greatest) / temperature).exp();
            own += weight;
            if weight > least {
                shortlists.values[row * logits.columns + count * UNITS + unit] = token as u32;
                count += 1;
            }
        }
        let candidates =
            Candidates { row, count, greatest, temperature, is_ranked: top_p < 1.0, token_bits };
        let mut total = across_cube(own, false);
        if top_p < 1.0 {
            let (rank, last) = reach(logits, shortlists, candidates, top_p * total);
            total = weight_before(logits, shortlists, candidates, rank, last + 1);
        }
        let (_, token) =
            reach(logits, shortlists, candidates, f32::reinterpret(slot(shares, row)) * total);
        picked = select((token as usize) < logits.columns, token, picked);
    }
    if unit == 0 {
        out.values[out.offset + row] = picked;
    }
}

/// The rank and the number of the token at which the weights add up to `target`.
#[cube]
fn reach(
    logits: &View<f32>,
    shortlists: &View<u32>,
    candidates: Candidates,
    target: f32,
) -> (u32, u32) {
    let mut rank = 0u32;
    let mut token = 0u32;
    let bits = candidates.token_bits + select(candidates.is_ranked, RANK_BITS, 0u32);
    for round in 0..bits {
        let bit = bits - 1 - round;
        let is_of_rank = bit >= candidates.token_bits;
        let step = 1u32 << select(is_of_rank, bit - candidates.token_bits, bit);
        let (next_rank, next_token) =
            (rank + select(is_of_rank, step, 0u32), token + select(is_of_rank, 0u32, step));
        let before = weight_before(logits, shortlists, candidates, next_rank, next_token);
        if before < target || before == 0.0 {
            rank = next_rank;
            token = next_token;
        }
    }
    (rank, token)
}

/// The sum of the weights of a lower rank, or of the same rank and a lower number.
#[cube]
fn weight_before(
    logits: &View<f32>,
    shortlists: &View<u32>,
    candidates: Candidates,
    rank: u32,
    token: u32,
) -> f32 {
    let mut sum = 0.0f32;
    for index in 0..candidates.count {
        let other =
            shortlists.values[candidates.row * logits.columns + index * UNITS + UNIT_POS as usize];
        let logit = get::<f32>(logits, candidates.row, other as usize);
        let weight = ((logit - candidates.greatest) / candidates.temperature).exp();
        let own_rank = select(candidates.is_ranked, ONE - min(u32::reinterpret(weight), ONE), 0u32);
        sum += select(own_rank < rank || (own_rank == rank && other < token), weight, 0.0f32);
    }
    across_cube(sum, false)
}
