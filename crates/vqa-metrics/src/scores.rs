use std::collections::BTreeMap;
use std::fmt;

use crate::{Metric, Series};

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

/// A reason to read a score with care.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// CIDEr weighs words by how rare they are in the corpus, and this one is too small to tell.
    TinyCorpus {
        /// The corpus's size.
        items: usize,
    },
    /// Some texts are in a script, such as Chinese or Cyrillic, that these metrics drop.
    ScriptIgnored {
        /// The metrics.
        metrics: Vec<Metric>,
        /// How many items have such a text.
        items: usize,
    },
    /// Some texts are written without spaces, and these metrics take each run for one word.
    Unsegmented {
        /// The metrics.
        metrics: Vec<Metric>,
        /// How many items have such a text.
        items: usize,
    },
    /// A table could not be had, so the metrics that use it ran without some stages.
    TableMissing {
        /// The metrics.
        metrics: Vec<Metric>,
        /// Which table, and why.
        reason: String,
    },
    /// VQAv2's accuracy cannot reach 1 with fewer than four references.
    FewReferences {
        /// How many items have fewer.
        items: usize,
    },
    /// The judge gave no readable rating.
    Unrated {
        /// How many items it left so.
        items: usize,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |metrics: &[Metric]| {
            metrics.iter().map(|metric| metric.name()).collect::<Vec<_>>().join(", ")
        };
        let count = |&items: &usize| format!("{items} item{}", if items == 1 { "" } else { "s" });
        match self {
            Self::TinyCorpus { items } => write!(
                formatter,
                "cider needs a corpus to weigh words by, and this one has only {}: a single item \
                 always scores 0, and small corpora do not compare",
                count(items)
            ),
            Self::ScriptIgnored { metrics, items } => write!(
                formatter,
                "{}: Chinese and other non-Latin text is ignored, in {}",
                list(metrics),
                count(items)
            ),
            Self::Unsegmented { metrics, items } => write!(
                formatter,
                "{}: a run of Chinese or Japanese counts as one word, in {}; put spaces between \
                 the words first",
                list(metrics),
                count(items)
            ),
            Self::TableMissing { metrics, reason } => write!(
                formatter,
                "{}: some stages did not run, so the score is not comparable with published \
                 ones: {reason}",
                list(metrics)
            ),
            Self::FewReferences { items } => write!(
                formatter,
                "vqa_accuracy is meant for ten references and cannot reach 1 with fewer than \
                 four, as in {}",
                count(items)
            ),
            Self::Unrated { items } => write!(
                formatter,
                "gpt_score: the judge gave no readable rating for {}, scored as 0",
                count(items)
            ),
        }
    }
}
