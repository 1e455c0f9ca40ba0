//! Models against transformers' values, which `cargo xtask reference` writes to `../fixtures`.

mod bad_checkpoints;
mod detection;
mod embedding;
mod engine;
mod generation;
mod identity;
mod lazy;
mod parity;
mod settings;

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use vlm_core::{Detail, LoadOptions, LocalVlm, Precision};

const SMOLVLM: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";
const TINY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tiny-smolvlm");

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn cases<T: DeserializeOwned>(name: &str) -> Vec<T> {
    std::fs::read_to_string(fixture(name))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A copy of one of the tiny checkpoints, to change.
struct Copied(tempfile::TempDir);

impl Copied {
    fn of(checkpoint: &str) -> Self {
        let (copy, source) = (Self(tempfile::tempdir().unwrap()), fixture(checkpoint));
        for file in walkdir::WalkDir::new(&source)
            .into_iter()
            .flatten()
            .filter(|entry| entry.path().is_file())
        {
            let name = file.path().strip_prefix(&source).unwrap();
            safekeep::write(&copy.0.path().join(name), std::fs::read(file.path()).unwrap())
                .unwrap();
        }
        copy
    }

    fn name(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    /// Sets a key of a JSON file, under any others that come before it in `keys`.
    fn set(self, file: &str, keys: &[&str], value: impl Into<serde_json::Value>) -> Self {
        let path = self.0.path().join(file);
        let mut json: serde_json::Value =
            serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        *keys.iter().fold(&mut json, |json, key| &mut json[key]) = value.into();
        std::fs::write(path, json.to_string()).unwrap();
        self
    }

    fn with_tensor(self, name: &str) -> Self {
        let path = self.0.path().join("model.safetensors");
        let bytes = std::fs::read(&path).unwrap();
        let mut tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap().tensors();
        let one = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![1], &[0; 4])
            .unwrap();
        tensors.push((name.to_owned(), one));
        std::fs::write(path, safetensors::serialize(tensors, None).unwrap()).unwrap();
        self
    }
}

fn photos() -> PathBuf {
    PathBuf::from(std::env::var_os("ROADVQA_TEST_DATA").expect("ROADVQA_TEST_DATA is set"))
        .join("road-photos")
}

fn load(name: &str, precision: Precision, detail: Detail) -> LocalVlm {
    let mut options = LoadOptions::default();
    (options.precision, options.detail) = (precision, detail);
    LocalVlm::load(name, &options).unwrap()
}

/// NaN counts as infinitely far.
fn largest_difference<'a>(actual: impl ExactSizeIterator<Item = &'a f32>, expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    actual.zip(expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}
