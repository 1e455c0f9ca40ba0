use std::path::PathBuf;

use vlm_train::TeachOptions;

use super::train::show_events;
use crate::dataset::DatasetFlags;
use crate::model::ModelFlags;
use crate::output;

/// Add a teacher model's reasoning, answer and token probabilities to each sample; a rerun resumes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  roadvqa teach --dataset train.jsonl --out taught.jsonl")]
pub(crate) struct Args {
    /// The samples
    #[arg(long, value_name = "FILE")]
    dataset: PathBuf,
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
        safekeep::protect_inputs([&self.out], self.reading.files(&self.dataset))?;
        let samples = self.reading.read_all(&self.dataset)?;
        let mut options = TeachOptions::default();
        options.force = self.force;
        options.generate = self.model.generate_options();
        options.generate.top_logprobs = (self.top > 0).then_some(self.top.into());
        (options.instruction, options.concurrency) = (self.instruction, self.model.concurrency());
        let taught = vlm_train::teach(
            &samples,
            &self.out,
            &self.model.load()?,
            &options,
            &mut show_events(),
        )?;
        if taught.failed > 0 {
            output::warn([format!(
                "{} samples have no teacher; a rerun tries them again",
                taught.failed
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
