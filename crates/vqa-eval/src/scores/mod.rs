//! Totals a [`Sheet`] overall, by task and by category.

mod outline;
mod sheet;

use std::collections::BTreeMap;

use datasets::{Kind, Sample};
use serde::Serialize;
use vlm_api::Finish;
use vqa_metrics::{Bootstrap, Interval, Metric};

pub(crate) use outline::{format_difference, format_score};
pub(crate) use sheet::Sheet;

use crate::{ChoiceSource, Event, OnEvent, Setup};

const VERSION: u32 = 1;

/// A run's results: its `scores.json`. It displays as a summary for a terminal.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Scores {
    version: u32,
    /// Over every sample that has a prediction.
    pub overall: Group,
    /// Over those of each task.
    pub by_task: BTreeMap<String, Group>,
    /// Over those of each category, whatever their task.
    pub by_category: BTreeMap<String, Group>,
    /// What was run.
    pub run: Setup,
    /// What it is compared with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Setup>,
    /// How the intervals were drawn.
    pub bootstrap: Bootstrap,
    /// How each metric that has variants was computed.
    pub methods: BTreeMap<Metric, String>,
    /// What may make the scores misleading. Show these to the user.
    pub warnings: Vec<String>,
}

/// The results over some samples. A score that applies to none of them is absent.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// Each score by its name, such as `accuracy` or `rouge_l`.
    #[serde(flatten)]
    pub values: BTreeMap<String, f64>,
    /// Each score's interval, where there are at least two scenes to draw from.
    pub intervals: BTreeMap<String, Interval>,
    /// How many samples there are of each sort.
    pub counts: Counts,
    /// Each score against the baseline's, over the samples that both runs have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub against_baseline: BTreeMap<String, Difference>,
    /// For a task, the results of each of its categories.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub by_category: BTreeMap<String, Group>,
}

/// Numbers of samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// All that have a prediction, failed or not.
    pub samples: usize,
    /// Those with options.
    pub choice: usize,
    /// Those without.
    pub open: usize,
    /// Those that got no answer. They score zero.
    pub failed: usize,
    /// Choice questions whose reply names no option. They count as wrong.
    pub unreadable: usize,
    /// Replies that reached the token limit.
    pub cut_off: usize,
    /// Those whose right answer is withheld. They are not scored.
    pub unlabelled: usize,
}

/// One score of two runs, paired sample by sample.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// How many samples both runs have this score for.
    pub samples: usize,
    /// The baseline's score over those.
    pub baseline: f64,
    /// This run's score over those, less the baseline's.
    pub difference: f64,
    /// The difference's interval, where there are at least two scenes to draw from.
    pub interval: Option<Interval>,
    /// The two-sided p-value of a paired test, likewise.
    pub p_value: Option<f64>,
}

impl Scores {
    pub(crate) fn new(
        sheet: &Sheet,
        baseline: Option<&Sheet>,
        bootstrap: &Bootstrap,
        on_event: OnEvent,
    ) -> Self {
        let progress = |done| Event::Progress { step: "Resampling", done, total: 3 };
        let totals = Totals { sheet, baseline, bootstrap };
        let rows: Vec<usize> = sheet.record.rows().collect();
        on_event(progress(0));
        let overall = totals.group(&rows);
        on_event(progress(1));
        let by_category = totals.by_category(&rows);
        on_event(progress(2));
        let tasks = totals.split(&rows, |sample| &sample.task).map(|(task, rows)| {
            (task, Group { by_category: totals.by_category(&rows), ..totals.group(&rows) })
        });
        let by_task = tasks.collect();
        on_event(progress(3));
        Self {
            version: VERSION,
            warnings: warnings(sheet, baseline, overall.counts),
            overall,
            by_task,
            by_category,
            run: sheet.record.setup.clone(),
            baseline: baseline.map(|baseline| baseline.record.setup.clone()),
            bootstrap: bootstrap.clone(),
            methods: sheet.open.methods.clone(),
        }
    }
}

struct Totals<'a> {
    sheet: &'a Sheet<'a>,
    baseline: Option<&'a Sheet<'a>>,
    bootstrap: &'a Bootstrap,
}

