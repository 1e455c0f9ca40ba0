//! AdamW with clipping, as PyTorch has it.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use rayon::prelude::*;
use tensor_backend::{AdamStep, Backprop};

use crate::Config;
use crate::parameters::{Home, Parameters};

const BETAS: [f64; 2] = [0.9, 0.999];
/// The first steps' gradients of σ are many times the later ones. With a long memory, it could not follow a falling loss.
const SIGMA_BETAS: [f64; 2] = [0.0, 0.9];
const EPSILON: f64 = 1e-8;

pub(crate) struct AdamW<B: Backend> {
    /// For each parameter, the running means of its gradient and of that squared.
    pub(crate) moments: Vec<[Tensor<B, 2>; 2]>,
}

impl<B: Backend> AdamW<B> {
    pub(crate) fn new(parameters: &Parameters<B>) -> Self {
        Self {
            moments: parameters
                .values
                .iter()
                .map(|value| [value.zeros_like(), value.zeros_like()])
                .collect(),
        }
    }

    /// The step's `number` is counted from 1, `norm` is that of the gradients, and `share` that of each peak rate.
    pub(crate) fn update(
        &mut self,
        kernels: &impl Backprop<Backend = B>,
        parameters: &mut Parameters<B>,
        (gradients, norm): (Vec<Tensor<B, 2>>, f32),
        number: usize,
        share: f64,
        config: &Config,
    ) {
        let limit = config.max_gradient_norm;
        let clip = if limit > 0.0 { (limit / (f64::from(norm) + 1e-6)).min(1.0) } else { 1.0 };
        let each = (&mut parameters.values, &parameters.entries, &mut self.moments, gradients)
            .into_par_iter();
        each.for_each(|(value, entry, moments, gradient)| {
            let weight_decay = if entry.decays() { config.weight_decay } else { 0.0 };
            let (peak, clip, betas) = match entry.home {
                Home::Weights => (config.learning_rate, clip, BETAS),
                Home::Fusion => (config.fusion.learning_rate, clip, BETAS),
                // Clipping would make the steps with a high loss count for less, and σ² settle too low.
                Home::Loss => (config.adcot.sigma_learning_rate, 1.0, SIGMA_BETAS),
            };
            let rate = peak * share;
            let step = AdamStep { number, rate, weight_decay, clip, betas, epsilon: EPSILON };
            kernels.adamw(value, moments, gradient, step);
        });
    }
}
