//! `roadvqa ask` beside transformers and llama.cpp, and its networks that see beside the CPU runtimes.
//!
//! We start a new process for each run. transformers is warmed up first, and is tried at both
//! precisions; each measure is compared at the one at which transformers does better.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;
use xshell::{Shell, cmd};

use super::llama_cpp::Case;
use super::process::{build, measure};
use super::runtimes::Runtimes;
use super::{Comparison, detector, llama_cpp, median, runtimes, short};
use crate::python;

const PEER: &str = "transformers";
pub(super) const QUESTION: &str = "Describe this picture in as much detail as you can.";
pub(super) const TOKENS: &str = "64";

const PEERS: [&str; 4] = [PEER, llama_cpp::PEER, runtimes::PEERS[0], runtimes::PEERS[1]];

/// First token, decoding, memory, throughput, the encoder and the detector, beside four peers
#[derive(clap::Args)]
pub(super) struct Args {
    /// The peers to run
    #[arg(long = "peer", default_values = PEERS, value_parser = PEERS)]
    peers: Vec<String>,
    /// The checkpoints to run
    #[arg(long = "model", default_values = ["HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolVLM-500M-Instruct"])]
    models: Vec<String>,
    /// The levels of detail to run [default: low and high beside transformers, medium beside llama.cpp]
    #[arg(long = "detail", value_parser = ["low", "medium", "high"])]
    details: Vec<String>,
    /// The precisions to try [default: bf16 and f32 beside transformers, int8 and int4 beside llama.cpp]
    #[arg(long = "precision", value_parser = ["bf16", "f32", "int8", "int4"])]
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
    /// The turns of which the median is taken
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Time the detector, and no language model
    #[arg(long, conflicts_with = "video")]
    only_detector: bool,
    /// Let transformers decode with torch.compile and a static cache, which takes minutes to warm up
    #[arg(long)]
    compile: bool,
}

/// The part of `ask --json` that is timed. The peer's script prints the same.
#[derive(Deserialize)]
pub(super) struct Run {
    pub(super) tokens: Tokens,
    pub(super) seconds: Seconds,
}

#[derive(Deserialize)]
pub(super) struct Tokens {
    pub(super) prompt: usize,
    generated: usize,
}

#[derive(Deserialize)]
pub(super) struct Seconds {
    pub(super) load: f64,
    #[serde(default)]
    pub(super) perceive: f64,
    pub(super) first_token: f64,
    decode: f64,
}

impl Run {
    pub(super) fn tokens_a_second(&self) -> f64 {
        (self.tokens.generated - 1) as f64 / self.seconds.decode
    }
}

fn first_token(runs: &[Run]) -> f64 {
    median(runs.iter().map(|run| run.seconds.first_token))
}

fn tokens_a_second(runs: &[Run]) -> f64 {
    median(runs.iter().map(Run::tokens_a_second))
}

fn given_or<'a>(given: &'a [String], defaults: &[&'a str]) -> Vec<&'a str> {
    if given.is_empty() { defaults.into() } else { given.iter().map(String::as_str).collect() }
}

/// What `roadvqa` and the peers' scripts all take.
fn shared_flags<'a>(
    model: &'a str,
    detail: &'a str,
    precision: &'a str,
    threads: &'a str,
) -> [&'a str; 8] {
    ["--model", model, "--detail", detail, "--precision", precision, "--threads", threads]
}

