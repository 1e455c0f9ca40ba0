use burn::config::Config;
use burn::module::Module;
use burn::tensor::backend::Backend;
use burn::tensor::{DType, Tensor};
use serde::{Deserialize, Serialize};

use crate::autodiff::pair;
use crate::head::losses_with;
use crate::weights::DEFAULT_LIMIT;
use crate::{Counts, Error, LossBackend, Targets, UncertaintyWeights, UncertaintyWeightsConfig};

/// How a loss is combined over its positions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reduction {
    /// The mean over the positions that the loss covers.
    #[default]
    Mean,
    /// The sum, as in the paper.
    Sum,
}

/// The settings of an [`AdCotLoss`].
#[derive(Config, Debug)]
pub struct AdCotLossConfig {
    /// How each loss is combined over its positions.
    #[config(default = "Reduction::default()")]
    pub reduction: Reduction,
    /// Each log σ is clamped between this and its negative.
    #[config(default = "DEFAULT_LIMIT")]
    pub limit: f64,
}

impl AdCotLossConfig {
    /// Builds a loss whose two weights start at 1.
    pub fn init<B: Backend>(&self, device: &B::Device) -> Result<AdCotLoss<B>, Error> {
        let weights = UncertaintyWeightsConfig::new(2).with_limit(self.limit).init(device)?;
        Ok(AdCotLoss { weights, reduction: self.reduction })
    }
}

/// The loss at the [top of the crate](crate). Built by [`AdCotLossConfig`].
///
/// It has two parameters, so hand it to an optimiser along with the model. A term that covers no position is left
/// out together with its log σ, which would otherwise sink to its limit.
#[derive(Module, Debug)]
pub struct AdCotLoss<B: Backend> {
    /// The weights of the hard and the soft loss, in that order.
    pub weights: UncertaintyWeights<B>,
    #[module(skip)]
    reduction: Reduction,
}

/// The result of an [`AdCotLoss`]: one-element tensors in f32.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Loss<B: Backend> {
    /// The weighted sum, to minimise. It can be negative.
    pub total: Tensor<B, 1>,
    /// The cross-entropy, before weighting.
    pub hard: Tensor<B, 1>,
    /// The KL divergence, before weighting.
    pub soft: Tensor<B, 1>,
}

impl<B: LossBackend> AdCotLoss<B> {
    /// The loss of one batch. The arguments are those of [`head_losses`](crate::head_losses).
    pub fn forward(
        &self,
        hidden: Tensor<B, 2>,
        head: Tensor<B, 2>,
        targets: &Targets<B>,
    ) -> Result<Loss<B>, Error> {
        self.forward_part(hidden, head, targets, targets.counts())
    }

    /// One micro-batch's part of a step whose gradients are accumulated.
    ///
    /// `step` is the sum of [`Targets::counts`] over the step's micro-batches. The parts, and their gradients, add up
    /// to what [`forward`](Self::forward) gives for all of them as one batch, so do not divide by their number.
    pub fn forward_part(
        &self,
        hidden: Tensor<B, 2>,
        head: Tensor<B, 2>,
        targets: &Targets<B>,
        step: Counts,
    ) -> Result<Loss<B>, Error> {
        let part = targets.counts();
        if part.hard > step.hard || part.soft > step.soft {
            return Err(Error::PartExceedsStep { part, step });
        }
        let (all_hard, all_soft) = (step.hard.max(1) as f32, step.soft.max(1) as f32);

        let weights = || {
            let [hard, soft] = pair(self.weights.variances().detach()).map(f32::recip);
            Some(if self.reduction == Reduction::Mean {
                [hard / all_hard, soft / all_soft]
            } else {
                [hard, soft]
            })
        };
        let sums =
            losses_with(|logits, plan| B::losses(logits, plan, &weights), hidden, head, targets)?;
        let (hard, soft) = match self.reduction {
            Reduction::Mean => (sums.hard / all_hard, sums.soft / all_soft),
            Reduction::Sum => (sums.hard, sums.soft),
        };
        let shares = [part.hard as f32 / all_hard, part.soft as f32 / all_soft];
        let shares = Tensor::from_data(shares, (&hard.device(), DType::F32));
        let losses = Tensor::cat(vec![hard.clone(), soft.clone()], 0);
        Ok(Loss { total: self.weights.forward_shares(losses, shares)?, hard, soft })
    }
}
