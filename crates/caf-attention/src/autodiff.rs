//! Registers the backward passes with burn's autodiff.

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::tensor::ops::FloatTensor;
use tensor_backend::autodiff::record;

use crate::Kernel;
use crate::backend::{CafBackend, CafGradients, Keys};

impl<B: CafGradients, C: CheckpointStrategy> CafBackend for Autodiff<B, C> {
    fn caf_summarise(keys: Keys<FloatTensor<Self>>) -> FloatTensor<Self> {
        let inner_keys = keys.clone().map(|tensor| tensor.primitive);
        let state = B::caf_summarise(inner_keys.clone());
        record::<B, C, 2>([keys.key, keys.value], state, move |gradient, _| {
            B::caf_summarise_backward(inner_keys, gradient).map(Some)
        })
    }

    fn caf_query(
        query: FloatTensor<Self>,
        state: FloatTensor<Self>,
        kernel: Kernel,
    ) -> FloatTensor<Self> {
        let (inner_query, inner_state) = (query.primitive.clone(), state.primitive.clone());
        let output = B::caf_query(inner_query.clone(), inner_state.clone(), kernel);
        record::<B, C, 2>([query, state], output, move |gradient, _| {
            B::caf_query_backward(inner_query, inner_state, kernel, gradient).map(Some)
        })
    }

    fn caf_direct(query: FloatTensor<Self>, keys: Keys<FloatTensor<Self>>) -> FloatTensor<Self> {
        let inner_keys = keys.clone().map(|tensor| tensor.primitive);
        let (output, backward) = B::caf_direct_with_backward(query.primitive.clone(), inner_keys);
        record::<B, C, 3>([query, keys.key, keys.value], output, move |gradient, _| {
            backward(gradient).map(Some)
        })
    }
}
