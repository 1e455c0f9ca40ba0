//! Exact intervals and tests for items that are right or wrong, where resampling a few would be overconfident.
//!
//! Items of one scene tend to agree. Their counts are then divided by the design effect, the ratio of the variance
//! between scenes to that of independent items (Korn and Graubard, 1998).

use statrs::function::beta::beta_reg;

/// How finely a distribution is integrated over, and how often an interval is halved to find a quantile.
const GRID: usize = 200;
const HALVINGS: usize = 30;

/// The Clopper-Pearson interval of the share of ones. `tail` is the probability beyond each end.
pub(crate) fn interval(values: &[f64], groups: &[Vec<usize>], tail: f64) -> [f64; 2] {
    let effect = design_effect(values, groups);
    let ones = values.iter().sum::<f64>() / effect;
    let zeros = (values.len() as f64 - values.iter().sum::<f64>()) / effect;
    [beta_quantile(ones, zeros + 1.0, tail), beta_quantile(ones + 1.0, zeros, 1.0 - tail)]
}

/// McNemar's exact two-sided test, of differences that are −1, 0 or 1 and independent.
pub(crate) fn mcnemar(differences: &[f64]) -> f64 {
    let [gains, losses] = [1.0, -1.0].map(|sign| count(differences, sign));
    (2.0 * beta_cdf(gains.max(losses), gains.min(losses) + 1.0, 0.5)).min(1.0)
}

/// The interval of the mean of such differences that agrees with that test (Fay and Lumbard, 2021).
pub(crate) fn difference_interval(
    differences: &[f64],
    groups: &[Vec<usize>],
    tail: f64,
) -> [f64; 2] {
    let effect = design_effect(differences, groups);
    let [gains, losses, ties] = [1.0, -1.0, 0.0].map(|sign| count(differences, sign) / effect);
    [lower_bound(gains, losses, ties, tail), -lower_bound(losses, gains, ties, tail)]
}

/// The difference is T·(2B − 1), for the share T of items that differ and the share B of those that are gains. The
/// bound is a quantile of that product over the confidence distributions of T and B.
fn lower_bound(gains: f64, losses: f64, ties: f64, tail: f64) -> f64 {
    let changes = gains + losses;
    let is_positive = beta_cdf(gains, losses + 1.0, 0.5) < tail;
    let (a, b) = if is_positive { (changes, ties + 1.0) } else { (changes + 1.0, ties) };
    if gains == 0.0 {
        return -beta_quantile(a, b, 1.0 - tail);
    }
    let shares: Vec<f64> =
        (0..GRID).map(|step| beta_quantile(a, b, (step as f64 + 0.5) / GRID as f64)).collect();
    let below = |bound: f64| {
        let given = |share: &f64| beta_cdf(gains, losses + 1.0, (1.0 + bound / share) / 2.0);
        shares.iter().map(given).sum::<f64>() / GRID as f64
    };
    solve(below, tail, [-1.0, 1.0])
}

fn count(values: &[f64], wanted: f64) -> f64 {
    values.iter().filter(|&&value| value == wanted).count() as f64
}

/// At least 1. Where all values are alike nothing shows it, and each scene is taken to count once.
fn design_effect(values: &[f64], groups: &[Vec<usize>]) -> f64 {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let of_items: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    let of_group =
        |group: &Vec<usize>| group.iter().map(|&item| values[item] - mean).sum::<f64>().powi(2);
    if of_items == 0.0 {
        return values.len() as f64 / groups.len() as f64;
    }
    (groups.iter().map(of_group).sum::<f64>() / of_items).max(1.0)
}

/// With a parameter of zero, all the probability lies at one end.
fn beta_cdf(a: f64, b: f64, x: f64) -> f64 {
    match (a, b) {
        (0.0, _) => f64::from(x >= 0.0),
        (_, 0.0) => f64::from(x >= 1.0),
        _ => beta_reg(a, b, x.clamp(0.0, 1.0)),
    }
}

fn beta_quantile(a: f64, b: f64, probability: f64) -> f64 {
    match (a, b) {
        (0.0, _) => 0.0,
        (_, 0.0) => 1.0,
        _ => solve(|x| beta_reg(a, b, x), probability, [0.0, 1.0]),
    }
}

/// Where a rising function reaches `target`.
fn solve(function: impl Fn(f64) -> f64, target: f64, [mut low, mut high]: [f64; 2]) -> f64 {
    for _ in 0..HALVINGS {
        let middle = low.midpoint(high);
        *(if function(middle) < target { &mut low } else { &mut high }) = middle;
    }
    low.midpoint(high)
}
