use std::fs;
use std::process::Stdio;

use image::{Rgb, RgbImage};
use tempfile::TempDir;

use crate::*;

fn folder_with_pictures() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let picture = RgbImage::from_fn(200, 120, |x, y| Rgb([x as u8, (x * y) as u8, y as u8]));
    for name in ["road.png", "road.jpg"] {
        picture.save(folder.path().join(name)).unwrap();
    }
    folder
}

fn ask(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = roadvqa(folder.path(), &["ask", "--model", TINY_VLM, "--max-tokens", "12"]);
    command.arg("--detector=none").args(arguments);
    command
}

#[test]
fn the_streamed_answer_is_the_json_answer() {
    let folder = folder_with_pictures();
    let report = json(&mut ask(&folder, &["--image", "road.png", "--json", "Wet?"]));
    assert_eq!(
        stdout(&mut ask(&folder, &["--image", "road.png", "Wet?"])).trim_end(),
        report["answer"]
    );
    assert_eq!(report["tokens"]["generated"], 12);
    for key in ["choices", "passages", "figures", "observations"] {
        assert_eq!(report[key], serde_json::json!([]));
    }
    for key in ["load", "retrieve", "first_token", "decode"] {
        assert!(report["seconds"][key].is_f64(), "{key}");
    }
}

#[test]
fn options_give_one_choice() {
    let report = json(&mut ask(
        &folder_with_pictures(),
        &["--option", "-5", "--option", "None", "--json", "How cold?"],
    ));
    let first_is_likelier =
        report["probabilities"][0].as_f64() > report["probabilities"][1].as_f64();
    let (letter, answer) = if first_is_likelier { ("A", "A. -5") } else { ("B", "B. None") };
    assert_eq!(
        (&report["choices"], &report["answer"]),
        (&serde_json::json!([letter]), &answer.into())
    );
}

#[test]
fn a_bad_picture_is_named_with_its_cause() {
    let folder = folder_with_pictures();
    let path = |name: &str| folder.path().join(name);
    let (png, jpeg) = (fs::read(path("road.png")).unwrap(), fs::read(path("road.jpg")).unwrap());
    let mut huge = jpeg.clone();
    let frame = huge.windows(2).position(|marker| marker == [0xFF, 0xC0]).unwrap();
    huge[frame + 5..frame + 9].copy_from_slice(&[0xC0, 0, 0xC0, 0]);

    for (name, bytes, cause) in [
        ("empty.jpg", &[][..], "empty"),
        ("half.jpg", &jpeg[..jpeg.len() / 2], "cut off"),
        ("half.png", &png[..png.len() / 2], "cut off"),
        ("huge.jpg", &huge, "49152×49152"),
        ("page.jpg", b"<html>", "not a JPEG"),
    ] {
        fs::write(path(name), bytes).unwrap();
        assert_fails(&mut ask(&folder, &["--image", name, "Wet?"]), &[name, cause]);
    }
    assert_fails(&mut ask(&folder, &["--image", "absent.jpg", "Wet?"]), &["absent.jpg"]);
}

#[test]
fn a_missing_model_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (model, cause) in [
        ("./nowhere", "neither a folder"),
        ("owner/uncached", "HF_HUB_OFFLINE"),
        (".", "no config.json"),
    ] {
        let mut command = roadvqa(folder.path(), &["ask", "--model", model, "Wet?"]);
        assert_fails(
            command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", folder.path()),
            &[model, cause],
        );
    }
}

#[test]
fn a_prompt_past_the_context_is_refused() {
    assert_fails(
        &mut ask(&folder_with_pictures(), &[&"stop ".repeat(2000)]),
        &["too long", "context"],
    );
}

#[test]
fn an_empty_question_is_wrong_usage() {
    assert_eq!(ask(&folder_with_pictures(), &[" "]).output().unwrap().status.code(), Some(2));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = ask(&folder_with_pictures(), &["Wet?"])
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads a model"]
fn published_smolvlm_answers_and_then_loads_offline() {
    let mut command = roadvqa(
        &test_data("road-photos/ego"),
        &["ask", "--model", "HuggingFaceTB/SmolVLM-256M-Instruct"],
    );
    command.args([
        "--detail",
        "low",
        "--image",
        "snow-covered-road-parked-cars.jpg",
        "What covers the road?",
    ]);
    let answer = stdout(&mut command);
    assert!(answer.to_lowercase().contains("snow"), "{answer}");
    assert_eq!(stdout(command.env("HF_HUB_OFFLINE", "1")), answer);
}

#[test]
fn a_clip_is_taken_from_a_file_named_like_a_flag_and_cut_to_its_times() {
    let folder = tempfile::tempdir().unwrap();
    let source = ["-v", "error", "-f", "lavfi", "-i", "testsrc=d=6:s=64x48:r=5", "./-y.mp4"];
    stdout(Command::new("ffmpeg").args(source).current_dir(&folder));
    let ask = |more: &[&str]| {
        let model = format!("{TINY_VLM}2");
        let mut command = roadvqa(
            folder.path(),
            &["ask", "--json", "--model", &model, "--video", "-y.mp4", "Wet?"],
        );
        command.args(["--max-tokens", "1", "--bare"]).args(more);
        command
    };
    let tokens = |more: &[&str]| json(&mut ask(more))["tokens"]["prompt"].as_u64().unwrap();
    assert_eq!(tokens(&["--start", "0:02", "--end", "4"]), tokens(&["--frames", "2"]));
    assert!(tokens(&[]) > tokens(&["--frames", "2"]));
    assert_fails(&mut ask(&["--start", "1:00"]), &["-y.mp4", "6.0 s long"]);
    assert_fails(ask(&[]).env("PATH", ""), &["-y.mp4", "install FFmpeg"]);
}
