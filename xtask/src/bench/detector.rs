//! The detector beside transformers, from a picture's pixels to its boxes.
//!
//! We start a new process for each run, and transformers is warmed up first.

use std::path::{Path, PathBuf};

use xshell::{Shell, cmd};

use super::inference::Run;
use super::process::measure;
use super::{Comparison, median, short};

pub(super) const MODEL: &str = "facebook/detr-resnet-50";
/// A count needs no language model, so one with random weights stands in.
const UNUSED_MODEL: &str = "crates/vlm-core/tests/fixtures/tiny-smolvlm";

/// At the precision at which transformers is faster, and at our default beside that.
pub(super) fn compare(
    shell: &Shell,
    (roadvqa, python): &(PathBuf, PathBuf),
    image: &Path,
    threads: &str,
    runs: u8,
) -> anyhow::Result<[Comparison; 2]> {
    let theirs = |precision: &'static str| {
        let runs = runs.to_string();
        let script = cmd!(
            shell,
            "{python} benches/peers/transformers_detect.py --model {MODEL} --precision {precision} --threads {threads} --runs {runs} {image}"
        );
        anyhow::Ok((median(measure::<Vec<f64>>(script)?.output), precision))
    };
    let (half, full) = (theirs("bf16")?, theirs("f32")?);
    let (theirs, best) = if half.0 < full.0 { half } else { full };

    let ours = |precision: &str| {
        let ask = || {
            cmd!(
                shell,
                "{roadvqa} ask --json --model {UNUSED_MODEL} --detector {MODEL} --precision {precision} --threads {threads} --image {image} 'How many cars are there?'"
            )
        };
        let seconds = (0..runs).map(|_| Ok(measure::<Run>(ask())?.output.seconds.perceive));
        let ours = median(seconds.collect::<anyhow::Result<Vec<_>>>()?);
        let case = format!("{}, {precision} beside {best}", short(MODEL));
        anyhow::Ok(Comparison::cost("detector", case, "transformers", ours, theirs, "s"))
    };
    Ok([ours(best)?, ours("auto")?])
}
