//! Input past a stated limit is refused before it can use much memory or time.

use std::fs::{self, File};

use crate::documents::TINY_EMBEDDER;
use crate::*;

const MIB: u64 = 1 << 20;

/// Runs `arguments` and then `name`, a file that has `start` and is filled with zeros up to `size`.
#[track_caller]
fn assert_refused(arguments: &[&str], name: &str, start: &str, size: u64, cause: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, start).unwrap();
    File::options().write(true).open(path).unwrap().set_len(size.max(start.len() as u64)).unwrap();

    // 400 MB of memory, and 20 seconds of the processor.
    let mut capped = Command::new("sh");
    capped.args(["-c", r#"ulimit -d 400000 && ulimit -t 20 && exec "$0" --threads 2 "$@""#]);
    capped.arg(env!("CARGO_BIN_EXE_roadvqa")).args(arguments).arg(name);
    assert_fails(capped.current_dir(&folder), &[name, cause]);
}

#[test]
fn pictures() {
    let ask = ["ask", "Wet?", "--model", TINY_VLM, "--image"];
    assert_refused(&ask, "many.ppm", "P6 20000 20000 255\n", 0, "120 megapixels");
    assert_refused(&ask, "wide.ppm", "P6 70000 1 255\n", MIB, "65535");
    assert_refused(&ask, "long.ppm", "P6 1 1 255\n", 513 * MIB, "512 MiB");
}

#[test]
fn documents() {
    let add = ["index", "add", "--index=rules.db", "--embedder", TINY_EMBEDDER];
    assert_refused(&add, "long.md", "# Rules\n", 65 * MIB, "64 MiB");
    assert_refused(&add, "long.pdf", "%PDF-1.4\n", 513 * MIB, "512 MiB");
    assert_refused(&add, "long.docx", "PK", 513 * MIB, "512 MiB");
    assert_refused(&add, "deep.html", &"<div>".repeat(1_000_000), 0, "512 deep");
}

#[test]
fn datasets() {
    let convert = ["data", "convert", "--out=out.jsonl"];
    assert_refused(&convert, "long.jsonl", r#"{"question": ""#, 1024 * MIB, "64 MiB");
    assert_refused(&convert, "long.json", r#"[{"question": ""#, 1024 * MIB, "64 MiB");
    assert_refused(&convert, "long.csv", "question,answer\nStop?,Yes\n\"", 1024 * MIB, "64 MiB");
    let deep = format!(r#"{{"question": "Stop?", "more": {}"#, "[".repeat(1_000_000));
    assert_refused(&convert, "deep.jsonl", &deep, 0, "line 1");
}

#[test]
fn answers_to_score() {
    let score = ["score", "--metrics=bleu"];
    assert_refused(&score, "long.jsonl", r#"{"id": ""#, 1024 * MIB, "64 MiB");
    let item = serde_json::json!({"id": 1, "candidate": "a ".repeat(2 << 20), "references": ["a"]});
    assert_refused(&score, "wordy.jsonl", &item.to_string(), 0, "2 MiB");
}

#[test]
fn settings() {
    assert_refused(&["train", "--print-config", "--config"], "long.toml", "", 1024 * MIB, "1 MiB");
    assert_refused(
        &["generate", ".", "--out=out.jsonl", "--prompts"],
        "long.toml",
        "",
        1024 * MIB,
        "1 MiB",
    );
}
