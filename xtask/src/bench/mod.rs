//! Benchmarks that run a peer in turn with us, and print the ratios.

mod inference;
mod kernels;
mod metrics;
mod process;
mod retrieval;

use serde::Serialize;
use xshell::Shell;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    suite: Suite,
    /// Print a JSON line for each comparison instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Suite {
    Inference(inference::Args),
    Kernels(kernels::Args),
    Metrics(metrics::Args),
    Retrieval(retrieval::Args),
}

/// One measure of one case, for us and for a peer.
#[derive(Serialize)]
struct Comparison {
    measure: &'static str,
    case: String,
    peer: &'static str,
    ours: f64,
    theirs: f64,
    /// Above 1 when we are better.
    ratio: f64,
    unit: &'static str,
}

impl Comparison {
    /// Compares times or sizes, of which less is better.
    fn cost(
        measure: &'static str,
        case: String,
        peer: &'static str,
        ours: f64,
        theirs: f64,
        unit: &'static str,
    ) -> Self {
        Self { measure, case, peer, ours, theirs, ratio: theirs / ours, unit }
    }

    /// Compares rates, of which more is better.
    fn rate(
        measure: &'static str,
        case: String,
        peer: &'static str,
        ours: f64,
        theirs: f64,
        unit: &'static str,
    ) -> Self {
        Self { measure, case, peer, ours, theirs, ratio: ours / theirs, unit }
    }
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let comparisons = match self.suite {
            Suite::Inference(args) => args.run(shell)?,
            Suite::Kernels(args) => args.run(shell)?,
            Suite::Metrics(args) => args.run(shell)?,
            Suite::Retrieval(args) => args.run(shell)?,
        };
        if !self.json {
            println!(
                "| Measure | Case | Peer | Ours | Theirs | Ratio |\n| --- | --- | --- | --: | --: | --: |"
            );
        }
        for comparison in comparisons {
            if self.json {
                println!("{}", serde_json::to_string(&comparison)?);
            } else {
                let Comparison { measure, case, peer, ours, theirs, ratio, unit } = comparison;
                println!(
                    "| {measure} | {case} | {peer} | {} {unit} | {} {unit} | {ratio:.2} |",
                    rounded(ours),
                    rounded(theirs)
                );
            }
        }
        Ok(())
    }
}

/// With three significant digits, or all those before the point.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
