use std::fs;

use crate::*;

fn logits(model: &str, adapter: Option<&Path>) -> Vec<f32> {
    LocalVlm::load(model, &exact(adapter))
        .unwrap()
        .logits(&read(fixture("samples.jsonl"))[0].prompt().unwrap())
        .unwrap()
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    fs::read_dir(from)
        .unwrap()
        .flatten()
        .for_each(|file| drop(fs::copy(file.path(), to.join(file.file_name()))));
}

#[test]
fn a_merged_checkpoint_answers_as_its_adapter_does() {
    for (family, tuning) in
        [(SMOLVLM, "lora"), ("tiny-qwen", "full"), ("tiny-phi4-published", "lora")]
    {
        let run = Run::new(family, &format!("tuning = '{tuning}'\nlearning_rate = 0.01"));
        run.train();
        let (merged, adapter) =
            (run.folder.path().join("merged"), Adapter::open(run.out()).unwrap());
        adapter.merge(&model(family), &exact(None), &merged).unwrap();
        assert_eq!(
            logits(merged.to_str().unwrap(), None),
            logits(&model(family), Some(&run.out()))
        );
        assert_ne!(logits(merged.to_str().unwrap(), None), logits(&model(family), None));

        assert_says(
            adapter.merge(&model(family), &exact(None), &merged).unwrap_err(),
            &["merged", "not empty"],
        );
        // It has the same shapes, and other weights.
        assert_says(
            LocalVlm::load(merged.to_str().unwrap(), &exact(Some(&run.out()))).unwrap_err(),
            &["was trained on", family],
        );
    }
}

#[test]
fn adapters_that_would_mean_something_else_are_refused() {
    let refusal = |family: &str, from: &str, to: &str| {
        let folder = tempfile::tempdir().unwrap();
        copy(&fixture(SMOLVLM), folder.path());
        let config = folder.path().join("adapter_config.json");
        fs::write(&config, fs::read_to_string(&config).unwrap().replace(from, to)).unwrap();
        let load = |adapter| {
            let mut options = exact(None);
            options.adapter = Some(adapter);
            LocalVlm::load(&model(family), &options)
        };
        Adapter::open(folder.path()).and_then(load).unwrap_err()
    };
    assert_says(
        refusal(SMOLVLM, r#""use_dora": false"#, r#""use_dora": true"#),
        &["adapter_config.json", "use_dora"],
    );
    let pissa = r#""init_lora_weights": "pissa_niter_4""#;
    assert_says(refusal(SMOLVLM, r#""init_lora_weights": false"#, pissa), &["pissa", "base model"]);
    assert_says(refusal(SMOLVLM, r#""LORA""#, r#""IA3""#), &["IA3"]);
    assert_says(refusal("tiny-qwen", "", ""), &["connector", "no layer of this model"]);
    assert_says(Adapter::open(model(SMOLVLM)).unwrap_err(), &["adapter_model.safetensors"]);
}

/// `version-N` is the first of this run's two steps, as the first release with that version saved it.
fn stored_run(version: u8) -> Run {
    let run = Run::new(
        SMOLVLM,
        "preset = 'roadmind'\nepochs = 1\nbatch_size = 3\nwarmup = 0\nlearning_rate = 0.01\nlora.rank = 1",
    );
    copy(&fixture(&format!("version-{version}")), &run.out());
    run
}

#[test]
fn every_version_opens_and_resumes() {
    assert_opens_and_resumes(
        1,
        &["share_prefixes=false", "fusion.norm=false", "fusion.learning_rate=0.01"],
    );
    assert_opens_and_resumes(2, &[]);
}

/// `implied` are the settings that give a new run the recipe of that version.
fn assert_opens_and_resumes(version: u8, implied: &[&str]) {
    let (stored, mut fresh) = (stored_run(version), stored_run(version));
    fresh.options.config = fresh.options.config.with(implied).unwrap();
    fs::remove_dir_all(fresh.out()).unwrap();
    fresh.options.stop_after = Some(1);
    fresh.train();
    assert_close(
        &logits(&model(SMOLVLM), Some(&stored.out())),
        &logits(&model(SMOLVLM), Some(&fresh.out())),
        1e-3,
    );
    assert_says(
        Adapter::open(stored.out())
            .unwrap()
            .merge(&model(SMOLVLM), &exact(None), stored.out().join("m"))
            .unwrap_err(),
        &["fusion layer"],
    );

    fresh.options.stop_after = None;
    let mut kept = 0;
    let history = stored
        .try_with(&mut |event| {
            if let Event::Resumed { kept: steps } = event {
                kept = steps
            }
        })
        .unwrap()
        .history;
    assert_eq!(kept, 1);
    assert_close(&[history[0].loss, history[1].loss], &fresh.losses(), 1e-4);
    assert_eq!(stored.train().history, history);
    assert_close(
        &logits(&model(SMOLVLM), Some(&stored.out())),
        &logits(&model(SMOLVLM), Some(&fresh.out())),
        1e-3,
    );
}

#[test]
fn newer_formats_are_refused() {
    let run = stored_run(2);
    for (file, old, new) in [
        ("roadvqa.json", &br#""version": 2"#[..], &br#""version": 3"#[..]),
        ("checkpoint.safetensors", br#"version\":2"#, br#"version\":3"#),
    ] {
        let mut bytes = fs::read(run.out().join(file)).unwrap();
        let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
        bytes[at..at + new.len()].copy_from_slice(new);
        fs::write(run.out().join(file), bytes).unwrap();
    }
    assert_says(
        Adapter::open(run.out()).unwrap_err(),
        &["roadvqa.json", "newer release", "version 3"],
    );
    assert_says(run.failure(), &["checkpoint.safetensors", "newer release"]);
}

#[test]
fn a_tied_models_embeddings_and_head_change_as_in_peft() {
    for name in ["saved-embeddings", "saved-head", "saved-tied", "lora-embeddings", "lora-head"] {
        let (adapter, folder) = (fixture("tied").join(name), tempfile::tempdir().unwrap());
        let expected: Vec<f32> =
            serde_json::from_slice(&fs::read(adapter.join("logits.json")).unwrap()).unwrap();
        let found = logits(&model("tiny-qwen"), Some(&adapter));
        assert_close(&Vec::from_iter(found.iter().copied().step_by(7)), &expected, 1e-4);

        let merged = folder.path().join("merged");
        Adapter::open(&adapter).unwrap().merge(&model("tiny-qwen"), &exact(None), &merged).unwrap();
        assert_eq!(logits(merged.to_str().unwrap(), None), found, "{name}");
    }
}
