//! Models and cached features are known by content.

use std::fs;

use vlm_api::{Embedder, Image, Prompt, Vlm};
use vlm_core::LocalEmbedder;

use crate::*;

/// Changes one bit in the middle of a file, and leaves its size and its date.
fn flip_a_bit(path: &Path) {
    let (mut bytes, date) = (fs::read(path).unwrap(), path.metadata().unwrap().modified().unwrap());
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
    fs::File::options().write(true).open(path).unwrap().set_modified(date).unwrap();
}

#[test]
fn a_copy_is_the_same_model_until_anything_that_it_reads_changes() {
    let identity = |copy: &Copied| load(copy.name(), Precision::F32, Detail::Low).identity();
    let (original, changed) = (Copied::of("tiny-qwen"), Copied::of("tiny-qwen"));
    fs::write(changed.0.path().join("README.md"), "Notes").unwrap();
    assert_eq!(identity(&original), identity(&changed));

    flip_a_bit(&changed.0.path().join("model.safetensors"));
    let others = [
        identity(&changed),
        identity(&Copied::of("tiny-qwen").set("generation_config.json", &["eos_token_id"], 3)),
        load(original.name(), Precision::Int8, Detail::Low).identity(),
        load(original.name(), Precision::F32, Detail::High).identity(),
    ];
    for (other, fact) in others.iter().zip(["weights", "configuration", "precision", "detail"]) {
        let differences = identity(&original).differences(other);
        assert!(differences.len() == 1 && differences[0].contains(fact), "{differences:?}");
    }
}

/// Stored indexes record this digest, and would be refused if it changed.
#[test]
fn an_embedders_identity_does_not_drift() {
    let embedder =
        LocalEmbedder::load(Copied::of("tiny-bert-dense").name(), &LoadOptions::default()).unwrap();
    assert_eq!(embedder.identity().digest().to_string(), "118bd45789d415379856acab16630641");
}

#[test]
fn damaged_features_are_computed_again() {
    let (cache, mut options) = (tempfile::tempdir().unwrap(), LoadOptions::default());
    options.feature_cache = Some(cache.path().to_owned());
    let prompt = Prompt::new().image(Image::open(fixture("noise.png")).unwrap()).text("Wet?");
    let logits = || LocalVlm::load(TINY, &options).unwrap().logits(&prompt).unwrap();
    let expected = logits();
    let files: Vec<_> = walkdir::WalkDir::new(&cache).min_depth(2).into_iter().flatten().collect();
    let stored = fs::read(files[0].path()).unwrap();
    flip_a_bit(files[0].path());
    assert_eq!(logits(), expected);
    assert_eq!(fs::read(files[0].path()).unwrap(), stored);
}
