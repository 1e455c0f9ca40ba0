//! One head's forward and backward passes.
//!
//! Below, Q is φ(query), K and V are φ(key) and value less their means, and G is the result's gradient. K and V are
//! made a block at a time, and used while they are in cache. As their rows sum to zero, subtracting the means adds
//! nothing to the gradients, and each valid value only gets 1/N of the gradient of the mean value.

use std::ops::Range;

use ndarray::{Array1, ArrayRef1, ArrayView2, ArrayViewMut2, Axis, s};
use tensor_backend::cpu::{Packed, Recycled, matmul};

use super::rows::{self, Matrix};
use crate::{CafOptions, Kernel};

/// The keys in a block: a multiple of the rows in a tile of the product.
const BLOCK: usize = 192;

pub(super) struct HeadKeys<'a> {
    /// φ(key)
    key: Matrix<'a>,
    value: Matrix<'a>,
    valid: Vec<bool>,
    mean_key: Array1<f32>,
    mean_value: Array1<f32>,
    /// N, but at least 1.
    count: f32,
    scale: f32,
    kernel: Kernel,
}

impl<'a> HeadKeys<'a> {
    pub(super) fn new(
        key: Matrix<'a>,
        value: Matrix<'a>,
        valid: Vec<bool>,
        CafOptions { kernel, scale }: CafOptions,
    ) -> Self {
        let key = rows::activate(key, kernel);
        let count = valid.iter().filter(|&&valid| valid).count().max(1) as f32;
        let mean_key = rows::sum(&key, |row| valid[row]) / count;
        let mean_value = rows::sum(&value, |row| valid[row]) / count;
        let scale = scale.constant(key.ncols()) / if scale.is_per_key() { count } else { 1.0 };
        Self { key, value, valid, mean_key, mean_value, count, scale, kernel }
    }

    /// The state is s·KᵀV, above the mean value.
    pub(super) fn summarise(&self, state: ArrayViewMut2<f32>) {
        let (mut sum, mut mean) = state.split_at(Axis(0), self.key.ncols());
        self.for_each_block(|block, key, value| {
            matmul(key.t(), value, sum.view_mut(), block.start > 0);
        });
        sum *= self.scale;
        mean.assign(&self.mean_value);
    }

    /// With D the gradient of the sum, the keys get s·V·Dᵀ and the values s·K·D.
    pub(super) fn summarise_backward(
        &self,
        gradient: ArrayView2<f32>,
        [mut of_key, mut of_value]: [ArrayViewMut2<f32>; 2],
    ) {
        let of_sum = &gradient.slice(s![..-1, ..]) * self.scale;
        let (to_key, to_value) = (Packed::new(of_sum.t()), Packed::new(of_sum.view()));
        let share_of_mean = &gradient.row(self.key.ncols()) / self.count;
        self.for_each_block(|block, key, value| {
            self.key_gradient(&block, value, &to_key, &mut of_key);
            self.value_gradient(&block, key, &to_value, &share_of_mean, &mut of_value);
        });
    }

    /// The output is W·V plus the mean value, with W = s·Q·Kᵀ. `kept` gets Wᵀ.
    pub(super) fn direct(
        &self,
        query: Matrix,
        mut output: ArrayViewMut2<f32>,
        mut kept: Option<ArrayViewMut2<f32>>,
    ) {
        let query = &rows::activate(query, self.kernel) * self.scale;
        let to_weights = Packed::new(query.t());
        // Transposed, so that the side to pack is the queries', once.
        let mut scratch = Recycled::new((BLOCK, query.nrows()));
        rows::fill(&mut output, self.mean_value.view(), |_| true);
        self.for_each_block(|block, key, value| {
            let mut weights = match &mut kept {
                Some(kept) => kept.slice_mut(s![block, ..]),
                None => scratch.view_mut().slice_move(s![..block.len(), ..]),
            };
            to_weights.multiply(key, weights.view_mut(), false);
            matmul(weights.t(), value, output.view_mut(), true);
        });
    }

