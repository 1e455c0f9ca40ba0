use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Error, Series, proportion};

/// Intervals and paired tests. The same seed gives the same result on any number of threads.
///
/// Intervals are exact for a share of right answers, and percentile bootstrap ones for any other score.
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
    /// Two-sided: how often the difference would be as large if the systems exchanged scenes at random. For right
    /// and wrong answers without scenes, that is McNemar's exact test.
    pub p_value: f64,
}

const MAX_RESAMPLES: usize = 1_000_000;
/// With so many scenes that differ, there are about as many exchanges as a default run has resamples.
const MOST_ENUMERATED: usize = 10;

impl Default for Bootstrap {
    fn default() -> Self {
        Self { resamples: 1000, confidence: 0.95, seed: 0 }
    }
}

impl Bootstrap {
    /// The interval of the series' total. It takes at least two scenes, or items without one.
    pub fn interval(&self, series: &Series, scenes: &[Option<&str>]) -> Result<Interval, Error> {
        let groups = self.groups(series, scenes)?;
        if series.is_proportion() {
            let [low, high] = proportion::interval(series.values(), &groups, self.tail());
            return Ok(Interval { low, high });
        }
        Ok(self.percentiles(self.resampled_totals(&series.merge(&groups))))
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
        let (groups, difference) =
            (self.groups(system, scenes)?, system.total() - baseline.total());
        let merged = [system, baseline].map(|series| series.merge(&groups));
        if !(system.is_proportion() && baseline.is_proportion()) {
            // The seed alone decides the draws, which is what pairs the two lists.
            let [ours, theirs] = merged.each_ref().map(|series| self.resampled_totals(series));
            let interval = self
                .percentiles(ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs).collect());
            return Ok(Comparison {
                difference,
                interval,
                p_value: self.permutation_test(&merged),
            });
        }
        let differences: Vec<f64> = system
            .values()
            .iter()
            .zip(baseline.values())
            .map(|(ours, theirs)| ours - theirs)
            .collect();
        let [low, high] = proportion::difference_interval(&differences, &groups, self.tail());
        let p_value = match groups.len() == ours {
            true => proportion::mcnemar(&differences),
            false => self.permutation_test(&merged),
        };
        Ok(Comparison { difference, interval: Interval { low, high }, p_value })
    }

    fn tail(&self) -> f64 {
        (1.0 - self.confidence) / 2.0
    }

    /// The items that are drawn together, once the settings are checked.
    fn groups(&self, series: &Series, scenes: &[Option<&str>]) -> Result<Vec<Vec<usize>>, Error> {
        if !(1..=MAX_RESAMPLES).contains(&self.resamples) {
            return Err(refuse(format!("resamples must number from 1 to {MAX_RESAMPLES}")));
        }
        if !(self.confidence > 0.0 && self.confidence < 1.0) {
            return Err(refuse("the confidence must lie between 0 and 1"));
        }
        group(series.values().len(), scenes)
    }

    fn generators(&self) -> Vec<Xoshiro256PlusPlus> {
        let mut seeds = Xoshiro256PlusPlus::seed_from_u64(self.seed);
        (0..self.resamples).map(|_| Xoshiro256PlusPlus::from_rng(&mut seeds)).collect()
    }

    fn resampled_totals(&self, scenes: &Series) -> Vec<f64> {
        let count = scenes.values().len();
        let total = |mut generator: Xoshiro256PlusPlus| {
            scenes.total_of((0..count).map(|_| generator.random_range(0..count)))
        };
        self.generators().into_par_iter().map(total).collect()
    }

    /// Tries every exchange of the scenes that differ if those are few, and otherwise random ones.
    fn permutation_test(&self, [ours, theirs]: &[Series; 2]) -> f64 {
        let observed = ours.difference_after_swaps(theirs, |_| false).abs();
        let is_as_large = |difference: &f64| difference.abs() >= observed - 1e-12;
        let differing: Vec<usize> = (0..ours.values().len())
            .filter(|&scene| ours.row(scene) != theirs.row(scene))
            .collect();
        if differing.len() <= MOST_ENUMERATED {
            let exchange = |bits: usize| {
                let is_swapped =
                    |scene| differing.binary_search(&scene).is_ok_and(|bit| bits >> bit & 1 == 1);
                ours.difference_after_swaps(theirs, is_swapped)
            };
            let exchanges = 1 << differing.len();
            return (0..exchanges).into_par_iter().map(exchange).filter(is_as_large).count() as f64
                / exchanges as f64;
        }
        let exchange = |mut generator: Xoshiro256PlusPlus| {
            ours.difference_after_swaps(theirs, |_| generator.random())
        };
        let as_large = self.generators().into_par_iter().map(exchange).filter(is_as_large).count();
        (as_large + 1) as f64 / (self.resamples + 1) as f64
    }

    fn percentiles(&self, mut values: Vec<f64>) -> Interval {
        values.sort_by(f64::total_cmp);
        let outside = (self.tail() * (values.len() - 1) as f64).round() as usize;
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
