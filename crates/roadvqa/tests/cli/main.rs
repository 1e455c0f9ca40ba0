//! The binary, run as a user runs it.

mod annotate;
mod answers;
mod ask;
mod browser;
mod chat;
mod data;
mod documents;
mod endpoint;
mod eval;
mod generate;
mod index;
#[cfg(target_os = "linux")]
mod interrupts;
#[cfg(target_os = "linux")]
mod limits;
#[path = "../../../vlm-openai/tests/server/mock.rs"]
mod mock;
mod pages;
#[allow(dead_code)]
#[path = "../../../kg-rag/tests/rag/pdf.rs"]
mod pdf;
#[cfg(unix)]
mod safety;
mod scenes;
mod score;
mod search;
mod serve;
mod survey;
mod train;
mod watch;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

/// A SmolVLM with random weights, which loads and answers in milliseconds.
const TINY_VLM: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../vlm-core/tests/fixtures/tiny-smolvlm");

/// The command, to be run in `folder`.
fn roadvqa(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_roadvqa"));
    command.current_dir(folder).args(arguments);
    command
}

/// Standard output of a run that must succeed.
#[track_caller]
fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
fn json(command: &mut Command) -> serde_json::Value {
    serde_json::from_str(&stdout(command)).unwrap()
}

/// Checks that a run fails with status 1, and that its message has each of these words.
#[track_caller]
fn assert_fails(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in: {message}");
}

fn test_data(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("ROADVQA_TEST_DATA").expect("ROADVQA_TEST_DATA is set"))
        .join(path)
}
