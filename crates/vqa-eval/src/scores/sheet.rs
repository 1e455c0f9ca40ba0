//! Every sample's scores, before they are totalled.

use std::collections::BTreeMap;

use datasets::{Kind, Sample, coda_lm_group};
use vqa_metrics::{Item, Metric, ScoreOptions, Series, choice_accuracy, safedrive_score};

use crate::dataset::is_scored_open;
use crate::run::Record;
use crate::{Error, Event, OnEvent, Prediction};

/// VQAv2's soft accuracy is meant for this many references.
const VQA_REFERENCES: usize = 10;

pub(crate) struct Sheet<'a> {
    pub(crate) record: &'a Record<'a>,
    pub(crate) columns: BTreeMap<String, Column>,
    /// How the open questions were scored.
    pub(crate) open: vqa_metrics::Scores,
}

/// One score, for the rows that it applies to.
pub(crate) struct Column {
    /// Ascending, and as long as `series`.
    rows: Vec<usize>,
    series: Series,
}

impl Column {
    fn of_means(values: impl IntoIterator<Item = (usize, f64)>) -> Self {
        let sorted: BTreeMap<usize, f64> = values.into_iter().collect();
        Self { rows: sorted.keys().copied().collect(), series: sorted.into_values().collect() }
    }

    fn values(&self) -> impl Iterator<Item = (usize, f64)> {
        self.rows.iter().copied().zip(self.series.values().iter().copied())
    }

    pub(crate) fn value(&self, row: usize) -> Option<f64> {
        self.rows.binary_search(&row).ok().map(|position| self.series.values()[position])
    }

    /// The scores of those of `rows` that have one.
    pub(crate) fn select(&self, rows: &[usize]) -> Series {
        self.series.select(rows.iter().filter_map(|row| self.rows.binary_search(row).ok()))
    }
}

impl<'a> Sheet<'a> {
    pub(crate) fn new(
        record: &'a Record,
        options: &ScoreOptions,
        on_event: OnEvent,
    ) -> Result<Self, Error> {
        let mut sheet = Self { record, columns: BTreeMap::new(), open: Default::default() };
        sheet.score_choices();
        let open_rows = sheet.rows_where(is_scored_open);
        if !open_rows.is_empty() {
            sheet.score_open(&open_rows, options, on_event)?;
        }
        sheet.add_safedrive_score(&open_rows);
        sheet.add_coda_lm_scores();
        Ok(sheet)
    }

    pub(crate) fn sample(&self, row: usize) -> &'a Sample {
        &self.record.dataset.samples[row]
    }

    pub(crate) fn prediction(&self, row: usize) -> &'a Prediction {
        self.record.predictions[row].as_ref().expect("only rows with a prediction are scored")
    }

    /// An open answer is right if a judge gives it half marks or, with no judge, if it states a reference.
    pub(crate) fn is_right(&self, row: usize) -> Option<bool> {
        let mut columns = ["accuracy", "gpt_score", "short_answer"].into_iter();
        columns.find_map(|name| self.columns.get(name)?.value(row)).map(|value| value >= 0.5)
    }

    fn rows_where(&self, keep: impl Fn(&Sample) -> bool) -> Vec<usize> {
        self.record.rows().filter(|&row| keep(self.sample(row))).collect()
    }

    fn add(&mut self, name: impl Into<String>, column: Column) {
        if !column.rows.is_empty() {
            self.columns.insert(name.into(), column);
        }
    }

    /// Adds the part of a column of means that `keep` picks.
    fn add_part(&mut self, name: impl Into<String>, whole: &str, keep: impl Fn(&Sample) -> bool) {
        let values = self.columns.get(whole).into_iter().flat_map(Column::values);
        self.add(name, Column::of_means(values.filter(|&(row, _)| keep(self.sample(row)))));
    }

    fn score_choices(&mut self) {
        let rows =
            self.rows_where(|sample| sample.kind() != Kind::Open && !sample.answers.is_empty());
        let right = |row| self.sample(row).answers.concat().chars().collect::<Vec<_>>();
        let pairs = rows.iter().map(|&row| (&self.prediction(row).choices, right(row)));
        let series = choice_accuracy(pairs).correct;

        let is_rotated = rows.iter().any(|&row| !self.prediction(row).rotations.is_empty());
        let circular = Column::of_means(rows.iter().filter(|_| is_rotated).map(|&row| {
            let pairs = self.prediction(row).rotations.iter().map(|chosen| (chosen, right(row)));
            (row, choice_accuracy(pairs).correct.total().floor())
        }));

        self.add("accuracy", Column { rows, series });
        self.add("circular_accuracy", circular);
        self.add_part("single_accuracy", "accuracy", |sample| sample.kind() == Kind::SingleChoice);
        self.add_part("multiple_accuracy", "accuracy", |sample| {
            sample.kind() == Kind::MultipleChoice
        });
    }

    fn score_open(
        &mut self,
        rows: &[usize],
        options: &ScoreOptions,
        on_event: OnEvent,
    ) -> Result<(), Error> {
        let items: Vec<Item> =
            rows.iter().map(|&row| self.prediction(row).item(self.sample(row))).collect();
        let mut options = options.clone();
        options.metrics.extend([Metric::ExactMatch, Metric::ShortAnswer]);
        if items.iter().all(|item| item.references.len() == VQA_REFERENCES) {
            options.metrics.push(Metric::VqaAccuracy);
        }
        options.metrics.sort();
        options.metrics.dedup();
        let scores = vqa_metrics::score(&items, &options, &mut |progress| {
            let vqa_metrics::Progress { task: step, done, total, .. } = progress;
            on_event(Event::Progress { step, done, total });
        })?;

        for (metric, series) in scores.iter() {
            let column = match metric {
                Metric::SemScore | Metric::GptScore => self.zero_for_failures(rows, series),
                _ => Column { rows: rows.to_vec(), series: series.clone() },
            };
            self.add(metric.name(), column);
        }
        self.open = scores;
        Ok(())
    }

    /// An embedder or a judge may find some merit in the empty answer of a failed sample.
    fn zero_for_failures(&self, rows: &[usize], series: &Series) -> Column {
        Column::of_means(rows.iter().zip(series.values()).map(|(&row, &value)| {
            (row, if self.prediction(row).has_failed() { 0.0 } else { value })
        }))
    }

    fn add_safedrive_score(&mut self, open_rows: &[usize]) {
        if !open_rows.is_empty() {
            let no_choices = Series::from_iter([]);
            let Some(open) = safedrive_score(&no_choices, Some(&self.open)) else { return };
            self.add("open_score", self.zero_for_failures(open_rows, &open));
        }
        let parts =
            ["accuracy", "open_score"].into_iter().filter_map(|name| self.columns.get(name));
        self.add("safedrive_score", Column::of_means(parts.flat_map(Column::values)));
    }

    fn add_coda_lm_scores(&mut self) {
        let of_task = |task| move |sample: &Sample| sample.task.as_deref() == Some(task);
        self.add_part("general_text_score", "gpt_score", of_task("general_perception"));
        self.add_part("regional_text_score", "gpt_score", of_task("region_perception"));
        self.add_part("suggestion_text_score", "gpt_score", of_task("driving_suggestion"));
        for group in ["vehicle", "vru", "traffic_sign"] {
            self.add_part(format!("regional_{group}_score"), "regional_text_score", |sample| {
                sample.category.as_deref().map(coda_lm_group) == Some(group)
            });
        }
    }
}
