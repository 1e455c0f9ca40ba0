//! The whole of `roadvqa ask`, from its start to its exit, beside another build's.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Context;
use xshell::{Shell, cmd};

use super::process::build;
use super::{Comparison, Samples};

const DASHCAM: Option<&str> = Some("road-photos/ego/city-junction-green-light.jpg");
const RAIN: Option<&str> = Some("road-photos/ego/motorway-rain-poor-visibility.jpg");
const CAMERA: Option<&str> = Some("road-photos/cctv/london-congestion-red-buses.jpg");

/// With any picture of the test data.
type Question = (Option<&'static str>, &'static str);

/// By their kind.
const MIX: [(&str, [Question; 3]); 3] = [
    (
        "picture",
        [
            (DASHCAM, "What colour is the traffic light?"),
            (CAMERA, "How many buses are there?"),
            (RAIN, "What is the weather like?"),
        ],
    ),
    (
        "rule",
        [
            (None, "May I use a phone while I drive?"),
            (None, "How close to a junction may I park?"),
            (DASHCAM, "When must I use headlights?"),
        ],
    ),
    (
        "what to do",
        [
            (DASHCAM, "Can I drive on now?"),
            (RAIN, "What should I do here?"),
            (CAMERA, "May I overtake here?"),
        ],
    ),
];

/// Whole questions about pictures, rules and what to do, beside another build; it needs ROADVQA_TEST_DATA
#[derive(clap::Args)]
pub(super) struct Args {
    /// The other build of the command, such as a release's
    #[arg(long, value_name = "FILE")]
    baseline: PathBuf,
    /// The turns of which the median is taken
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

impl Args {
    pub(super) fn run(self, shell: &Shell) -> anyhow::Result<Vec<Comparison>> {
        let data = shell
            .var("ROADVQA_TEST_DATA")
            .context("set ROADVQA_TEST_DATA; see docs/contributing.md")?;
        let (data, programs) =
            (Path::new(&data), [build(shell, "roadvqa")?, std::path::absolute(self.baseline)?]);
        let time = |program: &Path, (picture, question): Question| {
            let (started, image) = (
                Instant::now(),
                picture.map(|picture| format!("--image={}", data.join(picture).display())),
            );
            cmd!(shell, "{program} ask --docs {data}/highway-code/docs {image...} {question}")
                .quiet()
                .ignore_stdout()
                .run()?;
            anyhow::Ok(started.elapsed().as_secs_f64())
        };
        // The first question indexes the documents, and rounds the weights.
        programs.iter().try_for_each(|program| time(program, MIX[2].1[2]).map(drop))?;

        let (mut kinds, mut all) = (MIX.map(|_| Samples::default()), Samples::default());
        for _ in 0..self.runs {
            let mut mean = [0.0; 2];
            for (samples, (_, questions)) in kinds.iter_mut().zip(MIX) {
                let mut seconds = [0.0; 2];
                for question in questions {
                    for side in 0..2 {
                        let share = time(&programs[side], question)? / questions.len() as f64;
                        seconds[side] += share;
                        mean[side] += share / MIX.len() as f64;
                    }
                }
                samples.push(seconds[0], seconds[1]);
            }
            all.push(mean[0], mean[1]);
        }
        let named = MIX.iter().map(|(name, _)| *name).zip(&kinds).chain([("all", &all)]);
        Ok(named.map(|(name, samples)| samples.cost("ask", name, "baseline", "s")).collect())
    }
}
