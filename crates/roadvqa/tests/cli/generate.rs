use std::collections::HashSet;
use std::fs;

use crate::*;

#[test]
fn a_test_paper_needs_no_model() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("paper.txt"),
        "1. Stop at red?\nA. Yes\nB. No\nAnswer: A\n2. Go at amber?\nA. Yes\nB. No\n",
    )
    .unwrap();
    let output =
        roadvqa(folder.path(), &["generate", "paper.txt", "--out=out.jsonl", "--model=missing"])
            .output()
            .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "Wrote 1 samples: out.jsonl\n");
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "warning: paper.txt: question 2: there is no answer\n"
    );
    assert_fails(&mut roadvqa(folder.path(), &["generate", "gone", "--out=out.jsonl"]), &["gone"]);
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads a model"]
fn published_smolvlm_writes_distinct_questions_that_pass_the_checks() {
    let folder = tempfile::tempdir().unwrap();
    stdout(
        roadvqa(folder.path(), &["generate", "--count=12", "--out=out.jsonl"])
            .arg(test_data("road-photos/cctv")),
    );
    stdout(&mut roadvqa(folder.path(), &["data", "check", "out.jsonl"]));
    let samples = datasets::open(folder.path().join("out.jsonl"), &Default::default()).unwrap();
    assert!(samples.map(|sample| sample.unwrap().question).collect::<HashSet<_>>().len() >= 8);
}
