use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use vqa_eval::{
    ChoiceSource, Comparison, Dataset, Event, ReportOptions, Run, RunOptions, Setup, Shard,
    TableFormat,
};
use vqa_metrics::Metric;

use super::score::ScoringFlags;
use crate::dataset::DatasetFlags;
use crate::documents::DocumentFlags;
use crate::model::{JudgeFlags, ModelFlags, RuntimeFlags};
use crate::output;

const MAX_DATASET_WARNINGS: usize = 20;

/// Run a model over a dataset, and write its scores and a report; a rerun resumes
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    after_help = "Example:\n  roadvqa eval --dataset test.jsonl --out runs/plain"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The samples to ask
    #[arg(long, value_name = "FILE", required = true)]
    dataset: Option<PathBuf>,
    /// The folder for predictions.jsonl, scores.json and report.html
    #[arg(long, value_name = "DIR", required = true)]
    out: Option<PathBuf>,
    /// Ask only the first N samples
    #[arg(long, value_name = "N")]
    limit: Option<NonZero<usize>>,
    /// Ask only share I of N, counted from 1; `eval merge` joins the shares
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Take a single choice from the options' probabilities [default: as the baseline did; else only with documents]
    #[arg(long)]
    score_options: bool,
    /// Ask once with each option in first place, against position bias
    #[arg(long)]
    rotate: bool,
    /// A line to add to open questions, such as "Answer with one word."
    #[arg(long, value_name = "TEXT")]
    instruction: Option<String>,
    /// Put the reasoning that `teach` added after each question
    #[arg(long)]
    with_reasoning: bool,
    /// The most frames that the model takes of a video [default: its own choice]
    #[arg(long, value_name = "N")]
    frames: Option<NonZero<usize>>,
    #[command(flatten)]
    report: ReportFlags,
    #[command(flatten)]
    model: ModelFlags,
    /// A detector to answer with: default, none, or a hub name or folder
    #[arg(long, value_name = "NAME|DIR", default_value = "none")]
    detector: String,
    #[command(flatten)]
    documents: DocumentFlags,
    #[command(flatten)]
    reading: DatasetFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Join the shards of a run, and report on the whole
    #[command(after_help = "Example:\n  roadvqa eval merge runs/1 runs/2 --out runs/whole")]
    Merge {
        /// The shards' folders
        #[arg(required = true, value_name = "SHARD")]
        shards: Vec<PathBuf>,
        /// The folder for the whole run
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        #[command(flatten)]
        saved: SavedRunFlags,
    },
    /// Make one table of several runs, each with a paired test against the first or the --baseline
    #[command(
        after_help = "Example:\n  roadvqa eval compare runs/plain runs/lora runs/roadmind --format latex",
        mut_arg("format", |format| format.long("dataset-format")),
        mut_arg("listed", |listed| listed.hide(true)),
        mut_arg("json", |json| json.help("Print every run's scores as one line of JSON"))
    )]
    Compare {
        /// The runs' folders
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<PathBuf>,
        /// How the table is written
        #[arg(
            long = "format",
            value_name = "FORMAT",
            value_enum,
            default_value_t,
            ignore_case = true,
            conflicts_with = "json"
        )]
        table: Table,
        /// Add rows for each task and category
        #[arg(long)]
        by_category: bool,
        #[command(flatten)]
        saved: SavedRunFlags,
    },
    /// Score a run again without its model, or compare it with a --baseline
    #[command(after_help = "Example:\n  roadvqa eval report runs/cited --baseline runs/plain")]
    Report {
        /// The run's folder
        run: PathBuf,
        #[command(flatten)]
        saved: SavedRunFlags,
    },
}

#[derive(clap::ValueEnum, Clone, Copy, Default)]
enum Table {
    #[default]
    Text,
    Csv,
    Latex,
}

#[derive(clap::Args)]
struct SavedRunFlags {
    /// The run's dataset [default: where the run found it]
    #[arg(long, value_name = "FILE")]
    dataset: Option<PathBuf>,
    #[command(flatten)]
    report: ReportFlags,
    #[command(flatten)]
    runtime: RuntimeFlags,
    #[command(flatten)]
    reading: DatasetFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Scoring")]
struct ReportFlags {
    /// Another run over the same dataset, to compare with sample by sample
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// For open questions, names separated by commas [default: those of the papers' tables]
    #[arg(long, value_name = "NAMES", value_parser = Metric::parse_list)]
    // The full path keeps clap from taking this for a flag that repeats.
    metrics: Option<std::vec::Vec<Metric>>,
    #[command(flatten)]
    judge: JudgeFlags,
    /// The most samples that the report lists
    #[arg(long, value_name = "N", default_value_t = ReportOptions::default().listed_samples)]
    listed: usize,
    /// Print scores.json as one line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    scoring: ScoringFlags,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match &self.action {
            None => self.predict(),
            Some(Action::Merge { shards, out, saved }) => {
                let dataset = saved.dataset_of(&shards[0])?;
                saved.report.write(&Run::merge(out, &dataset, shards)?, out, &saved.runtime)
            }
            Some(Action::Compare { runs, table, by_category, saved }) => {
                saved.compare(runs, *table, *by_category)
            }
            Some(Action::Report { run, saved }) => {
                saved.report.write(&Run::open(run, &saved.dataset_of(run)?)?, run, &saved.runtime)
            }
        }
    }

    fn predict(&self) -> anyhow::Result<()> {
        let paths = self.dataset.as_ref().zip(self.out.as_ref());
        let (dataset, out) = paths.expect("clap requires both without a subcommand");
        self.report.check()?;
        let dataset = open_dataset(dataset, &self.reading)?;

        let model =
            self.documents.assistant(self.model.builder(&self.detector)?, || self.model.load())?;

        let mut options = RunOptions::default();
        options.generate = self.model.generate_options();
        options.choice_source = match &self.report.baseline {
            _ if self.score_options => ChoiceSource::Scores,
            Some(baseline) => Setup::read(baseline)?.choice_source(),
            None => ChoiceSource::Auto,
        };
        options.frames = self.frames.map(NonZero::get);
        options.with_reasoning = self.with_reasoning;
        options.rotate = self.rotate;
        options.open_instruction = self.instruction.clone();
        options.limit = self.limit.map(NonZero::get);
        options.shard = self.shard;
        options.concurrency = self.model.concurrency();
        let run = Run::predict(out, &dataset, &model, &options, &mut show_events())?;
        // A judge or an embedder may need the memory.
        drop(model);
        self.report.write(&run, out, &self.model.runtime())
    }
}

