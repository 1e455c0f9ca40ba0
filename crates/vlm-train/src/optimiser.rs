//! AdamW with clipping, as PyTorch has it.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use rayon::prelude::*;
use tensor_backend::{AdamStep, Backprop};

use crate::Config;
use crate::parameters::Parameters;

const BETAS: [f64; 2] = [0.9, 0.999];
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

    /// The step's `number` is counted from 1, and `norm` is that of the gradients.
    pub(crate) fn update(
        &mut self,
        kernels: &impl Backprop<Backend = B>,
        parameters: &mut Parameters<B>,
        (gradients, norm): (Vec<Tensor<B, 2>>, f32),
        number: usize,
        rate: f64,
        config: &Config,
    ) {
        let limit = config.max_gradient_norm;
        let clip = if limit > 0.0 { (limit / (f64::from(norm) + 1e-6)).min(1.0) } else { 1.0 };
        let each = (&mut parameters.values, &parameters.entries, &mut self.moments, gradients)
            .into_par_iter();
        each.for_each(|(value, entry, moments, gradient)| {
            let weight_decay = if entry.decays() { config.weight_decay } else { 0.0 };
            let step =
                AdamStep { number, rate, weight_decay, clip, betas: BETAS, epsilon: EPSILON };
            kernels.adamw(value, moments, gradient, step);
        });
    }
}
