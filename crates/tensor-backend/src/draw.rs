//! Picks a token from its logits.

/// One draw from a softmax.
///
/// ```
/// use tensor_backend::{Cpu, Draw, Kernels, Precision};
///
/// let cpu = Cpu::new(Precision::F32);
/// let logits = burn::Tensor::from_floats([[0.0, 2.0, 1.0], [0.0, 2.0, 1.0]], &cpu.device());
/// let last = Draw { temperature: 1.0, top_p: 1.0, share: 1.0 };
/// assert_eq!(cpu.draw(logits, &[Draw::LIKELIEST, last]), [1, 2]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Draw {
    /// What the logits are divided by. Zero takes the likeliest token.
    pub temperature: f32,
    /// Below 1, only the likeliest tokens that together reach this probability can be drawn.
    pub top_p: f32,
    /// A random number above 0 and up to 1. The token is that at which the probabilities add up to it: in the
    /// vocabulary's order, or with `top_p` from the likeliest down.
    pub share: f64,
}

impl Draw {
    /// The first of the likeliest tokens.
    pub const LIKELIEST: Self = Self { temperature: 0.0, top_p: 1.0, share: 1.0 };

    pub(crate) fn pick(self, logits: &[f32]) -> u32 {
        let max = crate::cpu::max(logits);
        let likeliest = logits.iter().position(|&logit| logit == max).unwrap_or_default() as u32;
        if self.temperature == 0.0 {
            return likeliest;
        }
        let weights =
            logits.iter().map(|logit| f64::from(((logit - max) / self.temperature).exp()));
        let mut candidates: Vec<(u32, f64)> = (0..).zip(weights).collect();
        if self.top_p < 1.0 {
            candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
            let last = reach(&candidates, self.top_p.into());
            candidates.truncate(last.map_or(candidates.len(), |last| last + 1));
        }
        reach(&candidates, self.share).map_or(likeliest, |index| candidates[index].0)
    }
}

/// The index at which the running sum of weights reaches this share of their total.
fn reach(candidates: &[(u32, f64)], share: f64) -> Option<usize> {
    let target = share * candidates.iter().map(|(_, weight)| weight).sum::<f64>();
    let mut sum = 0.0;
    candidates.iter().position(|(_, weight)| {
        sum += weight;
        sum >= target
    })
}
