//! Against pycocoevalcap, nltk and rouge-score. `cargo xtask reference metrics` made the values.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use vqa_metrics::{Item, Metric, ScoreOptions, ptb_tokens, read_items, score};

use crate::{assert_close, offline, values};

fn expected() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/expected")
}

fn json_values(path: PathBuf) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    serde_json::Deserializer::from_str(&text).into_iter().map(Result::unwrap).collect()
}

/// Compares every item and the corpus, on the metrics that `chosen` accepts.
fn check(folder: &Path, chosen: impl Fn(Metric) -> bool) {
    let (rows, corpus) =
        (json_values(folder.join("items.jsonl")), json_values(folder.join("corpus.json")));
    let names = corpus[0].as_object().unwrap().keys();
    let metrics: Vec<Metric> =
        names.map(|name| name.parse().unwrap()).filter(|&metric| chosen(metric)).collect();
    let items = read_items(folder.join("items.jsonl")).unwrap();
    let scores =
        score(&items, &ScoreOptions::default().with_metrics(&*metrics), &mut |_| {}).unwrap();
    for metric in metrics {
        let method = scores.methods.get(&metric);
        for (row, value) in rows.iter().zip(values(&scores, metric)) {
            let expected = row["scores"][metric.name()].as_f64().unwrap();
            assert!((value - expected).abs() < 1e-6, "{metric} ({method:?}) is {value} for {row}");
        }
        assert_close(
            &[scores.total(metric).unwrap()],
            &[corpus[0][metric.name()].as_f64().unwrap()],
        );
    }
}

fn needs_tables(metric: Metric) -> bool {
    matches!(metric, Metric::Meteor | Metric::MeteorNltk)
}

#[test]
fn tokens_equal_corenlp() {
    for row in json_values(expected().join("tokens.jsonl")) {
        assert_eq!(ptb_tokens(row["text"].as_str().unwrap()), row["tokens"]);
    }
}

#[test]
fn bleu_rouge_and_cider_equal_the_reference() {
    check(&expected(), |metric| !needs_tables(metric));
}

#[test]
#[ignore = "downloads WordNet and Meteor's tables"]
fn both_meteors_equal_the_reference() {
    check(&expected(), needs_tables);
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA, and downloads WordNet and Meteor's tables"]
fn captions_and_driving_answers_equal_the_reference() {
    let data = std::env::var_os("ROADVQA_TEST_DATA").expect("ROADVQA_TEST_DATA is set");
    check(&Path::new(&data).join("metrics"), |_| true);
}

#[test]
#[ignore = "downloads WordNet"]
fn spice_approx_is_f1_over_tuples() {
    let items = [
        // (car) (car, red) (bus) (car, behind, bus) on both sides, give or take a synonym.
        Item::new(1, "A red car behind the buses.", ["The red automobile is behind a bus."]),
        // (man) (bicycle) (man, ride, bicycle) against (man) (horse) (man, ride, horse).
        Item::new(2, "A man rides a bicycle.", ["A man is riding a horse."]),
        // The same objects, but the relation is reversed.
        Item::new(3, "A truck follows a taxi.", ["A taxi follows a truck."]),
        // The references merge into (light) (light, green) (bus) (bus, wait).
        Item::new(4, "A green light.", ["The light is green.", "The bus is waiting."]),
    ];
    let options = ScoreOptions::default().with_metrics([Metric::SpiceApprox]);
    let scores = score(&items, &options, &mut |_| {}).unwrap();
    assert_close(values(&scores, Metric::SpiceApprox), &[1.0, 1.0 / 3.0, 2.0 / 3.0, 2.0 / 3.0]);
    assert!(scores.methods[&Metric::SpiceApprox].contains("unmeasured"));
}

#[test]
fn vqa_accuracy_leaves_each_reference_out_in_turn() {
    let item = |id, candidate, answer, count| {
        Item::new(id, candidate, (0..10).map(|index| if index < count { answer } else { "other" }))
    };
    let items = [
        item(0, "red", "red", 0),
        item(1, "The Red.", "red", 1),
        item(2, "Two", "2", 2),
        item(3, "dont walk!", "don't walk", 3),
        item(4, "1,000", "1000", 4),
        item(5, "3.5", "35", 10),
        item(6, "u-turn", "u turn", 10),
    ];
    let scores = offline(&items, &[Metric::VqaAccuracy]).unwrap();
    assert_close(values(&scores, Metric::VqaAccuracy), &[0.0, 0.3, 0.6, 0.9, 1.0, 0.0, 1.0]);
}
