//! The vision encoder and the detector beside OpenVINO and ONNX Runtime, each with its error from f32.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Deserialize;
use xshell::{Shell, cmd};

use super::process::{build, measure};
use super::{Comparison, Errors, Samples, short};
use crate::python;

pub(super) const PEERS: [&str; 2] = ["openvino", "onnxruntime"];
/// Of the test data.
const PHOTOS: [&str; 2] = ["road-photos/cctv", "road-photos/ego"];

pub(super) struct Runtimes {
    python: PathBuf,
    flags: Vec<String>,
    photos: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Entrant {
    peer: String,
    variant: String,
    /// For a picture, in each turn.
    seconds: Vec<f64>,
    error: f64,
}

impl Runtimes {
    /// Without the test data's photographs, `image` stands in for them.
    pub(super) fn new(
        shell: &Shell,
        peers: &[&str],
        image: &Path,
        threads: &str,
        turns: u8,
    ) -> anyhow::Result<Self> {
        let mut photos = Vec::new();
        if let Some(data) = shell.var_os("ROADVQA_TEST_DATA") {
            for folder in PHOTOS {
                photos.extend(shell.read_dir(Path::new(&data).join(folder))?);
            }
        } else {
            eprintln!(
                "warning: without ROADVQA_TEST_DATA, one picture both calibrates the peers and gives the errors"
            );
            photos.push(image.to_owned());
        }
        let ours = build(shell, "vision-bench")?;
        let mut flags = vec![
            format!("--ours={}", ours.display()),
            format!("--threads={threads}"),
            format!("--turns={turns}"),
        ];
        flags.extend(peers.iter().map(|peer| format!("--peer={peer}")));
        Ok(Self { python: python::with(shell, "runtimes")?, flags, photos })
    }

    /// `part` is `encoder` or `detector`.
    pub(super) fn compare(
        &self,
        shell: &Shell,
        part: &'static str,
        model: &str,
    ) -> anyhow::Result<Vec<Comparison>> {
        let Self { python, flags, photos } = self;
        let script = cmd!(
            shell,
            "{python} benches/peers/runtimes.py {part} {photos...} --model {model} {flags...}"
        );
        let entrants = measure::<Vec<Entrant>>(script)?.output;
        let (ours, others) = entrants.split_first().context("the script timed nothing")?;
        let compare = |theirs: &Entrant| {
            let peer = PEERS
                .into_iter()
                .find(|&peer| peer == theirs.peer)
                .context("the script names another peer")?;
            let samples =
                Samples(ours.seconds.iter().copied().zip(theirs.seconds.iter().copied()).collect());
            let errors = Some(Errors { our_error: ours.error, their_error: theirs.error });
            let case = format!("{}, beside {}", short(model), theirs.variant);
            Ok(Comparison { errors, ..samples.cost(part, &case, peer, "s") })
        };
        others.iter().map(compare).collect()
    }
}
