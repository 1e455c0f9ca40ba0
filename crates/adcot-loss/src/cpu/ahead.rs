//! The summary and the gradients at once. A block of positions keeps its logits over the whole vocabulary until its
//! summary is known, and then turns them into their gradient.

use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, TensorMetadata};
use ndarray::parallel::prelude::*;
use ndarray::{ArrayView2, ArrayViewMut1, ArrayViewMut2, ArrayViewMut3, Axis, aview_mut1, s};
use tensor_backend::cpu::{Packed, Recycled, matmul};
use tensor_backend::flex;

use super::position::Position;
use super::{CHUNK, empty_summary};
use crate::backend::{Ahead, Logits, chunks};
use crate::plan::Plan;

/// The most positions in a block. With fewer, packing the head again for each would show.
const BLOCK: usize = 240;
/// The tokens in one product, whose result then stays in the second-level cache.
const RUN: usize = 256;
/// The hidden states' gradient is summed in so many parts of the vocabulary, however many threads there are.
const PARTS: usize = 8;

pub(super) fn summarise(
    inputs: &Logits<FlexTensor>,
    plan: &Plan,
    weights: [f32; 2],
    [hidden_wanted, head_wanted]: [bool; 2],
) -> Ahead<FlexTensor> {
    let (hidden, vocabulary) = (flex::read(&inputs.hidden, s![.., ..]), inputs.head.shape()[0]);
    let (positions, width) = hidden.dim();
    let block = positions.div_ceil(positions.div_ceil(BLOCK));
    let mut summary = empty_summary(inputs);
    let mut of_hidden = hidden_wanted
        .then(|| (Recycled::new((positions, width)), Recycled::new((PARTS, block, width))));
    let mut of_head = head_wanted.then(|| Recycled::new((vocabulary, width)));
    // An odd number of cache lines spreads a column over all the sets of the cache.
    let mut logits = Recycled::new((block, vocabulary.next_multiple_of(16) | 16));

    for rows in chunks(positions, block) {
        let hidden = hidden.slice(s![rows.clone(), ..]);
        let mut logits = logits.view_mut().slice_move(s![..rows.len(), ..vocabulary]);
        logits.axis_chunks_iter_mut(Axis(1), RUN).into_par_iter().enumerate().for_each(
            |(run, logits)| {
                let head = flex::read(&inputs.head, s![run * RUN..run * RUN + logits.ncols(), ..]);
                matmul(hidden, head.t(), logits, false);
            },
        );
        let mut summary = summary.view_mut().slice_move(s![rows.clone(), ..]);
        let each = logits.outer_iter_mut().into_par_iter().zip(summary.outer_iter_mut());
        each.zip(rows.clone()).for_each(|((logits, summary), index)| {
            turn_into_gradient(inputs, (plan, weights), index, logits, summary);
        });

        if let Some((of_hidden, parts)) = &mut of_hidden {
            let parts = parts.view_mut().slice_move(s![.., ..rows.len(), ..]);
            let out = of_hidden.view_mut().slice_move(s![rows.clone(), ..]);
            hidden_gradient(logits.view(), &inputs.head, parts, out);
        }
        if let Some(of_head) = &mut of_head {
            let (hidden, mut of_head) = (Packed::new(hidden), of_head.view_mut());
            (of_head.axis_chunks_iter_mut(Axis(0), BLOCK).into_par_iter())
                .zip(logits.axis_chunks_iter(Axis(1), BLOCK))
                .for_each(|(out, of_logits)| hidden.multiply(of_logits.t(), out, rows.start > 0));
        }
    }
    let gradients = [
        of_hidden.map(|(array, _)| array.into_tensor(DType::F32)),
        of_head.map(|array| array.into_tensor(DType::F32)),
    ];
    Ahead { summary: summary.into_tensor(DType::F32), weights, gradients }
}

/// Fills one position's summary, and overwrites its logits with their gradient.
fn turn_into_gradient(
    inputs: &Logits<FlexTensor>,
    (plan, weights): (&Plan, [f32; 2]),
    index: usize,
    mut logits: ArrayViewMut1<f32>,
    mut summary: ArrayViewMut1<f32>,
) {
    let (vocabulary, mut room) = (logits.len(), [0.0; CHUNK]);
    for tokens in chunks(vocabulary, CHUNK) {
        let mut copy = aview_mut1(&mut room[..tokens.len()]);
        copy.assign(&logits.slice(s![tokens.clone()]));
        Position::new(inputs, index, &tokens).add_to_summary(copy, summary.view_mut());
    }
    let slope = plan.slope(index, summary.view(), weights);
    for tokens in chunks(vocabulary, CHUNK) {
        let logits = logits.slice_mut(s![tokens.clone()]);
        Position::new(inputs, index, &tokens).replace_with_gradient(
            logits,
            summary.view(),
            slope.view(),
        );
    }
}

/// `out = of_logits · head`.
fn hidden_gradient(
    of_logits: ArrayView2<f32>,
    head: &FlexTensor,
    mut parts: ArrayViewMut3<f32>,
    mut out: ArrayViewMut2<f32>,
) {
    let runs = Vec::from_iter(chunks(of_logits.ncols(), RUN));
    parts.outer_iter_mut().into_par_iter().enumerate().for_each(|(part, mut sum)| {
        sum.fill(0.0);
        for tokens in &runs[part * runs.len() / PARTS..(part + 1) * runs.len() / PARTS] {
            let head = flex::read(head, s![tokens.clone(), ..]);
            matmul(of_logits.slice(s![.., tokens.clone()]), head.view(), sum.view_mut(), true);
        }
    });
    out.assign(&parts.sum_axis(Axis(0)));
}
