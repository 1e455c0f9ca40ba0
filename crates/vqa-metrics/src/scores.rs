use std::collections::BTreeMap;

use crate::{Metric, Series, Warning};

/// A corpus's scores, with how they were computed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scores {
    pub(crate) series: BTreeMap<Metric, Series>,
    /// What a paper should state for each metric that can be computed in several ways: the stages
    /// that ran, the extractor, the embedder, or the judge and its prompt.
    pub methods: BTreeMap<Metric, String>,
    /// What may make a score misleading. Show these to the user.
    pub warnings: Vec<Warning>,
    /// How many items the judge gave no readable rating. They score 0.
    pub unparsed_ratings: usize,
}

impl Scores {
    /// The metric's score for each item, if it was asked for.
    pub fn series(&self, metric: Metric) -> Option<&Series> {
        self.series.get(&metric)
    }

    /// The metric's score for the whole corpus, if it was asked for.
    pub fn total(&self, metric: Metric) -> Option<f64> {
        self.series(metric).map(Series::total)
    }

    /// Every metric that was asked for, in the order of [`Metric::ALL`].
    pub fn iter(&self) -> impl Iterator<Item = (Metric, &Series)> {
        self.series.iter().map(|(&metric, series)| (metric, series))
    }
}
