use std::fs;
use std::process::Stdio;
use std::time::Duration;

use crate::*;

const SAMPLES: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../vlm-train/tests/fixtures/samples.jsonl");
const PICTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../vlm-train/tests/fixtures/wide.png");

fn train(folder: &Path, out: &str) -> Command {
    roadvqa(
        folder,
        &[
            "train",
            "--dataset",
            SAMPLES,
            "--model",
            TINY_VLM,
            "--config=config.toml",
            "--feature-cache=features",
            "--out",
            out,
        ],
    )
}

fn weights(folder: &Path, out: &str) -> Vec<u8> {
    fs::read(folder.join(out).join("adapter_model.safetensors")).unwrap()
}

#[test]
fn a_dataset_is_taught_trained_on_and_evaluated_with_and_without_its_reasoning() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| json(roadvqa(folder.path(), arguments).arg("--json"));
    assert_eq!(
        run(&[
            "teach",
            "--dataset",
            SAMPLES,
            "--out=taught.jsonl",
            "--model",
            TINY_VLM,
            "--max-tokens=6"
        ])["taught"],
        6
    );
    let trained = run(&[
        "train",
        "--dataset=taught.jsonl",
        "--out=tuned",
        "--model",
        TINY_VLM,
        "--preset=roadmind",
        "--feature-cache=features",
    ]);
    assert_ne!(trained["history"][0]["soft"], 0.0);
    assert!(
        fs::read_to_string(folder.path().join("tuned/curves.html"))
            .unwrap()
            .contains("KL divergence")
    );

    let prompt_tokens = |out: &str, more: &[&str]| {
        run(&[
            &[
                "eval",
                "--dataset=taught.jsonl",
                "--adapter=tuned",
                "--max-tokens=3",
                "--metrics=exact_match",
                "--out",
                out,
            ],
            more,
        ]
        .concat());
        let predictions =
            fs::read_to_string(folder.path().join(out).join("predictions.jsonl")).unwrap();
        serde_json::from_str::<serde_json::Value>(predictions.lines().next().unwrap()).unwrap()["tokens"]["prompt"].as_u64().unwrap()
    };
    assert_eq!(
        prompt_tokens("reasoned", &["--with-reasoning"]),
        prompt_tokens("plain", &[]) + "\nReasoning: ".len() as u64 + 6
    );

    run(&[
        "ask",
        "--adapter=tuned",
        "--image",
        PICTURE,
        "--anchors=anchors.png",
        "--bare",
        "--max-tokens=1",
        "Wet?",
    ]);
    assert_eq!(image::image_dimensions(folder.path().join("anchors.png")).unwrap(), (70, 30));
    assert_fails(
        &mut roadvqa(folder.path(), &["merge", "--adapter=tuned", "--out=merged"]),
        &["fusion layer"],
    );
}

#[test]
fn kills_lose_only_the_steps_since_the_last_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.toml"), "epochs = 40\ncheckpoint_every = 2").unwrap();
    stdout(&mut train(folder.path(), "unbroken"));
    for kill in 0..20 {
        let mut child = train(folder.path(), "broken")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(Duration::from_millis(10 + 7 * kill));
        let _ = child.kill();
        assert_ne!(child.wait().unwrap().code(), Some(1));
    }
    stdout(&mut train(folder.path(), "broken"));
    assert!(weights(folder.path(), "broken") == weights(folder.path(), "unbroken"));
}

#[test]
fn a_write_that_fails_keeps_the_last_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.toml"), "checkpoint_every = 2").unwrap();
    stdout(&mut train(folder.path(), "unbroken"));
    stdout(train(folder.path(), "broken").arg("--stop-after=2"));
    // A limit on a file's size stops a write midway, as a full disk does.
    let (full, mut limited) = (train(folder.path(), "broken"), Command::new("sh"));
    limited
        .current_dir(folder.path())
        .args(["-c", r#"trap '' XFSZ; ulimit -f 40; exec "$@""#, "sh"])
        .arg(full.get_program())
        .args(full.get_args());
    assert_fails(&mut limited, &["Resuming: 2", "cannot write", "checkpoint.safetensors"]);
    stdout(&mut train(folder.path(), "broken"));
    assert!(weights(folder.path(), "broken") == weights(folder.path(), "unbroken"));
}

#[test]
fn a_device_that_the_build_lacks_is_explained() {
    if cfg!(not(feature = "cuda")) {
        assert_fails(
            &mut roadvqa(Path::new("."), &["ask", "--device=cuda", "Wet?"]),
            &["--features cuda"],
        );
    }
    assert_fails(
        &mut roadvqa(Path::new("."), &["ask", "--device=wgpu", "--precision=int4", "Wet?"]),
        &["only on the CPU"],
    );
}

#[test]
fn flags_change_the_settings_of_a_preset() {
    let print = |more: &[&str]| {
        let mut command =
            roadvqa(Path::new("."), &["train", "--print-config", "--preset=roadmind"]);
        command.args(more);
        command
    };
    let printed = stdout(&mut print(&[
        "--epochs=7",
        "--learning-rate=2e-5",
        "--set",
        "fusion.wiring=replace",
        "--set=lora.rank=3",
    ]));
    for line in [
        "epochs = 7",
        "learning_rate = 0.00002",
        "wiring = \"replace\"",
        "rank = 3",
        "method = \"caf\"",
    ] {
        assert!(printed.lines().any(|printed| printed == line), "{line} not in {printed}");
    }
    assert_fails(&mut print(&["--set=fusion.wirring=replace"]), &["`wirring`", "`wiring`"]);
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_folder_of_pictures_is_taught_with_the_detector_and_trained_on() {
    let folder = tempfile::tempdir().unwrap();
    let camera = folder.path().join("camera");
    fs::create_dir(&camera).unwrap();
    fs::copy(test_data("road-photos/ego/highway-black-car-white-car.jpg"), camera.join("a.jpg"))
        .unwrap();
    fs::write(camera.join("b.jpg"), "no picture").unwrap();
    let run = |arguments: &[&str]| {
        json(roadvqa(folder.path(), arguments).args(["--model", TINY_VLM, "--json"]))
    };

    let taught = run(&["teach", "--each=camera", "--out=taught.jsonl"]);
    assert_eq!(taught["failed"], 1);
    assert!(fs::read_to_string(folder.path().join("taught.jsonl")).unwrap().contains(" × car ("));
    let trained = run(&[
        "train",
        "--dataset=taught.jsonl",
        "--out=tuned",
        "--epochs=1",
        "--feature-cache=features",
    ]);
    assert_eq!(trained["samples"], taught["taught"]);
    assert_fails(
        roadvqa(folder.path(), &["teach", "--each=camera", "--out=other.jsonl", "--detector=none"])
            .args(["--model", TINY_VLM]),
        &["needs a detector"],
    );
}