impl Args {
    pub(super) fn run(self, shell: &Shell) -> anyhow::Result<Vec<Comparison>> {
        let (roadvqa, mut comparisons) = (build(shell, "roadvqa")?, Vec::new());
        if self.wants(PEER) {
            let programs = (roadvqa.clone(), python::with(shell, "torch")?);
            if self.video.is_none() {
                comparisons.extend(detector::compare(
                    shell,
                    &programs,
                    &self.file()?,
                    &self.threads()?,
                    self.runs,
                )?);
            }
            if !self.only_detector {
                comparisons.extend(self.beside_transformers(shell, &programs)?);
            }
        }
        if self.wants(llama_cpp::PEER) && self.video.is_none() && !self.only_detector {
            comparisons.extend(self.beside_llama_cpp(shell, &roadvqa)?);
        }
        let peers = Vec::from_iter(runtimes::PEERS.into_iter().filter(|peer| self.wants(peer)));
        if !peers.is_empty() && self.video.is_none() {
            let runtimes =
                Runtimes::new(shell, &peers, &self.file()?, &self.threads()?, self.runs)?;
            // SmolVLM's sizes have encoders of one shape.
            if let Some(model) = self.models.last().filter(|_| !self.only_detector) {
                comparisons.extend(runtimes.compare(shell, "encoder", model)?);
            }
            comparisons.extend(runtimes.compare(shell, "detector", detector::MODEL)?);
        }
        Ok(comparisons)
    }

    fn wants(&self, peer: &str) -> bool {
        self.peers.iter().any(|wanted| wanted == peer)
    }

    fn beside_llama_cpp(&self, shell: &Shell, roadvqa: &Path) -> anyhow::Result<Vec<Comparison>> {
        let (python, image, threads) =
            (&python::with(shell, "llama")?, &self.file()?, &self.threads()?);
        let mut comparisons = Vec::new();
        for model in &self.models {
            for detail in given_or(&self.details, &["medium"]) {
                ensure!(detail != "low", "llama.cpp cannot be held to one tile");
                for precision in given_or(&self.precisions, &["int8", "int4"]) {
                    let flags = shared_flags(model, detail, precision, threads);
                    let name = format!("{}, {detail}, {precision}", short(model));
                    comparisons.extend(
                        Case { roadvqa, python, image, name, flags }.compare(shell, self.runs)?,
                    );
                }
            }
        }
        Ok(comparisons)
    }

    fn file(&self) -> std::io::Result<PathBuf> {
        self.video
            .as_ref()
            .or(self.image.as_ref())
            .map_or(Ok("examples/assets/road.png".into()), std::path::absolute)
    }

    fn threads(&self) -> std::io::Result<String> {
        Ok(self
            .threads
            .map_or(std::thread::available_parallelism().map(usize::from), Ok)?
            .to_string())
    }

    fn beside_transformers(
        &self,
        shell: &Shell,
        programs: &(PathBuf, PathBuf),
    ) -> anyhow::Result<Vec<Comparison>> {
        let mut comparisons = Vec::new();
        for model in &self.models {
            for detail in given_or(&self.details, &["low", "high"]) {
                let floats = given_or(&self.precisions, &["bf16", "f32"])
                    .into_iter()
                    .filter(|precision| !precision.starts_with("int"));
                let tries =
                    floats.map(|precision| self.compare(shell, programs, model, detail, precision));
                let mut tries = tries.collect::<anyhow::Result<Vec<_>>>()?.into_iter();
                let mut best =
                    tries.next().context("transformers needs --precision bf16 or f32")?;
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
        let (file, threads) = (self.file()?, self.threads()?);
        let flags = shared_flags(model, detail, precision, &threads);
        let (runs, compile) = (self.runs.to_string(), self.compile.then_some("--compile"));

        let theirs = measure::<Vec<Run>>(cmd!(
            shell,
            "{python} benches/peers/transformers_ask.py {flags...} --max-tokens {TOKENS} {compile...} --runs {runs} {medium} {file} {QUESTION}"
        ))?;
        let (mut ours, mut megabytes) = (Vec::new(), 0.0);
        for _ in 0..self.runs {
            let run = measure::<Run>(cmd!(
                shell,
                "{roadvqa} ask --bare --json {flags...} --max-tokens {TOKENS} {medium} {file} {QUESTION}"
            ))?;
            megabytes = run.megabytes.max(megabytes);
            ours.push(run.output);
        }
        let prompt = ours[0].tokens.prompt;
        ensure!(
            prompt == theirs.output[0].tokens.prompt,
            "the two sides read prompts of different lengths"
        );

        let case = format!("{}, {detail} ({prompt} tokens), {precision}", short(model));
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