    /// With P = G·Vᵀ, the queries get s·P·K, the keys s·Pᵀ·Q and the values Wᵀ·G.
    pub(super) fn direct_backward(
        &self,
        query: Matrix,
        weights: ArrayView2<f32>,
        gradient: ArrayView2<f32>,
        [mut of_query, mut of_key, mut of_value]: [ArrayViewMut2<f32>; 3],
    ) {
        let query = rows::activate(query, self.kernel);
        let to_key = Packed::new(query.view());
        let (to_of_weights, to_value) = (Packed::new(gradient.t()), Packed::new(gradient));
        let share_of_mean = rows::sum(&gradient, |_| true) / self.count;
        let mut scratch = Recycled::new((BLOCK, query.nrows()));
        self.for_each_block(|block, key, value| {
            let weights = weights.slice(s![block.clone(), ..]);
            self.value_gradient(&block, weights, &to_value, &share_of_mean, &mut of_value);

            let mut of_weights = scratch.view_mut().slice_move(s![..block.len(), ..]);
            to_of_weights.multiply(value, of_weights.view_mut(), false);
            of_weights *= self.scale;
            self.key_gradient(&block, of_weights.view(), &to_key, &mut of_key);
            matmul(of_weights.t(), key, of_query.view_mut(), block.start > 0);
        });
        rows::chain(&mut of_query, &query, self.kernel);
    }

    /// Calls `visit` with each block of keys, and its rows of K and V.
    fn for_each_block(
        &self,
        mut visit: impl FnMut(Range<usize>, ArrayView2<f32>, ArrayView2<f32>),
    ) {
        let keys = self.valid.len();
        let mut key = Recycled::new((BLOCK.min(keys), self.key.ncols()));
        let mut value = Recycled::new((BLOCK.min(keys), self.value.ncols()));
        let (mut key, mut value) = (key.view_mut(), value.view_mut());
        for start in (0..keys).step_by(BLOCK) {
            let block = start..keys.min(start + BLOCK);
            let (source, used) = (s![block.clone(), ..], s![..block.len(), ..]);
            let valid = &self.valid[block.clone()];
            rows::centre(&self.key.slice(source), &self.mean_key, valid, key.slice_mut(used));
            rows::centre(&self.value.slice(source), &self.mean_value, valid, value.slice_mut(used));
            visit(block, key.slice(used), value.slice(used));
        }
    }

    /// Writes a block of the keys' gradient, where that of φ(key) is `lhs · rhs`.
    fn key_gradient(
        &self,
        block: &Range<usize>,
        lhs: ArrayView2<f32>,
        rhs: &Packed,
        of_key: &mut ArrayViewMut2<f32>,
    ) {
        let block = s![block.clone(), ..];
        rhs.multiply(lhs, of_key.slice_mut(block), false);
        rows::chain(&mut of_key.slice_mut(block), &self.key.slice(block), self.kernel);
    }

    /// Writes a block of the values' gradient, where that of V is `lhs · rhs`.
    fn value_gradient(
        &self,
        block: &Range<usize>,
        lhs: ArrayView2<f32>,
        rhs: &Packed,
        share_of_mean: &ArrayRef1<f32>,
        of_value: &mut ArrayViewMut2<f32>,
    ) {
        let mut of_value = of_value.slice_mut(s![block.clone(), ..]);
        rows::fill(&mut of_value, share_of_mean.view(), |row| self.valid[block.start + row]);
        rhs.multiply(lhs, of_value, true);
    }
}

/// The output is Q times the state's sum, plus its mean value.
pub(super) fn query(
    query: Matrix,
    state: ArrayView2<f32>,
    kernel: Kernel,
    mut output: ArrayViewMut2<f32>,
) {
    let (sum, mean) = state.split_at(Axis(0), query.ncols());
    rows::fill(&mut output, mean.row(0), |_| true);
    matmul(rows::activate(query, kernel).view(), sum, output, true);
}

/// The queries get G·sumᵀ, the sum gets Qᵀ·G, and the mean value all rows of G.
pub(super) fn query_backward(
    query: Matrix,
    state: ArrayView2<f32>,
    kernel: Kernel,
    gradient: ArrayView2<f32>,
    [mut of_query, of_state]: [ArrayViewMut2<f32>; 2],
) {
    let query = rows::activate(query, kernel);
    matmul(gradient, state.slice(s![..-1, ..]).t(), of_query.view_mut(), false);
    rows::chain(&mut of_query, &query, kernel);

    let (of_sum, mut of_mean) = of_state.split_at(Axis(0), query.ncols());
    matmul(query.t(), gradient, of_sum, false);
    of_mean.assign(&rows::sum(&gradient, |_| true));
}
