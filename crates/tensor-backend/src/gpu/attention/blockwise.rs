//! Attention as products, for one block of queries at a time, so that few scores are held at once.
//!
//! It does what the flash kernel cannot: exact f32, a bias, and the backward pass.

use std::ops::Range;

use burn::tensor::DType;
use burn_cubecl::CubeRuntime;
use cubecl::prelude::*;

use super::layout::Layout;
use super::{Attention, NO_SCORE};
use crate::gpu::matrices::VECTOR;
use crate::gpu::team::{across_team, lanes, team_and_lane};
use crate::gpu::{Addend, Matrices, TensorCores, View, optional, product, read, write};

/// The most scores held at once: 64 MiB.
const MOST_SCORES: usize = 16 << 20;
/// The queries in a block are a multiple of the first, which keeps its start aligned, and at most the second.
const BLOCK: [usize; 2] = [16, 512];

pub(super) struct Blocks<'a, R: CubeRuntime> {
    attention: &'a Attention<'a, R>,
    layouts: &'a [Layout<R>; 2],
    cores: Option<TensorCores>,
    /// Scaled already.
    queries: Matrices<R>,
    keys: Matrices<R>,
    values: Matrices<R>,
}

impl<'a, R: CubeRuntime> Blocks<'a, R> {
    /// `layouts` are those of the queries and of the keys.
    pub(super) fn new(
        attention: &'a Attention<'a, R>,
        layouts: &'a [Layout<R>; 2],
        cores: Option<TensorCores>,
    ) -> Self {
        let dtype = cores.map_or(DType::F32, |cores| cores.dtype);
        let [queries, keys, values] = attention.split(layouts, [VECTOR; 3], attention.scale, dtype);
        Self { attention, layouts, cores, queries, keys, values }
    }

    pub(super) fn forward(&self, out: &Matrices<R>) {
        let mixed = out.allocate(self.queries.shape(), DType::F32);
        for (rows, keys) in self.each() {
            product(
                self.cores,
                &self.weights(&rows, &keys),
                &self.values.rows(keys),
                Addend::Zero,
                &mixed.rows(rows),
            );
        }
        self.layouts[0].join(&mixed, 1.0, out);
    }

    /// From the gradient of the result, writes those of the queries, the keys and the values.
    pub(super) fn backward(&self, gradient: &Matrices<R>, out: &[Matrices<R>; 3]) {
        let like = |part: &Matrices<R>| part.allocate(part.shape(), DType::F32);
        let gradient = self.layouts[0].split(gradient, 1.0, like(&self.queries));
        let [of_queries, of_keys, of_values] = [&self.queries, &self.keys, &self.values].map(like);
        // The last block sees every key, and so starts their sums.
        for (index, (rows, keys)) in self.each().rev().enumerate() {
            let so_far = || if index == 0 { Addend::Zero } else { Addend::Output };
            let (weights, gradient) = (self.weights(&rows, &keys), gradient.rows(rows.clone()));
            product(self.cores, &weights.t(), &gradient, so_far(), &of_values.rows(keys.clone()));

            let of_scores = like(&weights);
            product(
                self.cores,
                &gradient,
                &self.values.rows(keys.clone()).t(),
                Addend::Zero,
                &of_scores,
            );
            let (count, dim) = team_per_row(&weights);
            softmax_backward::launch::<R>(
                weights.client(),
                count,
                dim,
                weights.arg(),
                of_scores.arg(),
            );
            product(
                self.cores,
                &of_scores,
                &self.keys.rows(keys.clone()),
                Addend::Zero,
                &of_queries.rows(rows.clone()),
            );
            product(
                self.cores,
                &of_scores.t(),
                &self.queries.rows(rows),
                so_far(),
                &of_keys.rows(keys),
            );
        }
        self.layouts[0].join(&of_queries, self.attention.scale, &out[0]);
        self.layouts[1].join(&of_keys, 1.0, &out[1]);
        self.layouts[1].join(&of_values, 1.0, &out[2]);
    }

