//! The backward passes, tuned for the CPU.

use burn::backend::Flex;
use ndarray::parallel::prelude::*;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use super::isa::Isa;
use super::rowwise::{for_each_row, row, sum_of_pairs};
use super::views::{self, from_array, view};
use super::{Cpu, math, matmul, parallel_matmul};
use crate::backprop::plain_gate_backward;
use crate::{Activation, Backprop, Heads, Norm, Rows, flex, into_primitive};

/// The queries whose scores are alive at once.
const STRIP: usize = 48;

impl Backprop for Cpu {
    fn product(&self, lhs: Rows<Self>, rhs: Rows<Self>) -> Rows<Self> {
        let mut out = Array2::zeros((lhs.dims()[0], rhs.dims()[1]));
        multiply(lhs, rhs, out.view_mut(), false);
        from_array(out)
    }

    fn product_onto(
        &self,
        lhs: Rows<Self>,
        rhs: Rows<Self>,
        sum: Rows<Self>,
        first: usize,
    ) -> Rows<Self> {
        let columns = first..first + rhs.dims()[1];
        views::update(sum, |sum| multiply(lhs, rhs, sum.slice_move(s![.., columns]), true))
    }

    fn gate_backward(
        &self,
        both: Rows<Self>,
        activation: Activation,
        gradient: Rows<Self>,
    ) -> Rows<Self> {
        if activation != Activation::Silu {
            return plain_gate_backward(both, activation, gradient);
        }
        let gradient = views::dense(gradient);
        let gradient = view(&gradient);
        views::update(both, |both| {
            for_each_row(
                self.isa,
                both,
                #[inline(always)]
                |index, both| math::silu_gate_backward(self.isa, both, row(gradient, index)),
            );
        })
    }

    fn norm_backward(
        &self,
        input: Rows<Self>,
        norm: &Norm<Flex>,
        gradient: Rows<Self>,
    ) -> Rows<Self> {
        assert!(!norm.centre, "only RMS norms are trained through");
        let (input, weight) = (views::dense(input), views::dense(norm.weight.clone()));
        let (input, weight) = (view(&input), views::values(&weight));
        views::update(gradient, |gradient| {
            for_each_row(
                self.isa,
                gradient,
                #[inline(always)]
                |index, gradient| {
                    let (input, width) = (row(input, index), weight.len() as f32);
                    gradient
                        .iter_mut()
                        .zip(weight)
                        .for_each(|(gradient, weight)| *gradient *= weight);
                    let variance = sum_of_pairs(input, input) / width + norm.epsilon;
                    let along = sum_of_pairs(gradient, input) / width / variance;
                    let scale = variance.sqrt().recip();
                    for (gradient, input) in gradient.iter_mut().zip(input) {
                        *gradient = (*gradient - along * input) * scale;
                    }
                },
            );
        })
    }

    fn attend_each_backward(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        lengths: &[usize],
        gradient: Rows<Self>,
    ) -> Rows<Self> {
        let (qkv, gradient) = (views::dense(qkv), views::dense(gradient));
        let (qkv, gradient): (ArrayView2<f32>, ArrayView2<f32>) = (view(&qkv), view(&gradient));
        let mut result = Array2::zeros(qkv.dim());
        let (mut tasks, mut rest, mut start) = (Vec::new(), result.view_mut(), 0);
        for &length in lengths {
            let sequence;
            (sequence, rest) = rest.split_at(Axis(0), length);
            let (mut queries, others) = sequence.split_at(Axis(1), heads.query * heads.width);
            let (mut keys, mut values) = others.split_at(Axis(1), heads.key_value * heads.width);
            for head in 0..heads.key_value {
                let (of_queries, of_keys, of_values);
                (of_queries, queries) = queries.split_at(Axis(1), heads.group() * heads.width);
                (of_keys, keys) = keys.split_at(Axis(1), heads.width);
                (of_values, values) = values.split_at(Axis(1), heads.width);
                tasks.push((start..start + length, head, [of_queries, of_keys, of_values]));
            }
            start += length;
        }
        tasks.into_par_iter().with_max_len(1).for_each(|(tokens, head, results)| {
            let rows = s![tokens, ..];
            head_backward(self.isa, qkv.slice(rows), heads, head, gradient.slice(rows), results);
        });
        from_array(result)
    }
}

