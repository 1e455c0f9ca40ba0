//! `roadvqa score` beside pycocoevalcap, as whole processes, on the scores that both compute.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::ensure;
use serde::Deserialize;
use xshell::{Cmd, Shell, cmd};

use super::process::{Measured, build, measure};
use super::{Comparison, median};
use crate::python;

const PEER: &str = "pycocoevalcap";
const METRICS: &str = "bleu,rouge_l,meteor,cider";
/// The sizes of RoadSceneVQA's test set and of SafeDrive228K.
const PAIRS: usize = 4_677;
const MANY_PAIRS: usize = 228_000;
const RUNS: usize = 5;

/// Time and memory to score a test set, beside pycocoevalcap
#[derive(clap::Args)]
pub(super) struct Args {
    /// JSON Lines of id, candidate and references [default: 4,677 pairs of varied text]
    #[arg(long)]
    file: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Report {
    corpus: BTreeMap<String, f64>,
}

impl Args {
    pub(super) fn run(self, shell: &Shell) -> anyhow::Result<Vec<Comparison>> {
        let (roadvqa, python) = (build(shell, "roadvqa")?, python::with(shell, "metrics")?);
        let scratch = shell.create_temp_dir()?;
        let make_pairs = |count: usize| {
            let (file, count) = (scratch.path().join(format!("{count}.jsonl")), count.to_string());
            cmd!(shell, "{python} reference/metrics_pairs.py {count} {file}").run().map(|()| file)
        };
        let score =
            |file: &Path| timed(cmd!(shell, "{roadvqa} score {file} --json --metrics {METRICS}"));

        let (file, case) = match &self.file {
            Some(file) => (std::path::absolute(file)?, file.display().to_string()),
            None => (make_pairs(PAIRS)?, format!("{PAIRS} pairs")),
        };
        // The first run may have to fetch Meteor's tables.
        let (ours, _) = score(&file)?;
        let runs: Vec<_> = (0..RUNS).map(|_| score(&file)).collect::<Result<_, _>>()?;
        let seconds = median(runs.iter().map(|&(_, seconds)| seconds));
        let megabytes = median(runs.iter().map(|(run, _)| run.megabytes));
        let (theirs, their_seconds) =
            timed(cmd!(shell, "{python} benches/peers/pycocoevalcap_score.py {file}"))?;

        for (metric, expected) in &theirs.output.corpus {
            // Not closer, as pycocoevalcap lets a text's last token depend on the next text.
            let agrees = ours
                .output
                .corpus
                .get(metric)
                .is_some_and(|score| (score / expected - 1.0).abs() < 0.01);
            ensure!(agrees, "the two sides disagree on {metric}");
        }
        if self.file.is_none() {
            let (many, many_seconds) = score(&make_pairs(MANY_PAIRS)?)?;
            eprintln!(
                "{MANY_PAIRS} pairs, {:.0} times as many, take us {many_seconds:.1} s, {:.0} times as long, and {:.0} MB",
                MANY_PAIRS as f64 / PAIRS as f64,
                many_seconds / seconds,
                many.megabytes
            );
        }
        Ok(vec![
            Comparison::cost("score_time", case.clone(), PEER, seconds, their_seconds, "s"),
            Comparison::cost("memory", case, PEER, megabytes, theirs.megabytes, "MB"),
        ])
    }
}

fn timed(command: Cmd) -> anyhow::Result<(Measured<Report>, f64)> {
    let start = Instant::now();
    Ok((measure(command)?, start.elapsed().as_secs_f64()))
}
