//! Models against transformers' values, which `cargo xtask reference` writes to `../fixtures`.

mod bad_checkpoints;
mod detection;
mod embedding;
mod generation;
mod parity;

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
