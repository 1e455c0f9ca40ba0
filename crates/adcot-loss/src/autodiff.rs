//! Registers the backward pass with burn's autodiff. Only the inputs and the summary are kept for it.

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::tensor::ops::FloatTensor;
use tensor_backend::autodiff::record;

use crate::backend::{Logits, LossBackend, LossGradients};

impl<B: LossGradients, C: CheckpointStrategy> LossBackend for Autodiff<B, C> {
    fn summarise_logits(logits: Logits<FloatTensor<Self>>) -> FloatTensor<Self> {
        let inner = logits.clone().map(|tensor| tensor.primitive);
        let summary = B::summarise_logits(inner.clone());
        record::<B, C, 2>([logits.hidden, logits.head], summary.clone(), move |gradient, wanted| {
            B::summarise_logits_backward(inner, summary, gradient, wanted)
        })
    }
}