impl SavedRunFlags {
    fn compare(&self, runs: &[PathBuf], table: Table, by_category: bool) -> anyhow::Result<()> {
        let (dataset, flags) = (self.dataset_of(&runs[0])?, &self.report);
        let comparison =
            flags.with_options(dataset.has_open_questions(), &self.runtime, |options| {
                Comparison::new(&dataset, runs, options, &mut show_events())
            })?;
        for run in &comparison.runs {
            output::warn(
                run.scores.warnings.iter().map(|warning| format!("{}: {warning}", run.name)),
            );
        }
        if flags.json {
            return output::json_line(&comparison);
        }
        let format = match table {
            Table::Text => TableFormat::Text,
            Table::Csv => TableFormat::Csv,
            Table::Latex => TableFormat::Latex,
        };
        let metrics = flags.metrics.iter().flatten().map(|metric| metric.name());
        let scores = Vec::from_iter(flags.metrics.iter().map(|_| "accuracy").chain(metrics));
        Ok(write!(output::Stdout, "{}", comparison.table(format, &scores, by_category))?)
    }

    fn dataset_of(&self, run: &Path) -> anyhow::Result<Dataset> {
        self.report.check()?;
        match &self.dataset {
            Some(path) => open_dataset(path, &self.reading),
            None => open_dataset(Setup::read(run)?.data.path.as_ref(), &self.reading)
                .context("cannot open the run's dataset; if it has moved, give --dataset"),
        }
    }
}

impl ReportFlags {
    /// Finds mistakes before the long work starts.
    fn check(&self) -> anyhow::Result<()> {
        let wants_judge = self.metrics.iter().flatten().any(|&metric| metric == Metric::GptScore);
        ensure!(
            self.judge.are_given() || !wants_judge,
            "gpt_score needs --judge or --judge-endpoint"
        );
        self.baseline.as_ref().map(Setup::read).transpose()?;
        Ok(())
    }

    /// Loads the models that score open questions, if there are any, for as long as `work` takes.
    fn with_options<T>(
        &self,
        has_open_questions: bool,
        runtime: &RuntimeFlags,
        work: impl FnOnce(&ReportOptions) -> Result<T, vqa_eval::Error>,
    ) -> anyhow::Result<T> {
        let papers = || [ReportOptions::WORD_METRICS, &[Metric::SemScore]].concat();
        let mut metrics = self.metrics.clone().unwrap_or_else(papers);
        let (mut embedder, mut judge) = (None, None);
        if has_open_questions {
            judge = self.judge.load(runtime)?;
            metrics.extend(judge.as_ref().map(|_| Metric::GptScore));
            match self.scoring.embedder(&metrics) {
                Err(error) if self.metrics.is_none() => {
                    output::note(format_args!("warning: semscore is left out: {error:#}"));
                    metrics.retain(|&metric| metric != Metric::SemScore);
                }
                loaded => embedder = loaded?,
            }
        }

        let mut options = ReportOptions::default();
        options.open = self.scoring.options(&metrics, embedder.as_deref());
        options.open.judge = judge.as_deref();
        options.open.judge_concurrency = self.judge.concurrency(runtime);
        options.baseline = self.baseline.clone();
        options.listed_samples = self.listed;
        Ok(work(&options)?)
    }

    fn write(&self, run: &Run, folder: &Path, runtime: &RuntimeFlags) -> anyhow::Result<()> {
        let scores = self.with_options(run.has_open_questions(), runtime, |options| {
            run.report(options, &mut show_events())
        })?;
        for warning in &scores.warnings {
            output::note(format_args!("warning: {warning}"));
        }
        let counts = scores.overall.counts;
        ensure!(counts.failed == 0 || counts.failed < counts.samples, "every sample failed");
        if self.json {
            return output::json_line(&scores);
        }
        Ok(writeln!(output::Stdout, "{scores}Report: {}", folder.join("report.html").display())?)
    }
}

fn open_dataset(path: &Path, reading: &DatasetFlags) -> anyhow::Result<Dataset> {
    let dataset = Dataset::open(path, &reading.options())?;
    for warning in dataset.warnings().iter().take(MAX_DATASET_WARNINGS) {
        output::note(format_args!("warning: {warning}"));
    }
    if dataset.warnings().len() > MAX_DATASET_WARNINGS {
        output::note("warning: there are more; `roadvqa data check` finds them all");
    }
    Ok(dataset)
}

fn show_events() -> impl FnMut(Event) {
    let mut meter = output::Meter::default();
    move |event| match event {
        Event::Resumed { kept } => output::note(format_args!("Resuming after {kept} answers")),
        Event::Warning(warning) => output::warn([warning]),
        Event::Failed { id, reason } => {
            meter.note(format_args!("warning: sample {id:?}: {reason}"))
        }
        Event::Progress { step, done, total } => meter.show(step, done, total, ""),
        _ => {}
    }
}
