use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::documents::folder_with_rules;
use crate::index::add_rules;
use crate::*;

fn indexed_folder() -> TempDir {
    let folder = folder_with_rules();
    stdout(&mut add_rules(&folder));
    folder
}

fn search(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = roadvqa(folder.path(), &["search", "--index", "rules.db", "--json"]);
    command.args(arguments);
    command
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_query_gives_a_line_with_the_documented_keys() {
    let line = json(&mut search(&indexed_folder(), &["--budget", "6", "fog lamps"]));
    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(keys(&line), ["id", "passages", "figures", "entities", "scene", "seconds"]);
    assert_eq!(
        keys(&line["passages"][0]),
        ["document", "heading", "page", "start", "end", "text", "score", "prose", "cited"]
    );
    assert_eq!(line["passages"].as_array().unwrap().len(), 1);
}

#[test]
fn a_dataset_is_searched_by_question_and_options_past_a_bad_sample() {
    let folder = indexed_folder();
    let samples = r#"{"id": "a", "question": "Which?", "options": ["A bridge", "A ford"], "answers": ["A"]}
{"id": "b", "question": "Fog?", "images": ["absent.png"]}
{"id": "c", "question": "Fog?"}"#;
    fs::write(folder.path().join("samples.jsonl"), samples).unwrap();
    let mut command = search(&folder, &["--mode", "BM25", "--dataset", "samples.jsonl"]);
    assert_fails(&mut command, &["sample b", "absent.png"]);
    let lines = lines(&String::from_utf8(command.output().unwrap().stdout).unwrap());
    let found: Vec<_> =
        lines.iter().map(|line| [&line["id"], &line["passages"][0]["document"]]).collect();
    assert_eq!(found, [["a", "town/parking.txt"], ["c", "fog.md"]]);
}

#[test]
fn the_model_is_loaded_only_for_a_question_that_names_little() {
    let folder = indexed_folder();
    image::RgbImage::new(8, 8).save(folder.path().join("road.png")).unwrap();
    let with =
        |model, question| search(&folder, &["--image", "road.png", "--model", model, question]);
    assert_eq!(json(&mut with("./absent", "May I park on a bridge in fog?"))["scene"], "");
    assert_ne!(json(&mut with(TINY_VLM, "What now?"))["scene"], "");
}

#[test]
fn a_search_without_a_query_or_an_index_is_wrong_usage() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [
        &["search", "fog"][..],
        &["search", "--index", "a.db"],
        &["search", "--index", "a.db", "--mode", "x", "fog"],
    ] {
        assert_eq!(roadvqa(folder.path(), arguments).output().unwrap().status.code(), Some(2));
    }
}

/// Prints the table of `docs/retrieval.md`, with `--nocapture`.
#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads a model"]
fn the_default_mode_finds_the_most_evidence_in_the_highway_code() {
    let (folder, docs) = (tempfile::tempdir().unwrap(), test_data("highway-code/docs"));
    stdout(roadvqa(folder.path(), &["index", "add", "--index", "rules.db"]).arg(&docs));
    let further =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/highway-code-questions.jsonl");

    for (dataset, least) in [(test_data("highway-code/questions/dev.jsonl"), 0.88), (further, 0.75)]
    {
        let samples = lines(&fs::read_to_string(&dataset).unwrap());
        let [graph, others @ ..] = ["graph", "paper", "dense", "bm25"].map(|mode| {
            let results =
                lines(&stdout(search(&folder, &["--mode", mode, "--dataset"]).arg(&dataset)));
            results.iter().for_each(|result| assert_quoted_within_budget(result, &docs));
            let judged =
                samples.iter().zip(&results).filter(|(sample, _)| sample["category"] != "sign");
            let found: Vec<bool> =
                judged.map(|(sample, result)| has_evidence(sample, result)).collect();
            let recall = found.iter().filter(|&&found| found).count() as f64 / found.len() as f64;
            println!(
                "{mode}: {recall:.2} of the {} questions in {}",
                found.len(),
                dataset.display()
            );
            let signs =
                samples.iter().zip(&results).filter(|(sample, _)| sample["category"] == "sign");
            let firsts: Vec<bool> = signs
                .map(|(sample, result)| result["figures"][0]["path"] == sample["figure"])
                .collect();
            let right = firsts.iter().filter(|&&first| first).count();
            assert!(
                mode != "graph" || 100 * right >= 85 * firsts.len(),
                "{right} figures come first"
            );
            recall
        });
        assert!(graph >= least && others.iter().all(|&other| other < graph));
    }
    assert_eq!(
        json(&mut search(&folder, &["How do I bake sourdough bread?"]))["passages"],
        serde_json::json!([])
    );
}

fn span(value: &Value) -> std::ops::Range<usize> {
    value["start"].as_u64().unwrap() as usize..value["end"].as_u64().unwrap() as usize
}

fn assert_quoted_within_budget(result: &Value, docs: &Path) {
    let mut words = 0;
    for passage in result["passages"].as_array().unwrap() {
        let file = fs::read_to_string(docs.join(passage["document"].as_str().unwrap())).unwrap();
        // The text inside a figure has no bytes in the file.
        let is_in_figure =
            passage["heading"].as_str().unwrap().ends_with(".jpg") && span(passage).is_empty();
        assert!(is_in_figure || passage["text"] == file[span(passage)], "{passage}");
        words += passage["text"].as_str().unwrap().split_whitespace().count();
    }
    assert!(words <= 300, "{words} words for {}", result["id"]);
}

/// Whether half the bytes of every span of the sample's evidence were returned.
fn has_evidence(sample: &Value, result: &Value) -> bool {
    sample["evidence"].as_array().unwrap().iter().all(|evidence| {
        let passages = result["passages"].as_array().unwrap().iter();
        let spans: Vec<_> = passages
            .filter(|passage| passage["document"] == evidence["document"])
            .map(span)
            .collect();
        let returned = span(evidence).filter(|byte| spans.iter().any(|span| span.contains(byte)));
        2 * returned.count() >= span(evidence).len()
    })
}
