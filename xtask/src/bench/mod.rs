//! Benchmarks that run a peer in turn with us, and print the ratios.

mod ask;
mod detector;
mod inference;
mod kernels;
mod llama_cpp;
mod metrics;
pub(crate) mod process;
mod retrieval;
mod runtimes;
mod serving;
mod training;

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
    Ask(ask::Args),
    Inference(inference::Args),
    Kernels(kernels::Args),
    Metrics(metrics::Args),
    Retrieval(retrieval::Args),
    Serving(serving::Args),
    Training(training::Args),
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
    /// The least and the greatest ratio among runs that were taken in turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    spread: Option<[f64; 2]>,
    /// How far our result and the peer's are from the exact one.
    #[serde(flatten)]
    errors: Option<Errors>,
}

#[derive(Clone, Copy, Serialize)]
struct Errors {
    our_error: f64,
    their_error: f64,
}

/// Our figure and the peer's, from each of several turns.
#[derive(Default)]
struct Samples(Vec<(f64, f64)>);

impl Samples {
    fn push(&mut self, ours: f64, theirs: f64) {
        self.0.push((ours, theirs));
    }

    fn cost(
        &self,
        measure: &'static str,
        case: &str,
        peer: &'static str,
        unit: &'static str,
    ) -> Comparison {
        self.compare(|ours, theirs| {
            Comparison::cost(measure, case.into(), peer, ours, theirs, unit)
        })
    }

    fn rate(
        &self,
        measure: &'static str,
        case: &str,
        peer: &'static str,
        unit: &'static str,
    ) -> Comparison {
        self.compare(|ours, theirs| {
            Comparison::rate(measure, case.into(), peer, ours, theirs, unit)
        })
    }

    fn compare(&self, compare: impl Fn(f64, f64) -> Comparison) -> Comparison {
        let ratios = || self.0.iter().map(|&(ours, theirs)| compare(ours, theirs).ratio);
        let spread = Some([ratios().fold(f64::INFINITY, f64::min), ratios().fold(0.0, f64::max)]);
        let (ours, theirs): (Vec<_>, Vec<_>) = self.0.iter().copied().unzip();
        Comparison { spread, ..compare(median(ours), median(theirs)) }
    }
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
        Self {
            measure,
            case,
            peer,
            ours,
            theirs,
            ratio: theirs / ours,
            unit,
            spread: None,
            errors: None,
        }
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
        Self {
            measure,
            case,
            peer,
            ours,
            theirs,
            ratio: ours / theirs,
            unit,
            spread: None,
            errors: None,
        }
    }
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let comparisons = match self.suite {
            Suite::Ask(args) => args.run(shell)?,
            Suite::Inference(args) => args.run(shell)?,
            Suite::Kernels(args) => args.run(shell)?,
            Suite::Training(args) => args.run(shell)?,
            Suite::Serving(args) => args.run(shell)?,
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
                let Comparison { measure, case, peer, ours, theirs, ratio, unit, spread, errors } =
                    comparison;
                let spread = spread
                    .map(|[least, most]| format!(" ({least:.2} to {most:.2})"))
                    .unwrap_or_default();
                let [our_error, their_error] = errors
                    .map(|errors| {
                        [errors.our_error, errors.their_error]
                            .map(|error| format!(", error {error:.4}"))
                    })
                    .unwrap_or_default();
                println!(
                    "| {measure} | {case} | {peer} | {} {unit}{our_error} | {} {unit}{their_error} | {ratio:.2}{spread} |",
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

/// A model's name without its publisher or its folders.
fn short(model: &str) -> &str {
    model.rsplit('/').next().unwrap_or(model)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(super::median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(super::median([9.0, 1.0, 2.0, 4.0]), 3.0);
    }
}