impl Totals<'_> {
    fn split(
        &self,
        rows: &[usize],
        label: fn(&Sample) -> &Option<String>,
    ) -> impl Iterator<Item = (String, Vec<usize>)> {
        let mut parts: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for &row in rows {
            if let Some(label) = label(self.sheet.sample(row)) {
                parts.entry(label).or_default().push(row);
            }
        }
        parts.into_iter().map(|(label, rows)| (label.to_owned(), rows))
    }

    fn by_category(&self, rows: &[usize]) -> BTreeMap<String, Group> {
        let categories = self.split(rows, |sample| &sample.category);
        categories.map(|(category, rows)| (category, self.group(&rows))).collect()
    }

    fn scenes(&self, rows: &[usize]) -> Vec<Option<&str>> {
        rows.iter().map(|&row| self.sheet.sample(row).scene.as_deref()).collect()
    }

    fn group(&self, rows: &[usize]) -> Group {
        let mut group = Group { counts: count(self.sheet, rows), ..Group::default() };
        for (name, column) in &self.sheet.columns {
            let mut rows = rows.to_vec();
            rows.retain(|&row| column.value(row).is_some());
            if rows.is_empty() {
                continue;
            }
            let series = column.select(&rows);
            group.values.insert(name.clone(), series.total());
            if let Ok(interval) = self.bootstrap.interval(&series, &self.scenes(&rows)) {
                group.intervals.insert(name.clone(), interval);
            }
            if let Some(difference) = self.difference(name, rows) {
                group.against_baseline.insert(name.clone(), difference);
            }
        }
        group
    }

    fn difference(&self, name: &str, mut rows: Vec<usize>) -> Option<Difference> {
        let theirs = self.baseline?.columns.get(name)?;
        rows.retain(|&row| theirs.value(row).is_some());
        let (ours, theirs) = (self.sheet.columns[name].select(&rows), theirs.select(&rows));
        let comparison = self.bootstrap.compare(&ours, &theirs, &self.scenes(&rows)).ok();
        (!rows.is_empty()).then(|| Difference {
            samples: rows.len(),
            baseline: theirs.total(),
            difference: ours.total() - theirs.total(),
            interval: comparison.map(|comparison| comparison.interval),
            p_value: comparison.map(|comparison| comparison.p_value),
        })
    }
}

fn count(sheet: &Sheet, rows: &[usize]) -> Counts {
    let mut counts = Counts { samples: rows.len(), ..Counts::default() };
    for &row in rows {
        let (sample, prediction) = (sheet.sample(row), sheet.prediction(row));
        let (is_choice, has_failed) = (sample.kind() != Kind::Open, prediction.has_failed());
        counts.choice += usize::from(is_choice);
        counts.open += usize::from(!is_choice);
        counts.failed += usize::from(has_failed);
        counts.unreadable += usize::from(is_choice && !has_failed && prediction.choices.is_empty());
        counts.cut_off += usize::from(prediction.finish == Finish::Length);
        counts.unlabelled += usize::from(sample.answers.is_empty());
    }
    counts
}

fn warnings(sheet: &Sheet, baseline: Option<&Sheet>, counts: Counts) -> Vec<String> {
    let dataset = sheet.record.dataset;
    let unpaired = baseline.map_or(0, |baseline| {
        sheet.record.rows().filter(|&row| baseline.record.predictions[row].is_none()).count()
    });
    let predictions = sheet.record.predictions.iter().flatten();
    let shortened = predictions.filter(|prediction| !prediction.warnings.is_empty()).count();
    let source = sheet.record.setup.choice_source();
    let single_choices =
        || sheet.record.rows().filter(|&row| sheet.sample(row).kind() == Kind::SingleChoice);
    let is_unscored = |&row: &usize| {
        let prediction = sheet.prediction(row);
        source == ChoiceSource::Scores
            && !prediction.has_failed()
            && prediction.probabilities.is_empty()
    };
    let differs = baseline.is_some_and(|baseline| baseline.record.setup.choice_source() != source);
    let tallies = [
        (
            single_choices().filter(is_unscored).count(),
            "choices read from a reply, as the model gave no probabilities",
        ),
        (
            if differs { single_choices().count() } else { 0 },
            "choices that one run scored and the other read from a reply, which alone can make a difference",
        ),
        (dataset.bad_records, "records of the dataset that could not be read, and are left out"),
        (dataset.samples.len() - counts.samples, "samples not yet asked, which are left out"),
        (counts.failed, "samples that failed and score zero, which a rerun asks again"),
        (counts.unreadable, "replies that name no option, which count as wrong"),
        (counts.cut_off, "replies that reached the token limit"),
        (shortened, "prompts that lost frames, figures or passages to fit the context"),
        (counts.unlabelled, "samples without a right answer, which are not scored"),
        (unpaired, "samples that the baseline lacks, which are not compared"),
    ];
    let tallies = tallies.into_iter().filter(|&(count, _)| count > 0);
    let of_metrics = sheet.open.warnings.iter().map(ToString::to_string);
    let is_coda_lm = |row| {
        let task = sheet.sample(row).task.as_deref().unwrap_or_default();
        ["general_perception", "region_perception", "driving_suggestion"].contains(&task)
    };
    let unofficial = sheet.record.rows().any(is_coda_lm).then(|| {
        "CODA-LM's official questions and judge are not used, so these scores do not compare with its leaderboard".to_owned()
    });
    tallies
        .map(|(count, what)| format!("{what}: {count}"))
        .chain(of_metrics)
        .chain(unofficial)
        .collect()
}
