//! Training the tiny random checkpoints. `reference/training.py` writes PEFT's values to `../fixtures`.

mod adapters;
mod custom_fusion;
mod faults;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod gpu;
mod parity;
mod roadmind;
mod sharing;
mod teaching;
#[cfg(feature = "wgpu")]
mod traffic_on_wgpu;

use std::path::{Path, PathBuf};

use datasets::Sample;
use tempfile::TempDir;
use vlm_core::{Adapter, Detail, Device, LoadOptions, LocalVlm, Precision};
use vlm_train::{Config, Error, Event, TrainOptions, Trained};

const SMOLVLM: &str = "tiny-smolvlm";

/// Tests run in their crate's folder, and so does the GPU bundle's copy of them.
fn fixture(name: &str) -> PathBuf {
    Path::new("tests/fixtures").join(name)
}

fn model(family: &str) -> String {
    format!("../vlm-core/tests/fixtures/{family}")
}

fn read(path: impl AsRef<Path>) -> Vec<Sample> {
    datasets::open(path, &Default::default()).unwrap().map(Result::unwrap).collect()
}

fn samples_for(family: &str) -> Vec<Sample> {
    let is_blind = ["tiny-llama", "tiny-qwen2", "tiny-qwen3"].contains(&family);
    read(fixture(if is_blind { "texts.jsonl" } else { "samples.jsonl" }))
}

fn exact(adapter: Option<&Path>) -> LoadOptions {
    let mut options = LoadOptions::default();
    (options.precision, options.detail, options.device) =
        (Precision::F32, Detail::High, Device::Cpu);
    options.adapter = adapter.map(|folder| Adapter::open(folder).unwrap());
    options
}

struct Run {
    folder: TempDir,
    samples: Vec<Sample>,
    options: TrainOptions,
}

impl Run {
    /// `settings` is TOML.
    fn new(family: &str, settings: &str) -> Self {
        let (folder, mut options) =
            (tempfile::tempdir().unwrap(), TrainOptions::new(model(family)));
        (options.config, options.load) = (Config::from_toml(settings).unwrap(), exact(None));
        options.load.feature_cache = Some(folder.path().join("features"));
        Self { folder, samples: samples_for(family), options }
    }

    /// The recipe of the reference script, from its adapter.
    fn as_in_peft(family: &str) -> Self {
        let mut run = Self::new(
            family,
            "choices = 'letter'\nepochs = 10\nbatch_size = 3\nlearning_rate = 3e-3\nwarmup = 0.1\nshuffle = false\nlora = { rank = 2, alpha = 3 }",
        );
        run.options.load.adapter = Some(Adapter::open(fixture(family)).unwrap());
        run
    }

    fn out(&self) -> PathBuf {
        self.folder.path().join("out")
    }

    fn try_with(&self, on_event: &mut dyn FnMut(Event)) -> Result<Trained, Error> {
        vlm_train::train(&self.samples, self.out(), &self.options, on_event)
    }

    fn train(&self) -> Trained {
        self.try_with(&mut |_| {}).unwrap()
    }

    fn losses(&self) -> Vec<f32> {
        self.train().history.iter().map(|record| record.loss).collect()
    }

    fn failure(&self) -> String {
        self.try_with(&mut |_| {}).unwrap_err().to_string()
    }

    fn tuned(&self) -> LocalVlm {
        LocalVlm::load(&self.options.model, &exact(Some(&self.out()))).unwrap()
    }
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    let is_close = found.len() == expected.len()
        && found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_close, "{found:?} is not {expected:?}");
}

#[track_caller]
fn assert_says(message: impl ToString, words: &[&str]) {
    let message = message.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in: {message}");
}
