use serde_json::{Value, json};
use vlm_api::{Answer, Embedder};
use vqa_eval::RunOptions;
use vqa_metrics::Metric;

use crate::{Bench, Scripted, assert_fails_with, choice, offline, run_options, with};

/// Finds all texts alike.
struct Indifferent;

impl Embedder for Indifferent {
    fn name(&self) -> &str {
        "indifferent"
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, vlm_api::Error> {
        Ok(vec![vec![1.0]; texts.len()])
    }
}

fn open(id: usize, question: &str, reference: &str) -> Value {
    json!({"id": id, "question": question, "answers": [reference]})
}

fn under(task: &str, category: &str, sample: Value) -> Value {
    with(sample, json!({"task": task, "category": category}))
}

#[track_caller]
fn assert_close(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() < 1e-9, "{value} is not {expected}");
}

#[test]
fn scores_json_holds_the_papers_figures_by_task_and_category() {
    let bench = Bench::new([
        under("accident", "general", choice(1, "A", &["A"])),
        under("accident", "general", choice(2, "I cannot tell.", &["A"])),
        under("accident", "signs", choice(3, "A, C", &["A", "C"])),
        under("commonsense", "general", choice(4, "A", &["A", "C"])),
        under("commonsense", "general", choice(5, "B", &["B"])),
        under("commonsense", "signs", open(6, "turn left", "turn right")),
        under("commonsense", "signs", open(7, "fail", "stop")),
        under("commonsense", "signs", choice(8, "A", &[])),
    ]);
    let mut options = offline();
    options.open.embedder = Some(&Indifferent);
    options.open.metrics.push(Metric::SemScore);
    bench.evaluate("out", &Scripted::echo(), &options);
    let scores: Value = serde_json::from_str(&bench.read("out/scores.json")).unwrap();

    let overall = &scores["overall"];
    assert_close(&overall["accuracy"], 3.0 / 5.0);
    assert_close(&overall["single_accuracy"], 2.0 / 3.0);
    assert_close(&overall["multiple_accuracy"], 1.0 / 2.0);
    assert_close(&overall["semscore"], 1.0 / 2.0);
    let open_score = (0.5 + 0.5 + 1.0) / 3.0 / 2.0;
    assert_close(&overall["open_score"], open_score);
    assert_close(&overall["safedrive_score"], (3.0 + 2.0 * open_score) / 7.0);
    let counts = json!({"samples": 8, "choice": 6, "open": 2, "failed": 1, "unreadable": 1, "cut_off": 0, "unlabelled": 1});
    assert_eq!(overall["counts"], counts);
    let interval = &overall["intervals"]["accuracy"];
    assert!(interval["low"].as_f64() < Some(0.6) && Some(0.6) < interval["high"].as_f64());

    assert_close(&scores["by_task"]["accident"]["accuracy"], 2.0 / 3.0);
    assert_close(&scores["by_category"]["general"]["accuracy"], 2.0 / 4.0);
    assert_close(&scores["by_task"]["commonsense"]["by_category"]["signs"]["rouge1_f"], 0.25);
    assert!(scores["by_category"]["general"].get("rouge1_f").is_none());
    assert_eq!(scores["methods"]["semscore"], "embedder: indifferent");
}

#[test]
fn a_judge_gives_coda_lm_its_three_scores_and_is_asked_once() {
    let bench = Bench::new([
        under("general_perception", "scene", open(1, "10", "x")),
        under("region_perception", "truck", open(2, "20", "x")),
        under("region_perception", "cyclist", open(3, "60", "x")),
        under("driving_suggestion", "scene", open(4, "90", "x")),
    ]);
    // Gives each answer the rating that it spells.
    let judge =
        Scripted::new(|prompt| Ok(Answer::new(prompt.question().rsplit('"').nth(1).unwrap())));
    let mut options = offline();
    options.open.judge = Some(&judge);
    options.open.metrics = vec![Metric::GptScore];
    bench.evaluate("out", &Scripted::echo(), &options);
    let values = json!(bench.report("out", &options).unwrap().overall.values);

    assert_close(&values["general_text_score"], 0.1);
    assert_close(&values["regional_text_score"], 0.4);
    assert_close(&values["regional_vru_score"], 0.6);
    assert_close(&values["suggestion_text_score"], 0.9);
    assert_eq!(judge.questions().len(), 4);
    assert!(bench.read("out/report.html").contains("<h2>CODA-LM</h2>"));
}

#[test]
fn two_runs_are_compared_over_the_samples_that_both_have() {
    let letter = |number| if number % 2 == 0 { "A" } else { "B" };
    let bench = Bench::new((0..60).map(|number| choice(number, letter(number), &[letter(number)])));
    bench
        .predict("base", &Scripted::saying("A"), &run_options(|options| options.limit = Some(40)))
        .unwrap();
    let mut options = offline();
    options.baseline = Some(bench.path("base"));
    let scores = bench.evaluate("out", &Scripted::echo(), &options);

    let paired = scores.overall.against_baseline["accuracy"];
    assert_eq!((paired.samples, paired.baseline, paired.difference), (40, 0.5, 0.5));
    // `expected((20, 20, 0, 0))` in `reference/proportions.py`.
    let interval = paired.interval.unwrap();
    assert!(
        (interval.low - 0.277).abs() < 0.002 && (interval.high - 0.662).abs() < 0.002,
        "{paired:?}"
    );
    assert!(paired.p_value.unwrap() < 0.01);
    assert!(scores.to_string().contains("+50.0 on the baseline"), "{scores}");

    let elsewhere = Bench::new([choice(0, "Other", &["A"])]);
    elsewhere.predict("base", &Scripted::echo(), &RunOptions::default()).unwrap();
    options.baseline = Some(elsewhere.path("base"));
    assert_fails_with(bench.report("out", &options), "whose samples are not those of");
}

#[test]
fn a_scene_is_resampled_whole() {
    let sample = |number: usize| {
        with(
            choice(number, ["A", "B"][number % 2], &["A"]),
            json!({"scene": format!("s{}", number % 2)}),
        )
    };
    let scores = Bench::new((0..100).map(sample)).evaluate("out", &Scripted::echo(), &offline());
    let interval = scores.overall.intervals["accuracy"];
    // Clopper and Pearson's for one of two, and not for fifty of a hundred.
    let high = 0.975f64.sqrt();
    assert!(
        (interval.low - (1.0 - high)).abs() < 1e-9 && (interval.high - high).abs() < 1e-9,
        "{interval:?}"
    );
}

#[test]
fn a_shard_with_no_samples_still_reports() {
    let bench = Bench::new([choice(1, "A", &["A"])]);
    let options = run_options(|options| options.shard = Some("2/2".parse().unwrap()));
    bench.predict("out", &Scripted::echo(), &options).unwrap();
    assert_eq!(bench.report("out", &offline()).unwrap().to_string(), "scripted, 0 samples\n");
}
