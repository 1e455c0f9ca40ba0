//! Registers the backward pass with burn's autodiff.
//!
//! Where the losses' weights are known and the backend offers it, the gradients are found in the forward pass.
//! Otherwise only the inputs and the summary are kept, and the logits are computed again.

use std::sync::Arc;

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::tensor::ops::FloatTensor;
use burn::tensor::{DType, Tensor, TensorData, TensorMetadata};
use ndarray::ArrayView1;
use tensor_backend::autodiff::record;
use tensor_backend::{from_primitive, into_primitive};

use crate::backend::{Ahead, Logits, LossBackend, LossGradients, Weights};
use crate::head::from_summary;
use crate::plan::Plan;
use crate::{Error, HeadLosses};

/// Weights that differ by a smaller share do so by rounding.
const ROUNDING: f32 = 1e-6;

impl<B: LossGradients, C: CheckpointStrategy> LossBackend for Autodiff<B, C> {
    fn summarise_logits(logits: Logits<FloatTensor<Self>>) -> FloatTensor<Self> {
        let inner = logits.clone().map(|tensor| tensor.primitive);
        let summary = B::summarise_logits(inner.clone());
        record::<B, C, 2>([logits.hidden, logits.head], summary.clone(), move |gradient, wanted| {
            B::summarise_logits_backward(inner, summary, gradient, wanted)
        })
    }

    fn losses(
        logits: Logits<FloatTensor<Self>>,
        plan: Arc<Plan>,
        weights: Weights,
    ) -> Result<HeadLosses<Self>, Error> {
        let inner = logits.clone().map(|tensor| tensor.primitive);
        let wanted = [logits.hidden.is_tracked(), logits.head.is_tracked()];
        let ahead =
            wanted.contains(&true).then(|| B::summarise_ahead(&inner, &plan, weights, wanted));
        let Some(Ahead { summary, weights, gradients }) = ahead.flatten() else {
            return from_summary(Self::summarise_logits(logits), &plan);
        };
        let HeadLosses { hard, soft } = from_summary::<B>(summary.clone(), &plan)?;
        let both = into_primitive(Tensor::cat(vec![hard, soft], 0));
        let both =
            record::<B, C, 2>([logits.hidden, logits.head], both, move |gradient, wanted| {
                let found = pair(from_primitive::<B, 1>(gradient));
                let Some(factor) = factor_between(weights, found, plan.has_terms) else {
                    drop(gradients);
                    let slopes = slopes(from_primitive::<B, 2>(summary.clone()), &plan, found);
                    return B::summarise_logits_backward(
                        inner,
                        summary,
                        into_primitive(slopes),
                        wanted,
                    );
                };
                let is_one = (factor - 1.0).abs() <= ROUNDING;
                let finish = |gradient, input: &FloatTensor<B>| {
                    let scaled = if is_one {
                        gradient
                    } else {
                        B::float_mul_scalar(gradient, factor.into())
                    };
                    B::float_cast(scaled, input.dtype().into())
                };
                let [of_hidden, of_head] = gradients;
                [
                    of_hidden.map(|gradient| finish(gradient, &inner.hidden)),
                    of_head.map(|gradient| finish(gradient, &inner.head)),
                ]
            });
        let both = from_primitive::<Self, 1>(both);
        Ok(HeadLosses { hard: both.clone().narrow(0, 0, 1), soft: both.narrow(0, 1, 1) })
    }
}

/// The values of a tensor that has two.
pub(crate) fn pair<B: burn::tensor::backend::Backend>(tensor: Tensor<B, 1>) -> [f32; 2] {
    let values = Vec::from_iter(tensor.into_data().iter());
    [values[0], values[1]]
}

/// What turns the expected weights into those found, if one factor does so for the terms that there are.
fn factor_between(expected: [f32; 2], found: [f32; 2], has_terms: [bool; 2]) -> Option<f32> {
    let [hard, soft] = [0, 1].map(|term| found[term] / expected[term]);
    match has_terms {
        [true, true] => ((hard - soft).abs() <= ROUNDING * hard.abs()).then_some(hard),
        [true, false] => Some(hard),
        [false, _] => Some(soft),
    }
}

fn slopes<B: LossGradients>(summary: Tensor<B, 2>, plan: &Plan, weights: [f32; 2]) -> Tensor<B, 2> {
    let (shape, values) = (summary.dims(), Vec::from_iter(summary.to_data().iter::<f32>()));
    let slope = |(index, row)| plan.slope(index, ArrayView1::from(row), weights);
    let slopes: Vec<f32> = values.chunks(shape[1]).enumerate().flat_map(slope).collect();
    Tensor::from_data(TensorData::new(slopes, shape), (&summary.device(), DType::F32))
}
