use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::mock::{Mock, Request, completion, json_response};
use crate::{TINY_VLM, assert_fails, json, roadvqa, stdout, test_data};

const TINY_BERT: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../vlm-core/tests/fixtures/tiny-bert");

/// A folder with `quiz.jsonl`, whose question N is "N?", with A right for even N and B for odd.
fn quiz(count: usize) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let sample = |number: usize| {
        let (answer, category) = [("A", "even"), ("B", "odd")][number % 2];
        let question = format!("{number}?");
        let sample = json!({"id": number, "question": question, "options": ["Yes", "No"], "answers": [answer], "category": category});
        format!("{sample}\n")
    };
    fs::write(folder.path().join("quiz.jsonl"), (0..count).map(sample).collect::<String>())
        .unwrap();
    folder
}

fn number_asked(request: &Request) -> usize {
    let question = request.json["messages"][0]["content"].as_str().unwrap();
    question.split('?').next().unwrap().parse().unwrap()
}

fn right_answer(request: &Request) -> String {
    completion(["A", "B"][number_asked(request) % 2])
}

fn eval(folder: &TempDir, server: &Mock, out: &str) -> Command {
    let mut command = roadvqa(folder.path(), &["eval", "--dataset", "quiz.jsonl", "--out", out]);
    command
        .args(["--model", "served", "--endpoint", &server.url])
        .env("OPENAI_API_KEY", "sk-secret");
    command
}

fn json_lines(path: impl AsRef<Path>) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_run_that_is_killed_again_and_again_ends_with_each_prediction_once() {
    const SAMPLES: usize = 200;
    const KILLS: usize = 30;
    let folder = quiz(SAMPLES);
    let server = Mock::new(|request| {
        std::thread::sleep(Duration::from_millis(2));
        right_answer(request)
    });
    for kill in 0..KILLS as u64 {
        let mut command = eval(&folder, &server, "run");
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(kill * 3 / 2));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    assert_eq!(json(eval(&folder, &server, "run").arg("--json"))["overall"]["accuracy"], 1.0);

    let predictions = json_lines(folder.path().join("run/predictions.jsonl"));
    let ids = predictions.iter().map(|line| line["id"].as_str().unwrap().parse::<usize>().unwrap());
    assert!(ids.eq(0..SAMPLES));
    // A kill loses the four requests in flight, and at most the one being saved.
    let asked = server.requests().len();
    assert!(asked <= SAMPLES + KILLS * 5, "{asked}");
    stdout(&mut eval(&folder, &server, "run"));
    assert_eq!(server.requests().len(), asked);
}

#[test]
fn a_failed_request_is_counted_and_its_key_is_written_nowhere() {
    let folder = quiz(4);
    let server = Mock::new(|request| match number_asked(request) {
        0 => json_response(400, json!({"error": request.head})),
        _ => right_answer(request),
    });
    let output = eval(&folder, &server, "run").output().unwrap();
    let (summary, warnings) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(output.status.success() && summary.contains("75.0"), "{summary}");
    assert!(
        warnings.contains("sample \"0\"") && warnings.contains("a rerun asks again: 1"),
        "{warnings}"
    );

    let files = fs::read_dir(folder.path().join("run")).unwrap();
    let written: String =
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    assert!(written.contains("Bearer [hidden]") && !(written + &warnings).contains("sk-secret"));

    assert_fails(eval(&folder, &server, "first").arg("--limit=1"), &["every sample failed"]);
}

#[test]
fn shards_on_two_servers_merge_and_compare_with_a_baseline() {
    let folder = quiz(20);
    for (shard, out) in [("1/2", "one"), ("2/2", "two")] {
        let server = Mock::new(right_answer);
        stdout(eval(&folder, &server, out).args(["--shard", shard]));
        assert_eq!(server.requests().len(), 10);
    }
    let merged =
        json(&mut roadvqa(folder.path(), &["eval", "merge", "one", "two", "--out=all", "--json"]));
    assert_eq!(merged["overall"]["counts"]["samples"], 20);

    stdout(&mut eval(&folder, &Mock::new(|_| completion("A")), "plain"));
    let compare =
        || roadvqa(folder.path(), &["eval", "report", "all", "--baseline=plain", "--json"]);
    let scores = json(&mut compare());
    assert_eq!(scores["overall"]["against_baseline"]["accuracy"]["difference"], 0.5);
    assert_eq!(scores["by_category"]["odd"]["against_baseline"]["accuracy"]["difference"], 1.0);

    fs::rename(folder.path().join("quiz.jsonl"), folder.path().join("moved.jsonl")).unwrap();
    assert_fails(&mut compare(), &["quiz.jsonl", "give --dataset"]);
    assert_eq!(json(compare().arg("--dataset=moved.jsonl"))["overall"], scores["overall"]);
}

