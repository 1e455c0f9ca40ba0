//! The loss on burn's CPU backend, one chunk of the vocabulary at a time.
//!
//! Every element of a result is summed by one thread in a fixed order, so the number of threads changes no bit of it.

mod ahead;
mod position;

use std::ops::Range;

use burn::backend::Flex;
use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, TensorMetadata};
use ndarray::parallel::prelude::*;
use ndarray::{ArrayView2, ArrayViewMut2, Ix2, s};
use tensor_backend::cpu::{Recycled, parallel_matmul};
use tensor_backend::flex;

use self::position::Position;
use crate::backend::{Ahead, EMPTY, Logits, LossBackend, LossGradients, Weights, chunks, column};
use crate::plan::Plan;

/// The tokens in a chunk. It is no power of two, which would put a column of logits into one set of the cache.
const CHUNK: usize = 896;

impl LossBackend for Flex {
    fn summarise_logits(inputs: Logits<FlexTensor>) -> FlexTensor {
        let mut result = empty_summary(&inputs);
        let mut summary = result.view_mut();
        let hidden = flex::read(&inputs.hidden, s![.., ..]);
        for_each_chunk(&inputs, hidden.view(), |tokens, _, mut logits| {
            let rows = logits.outer_iter_mut().into_par_iter().zip(summary.outer_iter_mut());
            rows.enumerate().for_each(|(index, (logits, summary))| {
                Position::new(&inputs, index, &tokens).add_to_summary(logits, summary);
            });
        });
        result.into_tensor(DType::F32)
    }
}

impl LossGradients for Flex {
    fn summarise_logits_backward(
        inputs: Logits<FlexTensor>,
        summary: FlexTensor,
        gradient: FlexTensor,
        [hidden_wanted, head_wanted]: [bool; 2],
    ) -> [Option<FlexTensor>; 2] {
        let [hidden, summary, gradient] =
            [&inputs.hidden, &summary, &gradient].map(|tensor| flex::read(tensor, s![.., ..]));
        let width = hidden.ncols();
        let mut of_hidden = hidden_wanted.then(|| Recycled::new(hidden.dim()));
        let mut of_head =
            head_wanted.then(|| FlexTensor::zeros(inputs.head.shape(), inputs.head.dtype()));
        let mut of_chunk = Recycled::new((CHUNK, width));

        for_each_chunk(&inputs, hidden.view(), |tokens, head, mut logits| {
            logits.outer_iter_mut().into_par_iter().enumerate().for_each(|(index, logits)| {
                let position = Position::new(&inputs, index, &tokens);
                position.replace_with_gradient(logits, summary.row(index), gradient.row(index));
            });
            let of_logits = logits.view();
            if let Some(of_hidden) = &mut of_hidden {
                parallel_matmul(of_logits, head, of_hidden.view_mut(), tokens.start > 0);
            }
            if let Some(of_head) = &mut of_head {
                let mut of_chunk = of_chunk.view_mut().slice_move(s![..tokens.len(), ..]);
                parallel_matmul(of_logits.t(), hidden.view(), of_chunk.view_mut(), false);
                let values = of_chunk.as_slice().expect("whole rows are contiguous");
                flex::write(of_head, tokens.start * width, values);
            }
        });
        [of_hidden.map(|array| array.into_tensor(inputs.hidden.dtype())), of_head]
    }

    fn summarise_ahead(
        inputs: &Logits<FlexTensor>,
        plan: &Plan,
        weights: Weights,
        wanted: [bool; 2],
    ) -> Option<Ahead<FlexTensor>> {
        Some(ahead::summarise(inputs, plan, weights()?, wanted))
    }
}

/// The summary of no logits.
fn empty_summary(inputs: &Logits<FlexTensor>) -> Recycled<Ix2> {
    let (positions, listed) = inputs.listed.dim();
    let mut summary = Recycled::new((positions, listed + column::COUNT));
    summary.view_mut().fill(0.0);
    summary.view_mut().slice_mut(s![.., ..=listed + column::REST]).fill(EMPTY);
    summary
}

/// Calls `visit` with each chunk's tokens, its rows of the head, and its logits, which it may overwrite.
fn for_each_chunk(
    inputs: &Logits<FlexTensor>,
    hidden: ArrayView2<f32>,
    mut visit: impl FnMut(Range<usize>, ArrayView2<f32>, ArrayViewMut2<f32>),
) {
    let vocabulary = inputs.head.shape()[0];
    let mut logits = Recycled::new((hidden.nrows(), CHUNK.min(vocabulary)));
    for tokens in chunks(vocabulary, CHUNK) {
        let head = flex::read(&inputs.head, s![tokens.clone(), ..]);
        let mut logits = logits.view_mut().slice_move(s![.., ..tokens.len()]);
        parallel_matmul(hidden, head.t(), logits.view_mut(), false);
        visit(tokens, head.view(), logits);
    }
}
