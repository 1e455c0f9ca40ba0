//! `roadvqa score`

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::ProgressBar;
use serde::Serialize;
use vlm_api::Embedder;
use vlm_core::LocalEmbedder;
use vqa_metrics::{
    Bootstrap, Comparison, Id, Interval, Item, Metric, Progress, ScoreOptions, Scores,
};

use crate::dataset::DatasetFlags;
use crate::model::{ModelFlags, load_options};
use crate::output;

/// Score answers against references, as pycocoevalcap, nltk and rouge-score do
///
/// The model flags choose the judge for gpt_score.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  roadvqa score answers.jsonl --metrics bleu,cider")]
pub(crate) struct Args {
    /// JSON Lines of id, candidate and references; a run of `eval`, or its predictions; or COCO's results, with --references
    file: PathBuf,
    /// COCO's file of reference captions; or the dataset of `eval`'s predictions, if it has moved
    #[arg(long, value_name = "FILE")]
    references: Option<PathBuf>,
    /// Names separated by commas: bleu, rouge_l, meteor, meteor_nltk, cider, rouge_f, exact_match and
    /// short_answer, which are the default; spice_approx, vqa_accuracy, semscore, gpt_score
    #[arg(long, value_name = "NAMES", default_value = "default", value_parser = Metric::parse_list)]
    // The full path keeps clap from taking this for a flag that repeats.
    metrics: std::vec::Vec<Metric>,
    /// Add 95% intervals, by scene where items have one
    #[arg(long)]
    intervals: bool,
    /// Another system's answers to the same items, to test the difference
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Corpora to draw for --intervals and --baseline
    #[arg(long, value_name = "N", default_value_t = Bootstrap::default().resamples as u32, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    resamples: u32,
    /// Keep the judge's replies in this file, and ask only for those that it lacks
    #[arg(long, value_name = "FILE")]
    judge_log: Option<PathBuf>,
    /// Print JSON, with each item's scores
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scoring: ScoringFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    dataset: DatasetFlags,
}

/// The flags of every command that scores text.
#[derive(clap::Args)]
pub(crate) struct ScoringFlags {
    /// A folder with WordNet 3.0, meteor-1.5.jar and paraphrase-en.gz, instead of a download
    #[arg(long, value_name = "DIR", env = "ROADVQA_METRIC_TABLES")]
    tables: Option<PathBuf>,
    /// The embedder for semscore
    #[arg(long, value_name = "NAME|DIR", default_value = vqa_metrics::SEMSCORE_MODEL)]
    semscore_model: String,
}

impl ScoringFlags {
    /// The embedder, if one of the metrics needs it.
    pub(crate) fn embedder(&self, metrics: &[Metric]) -> anyhow::Result<Option<Box<dyn Embedder>>> {
        if !metrics.contains(&Metric::SemScore) {
            return Ok(None);
        }
        Ok(Some(Box::new(LocalEmbedder::load(&self.semscore_model, &load_options())?)))
    }

    pub(crate) fn options<'a>(
        &self,
        metrics: &[Metric],
        embedder: Option<&'a dyn Embedder>,
    ) -> ScoreOptions<'a> {
        let mut options = ScoreOptions::default().with_metrics(metrics);
        options.tables.folder.clone_from(&self.tables);
        options.embedder = embedder;
        options
    }
}

/// Shows a bar for each task. A task of one step, such as a download, gets a line.
pub(crate) fn show_progress() -> impl FnMut(Progress) {
    let mut bar: Option<ProgressBar> = None;
    move |Progress { task, done, total, .. }| {
        if done == total {
            bar.take().inspect(|bar| bar.finish_and_clear());
        } else if total == 1 {
            output::note(task);
        } else {
            bar.get_or_insert_with(|| output::progress_bar(task, total as u64, "{pos}/{len}"))
                .set_position(done as u64);
        }
    }
}

#[derive(Serialize)]
struct Report<'a> {
    corpus: BTreeMap<Metric, f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    intervals: BTreeMap<Metric, Interval>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    comparison: BTreeMap<Metric, Comparison>,
    methods: &'a BTreeMap<Metric, String>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unparsed_ratings: Option<usize>,
    items: Vec<ItemReport<'a>>,
}

