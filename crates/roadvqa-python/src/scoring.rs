//! The metrics, and evaluation runs.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;

use pyo3::prelude::*;
use roadvqa::vlm_api::Embedder;
use roadvqa::vlm_core::LocalEmbedder;
use roadvqa::{GenerateOptions, Vlm};
use serde_json::json;
use vqa_eval::{ChoiceSource, Dataset, Event, ReportOptions, Run, RunOptions, Setup};
use vqa_metrics::{Item, Metric, ScoreOptions};

use crate::job::{Job, Line};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Evaluation {
    dataset: PathBuf,
    out: PathBuf,
    limit: Option<usize>,
    metrics: Option<String>,
    score_options: bool,
    baseline: Option<PathBuf>,
}

fn embedder_for(metrics: &[Metric]) -> anyhow::Result<Option<LocalEmbedder>> {
    let load = || LocalEmbedder::load(vqa_metrics::SEMSCORE_MODEL, &Default::default());
    Ok(metrics.contains(&Metric::SemScore).then(load).transpose()?)
}

impl Evaluation {
    pub(crate) fn run(
        self,
        model: &dyn Vlm,
        generate: GenerateOptions,
        concurrency: NonZero<usize>,
        line: &Line,
    ) -> anyhow::Result<()> {
        let metrics = self
            .metrics
            .as_deref()
            .map(Metric::parse_list)
            .transpose()?
            .unwrap_or(ReportOptions::WORD_METRICS.into());
        let dataset = Dataset::open(&self.dataset, &datasets::ReadOptions::default())?;
        dataset.warnings().iter().for_each(|warning| line.send("warning", warning));
        let mut options = RunOptions::default();
        (options.generate, options.limit, options.concurrency) =
            (generate, self.limit, concurrency);
        options.choice_source = match &self.baseline {
            _ if self.score_options => ChoiceSource::Scores,
            Some(baseline) => Setup::read(baseline)?.choice_source(),
            None => ChoiceSource::Auto,
        };
        let on_event = &mut |event: Event| match event {
            Event::Progress { step, done, total } => line.send("progress", (step, done, total)),
            Event::Warning(warning) => line.send("warning", warning),
            Event::Failed { id, reason } => line.send("warning", format!("sample {id}: {reason}")),
            _ => {}
        };
        let run = Run::predict(&self.out, &dataset, model, &options, on_event)?;

        let (embedder, mut options) = (embedder_for(&metrics)?, ReportOptions::default());
        options.open = ScoreOptions::default().with_metrics(metrics);
        (options.open.embedder, options.baseline) =
            (embedder.as_ref().map(|embedder| embedder as &dyn Embedder), self.baseline);
        let scores = run.report(&options, on_event)?;
        // It locks the folder, which Python may use again at once.
        drop(run);
        line.send("done", scores);
        Ok(())
    }
}

#[pyfunction]
pub(crate) fn score(pairs: Vec<(String, Vec<String>)>, metrics: String) -> Job {
    Job::start(None, move |line| {
        let items: Vec<Item> = (0i64..)
            .zip(pairs)
            .map(|(id, (candidate, references))| Item::new(id, candidate, references))
            .collect();
        let metrics = Metric::parse_list(&metrics)?;
        let (embedder, mut options) =
            (embedder_for(&metrics)?, ScoreOptions::default().with_metrics(metrics));
        options.embedder = embedder.as_ref().map(|embedder| embedder as &dyn Embedder);
        let scores = vqa_metrics::score(&items, &options, &mut |progress| {
            line.send("progress", (progress.task, progress.done, progress.total))
        })?;
        scores.warnings.iter().for_each(|warning| line.send("warning", warning.to_string()));
        let corpus =
            BTreeMap::from_iter(scores.iter().map(|(metric, series)| (metric, series.total())));
        let each =
            BTreeMap::from_iter(scores.iter().map(|(metric, series)| (metric, series.values())));
        line.send("done", json!({"corpus": corpus, "items": each}));
        Ok(())
    })
}
