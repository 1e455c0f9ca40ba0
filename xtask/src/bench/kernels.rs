//! CAF and the AD-CoT loss beside PyTorch and stock burn. The timing is in `benches/kernels`, which the GPU bundle
//! carries too.

use anyhow::Context;
use serde::Deserialize;
use xshell::Shell;

use super::Comparison;
use super::process::build_in;
use crate::python;

const MEASURES: [(&str, &str); 4] =
    [("caf_forward", "ms"), ("caf_backward", "ms"), ("loss_time", "ms"), ("loss_memory", "MB")];
const PEERS: [&str; 2] = ["pytorch", "burn"];

/// CAF and the AD-CoT loss on the CPU, beside PyTorch and stock burn
#[derive(clap::Args)]
pub(super) struct Args {
    /// Time only the cases whose name holds this text, such as "width=72" or "vocabulary"
    #[arg(long)]
    only: Vec<String>,
    /// The peers to run
    #[arg(long = "peer", default_values = PEERS, value_parser = PEERS)]
    peers: Vec<String>,
}

#[derive(Deserialize)]
struct Line {
    measure: String,
    case: String,
    peer: String,
    ours: f64,
    theirs: f64,
}

impl Args {
    pub(super) fn run(self, shell: &Shell) -> anyhow::Result<Vec<Comparison>> {
        let mut flags = vec![format!("--peers={}", self.peers.join(","))];
        flags.extend(self.only.iter().map(|text| format!("--only={text}")));
        if self.peers.iter().any(|peer| peer == "pytorch") {
            flags.push(format!("--python={}", python::with(shell, "torch")?.display()));
        }
        // Only the profile `bench` optimises stock burn fully.
        let profile =
            if self.peers.iter().any(|peer| peer == "burn") { "bench" } else { "release" };
        let lines = shell.cmd(build_in(shell, profile, "kernel-bench")?).args(flags).read()?;
        lines.lines().map(comparison).collect()
    }
}

fn comparison(line: &str) -> anyhow::Result<Comparison> {
    let Line { measure, case, peer, ours, theirs } = serde_json::from_str(line)?;
    let measure = MEASURES.into_iter().find(|(name, _)| *name == measure);
    let peer = PEERS.into_iter().find(|name| *name == peer);
    let ((measure, unit), peer) =
        measure.zip(peer).with_context(|| format!("unknown comparison: {line}"))?;
    Ok(Comparison::cost(measure, case, peer, ours, theirs, unit))
}
