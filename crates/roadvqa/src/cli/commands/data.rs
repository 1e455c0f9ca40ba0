use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use datasets::{Event, Format, Report, SplitOptions, Stats};
use indicatif::{ProgressBar, ProgressStyle};

use crate::dataset::{DatasetFlags, format_in};
use crate::output;

/// How many problems of one kind, or names in one list, are printed. JSON has them all.
const MAX_SHOWN: usize = 20;

/// Convert, check, split and describe datasets
#[derive(clap::Args)]
#[command(after_help = "Example:\n  roadvqa data check train.jsonl test.jsonl")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a dataset as JSON Lines, conversations or CSV
    #[command(after_help = "Example:\n  roadvqa data convert quiz.xlsx --out quiz.jsonl")]
    Convert {
        /// The dataset to read
        dataset: PathBuf,
        /// The file to write: .jsonl, .json (LLaVA) or .csv
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// The format to write [default: by the extension]
        #[arg(long, value_name = "FORMAT", value_parser = format_in(Format::WRITABLE))]
        to: Option<Format>,
        #[command(flatten)]
        common: Common,
    },
    /// Find missing pictures, answers outside the options, repeats and leaks between splits
    #[command(after_help = "Example:\n  roadvqa data check train.jsonl test.jsonl")]
    Check {
        /// The dataset, or each of its splits
        #[arg(required = true)]
        datasets: Vec<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
    /// Divide a dataset into training and test, keeping each scene and picture in one part
    #[command(after_help = "Example:\n  roadvqa data split quiz.jsonl --test 0.2")]
    Split {
        /// The dataset to divide
        dataset: PathBuf,
        /// The folder to write the parts in [default: NAME-split, beside the dataset]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// The share of samples for testing
        #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = SplitOptions::default().test)]
        test: f64,
        /// The share of samples for validation
        #[arg(long, value_name = "SHARE", value_parser = share, default_value_t = SplitOptions::default().validation)]
        validation: f64,
        /// The same seed gives the same parts
        #[arg(long, value_name = "N", default_value_t = SplitOptions::default().seed)]
        seed: u64,
        /// Replace the parts of an earlier split
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Count samples, lengths and frequent words
    #[command(after_help = "Example:\n  roadvqa data stats quiz.jsonl --plots plots.html")]
    Stats {
        /// The dataset to describe
        dataset: PathBuf,
        /// Also write a page of plots
        #[arg(long, value_name = "FILE.html", value_parser = html_file)]
        plots: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
struct Common {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: DatasetFlags,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::Convert { dataset, out, to, common } => convert(&dataset, &out, to, &common),
            Action::Check { datasets, common } => check(&datasets, &common),
            Action::Split { dataset, out, test, validation, seed, force, common } => {
                let mut options = SplitOptions::default();
                (options.test, options.validation, options.seed) = (test, validation, seed);
                options.force = force;
                split(&dataset, out, &options, &common)
            }
            Action::Stats { dataset, plots, common } => stats(&dataset, plots, &common),
        }
    }
}

fn convert(dataset: &Path, out: &Path, to: Option<Format>, common: &Common) -> anyhow::Result<()> {
    let converted =
        datasets::convert(dataset, &common.reading.options(), out, to, &mut progress())?;
    if common.json {
        output::json_line(&converted)?;
    } else {
        writeln!(output::Stdout, "{}: {}", out.display(), counted(converted.samples, "sample"))?;
    }
    fail_if_skipped(converted.skipped)
}

fn check(paths: &[PathBuf], common: &Common) -> anyhow::Result<()> {
    let report = datasets::check(paths, &common.reading.options(), &mut progress());
    let printed = if common.json { output::json_line(&report) } else { print_report(&report) };
    // The verdict comes first, as a closed pipe would otherwise pass for success.
    let problems = report.problems.len() as u64;
    ensure!(problems == 0, "found {}", counted(problems, "problem"));
    printed
}

fn print_report(report: &Report) -> anyhow::Result<()> {
    let out = output::Stdout;
    for (&kind, &count) in &report.counts {
        writeln!(out, "{kind}: {count}")?;
        let problems = report.problems.iter().filter(|problem| problem.kind == kind);
        for problem in problems.take(MAX_SHOWN) {
            writeln!(out, "  {}", problem.message)?;
        }
        if count > MAX_SHOWN as u64 {
            writeln!(out, "  and {} more, which --json lists", count - MAX_SHOWN as u64)?;
        }
    }
    let problems = counted(report.problems.len() as u64, "problem");
    Ok(writeln!(out, "{}, {problems}", counted(report.samples, "sample"))?)
}

fn split(
    dataset: &Path,
    out: Option<PathBuf>,
    options: &SplitOptions,
    common: &Common,
) -> anyhow::Result<()> {
    let name = dataset.file_stem().unwrap_or("dataset".as_ref());
    let out = out.unwrap_or_else(|| dataset.with_file_name(format!("{}-split", name.display())));
    let split =
        datasets::split(dataset, &common.reading.options(), &out, options, &mut progress())?;
    if common.json {
        output::json_line(&split)?;
    } else {
        for part in &split.parts {
            let (samples, groups) =
                (counted(part.samples, "sample"), counted(part.groups, "group"));
            writeln!(output::Stdout, "{}: {samples} in {groups}", part.path.display())?;
        }
    }
    fail_if_skipped(split.skipped)
}

fn stats(dataset: &Path, plots: Option<PathBuf>, common: &Common) -> anyhow::Result<()> {
    safekeep::protect_inputs(&plots, common.reading.files(dataset))?;
    let stats = datasets::stats(dataset, &common.reading.options(), &mut progress())?;
    if let Some(plots) = plots {
        let title = dataset.file_name().unwrap_or(dataset.as_os_str()).to_string_lossy();
        safekeep::write(&plots, stats.to_html(&title))?;
    }
    if common.json {
        output::json_line(&stats)?;
    } else {
        print_stats(&stats)?;
    }
    fail_if_skipped(stats.skipped)
}

fn print_stats(stats: &Stats) -> io::Result<()> {
    let lengths = |lengths: &datasets::Lengths| {
        let (mean, median, max) = (lengths.mean()?, lengths.quantile(0.5)?, lengths.quantile(1.0)?);
        Some(format!("mean {mean:.1}, median {median}, longest {max}"))
    };
    let unless_zero = |count: u64| (count > 0).then(|| count.to_string());
    let words = |words: &[(String, u64)]| listed(words.iter().take(10).map(|(word, n)| (word, n)));
    let rows = [
        ("samples", Some(stats.overall.samples.to_string())),
        ("pictures", Some(stats.pictures.to_string())),
        ("videos", unless_zero(stats.videos as u64)),
        ("scenes", unless_zero(stats.scenes as u64)),
        ("without an answer", unless_zero(stats.unanswered)),
        ("kinds", listed(&stats.overall.by_kind)),
        ("tasks", listed(stats.by_task.iter().map(|(task, group)| (task, &group.samples)))),
        ("categories", listed(&stats.by_category)),
        ("right letters", listed(&stats.right_letters)),
        ("other keys", listed(&stats.other_keys)),
        ("words in a question", lengths(&stats.overall.question_words)),
        ("words in an option", lengths(&stats.overall.option_words)),
        ("words in an answer", lengths(&stats.overall.answer_words)),
        ("common in questions", words(&stats.frequent_question_words)),
        ("common in answers", words(&stats.frequent_answer_words)),
    ];
    let mut rows = rows.into_iter().filter_map(|(name, text)| Some((name, text?)));
    rows.try_for_each(|(name, text)| writeln!(output::Stdout, "{name:<20} {text}"))
}

/// Names with their counts, on one line.
fn listed<'a>(counts: impl IntoIterator<Item = (impl ToString, &'a u64)>) -> Option<String> {
    let mut counts = counts.into_iter();
    let shown = counts.by_ref().take(MAX_SHOWN);
    let mut items: Vec<_> = shown
        .map(|(name, count)| format!("{} {count}", name.to_string().replace(['\n', '\t'], " ")))
        .collect();
    items.extend(Some(counts.count()).filter(|&more| more > 0).map(|more| format!("{more} more")));
    (!items.is_empty()).then(|| items.join(", "))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn fail_if_skipped(skipped: u64) -> anyhow::Result<()> {
    ensure!(
        skipped == 0,
        "left out {}; `data check --json` lists each",
        counted(skipped, "bad record")
    );
    Ok(())
}

/// Counts records on a terminal, and prints warnings and the first few bad records.
fn progress() -> impl FnMut(Event) {
    let style = ProgressStyle::with_template("{spinner} {human_pos} records");
    let spinner = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
    let mut skipped = 0;
    move |event| match event {
        Event::Progress => spinner.inc(1),
        Event::Warning(warning) => {
            spinner.suspend(|| output::note(format_args!("warning: {warning}")))
        }
        Event::Skipped(error) if skipped < MAX_SHOWN => {
            skipped += 1;
            spinner.suspend(|| output::note(format_args!("warning: {error}")));
        }
        _ => {}
    }
}

fn share(text: &str) -> anyhow::Result<f64> {
    let share = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.context("give a fraction below 1, such as 0.2")
}

/// This also keeps a slip of the hand from writing the page over a dataset.
fn html_file(text: &str) -> anyhow::Result<PathBuf> {
    ensure!(text.to_lowercase().ends_with(".html"), "the page's name must end in .html");
    Ok(text.into())
}
