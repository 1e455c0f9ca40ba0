use std::fs;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use crate::mock::{Mock, json_response};
use crate::{TINY_VLM, assert_fails, json, roadvqa, stdout};

const TINY_BERT: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../vlm-core/tests/fixtures/tiny-bert");

const ANSWERS: &str = r#"{"id": "q1", "candidate": "Stop.", "references": ["stop", "Wait."]}
{"id": 2, "candidate": "Turn left.", "references": ["Turn right."]}
"#;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[test]
fn scores_are_printed_for_the_corpus_and_each_item() {
    let folder = folder(&[("a.jsonl", ANSWERS)]);
    let arguments = ["score", "a.jsonl", "--metrics", "rouge1_f,exact_match"];
    let text = stdout(&mut roadvqa(folder.path(), &arguments));
    assert_eq!(text, "exact_match   0.5000\nrouge1_f      0.7500\n");

    let report = json(roadvqa(folder.path(), &arguments).arg("--json"));
    assert_eq!(report["corpus"], json!({"exact_match": 0.5, "rouge1_f": 0.75}));
    assert_eq!(report["items"][0]["id"], "q1");
    assert_eq!(
        report["items"][1],
        json!({"id": 2, "scores": {"exact_match": 0.0, "rouge1_f": 0.5}})
    );
}

#[test]
fn without_tables_the_output_says_which_stages_ran_and_warns() {
    let folder = folder(&[("a.jsonl", ANSWERS)]);
    let arguments = ["score", "a.jsonl", "--metrics", "meteor,cider", "--tables", "."];
    let output = roadvqa(folder.path(), &arguments).output().unwrap();
    assert!(output.status.success());
    assert!(String::from_utf8(output.stdout).unwrap().contains("stages: exact, stem\n"));
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(warnings.contains("no paraphrase-en.gz") && warnings.contains("cider needs a corpus"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_failed_download_costs_only_its_stages() {
    let folder = folder(&[("a.jsonl", ANSWERS)]);
    let mut command = roadvqa(folder.path(), &["score", "a.jsonl", "--metrics=meteor", "--json"]);
    let index = Mock::new(|_| json_response(404, json!({})));
    command.env_clear().env("PIP_INDEX_URL", &index.url).env("ROADVQA_CACHE", folder.path());
    let report = json(&mut command);
    assert_eq!(report["methods"]["meteor"], "stages: exact, stem");
    assert!(report["warnings"][0].as_str().unwrap().contains("cannot download Meteor's tables"));
    assert_eq!(report["items"][0]["scores"]["meteor"], 1.0);
}

#[test]
fn coco_results_are_read_with_their_captions() {
    let folder = folder(&[
        ("results.json", r#"[{"image_id": 7, "caption": "A bus."}]"#),
        ("captions.json", r#"{"annotations": [{"image_id": 7, "caption": "a bus"}]}"#),
    ]);
    let arguments = ["score", "results.json", "--metrics", "exact_match", "--json"];
    let report = json(roadvqa(folder.path(), &arguments).args(["--references", "captions.json"]));
    assert_eq!(report["items"], json!([{"id": 7, "scores": {"exact_match": 1.0}}]));
    assert_fails(&mut roadvqa(folder.path(), &arguments), &["results.json", "COCO", "references"]);
}

#[test]
fn a_baseline_is_paired_by_id() {
    let reversed = ANSWERS.lines().rev().collect::<Vec<_>>().join("\n");
    let partial = ANSWERS.lines().next().unwrap();
    let folder = folder(&[("a.jsonl", ANSWERS), ("b.jsonl", &reversed), ("c.jsonl", partial)]);
    let arguments =
        ["score", "a.jsonl", "--metrics=exact_match", "--intervals", "--json", "--baseline"];
    let report = json(roadvqa(folder.path(), &arguments).arg("b.jsonl"));
    // Clopper and Pearson's, for one of two.
    for (end, expected) in [("low", 1.0 - 0.975f64.sqrt()), ("high", 0.975f64.sqrt())] {
        assert!(
            (report["intervals"]["exact_match"][end].as_f64().unwrap() - expected).abs() < 1e-9
        );
    }
    let compared = &report["comparison"]["exact_match"];
    assert_eq!((&compared["difference"], &compared["p_value"]), (&json!(0.0), &json!(1.0)));
    // The exact bound for the share of changes, with none seen in two.
    assert!(
        (compared["interval"]["high"].as_f64().unwrap() - (1.0 - 0.025f64.sqrt())).abs() < 1e-6
    );
    assert_fails(roadvqa(folder.path(), &arguments).arg("c.jsonl"), &["c.jsonl", "item 2"]);
}

#[test]
fn the_embedder_and_the_judge_are_named() {
    let folder = folder(&[("a.jsonl", r#"{"id": 1, "candidate": "go", "references": ["go"]}"#)]);
    let mut command = roadvqa(folder.path(), &["score", "a.jsonl", "--metrics=semscore,gpt_score"]);
    let report = json(command.args(["--json", "--semscore-model", TINY_BERT, "--model", TINY_VLM]));
    assert!((report["corpus"]["semscore"].as_f64().unwrap() - 1.0).abs() < 1e-5);
    assert!(report["methods"]["semscore"].as_str().unwrap().contains("tiny-bert"));
    assert!(report["methods"]["gpt_score"].as_str().unwrap().contains("tiny-smolvlm"));
    assert_eq!(report["unparsed_ratings"], 1);
}

#[test]
fn bad_files_fail_and_unknown_metrics_are_wrong_usage() {
    let folder = folder(&[("twice.jsonl", &ANSWERS.repeat(2))]);
    assert_fails(
        &mut roadvqa(folder.path(), &["score", "twice.jsonl"]),
        &["twice.jsonl, line 3", "q1"],
    );
    assert_fails(&mut roadvqa(folder.path(), &["score", "absent.jsonl"]), &["absent.jsonl"]);
    let output =
        roadvqa(folder.path(), &["score", "twice.jsonl", "--metrics=blue"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("bleu_4"));
}

#[test]
#[ignore = "downloads all-mpnet-base-v2"]
fn semscore_equals_sentence_transformers() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../vqa-metrics/tests/expected");
    let expected = fs::read_to_string(folder.join("semscore.json")).unwrap();
    let expected: Vec<f64> = serde_json::from_str(&expected).unwrap();
    let report =
        json(&mut roadvqa(&folder, &["score", "items.jsonl", "--metrics=semscore", "--json"]));
    let items = report["items"].as_array().unwrap();
    assert_eq!(items.len(), expected.len());
    for (item, expected) in items.iter().zip(expected) {
        let score = item["scores"]["semscore"].as_f64().unwrap();
        assert!((score - expected).abs() < 1e-4, "{item} should be {expected}");
    }
}
