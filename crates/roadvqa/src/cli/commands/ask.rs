use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use indicatif::ProgressBar;
use serde::Serialize;
use vlm_api::{
    Answer, Finish, Image, Observation, Prompt, Seconds, Sources, Status, Step, Tokens, Vlm,
    option_letter,
};

use crate::documents::DocumentFlags;
use crate::model::ModelFlags;
use crate::video::VideoFlags;
use crate::{citations, output};

/// Answer a question about pictures or a clip, and cite the rules behind the answer
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  roadvqa ask --image road.jpg --docs rules/ \"May I overtake here?\""
)]
pub(crate) struct Args {
    /// What to ask
    #[arg(value_parser = not_blank)]
    question: String,
    /// A picture; repeat for several
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// An answer to choose from; repeat for each
    #[arg(long = "option", value_name = "TEXT", allow_hyphen_values = true)]
    options: Vec<String>,
    /// Write the first picture, lit where the question anchors; it needs an --adapter with a fusion layer
    #[arg(long, value_name = "FILE.png", requires = "images")]
    anchors: Option<PathBuf>,
    /// The detector that finds road users and lights: default, none, or a hub name or folder
    #[arg(long, value_name = "NAME|DIR", default_value = "default")]
    detector: String,
    /// Write the first picture with the boxes that the answer rests on
    #[arg(long, value_name = "FILE", requires = "images")]
    draw: Option<PathBuf>,
    /// Print one JSON object instead of streaming
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    video: VideoFlags,
    #[command(flatten)]
    documents: DocumentFlags,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Serialize)]
struct Report {
    answer: String,
    status: Status,
    choices: Vec<char>,
    probabilities: Vec<f32>,
    finish: Finish,
    #[serde(flatten)]
    sources: Sources,
    observations: Vec<Observation>,
    tokens: Tokens,
    seconds: Times,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<Step>,
}

impl From<Answer> for Report {
    fn from(answer: Answer) -> Self {
        let Answer {
            text,
            status,
            finish,
            sources,
            observations,
            tokens,
            seconds,
            warnings,
            steps,
            ..
        } = answer;
        Self {
            answer: text,
            status,
            choices: Vec::new(),
            probabilities: Vec::new(),
            finish,
            sources,
            observations,
            tokens,
            seconds: Times { load: 0.0, answering: seconds },
            warnings,
            steps,
        }
    }
}

#[derive(Serialize)]
struct Times {
    load: f64,
    #[serde(flatten)]
    answering: Seconds,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        // Pictures come first, so that a bad one is reported before any download.
        let started = Instant::now();
        for written in
            self.draw.iter().chain(&self.anchors).filter_map(|path| path.canonicalize().ok())
        {
            let is_input = self
                .images
                .iter()
                .any(|image| image.canonicalize().is_ok_and(|image| image == written));
            anyhow::ensure!(
                !is_input,
                "{} is a picture of the question, and would be written over",
                written.display()
            );
        }
        let mut prompt = Prompt::new();
        for path in &self.images {
            prompt = prompt.image(Image::open(path)?);
        }
        let prompt = self.video.open()?.into_iter().fold(prompt, Prompt::video);
        let prompt = prompt.text(&self.question).with_options(&self.options);
        let reading_pictures = started.elapsed();

        let has_pictures = prompt.images().count() + prompt.videos().count() > 0;
        let builder = self.model.builder(if has_pictures { &self.detector } else { "none" })?;
        let model = self.documents.assistant(builder, || self.load(&prompt))?;
        let load = started.elapsed() - reading_pictures;

        let waiting = output::spinner("Looking");
        let mut report = if self.options.is_empty() {
            self.answer(&model, &prompt, &waiting)?
        } else {
            self.choose(&model, &prompt, &waiting)?
        };
        drop(waiting);
        report.seconds.load = load.as_secs_f64();
        report.seconds.answering.first_token += reading_pictures.as_secs_f64();
        if !self.json {
            writeln!(io::stdout())?;
        }
        output::warn(&report.warnings);
        if let Some((path, picture)) = self.draw.as_ref().zip(prompt.images().next()) {
            let evidence = report.observations.iter().filter(|seen| seen.cited && seen.image == 0);
            roadvqa::draw(picture, evidence)
                .save(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if report.status == Status::CannotTell && !self.options.is_empty() {
            output::note("The picture does not settle this, so the choice is a guess.");
        }
        // A choice, or an unchecked reply, does not say so itself.
        if report.status == Status::NotCovered && (self.documents.bare || !self.options.is_empty())
        {
            output::note(citations::NOTHING_FOUND);
        }
        if self.json {
            return output::json_line(&report);
        }
        if report.finish == Finish::Length {
            output::note(
                "warning: the answer was cut short by --max-tokens, --sentences or the model's context",
            );
        }
        citations::print_cited(&report.answer, &report.sources)?;
        for Step { name, detail, .. } in &report.steps {
            output::note(format_args!(
                "\n{name}: {}",
                citations::printable(detail).replace('\n', "\n    ")
            ));
        }
        Ok(())
    }

    fn load(&self, prompt: &Prompt) -> anyhow::Result<Box<dyn Vlm>> {
        let Some(path) = &self.anchors else { return self.model.load() };
        let model = self.model.load_local("--anchors")?;
        model
            .anchors(prompt)?
            .save(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Box::new(model))
    }

    fn answer(
        &self,
        model: &impl Vlm,
        prompt: &Prompt,
        waiting: &ProgressBar,
    ) -> anyhow::Result<Report> {
        let mut shown = Ok(());
        let answer = model.stream(prompt, &self.model.generate_options(), &mut |text| {
            // Clearing it again would wipe the line that the answer is on.
            if !waiting.is_finished() {
                waiting.finish_and_clear();
            }
            shown = self.show(text);
            if shown.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        shown?;
        Ok(answer.into())
    }

    fn choose(
        &self,
        model: &impl Vlm,
        prompt: &Prompt,
        waiting: &ProgressBar,
    ) -> anyhow::Result<Report> {
        let scores = model.score_options(prompt)?;
        waiting.finish_and_clear();
        let best = scores.best().context("the model scored no option")?;
        let probabilities = scores.probabilities.clone();
        let answer = scores.into_answer(&self.options);
        self.show(&answer.text)?;
        Ok(Report { choices: vec![option_letter(best)], probabilities, ..answer.into() })
    }

    fn show(&self, text: &str) -> io::Result<()> {
        if self.json {
            return Ok(());
        }
        let mut stdout = io::stdout().lock();
        stdout.write_all(citations::printable(text).as_bytes())?;
        stdout.flush()
    }
}

pub(crate) fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}
