use std::path::PathBuf;

use roadvqa::SceneConfig;
use vlm_train::TeachOptions;

use super::train::show_events;
use crate::dataset::DatasetFlags;
use crate::model::ModelFlags;
use crate::output;

/// Add a teacher model's reasoning, answer and token probabilities to each sample; a rerun resumes
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  roadvqa teach --dataset train.jsonl --out taught.jsonl --detector default"
)]
pub(crate) struct Args {
    /// The samples
    #[arg(long, value_name = "FILE", required_unless_present = "each")]
    dataset: Option<PathBuf>,
    /// Pictures or folders of them, with no labels, in place of a dataset; questions are made from what the detector sees
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with = "dataset")]
    each: Vec<PathBuf>,
    /// Teach with a detector, whose observations are the reasoning: default, none, or a hub name or folder [default: none; with --each, default]
    #[arg(long, value_name = "NAME|DIR")]
    detector: Option<String>,
    /// Prompts, thresholds and the questions for --each, in place of those that `roadvqa config` prints
    #[arg(long, value_name = "FILE.toml")]
    config: Option<PathBuf>,
    /// The JSON Lines file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// What follows the question when the reasoning is asked for
    #[arg(long, value_name = "TEXT", default_value_t = TeachOptions::default().instruction)]
    instruction: String,
    /// How many of the likeliest tokens are kept at each position; 0 keeps only the answer's text
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(..=1024))]
    top: u16,
    /// Replace the file that an earlier run finished
    #[arg(long)]
    force: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    reading: DatasetFlags,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let inputs = self.dataset.iter().flat_map(|dataset| self.reading.files(dataset));
        safekeep::protect_inputs([&self.out], inputs.chain(self.config.clone()))?;
        let samples =
            self.dataset.as_ref().map(|dataset| self.reading.read_all(dataset)).transpose()?;
        let scene = self.config.as_ref().map(SceneConfig::read).transpose()?.unwrap_or_default();
        let detector =
            self.detector.as_deref().unwrap_or(if samples.is_some() { "none" } else { "default" });
        let teacher =
            self.model.builder(detector)?.scene(scene).build_with(|| self.model.load())?;

        let mut options = TeachOptions::default();
        options.force = self.force;
        options.generate = self.model.generate_options();
        options.generate.top_logprobs = (self.top > 0).then_some(self.top.into());
        (options.instruction, options.concurrency) = (self.instruction, self.model.concurrency());
        let taught = match &samples {
            Some(samples) => teacher.teach(samples, &self.out, &options, &mut show_events())?,
            None => teacher.teach_pictures(&self.each, &self.out, &options, &mut show_events())?,
        };
        if taught.failed > 0 {
            output::warn([format!(
                "{} {} have no teacher; a rerun tries them again",
                taught.failed,
                if samples.is_some() { "samples" } else { "pictures" }
            )]);
        }
        if self.json {
            return output::json_line(&taught);
        }
        let (count, out) = (taught.taught, self.out.display());
        Ok(writeln!(
            output::Stdout,
            "Taught {count} samples, {} of them with token probabilities: {out}",
            taught.with_probabilities
        )?)
    }
}
