use std::num::NonZero;
use std::path::PathBuf;

use anyhow::ensure;
use clap::ValueEnum;
use vqa_annotate::{Author, Event, GenerateOptions, Material, Prompts};

use crate::model::{JudgeFlags, ModelFlags};
use crate::output;

/// Make samples from pictures, clips, documents and driving-test papers; a rerun resumes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  roadvqa generate photos/ --out questions.jsonl --count 12")]
pub(crate) struct Args {
    /// Files, or folders of them
    #[arg(value_name = "PATH", required_unless_present = "print_prompts")]
    paths: Vec<PathBuf>,
    /// The dataset to write
    #[arg(long, value_name = "FILE", required_unless_present = "print_prompts")]
    out: Option<PathBuf>,
    /// How many questions the model should write [default: 3 for each picture, clip or passage]
    #[arg(long, value_name = "N")]
    count: Option<NonZero<usize>>,
    /// Read every document as a test paper [default: those that look like one]
    #[arg(long)]
    papers: bool,
    /// Where questions that the judge objects to wait for `annotate` [default: OUT.review.db]
    #[arg(long, value_name = "FILE")]
    store: Option<PathBuf>,
    /// Print the built-in prompts as a file for --prompts, and stop
    #[arg(long)]
    print_prompts: bool,
    /// Replace the file that an earlier run finished
    #[arg(long)]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    writing: WritingFlags,
}

/// The flags of every command that has a model write questions.
#[derive(clap::Args)]
#[command(next_help_heading = "Writing questions")]
pub(super) struct WritingFlags {
    /// The kinds of question, which take turns [default: all]
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true)]
    kinds: Vec<Kind>,
    /// A TOML file of requests and categories
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// How often a malformed question or answer is asked for
    #[arg(long, value_name = "N", default_value_t = GenerateOptions::default().attempts.get() as u8, value_parser = clap::value_parser!(u8).range(1..))]
    attempts: u8,
    #[command(flatten)]
    judge: JudgeFlags,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(ValueEnum, Clone, Copy)]
enum Kind {
    Single,
    Multiple,
    Open,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let Some(out) = self.out.as_ref().filter(|_| !self.print_prompts) else {
            return Ok(write!(output::Stdout, "{}", Prompts::BUILT_IN)?);
        };
        let mut options = self.writing.options()?;
        (options.count, options.queue) = (self.count.map(NonZero::get), self.store.clone());
        options.force = self.force;
        safekeep::protect_inputs([out], &self.writing.prompts)?;
        let material = open_material(&self.paths, self.papers)?;
        let generate = |author: Option<Author>| {
            vqa_annotate::generate(&material, out, author, &options, &mut show_events())
        };
        let made = if material.needs_model() {
            self.writing.with_author(|author| generate(Some(author)))?
        } else {
            generate(None)?
        };

        output::warn(
            made.dropped.iter().map(|(reason, count)| format!("{count} dropped: {reason}")),
        );
        output::warn(
            (made.missing > 0)
                .then(|| format!("{} fewer questions than wanted passed the checks", made.missing)),
        );
        if let Some(queue) = &made.queue {
            output::note(format_args!(
                "The judge objects to {}: roadvqa annotate --store {}",
                made.queued,
                queue.display()
            ));
        }
        ensure!(made.samples > 0, "no sample could be made from these paths");
        if self.json {
            return output::json_line(&made);
        }
        Ok(writeln!(output::Stdout, "Wrote {} samples: {}", made.samples, out.display())?)
    }
}

impl WritingFlags {
    pub(super) fn options(&self) -> anyhow::Result<GenerateOptions> {
        let mut options = GenerateOptions::default();
        let kind = |kind: &Kind| match kind {
            Kind::Single => datasets::Kind::SingleChoice,
            Kind::Multiple => datasets::Kind::MultipleChoice,
            Kind::Open => datasets::Kind::Open,
        };
        if !self.kinds.is_empty() {
            options.kinds = self.kinds.iter().map(kind).collect();
        }
        options.prompts = self.prompts.as_ref().map(Prompts::read).transpose()?.unwrap_or_default();
        options.attempts = usize::from(self.attempts).try_into()?;
        (options.seed, options.concurrency) = (self.model.seed, self.model.concurrency());
        Ok(options)
    }

    /// Without a judge of its own, the writer judges itself.
    pub(super) fn with_author<T>(
        &self,
        work: impl FnOnce(Author) -> Result<T, vqa_annotate::Error>,
    ) -> anyhow::Result<T> {
        let (writer, judge) = (self.model.load()?, self.judge.load(&self.model.runtime())?);
        Ok(work(Author::new(&writer, judge.as_ref().unwrap_or(&writer)))?)
    }
}

pub(super) fn open_material(paths: &[PathBuf], all_are_papers: bool) -> anyhow::Result<Material> {
    let reading = output::spinner("Reading");
    let material = Material::open(paths, all_are_papers)?;
    drop(reading);
    output::warn(material.problems());
    Ok(material)
}

pub(super) fn show_events() -> impl FnMut(Event) {
    let mut meter = output::Meter::default();
    move |event| match event {
        Event::Progress { done, total } => meter.show("Writing questions", done, total, ""),
        Event::Skipped { subject, reason } => {
            meter.note(format_args!("warning: {subject}: {reason}"))
        }
        _ => {}
    }
}
