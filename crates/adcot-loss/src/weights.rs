use burn::config::Config;
use burn::module::{Module, Param};
use burn::nn::Initializer;
use burn::tensor::backend::Backend;
use burn::tensor::{DType, Tensor};

use crate::Error;

/// Lets σ² settle for any loss from 0.000003 to 80,000.
pub(crate) const DEFAULT_LIMIT: f64 = 6.0;

/// The settings of [`UncertaintyWeights`].
#[derive(Config, Debug)]
pub struct UncertaintyWeightsConfig {
    /// The number of losses to balance.
    pub tasks: usize,
    /// Each log σ is clamped between this and its negative, so that a loss near zero cannot get an endless weight.
    #[config(default = "DEFAULT_LIMIT")]
    pub limit: f64,
}

impl UncertaintyWeightsConfig {
    /// Builds weights that start at σ = 1.
    pub fn init<B: Backend>(&self, device: &B::Device) -> Result<UncertaintyWeights<B>, Error> {
        let Self { tasks, limit } = *self;
        if tasks == 0 || limit.is_nan() || limit <= 0.0 {
            return Err(Error::InvalidWeights { tasks, limit });
        }
        Ok(UncertaintyWeights { log_sigma: Initializer::Zeros.init([tasks], device), limit })
    }
}

/// Balances losses by a learned uncertainty σ for each. Built by [`UncertaintyWeightsConfig`].
///
/// ```text
/// total = Σ_i exp(−2·u[i]) · loss[i] + u[i],    u = log σ
/// ```
///
/// Training settles each σ² at twice its loss. Give these parameters no weight decay, which would pull σ towards 1.
#[derive(Module, Debug)]
pub struct UncertaintyWeights<B: Backend> {
    /// Each task's log σ, before clamping: `[tasks]`.
    pub log_sigma: Param<Tensor<B, 1>>,
    limit: f64,
}

impl<B: Backend> UncertaintyWeights<B> {
    /// Weighs `losses`, `[tasks]`, into a one-element total in f32.
    pub fn forward(&self, losses: Tensor<B, 1>) -> Result<Tensor<B, 1>, Error> {
        let shares = Tensor::ones(losses.shape(), (&losses.device(), DType::F32));
        self.forward_shares(losses, shares)
    }

    /// Each task's σ²: `[tasks]`.
    pub fn variances(&self) -> Tensor<B, 1> {
        (self.clamped() * 2.0).exp()
    }

    /// Adds only a share of each log σ, so that the parts of a step add up to the step's total.
    pub(crate) fn forward_shares(
        &self,
        losses: Tensor<B, 1>,
        shares: Tensor<B, 1>,
    ) -> Result<Tensor<B, 1>, Error> {
        let log_sigma = self.clamped();
        if losses.dims() != log_sigma.dims() {
            return Err(Error::TaskCount { losses: losses.dims()[0], tasks: log_sigma.dims()[0] });
        }
        let weighted = (log_sigma.clone() * -2.0).exp() * losses.cast(DType::F32);
        Ok((weighted + log_sigma * shares).sum())
    }

    fn clamped(&self) -> Tensor<B, 1> {
        self.log_sigma.val().cast(DType::F32).clamp(-self.limit, self.limit)
    }
}
