//! Ctrl-C.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::*;

const SIGINT: i32 = 2;

#[test]
fn an_interrupted_conversion_leaves_the_folder_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let good = "{\"question\": \"Stop?\", \"answers\": [\"Yes\"]}\n";
    // The report of the bad line shows that the conversion has begun.
    fs::write(folder.path().join("in.jsonl"), format!("{good}{{\n{}", good.repeat(1_000_000)))
        .unwrap();
    fs::write(folder.path().join("out.jsonl"), "earlier").unwrap();

    // Tests that run as a shell's background job would pass on its deafness to Ctrl-C.
    let mut command = Command::new("env");
    command.args(["--default-signal=INT", env!("CARGO_BIN_EXE_roadvqa")]);
    command.args(["data", "convert", "in.jsonl", "--out=out.jsonl"]).current_dir(&folder);
    let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(process.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(messages.any(|message| message.contains("line 2")));
    stdout(Command::new("sh").args(["-c", &format!("kill -INT {}", process.id())]));

    assert_eq!(process.wait().unwrap().signal(), Some(SIGINT));
    assert_eq!(fs::read_to_string(folder.path().join("out.jsonl")).unwrap(), "earlier");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}
