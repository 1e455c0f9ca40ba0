//! CAF on burn's CPU backend: each head is a task of its own.

mod head;
mod rows;

use burn::backend::Flex;
use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, TensorMetadata};
use ndarray::{ArrayViewMut2, CowArray, Ix2, s};
use rayon::prelude::*;
use tensor_backend::cpu::Recycled;
use tensor_backend::flex;

use self::head::HeadKeys;
use crate::Kernel;
use crate::backend::{Backward, CafBackend, CafGradients, Keys};

impl CafBackend for Flex {
    fn caf_summarise(keys: Keys<FlexTensor>) -> FlexTensor {
        let [batch, heads, _, width] = keys.key.shape().dims();
        let shape = [batch, heads, width + 1, keys.value.shape()[3]];
        let [state] = fill_by_head([(shape, DType::F32)], |head, [state]| {
            head.of_keys(&keys).summarise(state);
        });
        state
    }

    fn caf_query(query: FlexTensor, state: FlexTensor, kernel: Kernel) -> FlexTensor {
        let [output] = fill_by_head([output_for(&query, &state)], |head, [output]| {
            head::query(head.of(&query), head.of(&state).view(), kernel, output);
        });
        output
    }

    fn caf_direct(query: FlexTensor, keys: Keys<FlexTensor>) -> FlexTensor {
        let [output] = fill_by_head([output_for(&query, &keys.value)], |head, [output]| {
            head.of_keys(&keys).direct(head.of(&query), output, None);
        });
        output
    }
}

impl CafGradients for Flex {
    fn caf_summarise_backward(keys: Keys<FlexTensor>, gradient: FlexTensor) -> [FlexTensor; 2] {
        fill_by_head([like(&keys.key), like(&keys.value)], |head, results| {
            head.of_keys(&keys).summarise_backward(head.of(&gradient).view(), results);
        })
    }

    fn caf_query_backward(
        query: FlexTensor,
        state: FlexTensor,
        kernel: Kernel,
        gradient: FlexTensor,
    ) -> [FlexTensor; 2] {
        fill_by_head([like(&query), like(&state)], |head, results| {
            let (state, gradient) = (head.of(&state), head.of(&gradient));
            head::query_backward(head.of(&query), state.view(), kernel, gradient.view(), results);
        })
    }

    fn caf_direct_backward(
        query: FlexTensor,
        keys: Keys<FlexTensor>,
        gradient: FlexTensor,
    ) -> [FlexTensor; 3] {
        Self::caf_direct_with_backward(query, keys).1(gradient)
    }

    /// Keeps the weights. In this order of products, they are smaller than the inputs.
    fn caf_direct_with_backward(
        query: FlexTensor,
        keys: Keys<FlexTensor>,
    ) -> (FlexTensor, Backward<FlexTensor>) {
        let [batch, heads, queries, _] = query.shape().dims();
        let layouts = [
            output_for(&query, &keys.value),
            ([batch, heads, keys.key.shape()[2], queries], DType::F32),
        ];
        let [output, weights] = fill_by_head(layouts, |head, [output, weights]| {
            head.of_keys(&keys).direct(head.of(&query), output, Some(weights));
        });
        let backward = move |gradient| {
            fill_by_head([like(&query), like(&keys.key), like(&keys.value)], |head, results| {
                let (weights, gradient) = (head.of(&weights), head.of(&gradient));
                head.of_keys(&keys).direct_backward(
                    head.of(&query),
                    weights.view(),
                    gradient.view(),
                    results,
                );
            })
        };
        (output, Box::new(backward))
    }
}

/// One head of one sample of the batch.
#[derive(Clone, Copy)]
struct Head {
    sample: usize,
    index: usize,
}

impl Head {
    /// This head's matrix, with contiguous rows.
    fn of(self, tensor: &FlexTensor) -> CowArray<'_, f32, Ix2> {
        let matrix = flex::read(tensor, s![self.sample, self.index, .., ..]);
        if matrix.row(0).is_standard_layout() {
            matrix
        } else {
            matrix.as_standard_layout().into_owned().into()
        }
    }

    fn of_keys(self, keys: &Keys<FlexTensor>) -> HeadKeys<'_> {
        let valid =
            flex::read(&keys.valid, s![self.sample, ..]).iter().map(|&v| v != 0.0).collect();
        HeadKeys::new(self.of(&keys.key), self.of(&keys.value), valid, keys.options)
    }
}

type Layout = ([usize; 4], DType);

fn like(tensor: &FlexTensor) -> Layout {
    (tensor.shape().dims(), tensor.dtype())
}

/// A row for each query, as wide as the rows of `values`.
fn output_for(query: &FlexTensor, values: &FlexTensor) -> Layout {
    let [batch, heads, queries, _] = query.shape().dims();
    ([batch, heads, queries, values.shape()[3]], query.dtype())
}

/// Makes tensors with the same batch and heads, and has `fill` overwrite each head's matrices, in parallel.
fn fill_by_head<const N: usize>(
    layouts: [Layout; N],
    fill: impl Fn(Head, [ArrayViewMut2<f32>; N]) + Sync,
) -> [FlexTensor; N] {
    let heads = layouts[0].0[1];
    let mut arrays = layouts.map(|(shape, dtype)| (Recycled::new(shape), dtype));
    let mut matrices = arrays.each_mut().map(|(array, _)| {
        array.view_mut().into_outer_iter_mut().flat_map(|sample| sample.into_outer_iter_mut())
    });
    let tasks: Vec<_> = (0..layouts[0].0[0] * heads)
        .map(|_| matrices.each_mut().map(|rest| rest.next().expect("a matrix for each head")))
        .collect();
    drop(matrices);
    tasks.into_par_iter().with_max_len(1).enumerate().for_each(|(task, results)| {
        fill(Head { sample: task / heads, index: task % heads }, results);
    });
    arrays.map(|(array, dtype)| array.into_tensor(dtype))
}
