//! Picks the next token.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tensor_backend::Draw;
use vlm_api::{Error, GenerateOptions};

pub(crate) struct Sampler {
    temperature: f32,
    top_p: f32,
    /// A named generator, so that a seed gives the same answer in every release.
    random: Xoshiro256PlusPlus,
}

impl Sampler {
    pub(crate) fn new(options: &GenerateOptions) -> Result<Self, Error> {
        let &GenerateOptions { temperature, top_p, seed, .. } = options;
        if !(0.0..f32::INFINITY).contains(&temperature) {
            return Err(Error::invalid(format!(
                "the temperature must be zero or more, not {temperature}"
            )));
        }
        if !(0.0..=1.0).contains(&top_p) {
            return Err(Error::invalid(format!("top_p must be from 0 to 1, not {top_p}")));
        }
        Ok(Self { temperature, top_p, random: Xoshiro256PlusPlus::seed_from_u64(seed) })
    }

    /// The draws of the tokens to come. Only [`advance`](Self::advance) uses one up, since a drafted token may be wrong.
    pub(crate) fn draws(&self) -> impl Iterator<Item = Draw> + use<> {
        let (temperature, top_p, mut random) = (self.temperature, self.top_p, self.random.clone());
        std::iter::repeat_with(move || Draw {
            temperature,
            top_p,
            share: 1.0 - random.random::<f64>(),
        })
    }

    pub(crate) fn advance(&mut self) {
        self.random.random::<f64>();
    }
}

/// The log-probability of `token`, and the `top` likeliest tokens with theirs, best first.
pub(crate) fn log_probabilities(logits: &[f32], token: u32, top: usize) -> (f32, Vec<(u32, f32)>) {
    let max = tensor_backend::cpu::max(logits);
    let log_total = max + tensor_backend::cpu::exp_and_sum(&mut logits.to_vec(), max).ln();
    let mut ranked: Vec<(u32, f32)> =
        (0..).zip(logits.iter().map(|logit| logit - log_total)).collect();
    let best_first = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if top < ranked.len() {
        ranked.select_nth_unstable_by(top, best_first);
        ranked.truncate(top);
    }
    ranked.sort_by(best_first);
    (logits[token as usize] - log_total, ranked)
}

#[cfg(test)]
mod tests {
    use burn::tensor::Tensor;
    use tensor_backend::{Cpu, Kernels, Precision};

    use super::*;

    const CHANCES: [f32; 4] = [0.1, 0.6, 0.05, 0.25];

    fn draws(temperature: f32, top_p: f32, seed: u64) -> Vec<u32> {
        let mut options = GenerateOptions::default();
        (options.temperature, options.top_p, options.seed) = (temperature, top_p, seed);
        let draws: Vec<Draw> = Sampler::new(&options).unwrap().draws().take(4000).collect();
        let logits = Tensor::from_floats([CHANCES.map(f32::ln)], &Default::default());
        Cpu::new(Precision::F32).draw(logits.repeat_dim(0, draws.len()), &draws)
    }

    #[track_caller]
    fn assert_shares(draws: &[u32], expected: [f32; 4]) {
        for (token, expected) in (0..).zip(expected) {
            let share =
                draws.iter().filter(|&&draw| draw == token).count() as f32 / draws.len() as f32;
            assert!(
                (share - expected).abs() <= 0.025 && (share == 0.0) == (expected == 0.0),
                "token {token}: {share}"
            );
        }
    }

    #[test]
    fn draws_follow_the_tempered_and_truncated_distribution() {
        assert_shares(&draws(0.0, 1.0, 1), [0.0, 1.0, 0.0, 0.0]);
        assert_shares(&draws(1.0, 1.0, 1), CHANCES);
        assert_shares(&draws(0.5, 1.0, 1), CHANCES.map(|chance| chance * chance / 0.435));
        assert_shares(&draws(1.0, 0.8, 1), [0.0, 0.6 / 0.85, 0.0, 0.25 / 0.85]);
    }

    #[test]
    fn the_seed_decides_the_draws() {
        assert_eq!(draws(1.0, 1.0, 7), draws(1.0, 1.0, 7));
        assert_ne!(draws(1.0, 1.0, 7), draws(1.0, 1.0, 8));
    }

    #[test]
    fn log_probabilities_are_normalised_and_ranked() {
        let (chosen, top) = log_probabilities(&CHANCES.map(|chance| chance.ln() + 30.0), 0, 2);
        assert!((chosen.exp() - 0.1).abs() < 1e-5 && (top[1].1.exp() - 0.25).abs() < 1e-5);
        assert_eq!(top.iter().map(|&(token, _)| token).collect::<Vec<_>>(), [1, 3]);
    }
}