fn multiply(lhs: Rows<Cpu>, rhs: Rows<Cpu>, out: ArrayViewMut2<f32>, add: bool) {
    let (lhs, rhs) = (into_primitive(lhs), into_primitive(rhs));
    let (lhs, rhs) = (flex::read(&lhs, s![.., ..]), flex::read(&rhs, s![.., ..]));
    parallel_matmul(lhs.view(), rhs.view(), out, add);
}

/// One key head of one sequence, with the query heads that share it.
fn head_backward(
    isa: Isa,
    qkv: ArrayView2<f32>,
    heads: Heads,
    key_head: usize,
    gradient: ArrayView2<f32>,
    [mut of_queries, mut of_keys, mut of_values]: [ArrayViewMut2<f32>; 3],
) {
    let (tokens, width, group) = (qkv.nrows(), heads.width, heads.group());
    let columns = |head: usize| head * width..(head + 1) * width;
    let scale = (width as f32).sqrt().recip();
    // A strip's rows are its tokens for the first query head, then for the second, and so on.
    let mut room =
        [width, width, tokens, tokens].map(|columns| Array2::zeros((group * STRIP, columns)));

    for start in (0..tokens).step_by(STRIP) {
        let end = tokens.min(start + STRIP);
        let (count, rows) = (end - start, group * (end - start));
        let [mut queries, mut of_output, mut weights, mut of_scores] =
            room.each_mut().map(|room| room.slice_mut(s![..rows, ..]));
        weights.slice_collapse(s![.., ..end]);
        of_scores.slice_collapse(s![.., ..end]);
        for member in 0..group {
            let (from, to) = (
                s![start..end, columns(key_head * group + member)],
                s![member * count..(member + 1) * count, ..],
            );
            queries
                .slice_mut(to)
                .zip_mut_with(&qkv.slice(from), |query, given| *query = given * scale);
            of_output.slice_mut(to).assign(&gradient.slice(from));
        }
        let keys = qkv.slice(s![..end, columns(heads.query + key_head)]);
        let values = qkv.slice(s![..end, columns(heads.query + heads.key_value + key_head)]);
        matmul(queries.view(), keys.t(), weights.view_mut(), false);
        matmul(of_output.view(), values.t(), of_scores.view_mut(), false);

        for (index, (weights, of_scores)) in
            weights.rows_mut().into_iter().zip(of_scores.rows_mut()).enumerate()
        {
            let [weights, of_scores] =
                [weights, of_scores].map(|row| row.into_slice().expect("rows are contiguous"));
            softmax_and_backward(isa, weights, of_scores, start + index % count + 1);
        }

        matmul(weights.t(), of_output.view(), of_values.slice_mut(s![..end, ..]), true);
        matmul(of_scores.t(), queries.view(), of_keys.slice_mut(s![..end, ..]), true);
        matmul(of_scores.view(), keys, queries.view_mut(), false);
        for (member, result) in queries.axis_chunks_iter(Axis(0), count).enumerate() {
            let mut of_query = of_queries.slice_mut(s![start..end, columns(member)]);
            of_query.zip_mut_with(&result, |of_query, result| *of_query = result * scale);
        }
    }
}

/// Turns the first `visible` scores into weights, and the weights' gradient into the scores'.
fn softmax_and_backward(isa: Isa, scores: &mut [f32], gradient: &mut [f32], visible: usize) {
    let share = math::exponentiate(isa, &mut scores[..visible]).recip();
    scores[visible..].fill(0.0);
    isa.vectorise(
        #[inline(always)]
        || {
            let mean = sum_of_pairs(scores, gradient) * share;
            for (weight, gradient) in scores.iter_mut().zip(&mut *gradient) {
                *weight *= share;
                *gradient = *weight * (*gradient - mean);
            }
        },
    );
}
