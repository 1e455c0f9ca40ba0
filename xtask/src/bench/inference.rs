//! `roadvqa ask` beside transformers.
//!
//! We start a new process for each run. transformers is warmed up first, and is tried at both
//! precisions; each measure is compared at the one at which transformers does better.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde::Deserialize;
use xshell::{Shell, cmd};

use super::process::{build, measure};
use super::{Comparison, median};
use crate::python;

const PEER: &str = "transformers";
const QUESTION: &str = "Describe this picture in as much detail as you can.";
const TOKENS: &str = "64";

/// First token, decoding and memory, beside transformers
#[derive(clap::Args)]
pub(super) struct Args {
    /// The checkpoints to run
    #[arg(long = "model", default_values = ["HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolVLM-500M-Instruct"])]
    models: Vec<String>,
    /// The levels of detail to run
    #[arg(long = "detail", default_values = ["low", "high"], value_parser = ["low", "medium", "high"])]
    details: Vec<String>,
    /// The precisions to try
    #[arg(long = "precision", default_values = ["bf16", "f32"], value_parser = ["bf16", "f32"])]
    precisions: Vec<String>,
    /// The picture [default: the README's]
    #[arg(long)]
    image: Option<PathBuf>,
    /// A clip to describe instead, for SmolVLM2
    #[arg(long, conflicts_with = "image")]
    video: Option<PathBuf>,
    /// Threads on both sides [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
    /// The runs of which the median is taken
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Let transformers decode with torch.compile and a static cache, which takes minutes to warm up
    #[arg(long)]
    compile: bool,
}

/// The part of `ask --json` that is timed. The peer's script prints the same.
#[derive(Deserialize)]
struct Run {
    tokens: Tokens,
    seconds: Seconds,
}

#[derive(Deserialize)]
struct Tokens {
    prompt: usize,
    generated: usize,
}

#[derive(Deserialize)]
struct Seconds {
    load: f64,
    first_token: f64,
    decode: f64,
}

fn first_token(runs: &[Run]) -> f64 {
    median(runs.iter().map(|run| run.seconds.first_token))
}

fn tokens_a_second(runs: &[Run]) -> f64 {
    median(runs.iter().map(|run| (run.tokens.generated - 1) as f64 / run.seconds.decode))
}

impl Args {
    pub(super) fn run(self, shell: &Shell) -> anyhow::Result<Vec<Comparison>> {
        let programs = (build(shell, "roadvqa")?, python::with(shell, "torch")?);
        let mut comparisons = Vec::new();
        for model in &self.models {
            for detail in &self.details {
                let tries = self
                    .precisions
                    .iter()
                    .map(|precision| self.compare(shell, &programs, model, detail, precision));
                let mut tries = tries.collect::<anyhow::Result<Vec<_>>>()?.into_iter();
                let mut best = tries.next().context("no precision was given")?;
                for comparisons in tries {
                    for (best, other) in best.iter_mut().zip(comparisons) {
                        if (other.theirs > best.theirs) == (other.measure == "decode") {
                            *best = other;
                        }
                    }
                }
                comparisons.extend(best);
            }
        }
        Ok(comparisons)
    }

    fn compare(
        &self,
        shell: &Shell,
        (roadvqa, python): &(PathBuf, PathBuf),
        model: &str,
        detail: &str,
        precision: &str,
    ) -> anyhow::Result<[Comparison; 3]> {
        let medium = if self.video.is_some() { "--video" } else { "--image" };
        let file = self.video.as_ref().or(self.image.as_ref());
        let file = file.map_or(Ok("examples/assets/road.png".into()), std::path::absolute)?;
        let threads = self
            .threads
            .map_or(std::thread::available_parallelism().map(usize::from), Ok)?
            .to_string();
        let flags = [
            "--model",
            model,
            "--detail",
            detail,
            "--precision",
            precision,
            "--threads",
            &threads,
            "--max-tokens",
            TOKENS,
        ];
        let (runs, compile) = (self.runs.to_string(), self.compile.then_some("--compile"));

        let theirs = measure::<Vec<Run>>(cmd!(
            shell,
            "{python} benches/peers/transformers_ask.py {flags...} {compile...} --runs {runs} {medium} {file} {QUESTION}"
        ))?;
        let (mut ours, mut megabytes) = (Vec::new(), 0.0);
        for _ in 0..self.runs {
            let run = measure::<Run>(cmd!(
                shell,
                "{roadvqa} ask --json {flags...} {medium} {file} {QUESTION}"
            ))?;
            megabytes = run.megabytes.max(megabytes);
            ours.push(run.output);
        }
        let prompt = ours[0].tokens.prompt;
        ensure!(
            prompt == theirs.output[0].tokens.prompt,
            "the two sides read prompts of different lengths"
        );

        let case = format!(
            "{}, {detail} ({prompt} tokens), {precision}",
            model.rsplit('/').next().unwrap_or(model)
        );
        eprintln!("{case}: we load in {:.2} s", median(ours.iter().map(|run| run.seconds.load)));
        Ok([
            Comparison::cost(
                "first_token",
                case.clone(),
                PEER,
                first_token(&ours),
                first_token(&theirs.output),
                "s",
            ),
            Comparison::rate(
                "decode",
                case.clone(),
                PEER,
                tokens_a_second(&ours),
                tokens_a_second(&theirs.output),
                "tokens/s",
            ),
            Comparison::cost("memory", case, PEER, megabytes, theirs.megabytes, "MB"),
        ])
    }
}
