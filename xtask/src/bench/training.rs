//! `roadvqa train` beside transformers with PEFT. Both have the vision encoder's features already.

use serde::Deserialize;
use xshell::{Shell, cmd};

use super::process::{build, measure};
use super::{Comparison, Samples};
use crate::python;

/// LoRA training's speed and memory, beside transformers with PEFT
#[derive(clap::Args)]
pub(super) struct Args {
    /// A SmolVLM checkpoint
    #[arg(long, default_value = "HuggingFaceTB/SmolVLM-256M-Instruct")]
    model: String,
    /// The precision on both sides
    #[arg(long, default_value = "bf16", value_parser = ["bf16", "f32"])]
    precision: String,
    /// The samples in a step
    #[arg(long, default_value_t = 4)]
    batch: u16,
    /// The steps in a run
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u16).range(2..))]
    steps: u16,
    /// The runs of which the median is taken
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

#[derive(Deserialize)]
struct Run {
    seconds: f64,
}

impl Args {
    pub(super) fn run(self, shell: &Shell) -> anyhow::Result<Vec<Comparison>> {
        let (roadvqa, python, scratch) =
            (build(shell, "roadvqa")?, python::with(shell, "torch")?, shell.create_temp_dir()?);
        let (folder, Self { model, precision, .. }) = (scratch.path(), &self);
        let [batch, steps] = [self.batch, self.steps].map(|count| count.to_string());
        let peer = |action: &str| {
            cmd!(
                shell,
                "{python} benches/peers/peft_train.py {action} {folder} --model {model} --precision {precision} --batch {batch} --steps {steps}"
            )
        };
        let ours = |out: &str| {
            let flags = [
                "--dataset=samples.jsonl",
                "--config=config.toml",
                "--feature-cache=features",
                "--detail=low",
                "--json",
            ];
            let _inside = shell.push_dir(folder);
            measure::<Run>(cmd!(
                shell,
                "{roadvqa} train {flags...} --model {model} --precision {precision} --out {out}"
            ))
        };
        peer("prepare").ignore_stdout().run()?;
        shell.write_file(
            folder.join("config.toml"),
            // The samples are copies of one, which the peer reads each time.
            format!("share_prefixes = false\nchoices = 'letter'\nepochs = 1\nbatch_size = {batch}\nvalidation = 0"),
        )?;

        let (mut seconds, mut megabytes) = (Samples::default(), Samples::default());
        let samples = f64::from(self.batch) * f64::from(self.steps);
        for run in 0..self.runs {
            let (ours, theirs) = (ours(&format!("run-{run}"))?, measure::<Run>(peer("train"))?);
            seconds.push(ours.output.seconds / samples, theirs.output.seconds / samples);
            megabytes.push(ours.megabytes, theirs.megabytes);
        }
        let case = format!("{}, rank 16, {batch} samples a step, {precision}", super::short(model));
        Ok(vec![
            seconds.cost("train_time", &case, "transformers", "s a sample"),
            megabytes.cost("train_memory", &case, "transformers", "MB"),
        ])
    }
}
