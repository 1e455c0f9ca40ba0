//! AdamW with clipping, as PyTorch has it.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use rayon::prelude::*;

use crate::Config;
use crate::parameters::Parameters;

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

pub(crate) struct AdamW<B: Backend> {
    /// For each parameter, the running means of its gradient and of that squared.
    pub(crate) moments: Vec<[Tensor<B, 2>; 2]>,
}

/// The length of all the gradients together.
pub(crate) fn norm<B: Backend>(gradients: &[Tensor<B, 2>]) -> f32 {
    let squares = gradients.par_iter().map(|gradient| gradient.clone().square().sum());
    Tensor::cat(squares.collect(), 0).into_data().iter::<f64>().sum::<f64>().sqrt() as f32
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

    /// `step` is counted from 1, and `norm` is that of the gradients.
    pub(crate) fn update(
        &mut self,
        parameters: &mut Parameters<B>,
        gradients: Vec<Tensor<B, 2>>,
        norm: f32,
        step: usize,
        rate: f64,
        config: &Config,
    ) {
        let limit = config.max_gradient_norm;
        let clip = if limit > 0.0 { (limit / (f64::from(norm) + 1e-6)).min(1.0) } else { 1.0 };
        let [first_bias, second_bias] = BETAS.map(|beta| 1.0 - beta.powf(step as f64));
        let each = (&mut parameters.values, &parameters.entries, &mut self.moments, gradients)
            .into_par_iter();
        each.for_each(|(value, entry, [mean, square], gradient)| {
            mean.inplace(|mean| mean * BETAS[0] + gradient.clone() * (clip * (1.0 - BETAS[0])));
            square.inplace(|square| {
                square * BETAS[1] + gradient.square() * (clip * clip * (1.0 - BETAS[1]))
            });
            let spread = (square.clone() / second_bias).sqrt() + EPSILON;
            let kept = 1.0 - if entry.decays() { rate * config.weight_decay } else { 0.0 };
            value.inplace(|value| value * kept - mean.clone() / spread * (rate / first_bias));
        });
    }
}
