use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::str::FromStr;

use vlm_api::{GenerateOptions, Vlm};
use vqa_metrics::{Bootstrap, Metric, ScoreOptions};

use crate::Error;

/// What to ask, and how. All but `limit`, `shard` and `concurrency` must stay the same to resume.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunOptions {
    /// How replies are decoded.
    pub generate: GenerateOptions,
    /// Where the choice in a single-choice question comes from.
    pub choice_source: ChoiceSource,
    /// Ask a choice question once with each option in first place, and combine the answers.
    pub rotate: bool,
    /// A line added to every open question, such as "Answer with one word."
    pub open_instruction: Option<String>,
    /// Put the teacher's reasoning after each question. A sample without any fails.
    pub with_reasoning: bool,
    /// The most frames that the model takes of a video.
    pub frames: Option<usize>,
    /// Whatever else changes the model's answers and is not in its [identity](Vlm::identity).
    pub model_settings: BTreeMap<String, String>,
    /// Take only this many samples from the start of the dataset.
    pub limit: Option<usize>,
    /// Take only this share of those.
    pub shard: Option<Shard>,
    /// How many questions the model is asked at once.
    pub concurrency: NonZero<usize>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            generate: GenerateOptions::default(),
            choice_source: ChoiceSource::Auto,
            rotate: false,
            open_instruction: None,
            with_reasoning: false,
            frames: None,
            model_settings: BTreeMap::new(),
            limit: None,
            shard: None,
            concurrency: NonZero::<usize>::MIN,
        }
    }
}

/// Where a choice comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChoiceSource {
    /// Scores if the model [weighs options](Vlm::weighs_options), as one with documents does, and otherwise a reply.
    Auto,
    /// The model writes a reply, and its letters are read.
    Reply,
    /// The likeliest option wins. Questions with several right options still need a reply.
    Scores,
}

impl ChoiceSource {
    pub(crate) fn for_model(self, model: &dyn Vlm) -> Self {
        match self {
            Self::Auto if model.weighs_options() => Self::Scores,
            Self::Auto => Self::Reply,
            chosen => chosen,
        }
    }
}

/// One of several disjoint shares of a dataset, parsed from `I/N`.
///
/// Questions about the same pictures fall in the same share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    number: usize,
    count: usize,
}

impl Shard {
    /// Share `number` of `count`, counted from 1.
    pub fn new(number: usize, count: usize) -> Result<Self, Error> {
        (1..=count).contains(&number).then_some(Self { number, count }).ok_or(Error::InvalidShard)
    }

    /// Whether the item at this place, from 0, is in the share.
    pub fn holds(self, place: usize) -> bool {
        place % self.count == self.number - 1
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = |number: &str| number.trim().parse().map_err(|_| Error::InvalidShard);
        let (number, count) = text.split_once('/').ok_or(Error::InvalidShard)?;
        Self::new(parse(number)?, parse(count)?)
    }
}

/// How a run is scored and shown. These may change from one report of a run to the next.
#[derive(Clone)]
#[non_exhaustive]
pub struct ReportOptions<'a> {
    /// How open questions are scored: by default, with [`WORD_METRICS`](Self::WORD_METRICS).
    /// Exact match is always computed, and a judge's replies are kept in the run's folder.
    pub open: ScoreOptions<'a>,
    /// How intervals are drawn.
    pub bootstrap: Bootstrap,
    /// The folder of another run over the same data, to compare with sample by sample.
    pub baseline: Option<PathBuf>,
    /// The most samples that the page lists, evenly spread. Scores always cover them all.
    pub listed_samples: usize,
}

impl ReportOptions<'_> {
    /// The metrics in the tables of RoadSceneVQA and SafeDriveRAG that need no model.
    pub const WORD_METRICS: &'static [Metric] = &[
        Metric::ExactMatch,
        Metric::RougeL,
        Metric::Bleu4,
        Metric::Meteor,
        Metric::Cider,
        Metric::SpiceApprox,
        Metric::Rouge1F,
        Metric::RougeLF,
    ];
}

impl Default for ReportOptions<'_> {
    fn default() -> Self {
        Self {
            open: ScoreOptions::default().with_metrics(Self::WORD_METRICS),
            bootstrap: Bootstrap::default(),
            baseline: None,
            listed_samples: 5000,
        }
    }
}
