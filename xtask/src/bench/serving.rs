//! `roadvqa serve` in turns with llama.cpp's server, under the same clients.

use serde::Deserialize;
use xshell::{Shell, cmd};

use super::llama_cpp::{FLASH, PEER};
use super::process::{build, measure};
use super::{Comparison, Samples, short};
use crate::python;

/// Questions a second, first tokens and gaps between tokens, beside llama.cpp's server
#[derive(clap::Args)]
pub(super) struct Args {
    /// The checkpoint
    #[arg(long, default_value = "HuggingFaceTB/SmolVLM-500M-Instruct")]
    model: String,
    /// The bits a weight, on both sides
    #[arg(long, default_value = "int8", value_parser = ["int8", "int4"])]
    precision: String,
    /// How many clients ask at once
    #[arg(long, default_values = ["1", "8"])]
    clients: Vec<u8>,
    /// The turns of which the median is taken
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

/// What the clients saw. Pairs are the median and the 95th percentile.
#[derive(Deserialize)]
struct Seen {
    throughput: f64,
    first_token: [f64; 2],
    gap: [f64; 2],
    stall: Option<f64>,
    tile: Option<f64>,
}

/// Our figure and the other, from a turn of ours and llama.cpp's two.
type Pair<'a> = &'a dyn Fn(&[Seen; 3]) -> Option<(f64, f64)>;
type Wait = fn(&Seen) -> Option<f64>;

const WAITS: [(&str, Wait); 5] = [
    ("first_token", |seen| Some(seen.first_token[0])),
    ("first_token_p95", |seen| Some(seen.first_token[1])),
    ("gap", |seen| Some(seen.gap[0])),
    ("gap_p95", |seen| Some(seen.gap[1])),
    ("stall", |seen| seen.stall),
];

impl Args {
    pub(super) fn run(self, shell: &Shell) -> anyhow::Result<Vec<Comparison>> {
        let (roadvqa, python) = (build(shell, "roadvqa")?, python::with(shell, "llama")?);
        let (Self { model, precision, .. }, threads) =
            (&self, std::thread::available_parallelism()?.to_string());
        let mut comparisons = Vec::new();
        for clients in self.clients.iter().map(u8::to_string) {
            let run = |side: &str| {
                let script = cmd!(
                    shell,
                    "{python} benches/peers/serving_load.py {side} --model {model} --precision {precision}"
                );
                let script = script.args([
                    "--detail=medium",
                    "--image=examples/assets/road.png",
                    "--threads",
                    &threads,
                    "--clients",
                    &clients,
                ]);
                measure::<Seen>(script).map(|measured| measured.output)
            };
            let turn = |_| {
                Ok([
                    run(&format!("--roadvqa={}", roadvqa.display()))?,
                    run(FLASH[0])?,
                    run(FLASH[1])?,
                ])
            };
            let turns = (0..self.runs).map(turn).collect::<anyhow::Result<Vec<_>>>()?;
            let samples = |pair: Pair| turns.iter().map(pair).collect::<Option<_>>().map(Samples);

            let case = &format!("{}, {precision}, {clients} at once", short(model));
            let rates = samples(&|[ours, on, off]| {
                Some((ours.throughput, on.throughput.max(off.throughput)))
            });
            comparisons
                .extend(rates.map(|rates| rates.rate("throughput", case, PEER, "questions/s")));
            for (name, wait) in WAITS {
                let waits =
                    samples(&|[ours, on, off]| Some((wait(ours)?, wait(on)?.min(wait(off)?))));
                comparisons.extend(waits.map(|waits| waits.cost(name, case, PEER, "s")));
            }
            let stalls = samples(&|[ours, ..]| ours.stall.zip(ours.tile));
            comparisons
                .extend(stalls.map(|stalls| stalls.cost("stall", case, "one of our tiles", "s")));
        }
        Ok(comparisons)
    }
}
