use std::fs;

use vlm_api::Prompt;

use crate::*;

const SHARD: &str = "model-00001-of-00003.safetensors";

/// Loads a copy of the tiny checkpoint after `change` has been made to one of its files.
fn load_changed(file: &str, change: impl FnOnce(&Path)) -> Result<LocalVlm, vlm_core::LoadError> {
    let copy = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(TINY).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    change(&copy.path().join(file));
    LocalVlm::load(copy.path().to_str().unwrap(), &LoadOptions::default())
}

fn replace(from: &str, to: &str) -> impl FnOnce(&Path) {
    move |path| {
        let text = fs::read_to_string(path).unwrap();
        assert!(text.contains(from), "{from}");
        fs::write(path, text.replace(from, to)).unwrap();
    }
}

#[track_caller]
fn assert_refused(file: &str, change: impl FnOnce(&Path), words: &[&str]) {
    let message = load_changed(file, change).unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in: {message}");
}

#[test]
fn a_missing_file_is_named() {
    for file in
        [SHARD, "config.json", "tokenizer.json", "generation_config.json", "processor_config.json"]
    {
        assert_refused(file, |path| fs::remove_file(path).unwrap(), &[file, "incomplete"]);
    }
}

#[test]
fn a_cut_off_file_is_named() {
    let cut = |length| {
        move |path: &Path| {
            fs::File::options().write(true).open(path).unwrap().set_len(length).unwrap()
        }
    };
    for length in [0, 100, 20_000] {
        assert_refused(SHARD, cut(length), &[SHARD, "cut off"]);
    }
    for file in ["config.json", "tokenizer.json"] {
        assert_refused(file, cut(100), &[file, "EOF"]);
    }
    assert_refused(
        SHARD,
        |path| fs::write(path, "version https://git-lfs").unwrap(),
        &[SHARD, "git lfs pull"],
    );
}

#[test]
fn a_configuration_that_does_not_fit_is_explained() {
    for (from, to, words) in [
        (
            r#""model_type": "idefics3""#,
            r#""model_type": "florence2""#,
            &["unsupported architecture", "florence2"],
        ),
        (
            r#""intermediate_size": 40"#,
            r#""intermediate_size": 41"#,
            &["mlp.fc1.weight", "[41, 24]"],
        ),
        (r#""num_hidden_layers": 2"#, r#""num_hidden_layers": 3"#, &["layers.2.", "missing"]),
        (r#""num_attention_heads": 4"#, r#""num_attention_heads": 0"#, &["config.json", "nonzero"]),
        (
            r#""num_key_value_heads": 2"#,
            r#""num_key_value_heads": 3"#,
            &["config.json", "must divide"],
        ),
        (r#""rope_type": "default""#, r#""rope_type": "yarn""#, &["config.json", "yarn"]),
    ] {
        assert_refused("config.json", replace(from, to), words);
    }
}

#[test]
fn a_file_saved_on_windows_loads() {
    let prompt = Prompt::new().text("Wet?");
    let expected = LocalVlm::load(TINY, &LoadOptions::default()).unwrap().logits(&prompt).unwrap();
    for file in ["config.json", "chat_template.jinja"] {
        let resave = |path: &Path| {
            fs::write(
                path,
                format!("\u{feff}{}", fs::read_to_string(path).unwrap().replace('\n', "\r\n")),
            )
            .unwrap()
        };
        assert_eq!(load_changed(file, resave).unwrap().logits(&prompt).unwrap(), expected);
    }
}

#[test]
fn weights_that_are_emptied_after_loading_are_named() {
    let mut shards = Vec::new();
    let model = load_changed(SHARD, |path| {
        let files =
            fs::read_dir(path.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|file| file.extension().is_some_and(|end| end == "safetensors"));
        shards.extend(files.map(|file| fs::File::options().write(true).open(file).unwrap()));
    });
    let (model, prompt) = (model.unwrap(), Prompt::new().text("Stop?"));
    // The folder has been deleted by now.
    assert!(model.logits(&prompt).is_ok());
    shards.iter().for_each(|shard| shard.set_len(0).unwrap());
    let message = model.logits(&prompt).unwrap_err().to_string();
    assert!(message.contains(".safetensors") && message.contains("no longer"), "{message}");
}
