use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Error, Series};

/// Percentile bootstrap. The same seed gives the same result on any number of threads.
///
/// Questions about one scene tend to be right or wrong together, so scenes are drawn whole. An item
/// with no scene is drawn alone, and an empty list of scenes means that no item has one.
///
/// ```
/// use vqa_metrics::{Bootstrap, Series};
///
/// let correct: Series = [1.0, 1.0, 0.0, 1.0].into_iter().collect();
/// let scenes = [Some("junction"), Some("junction"), Some("bridge"), None];
/// let interval = Bootstrap::default().interval(&correct, &scenes)?;
/// assert!(interval.low < 0.75 && 0.75 < interval.high);
/// # Ok::<(), vqa_metrics::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Bootstrap {
    /// How many corpora to draw: 1,000 unless changed, and at most a million.
    pub resamples: usize,
    /// The share of them that an interval covers: 0.95 unless changed.
    pub confidence: f64,
    /// Fixes the draws.
    pub seed: u64,
}

/// A confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Interval {
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// How one system stands against a baseline on the same items.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The system's score less the baseline's.
    pub difference: f64,
    /// The interval of that difference.
    pub interval: Interval,
    /// Two-sided: twice the share of resamples in which the difference vanishes or changes sign.
    pub p_value: f64,
}

const MAX_RESAMPLES: usize = 1_000_000;

impl Default for Bootstrap {
    fn default() -> Self {
        Self { resamples: 1000, confidence: 0.95, seed: 0 }
    }
}

impl Bootstrap {
    /// The interval of the series' total. It takes at least two scenes, or items without one.
    pub fn interval(&self, series: &Series, scenes: &[Option<&str>]) -> Result<Interval, Error> {
        Ok(self.percentiles(self.resampled_totals(series, scenes)?))
    }

    /// Compares two systems' scores for the same items in the same order, drawing both alike.
    pub fn compare(
        &self,
        system: &Series,
        baseline: &Series,
        scenes: &[Option<&str>],
    ) -> Result<Comparison, Error> {
        let (ours, theirs) = (system.values().len(), baseline.values().len());
        if ours != theirs {
            return Err(refuse(format!("one system has {ours} items and the other {theirs}")));
        }
        // The seed alone decides the draws, which is what pairs the two lists.
        let totals = self.resampled_totals(system, scenes)?;
        let baseline_totals = self.resampled_totals(baseline, scenes)?;
        let differences: Vec<f64> =
            totals.iter().zip(baseline_totals).map(|(ours, theirs)| ours - theirs).collect();

        let not_above = differences.iter().filter(|&&difference| difference <= 0.0).count();
        let not_below = differences.iter().filter(|&&difference| difference >= 0.0).count();
        let tail = (not_above.min(not_below) + 1) as f64 / (self.resamples + 1) as f64;
        Ok(Comparison {
            difference: system.total() - baseline.total(),
            interval: self.percentiles(differences),
            p_value: (2.0 * tail).min(1.0),
        })
    }

    fn resampled_totals(
        &self,
        series: &Series,
        scenes: &[Option<&str>],
    ) -> Result<Vec<f64>, Error> {
        if !(1..=MAX_RESAMPLES).contains(&self.resamples) {
            return Err(refuse(format!("resamples must number from 1 to {MAX_RESAMPLES}")));
        }
        if !(self.confidence > 0.0 && self.confidence < 1.0) {
            return Err(refuse("the confidence must lie between 0 and 1"));
        }
        let groups = group(series.values().len(), scenes)?;
        let merged = series.merge(&groups);
        let mut seeds = Xoshiro256PlusPlus::seed_from_u64(self.seed);
        let generators: Vec<_> =
            (0..self.resamples).map(|_| Xoshiro256PlusPlus::from_rng(&mut seeds)).collect();
        let totals = generators.into_par_iter().map(|mut generator| {
            merged.total_of(groups.iter().map(|_| generator.random_range(0..groups.len())))
        });
        Ok(totals.collect())
    }

    fn percentiles(&self, mut values: Vec<f64>) -> Interval {
        values.sort_by(f64::total_cmp);
        let outside = ((1.0 - self.confidence) / 2.0 * (values.len() - 1) as f64).round() as usize;
        let outside = outside.min((values.len() - 1) / 2);
        Interval { low: values[outside], high: values[values.len() - 1 - outside] }
    }
}

/// The indices of the items that are drawn together, in order of first appearance.
fn group(items: usize, scenes: &[Option<&str>]) -> Result<Vec<Vec<usize>>, Error> {
    if !scenes.is_empty() && scenes.len() != items {
        return Err(refuse(format!("{} scenes were given for {items} items", scenes.len())));
    }
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut places = FxHashMap::default();
    for index in 0..items {
        let place = match scenes.get(index) {
            Some(Some(scene)) => *places.entry(scene).or_insert(groups.len()),
            _ => groups.len(),
        };
        match groups.get_mut(place) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    if groups.len() < 2 {
        return Err(refuse("it takes at least two scenes, or two items without a scene"));
    }
    Ok(groups)
}

fn refuse(cause: impl Into<String>) -> Error {
    Error::Resampling { cause: cause.into() }
}
