//! `roadvqa ask` and `roadvqa eval` in turns with llama.cpp's server, at the same bits a weight.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::ensure;
use serde::Deserialize;
use xshell::{Shell, cmd};

use super::inference::{QUESTION, Run, TOKENS};
use super::process::measure;
use super::{Comparison, Samples};

pub(super) const PEER: &str = "llama.cpp";
const ANSWER_TOKENS: &str = "16";
/// Which is better for the peer depends on the CPU and on the measure, so each figure is the better of the two.
pub(super) const FLASH: [&str; 2] = ["--flash=on", "--flash=off"];

pub(super) struct Case<'a> {
    pub(super) roadvqa: &'a Path,
    pub(super) python: &'a Path,
    pub(super) image: &'a Path,
    pub(super) name: String,
    /// The model, the detail, the precision and the threads.
    pub(super) flags: [&'a str; 8],
}

#[derive(Deserialize)]
struct PeerRun {
    #[serde(flatten)]
    run: Run,
    megabytes: f64,
}

#[derive(Deserialize)]
struct Questions {
    dataset: PathBuf,
    questions: f64,
    seconds: f64,
}

impl Case<'_> {
    pub(super) fn compare(&self, shell: &Shell, runs: u8) -> anyhow::Result<Vec<Comparison>> {
        let Self { roadvqa, python, image, name, flags } = self;
        let ask = || {
            measure::<Run>(cmd!(
                shell,
                "{roadvqa} ask --bare --json {flags...} --max-tokens {TOKENS} --image {image} {QUESTION}"
            ))
        };
        let peer = |tokens: &str| {
            cmd!(
                shell,
                "{python} benches/peers/llama_ask.py {flags...} --max-tokens {tokens} --image {image}"
            )
        };
        // Rounds the weights and caches them, as the peer's conversion does.
        ask()?;

        let [mut first_token, mut decode, mut memory, mut throughput] =
            [(); 4].map(|()| Samples::default());
        for _ in 0..runs {
            let [on, off] =
                FLASH.map(|flash| measure::<PeerRun>(peer(TOKENS).args([flash, QUESTION])));
            let (on, off, ours) = (on?.output, off?.output, ask()?);
            // The two write the markup around tiles a little differently. A tile has 64 tokens.
            let lengths = [&ours.output, &on.run].map(|run| run.tokens.prompt);
            ensure!(
                lengths[0].abs_diff(lengths[1]) < 32,
                "the two sides read prompts of {lengths:?} tokens"
            );
            first_token.push(
                ours.output.seconds.first_token,
                on.run.seconds.first_token.min(off.run.seconds.first_token),
            );
            decode.push(
                ours.output.tokens_a_second(),
                on.run.tokens_a_second().max(off.run.tokens_a_second()),
            );
            memory.push(ours.megabytes, on.megabytes.min(off.megabytes));

            let [on, off] = FLASH.map(|flash| measure::<Questions>(peer(ANSWER_TOKENS).arg(flash)));
            let Questions { dataset, questions, seconds } = on?.output;
            // Loading is left out on both sides.
            throughput.push(
                questions / (self.time_evaluation(shell, &dataset)? - ours.output.seconds.load),
                questions / seconds.min(off?.output.seconds),
            );
        }

        Ok(vec![
            first_token.cost("first_token", name, PEER, "s"),
            decode.rate("decode", name, PEER, "tokens/s"),
            memory.cost("memory", name, PEER, "MB"),
            throughput.rate("throughput", name, PEER, "questions/s"),
        ])
    }

    /// The seconds that `roadvqa eval` takes, with its report.
    fn time_evaluation(&self, shell: &Shell, dataset: &Path) -> anyhow::Result<f64> {
        let Self { roadvqa, flags, .. } = self;
        let (scratch, started) = (shell.create_temp_dir()?, Instant::now());
        let out = scratch.path();
        cmd!(shell, "{roadvqa} eval {flags...} --dataset {dataset} --out {out}")
            .args(["--max-tokens", ANSWER_TOKENS, "--metrics=exact_match"])
            .quiet()
            .ignore_stdout()
            .run()?;
        Ok(started.elapsed().as_secs_f64())
    }
}