    /// Each block's queries, and the keys that any of them sees.
    fn each(&self) -> impl DoubleEndedIterator<Item = (Range<usize>, Range<usize>)> {
        let ([batch, heads, queries, _], keys) = (self.queries.shape(), self.keys.shape()[2]);
        let size =
            (MOST_SCORES / (batch * heads * keys) / BLOCK[0] * BLOCK[0]).clamp(BLOCK[0], BLOCK[1]);
        let past = self.attention.past(self.layouts);
        (0..queries).step_by(size).map(move |first| {
            let end = queries.min(first + size);
            (first..end, 0..keys.min((past + end).next_multiple_of(VECTOR)))
        })
    }

    fn weights(&self, rows: &Range<usize>, keys: &Range<usize>) -> Matrices<R> {
        let [batch, heads, ..] = self.queries.shape();
        let scores = self.queries.allocate([batch, heads, rows.len(), keys.len()], DType::F32);
        product(
            self.cores,
            &self.queries.rows(rows.clone()),
            &self.keys.rows(keys.clone()).t(),
            Addend::Zero,
            &scores,
        );
        let (count, dim) = team_per_row(&scores);
        softmax::launch::<R>(
            scores.client(),
            count,
            dim,
            scores.arg(),
            optional(self.attention.bias),
            rows.start,
            self.attention.past(self.layouts),
            self.layouts[1].longest,
        );
        scores
    }
}

fn team_per_row<R: CubeRuntime>(scores: &Matrices<R>) -> (CubeCount, CubeDim) {
    scores.teams(scores.shape()[..3].iter().product())
}

/// The query with the index `first + row` sees `past` keys more than that and its own, but no more than there are.
#[cube(launch)]
fn softmax(
    scores: &mut View<f32>,
    bias: &ComptimeOption<View<f32>>,
    first: usize,
    past: usize,
    keys: usize,
) {
    let size = lanes();
    let (team, lane) = team_and_lane();
    let (matrix, row) = (team / scores.rows, team % scores.rows);
    if matrix >= scores.batch * scores.heads {
        terminate!();
    }
    let (seen, start) = (min(keys, past + first + row + 1), team * scores.columns);
    let mut greatest = f32::new(NO_SCORE);
    for key in range_stepped(lane, seen, size) {
        #[comptime]
        if let ComptimeOption::Some(bias) = bias {
            scores.values[start + key] +=
                read::<f32>(bias, matrix % scores.heads, min(first + row, bias.rows - 1), key);
        }
        greatest = max(greatest, scores.values[start + key]);
    }
    greatest = across_team(greatest, true);
    let mut total = 0.0f32;
    for key in range_stepped(lane, seen, size) {
        total += (scores.values[start + key] - greatest).exp();
    }
    total = across_team(total, false);
    for key in range_stepped(lane, scores.columns, size) {
        let weight = (scores.values[start + key] - greatest).exp() / total;
        scores.values[start + key] = select(key < seen, weight, 0.0f32);
    }
}

/// Turns the gradient of the weights into that of the scores.
#[cube(launch)]
fn softmax_backward(weights: &View<f32>, gradient: &mut View<f32>) {
    let size = lanes();
    let (team, lane) = team_and_lane();
    let (matrix, row) = (team / weights.rows, team % weights.rows);
    if matrix >= weights.batch * weights.heads {
        terminate!();
    }
    let mut mean = 0.0f32;
    for key in range_stepped(lane, weights.columns, size) {
        mean += read::<f32>(weights, matrix, row, key) * read::<f32>(gradient, matrix, row, key);
    }
    mean = across_team(mean, false);
    for key in range_stepped(lane, weights.columns, size) {
        let value = read::<f32>(weights, matrix, row, key)
            * (read::<f32>(gradient, matrix, row, key) - mean);
        write::<f32>(gradient, matrix, row, key, value);
    }
}
