use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::{assert_fails, json, roadvqa, stdout, test_data};

const SHEET: &str = "\u{feff}Fahrschule\r\n\r\nFrage;A;B;C;Lösung;scene\r\n\
    =Halten?;Ja;Nein;None;a, c;s1\r\n;;;;;\r\nWenden?;Ja;Nein;;B;s2\r\n";
const MAPPING: [&str; 4] = ["--column", "question=Frage", "--column", "answer=Lösung"];

fn folder_with(name: &str, content: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), content).unwrap();
    folder
}

#[test]
fn a_sheet_is_converted_through_a_mapping_and_exported_as_text() {
    let folder = folder_with("quiz.csv", SHEET);
    let convert = |from, to| roadvqa(folder.path(), &["data", "convert", from, "--out", to]);
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();

    assert_fails(&mut convert("quiz.csv", "a.jsonl"), &["quiz.csv", "Frage", "--column question="]);
    assert_eq!(stdout(convert("quiz.csv", "a.jsonl").args(MAPPING)), "a.jsonl: 2 samples\n");
    let first = json!({"id": "1", "question": "=Halten?", "options": ["Ja", "Nein", "None"],
                       "answers": ["A", "C"], "scene": "s1"});
    assert_eq!(read("a.jsonl").lines().next().unwrap(), first.to_string());

    stdout(&mut convert("a.jsonl", "b.csv"));
    assert!(read("b.csv").contains(",'=Halten?,"));
    stdout(&mut convert("b.csv", "c.jsonl"));
    assert_eq!(read("c.jsonl"), read("a.jsonl"));
}

#[test]
fn a_bad_record_fails_the_command_after_the_rest_are_written() {
    let folder =
        folder_with("a.jsonl", "{\"question\": \"Go?\"}\n{oops\n{\"question\": \"Stop?\"}\n");
    let mut convert = roadvqa(folder.path(), &["data", "convert", "a.jsonl", "--out", "b.json"]);
    assert_fails(&mut convert, &["a.jsonl, line 2: invalid JSON", "left out 1 bad record"]);
    assert_eq!(
        json(&mut roadvqa(folder.path(), &["data", "stats", "b.json", "--json"]))["samples"],
        2
    );
}

#[test]
fn a_split_passes_the_check_that_its_source_would_fail() {
    let folder = folder_with("quiz.csv", SHEET);
    let data = |arguments: &[&str]| roadvqa(folder.path(), &[&["data"], arguments].concat());
    let split = json(data(&["split", "quiz.csv", "--test", "0.5", "--json"]).args(MAPPING));
    let [train, test] = [0, 1].map(|part| split["parts"][part]["path"].as_str().unwrap());
    assert_eq!(stdout(&mut data(&["check", train, test])), "2 samples, 0 problems\n");

    stdout(data(&["convert", "quiz.csv", "--out", "all.jsonl"]).args(MAPPING));
    let output = data(&["check", "all.jsonl", test, "--json"]).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &report["counts"]), (Some(1), &json!({"leak": 1})));
}

#[test]
fn stats_prints_counts_and_writes_plots() {
    let folder = folder_with("quiz.csv", SHEET);
    let mut stats = roadvqa(folder.path(), &["data", "stats", "quiz.csv", "--plots", "quiz.html"]);
    assert!(stdout(stats.args(MAPPING)).contains("single choice 1, multiple choice 1\n"));
    assert!(fs::read_to_string(folder.path().join("quiz.html")).unwrap().contains("<svg"));
}

#[test]
fn wrong_usage_has_status_2() {
    let folder = folder_with("a.csv", SHEET);
    for arguments in [
        ["split", "a.csv", "--test", "20"],
        ["stats", "a.csv", "--column", "riddle=Frage"],
        ["stats", "a.csv", "--format", "yaml"],
        ["stats", "a.csv", "--plots", "a.csv"],
    ] {
        let output = roadvqa(folder.path(), &["data"]).args(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{arguments:?}");
    }
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA"]
fn a_real_dataset_is_whole() {
    let mut check = roadvqa(&test_data("gtsrb"), &["data", "check", "test.jsonl"]);
    assert_eq!(stdout(&mut check), "301 samples, 0 problems\n");
}