#[derive(Serialize)]
struct ItemReport<'a> {
    id: &'a Id,
    scores: BTreeMap<Metric, f64>,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        safekeep::protect_inputs(
            &self.judge_log,
            [&self.file].into_iter().chain(&self.references).chain(&self.baseline),
        )?;
        let items = self.read(&self.file)?;
        let baseline = self.baseline.as_ref().map(|path| {
            vqa_metrics::pair_with(&items, self.read(path)?)
                .with_context(|| format!("cannot compare with {}", path.display()))
        });
        let baseline = baseline.transpose()?;

        let embedder = self.scoring.embedder(&self.metrics)?;
        let judge =
            self.metrics.contains(&Metric::GptScore).then(|| self.model.load()).transpose()?;
        let mut options = self.scoring.options(&self.metrics, embedder.as_deref());
        options.judge = judge.as_deref();
        options.judge_concurrency = self.model.concurrency();
        options.judge_log.clone_from(&self.judge_log);
        let score = |items: &[Item]| vqa_metrics::score(items, &options, &mut show_progress());
        let (scores, baseline) = (score(&items)?, baseline.as_deref().map(score).transpose()?);

        let report = self.report(&items, &scores, baseline.as_ref())?;
        for warning in &report.warnings {
            output::note(format_args!("warning: {warning}"));
        }
        if self.json { output::json_line(&report) } else { Ok(print(&report)?) }
    }

    fn read(&self, path: &Path) -> anyhow::Result<Vec<Item>> {
        Ok(match (vqa_eval::predictions_file(path), self.references.as_deref()) {
            (Some(file), dataset) => vqa_eval::read_items(&file, dataset, &self.dataset.options())?,
            (None, Some(captions)) => vqa_metrics::read_coco(path, captions)?,
            (None, None) => vqa_metrics::read_items(path)?,
        })
    }

    fn report<'a>(
        &self,
        items: &'a [Item],
        scores: &'a Scores,
        baseline: Option<&Scores>,
    ) -> anyhow::Result<Report<'a>> {
        let mut bootstrap = Bootstrap::default();
        (bootstrap.resamples, bootstrap.seed) = (self.resamples as usize, self.model.seed);
        let scenes: Vec<_> = items.iter().map(|item| item.scene.as_deref()).collect();
        let (mut intervals, mut comparison) = (BTreeMap::new(), BTreeMap::new());
        for (metric, series) in scores.iter() {
            if self.intervals {
                intervals.insert(metric, bootstrap.interval(series, &scenes)?);
            }
            if let Some(other) = baseline.and_then(|baseline| baseline.series(metric)) {
                comparison.insert(metric, bootstrap.compare(series, other, &scenes)?);
            }
        }
        let of_baseline = baseline.iter().flat_map(|baseline| &baseline.warnings);
        let of_baseline = of_baseline.filter(|warning| !scores.warnings.contains(warning));
        let warnings = (scores.warnings.iter().map(ToString::to_string))
            .chain(of_baseline.map(|warning| format!("in the baseline, {warning}")));
        let items =
            items.iter().enumerate().filter(|_| self.json).map(|(index, item)| ItemReport {
                id: &item.id,
                scores: scores
                    .iter()
                    .map(|(metric, series)| (metric, series.values()[index]))
                    .collect(),
            });
        Ok(Report {
            corpus: scores.iter().map(|(metric, series)| (metric, series.total())).collect(),
            intervals,
            comparison,
            methods: &scores.methods,
            warnings: warnings.collect(),
            unparsed_ratings: scores.series(Metric::GptScore).map(|_| scores.unparsed_ratings),
            items: items.collect(),
        })
    }
}

fn print(report: &Report) -> io::Result<()> {
    let out = output::Stdout;
    for (metric, total) in &report.corpus {
        write!(out, "{metric:<12} {total:7.4}")?;
        if let Some(Interval { low, high, .. }) = report.intervals.get(metric) {
            write!(out, "  [{low:.4}, {high:.4}]")?;
        }
        if let Some(Comparison { difference, interval, p_value, .. }) =
            report.comparison.get(metric)
        {
            let Interval { low, high, .. } = interval;
            write!(
                out,
                "  {difference:+.4} [{low:+.4}, {high:+.4}] on the baseline, p = {p_value:.3}"
            )?;
        }
        if let Some(method) = report.methods.get(metric) {
            write!(out, "  {method}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}