#[test]
fn a_local_model_with_documents_records_passages_and_keeps_to_its_own_folder() {
    let folder = quiz(2);
    fs::write(folder.path().join("rules.md"), "# Answers\n\nSay yes to 0 and no to 1.\n").unwrap();
    let eval = |more: &[&str]| {
        let mut command = roadvqa(folder.path(), &["eval", "--dataset=quiz.jsonl", "--out=run"]);
        command.args(["--model", TINY_VLM, "--precision=f32", "--score-options"]).args(more);
        command
    };
    let documents =
        ["--docs=rules.md", "--index=rules.db", "--min-similarity=-1", "--embedder", TINY_BERT];
    stdout(&mut eval(&documents));
    let prediction = &json_lines(folder.path().join("run/predictions.jsonl"))[0];
    assert_eq!(prediction["passages"][0]["document"], "rules.md");
    assert_eq!(prediction["probabilities"].as_array().unwrap().len(), 2);

    assert_fails(&mut eval(&["--detail=low"]), &["different run", "its model is", "its detail is"]);
}

#[test]
fn open_questions_get_the_metrics_asked_for_and_a_judge() {
    let folder = quiz(0);
    fs::write(folder.path().join("quiz.jsonl"), r#"{"question": "Colour?", "answers": ["red"]}"#)
        .unwrap();
    let (server, judge) = (Mock::new(|_| completion("Red.")), Mock::new(|_| completion("80")));
    assert_fails(eval(&folder, &server, "run").arg("--metrics=gpt_score"), &["needs --judge"]);
    assert!(server.requests().is_empty());

    let mut command = eval(&folder, &server, "run");
    command.args(["--metrics=rouge_f,semscore", "--semscore-model", TINY_BERT, "--json"]);
    let scores = json(command.args(["--judge=strict", "--judge-endpoint", &judge.url]));
    assert_eq!(scores["overall"]["exact_match"], 1.0);
    assert_eq!(scores["overall"]["gpt_score"], 0.8);
    assert!(scores["overall"]["safedrive_score"].is_number());
}

#[test]
fn wrong_usage_is_status_two() {
    for arguments in [&["eval", "--out=x"][..], &["eval", "--dataset=x", "--out=x", "--shard=0/2"]]
    {
        assert_eq!(roadvqa(Path::new("."), arguments).output().unwrap().status.code(), Some(2));
    }
}

/// The expected replies come from `reference/eval_loop.py`.
#[test]
#[ignore = "needs the test data and SmolVLM-256M"]
fn published_smolvlm_predicts_as_a_plain_transformers_loop_does() {
    let expected =
        json_lines(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/eval-loop.jsonl"));
    assert_eq!(expected.len(), 50);
    for lines in expected.chunk_by(|a, b| a["dataset"] == b["dataset"]) {
        let dataset = test_data(lines[0]["dataset"].as_str().unwrap());
        let mut samples = json_lines(&dataset);
        samples.retain(|sample| lines.iter().any(|line| line["id"] == sample["id"]));
        let folder = tempfile::tempdir().unwrap();
        let text: String = samples.iter().map(|sample| format!("{sample}\n")).collect();
        fs::write(folder.path().join("part.jsonl"), text).unwrap();

        let mut command = roadvqa(folder.path(), &["eval", "--dataset=part.jsonl", "--out=."]);
        command.args(["--model=HuggingFaceTB/SmolVLM-256M-Instruct", "--precision=f32"]);
        command.args(["--detail=low", "--max-tokens=24", "--metrics=exact_match"]);
        stdout(command.arg("--image-root").arg(dataset.parent().unwrap()));

        let replies = |lines: &[Value]| -> Vec<Value> {
            lines.iter().map(|line| json!([line["id"], line["answer"]])).collect()
        };
        assert_eq!(replies(&json_lines(folder.path().join("predictions.jsonl"))), replies(lines));
    }
}

#[test]
fn runs_are_compared_in_one_table() {
    let folder = quiz(10);
    let (right, stubborn) = (Mock::new(right_answer), Mock::new(|_| completion("A")));
    stdout(&mut eval(&folder, &stubborn, "runs/a"));
    stdout(&mut eval(&folder, &right, "runs/b"));
    let compare = |more: &[&str]| {
        stdout(roadvqa(folder.path(), &["eval", "compare", "runs/a", "runs/b/"]).args(more))
    };
    let last =
        compare(&[]).lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(last.starts_with("accuracy All b 10 100.0 ") && last.contains(" +50.0 "), "{last}");
    assert!(
        compare(&["--format=csv", "--dataset-format=jsonl"]).contains("\naccuracy,All,a,10,0.5,")
    );
    assert_eq!(compare(&["--format=LaTeX", "--by-category"]).matches("accuracy &").count(), 6);
    assert_fails(
        &mut roadvqa(folder.path(), &["eval", "compare", "runs/a", "runs/c"]),
        &["runs/c"],
    );
}
