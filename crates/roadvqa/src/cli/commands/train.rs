use std::path::PathBuf;

use anyhow::Context;
use vlm_train::{Config, Event, Record, TrainOptions};

use crate::dataset::DatasetFlags;
use crate::model::LocalFlags;
use crate::output;

/// Fine-tune a model on a dataset; the folder is then an --adapter, and a rerun resumes
///
/// With --adapter, training starts from that adapter's weights.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  roadvqa train --dataset train.jsonl --out runs/signs --detail low"
)]
pub(crate) struct Args {
    /// The samples to learn from
    #[arg(long, value_name = "FILE", required_unless_present = "print_config")]
    dataset: Option<PathBuf>,
    /// The folder for the adapter, the checkpoint and curves.html
    #[arg(long, value_name = "DIR", required_unless_present = "print_config")]
    out: Option<PathBuf>,
    /// A TOML file of settings; it needs only those that differ from its preset
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Settings by name: LoRA, LoRA with CAF, or RoadSceneVQA's recipe
    #[arg(long, value_parser = Config::PRESETS, default_value = Config::PRESETS[0], ignore_case = true, conflicts_with = "config")]
    preset: String,
    /// The passes over the samples [default: the config's]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// The model's peak rate; the fusion layer and σ have their own [default: the config's]
    #[arg(long, value_name = "RATE")]
    learning_rate: Option<f64>,
    /// Change one setting, as in fusion.wiring=replace; repeat for several
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print the settings as a file for --config, and stop
    #[arg(long)]
    print_config: bool,
    /// Share each step among so many GPUs [default: the config's]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// Save and stop after so many of the run's steps
    #[arg(long, value_name = "STEPS")]
    stop_after: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: LocalFlags,
    #[command(flatten)]
    reading: DatasetFlags,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let config =
            self.config.as_ref().map_or_else(|| Config::preset(&self.preset), Config::read)?;
        let named = [
            self.epochs.map(|epochs| format!("epochs={epochs}")),
            self.learning_rate.map(|rate| format!("learning_rate={rate:e}")),
            self.workers.map(|workers| format!("workers={workers}")),
        ];
        let config = config.with(self.set.iter().chain(named.iter().flatten()))?;
        if self.print_config {
            return Ok(write!(output::Stdout, "{}", config.to_toml())?);
        }
        let (dataset, out) = self.dataset.zip(self.out).expect("clap requires both");
        safekeep::protect_inputs(
            vlm_train::outputs(&out),
            self.reading.files(&dataset).iter().chain(&self.config),
        )?;
        let (name, load) = self.model.resolve()?;
        let mut options = TrainOptions::new(name);
        (options.load, options.config, options.stop_after) = (load, config, self.stop_after);
        let trained = vlm_train::train(
            &self.reading.read_all(&dataset)?,
            &out,
            &options,
            &mut show_events(),
        )?;

        if trained.skipped > 0 {
            output::warn([format!("{} samples were left out", trained.skipped)]);
        }
        if self.json {
            return output::json_line(&trained);
        }
        let (done, steps, stdout) = (trained.history.len(), trained.steps, output::Stdout);
        writeln!(
            stdout,
            "Trained {} parameters on {} samples for {done} of {steps} steps",
            trained.parameters, trained.samples
        )?;
        if let Some(loss) = trained.history.iter().rev().find_map(|record| record.validation) {
            writeln!(
                stdout,
                "Cross-entropy on {} held-out samples: {loss:.3}",
                trained.validation_samples
            )?;
        }
        Ok(writeln!(
            stdout,
            "Adapter: {}\nCurves: {}",
            out.display(),
            out.join("curves.html").display()
        )?)
    }
}

/// Fold an adapter into its model, as a checkpoint that transformers loads too
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  roadvqa merge --adapter runs/signs --out models/signs",
    mut_arg("adapter", |adapter| adapter.required(true))
)]
pub(crate) struct MergeArgs {
    /// The new folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    model: LocalFlags,
}

impl MergeArgs {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let (name, options) = self.model.resolve()?;
        let merging = output::spinner("Merging");
        options
            .adapter
            .as_ref()
            .context("name the --adapter")?
            .merge(&name, &options, &self.out)?;
        drop(merging);
        Ok(writeln!(output::Stdout, "Model: {}", self.out.display())?)
    }
}

pub(super) fn show_events() -> impl FnMut(Event) {
    let mut meter = output::Meter::default();
    move |event| match event {
        Event::Progress { step, done, total } => meter.show(step, done, total, ""),
        Event::Skipped { id, reason } => {
            meter.note(format_args!("warning: sample {id:?}: {reason}"))
        }
        Event::Resumed { kept } => meter.note(format_args!("Resuming: {kept} done already")),
        Event::Aligned { share } => meter.note(format_args!(
            "The teacher's tokens line up at {:.0}% of the positions",
            100.0 * share
        )),
        Event::Step {
            record: &Record { step, loss, sigma: [hard, soft], validation, .. },
            total,
        } => {
            meter.show(
                "Training",
                step,
                total,
                &format!(", loss {loss:.3}, σ {hard:.3} and {soft:.3}"),
            );
            if let Some(loss) = validation {
                meter.note(format_args!("Step {step}: held-out cross-entropy {loss:.3}"));
            }
        }
        _ => {}
    }
}
