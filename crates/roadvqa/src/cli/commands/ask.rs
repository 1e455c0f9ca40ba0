use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;
use roadvqa::Selection;
use vlm_api::{Image, Prompt, Vlm};

use crate::answer::Printer;
use crate::documents::DocumentFlags;
use crate::model::{DetectorFlag, ModelFlags};
use crate::survey::SurveyFlags;
use crate::video::VideoFlags;

/// Answer a question about pictures or a clip, and cite the rules behind the answer
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  roadvqa ask --image road.jpg --docs rules/ \"May I overtake here?\""
)]
pub(crate) struct Args {
    /// What to ask
    #[arg(value_parser = not_blank, required_unless_present = "each", conflicts_with = "each")]
    question: Option<String>,
    /// A picture; repeat for several
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// An answer to choose from; repeat for each
    #[arg(long = "option", value_name = "TEXT", allow_hyphen_values = true)]
    options: Vec<String>,
    /// A system message, in place of the model's own
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Write the first picture, lit where the question anchors; it needs an --adapter with a fusion layer
    #[arg(long, value_name = "FILE.png", requires = "images")]
    anchors: Option<PathBuf>,
    #[command(flatten)]
    detector: DetectorFlag,
    /// Write the first picture with the boxes that the answer rests on
    #[arg(long, value_name = "FILE", requires = "images")]
    draw: Option<PathBuf>,
    /// Print one JSON object instead of streaming
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    survey: SurveyFlags,
    #[command(flatten)]
    video: VideoFlags,
    #[command(flatten)]
    documents: DocumentFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let start =
            self.system.iter().fold(Prompt::new(), Prompt::with_system).with_options(&self.options);
        let Some(question) = &self.question else { return self.ask_each(start) };
        // Pictures come first, so that a bad one is reported before any download.
        let started = Instant::now();
        let inputs = self.images.iter().chain(self.video.path()).chain(self.documents.inputs());
        safekeep::protect_inputs(self.draw.iter().chain(&self.anchors), inputs)?;
        let prompt =
            Image::all(self.images.iter().map(Image::open))?.into_iter().fold(start, Prompt::image);
        let prompt = self.video.open()?.into_iter().fold(prompt, Prompt::video).text(question);
        let reading_pictures = started.elapsed();

        let has_pictures = prompt.images().count() + prompt.videos().count() > 0;
        let builder =
            self.model.builder(if has_pictures { &self.detector.name } else { "none" })?;
        let model =
            self.documents.assistant(builder.lazy(), || self.load(&prompt, has_pictures))?;
        let load = started.elapsed() - reading_pictures;

        let printer = Printer { json: self.json, bare: self.documents.bare };
        let mut report = printer.ask(&model, &prompt, &self.model.generate_options())?;
        report.seconds.load = load.as_secs_f64();
        report.seconds.answering.first_token += reading_pictures.as_secs_f64();
        if let Some((path, picture)) = self.draw.as_ref().zip(prompt.images().next()) {
            let evidence = report.observations.iter().filter(|seen| seen.cited && seen.image == 0);
            roadvqa::draw(picture, evidence)
                .save(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        printer.finish(&report)
    }

    fn ask_each(&self, prompt: Prompt) -> anyhow::Result<()> {
        let mut survey = self.survey.open(self.documents.inputs())?;
        (survey.prompt, survey.generate, survey.config) =
            (prompt, self.model.generate_options(), self.documents.scene()?);
        survey.concurrency = self.model.concurrency();
        let model = self
            .documents
            .assistant(self.model.builder(&self.detector.name)?, || self.model.load())?;
        self.survey.run(&survey, &model)
    }

    fn load(&self, prompt: &Prompt, has_pictures: bool) -> anyhow::Result<Box<dyn Vlm>> {
        let Some(path) = &self.anchors else {
            let sees = has_pictures && Selection::from(&self.detector.name[..]) != Selection::None;
            let is_needed = self.documents.bare || !(sees || self.documents.are_given());
            return if is_needed { self.model.load() } else { self.model.load_lazily() };
        };
        let model = self.model.load_local("--anchors")?;
        model
            .anchors(prompt)?
            .save(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Box::new(model))
    }
}

pub(crate) fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}
