use serde_json::json;
use vqa_eval::{Comparison, ReportOptions, RunOptions, TableFormat};

use crate::{Bench, Scripted, assert_fails_with, choice, offline, with};

const RUNS: [&str; 3] = ["runs/stops", "runs/=go_1%", "runs/waits"];

/// Eight questions, of which the three runs get one, seven and none right.
fn bench() -> Bench {
    let sample = |id| {
        with(
            choice(id, "?", &[if id == 0 { "A" } else { "B" }]),
            json!({"category": if id < 4 { "near" } else { "far" }}),
        )
    };
    let bench = Bench::new((0..8).map(sample));
    for (run, reply) in RUNS.into_iter().zip(["A", "B", "C"]) {
        bench.predict(run, &Scripted::saying(reply), &RunOptions::default()).unwrap();
    }
    bench
}

fn compare(bench: &Bench, options: &ReportOptions) -> Result<Comparison, vqa_eval::Error> {
    Comparison::new(&bench.dataset(), &RUNS.map(|run| bench.path(run)), options, &mut |_| {})
}

#[test]
fn each_run_is_paired_with_the_first() {
    let comparison = compare(&bench(), &offline()).unwrap();
    let csv = comparison.table(TableFormat::Csv, &[], false);
    let rows = Vec::from_iter(csv.lines().map(|line| Vec::from_iter(line.split(','))));
    let some = Vec::from_iter(rows.iter().map(|row| [row[2], row[4], row[7]]));
    assert_eq!(
        some,
        [
            ["run", "value", "difference"],
            ["stops", "0.125", ""],
            ["'=go_1%", "0.875", "0.75"],
            ["waits", "0", "-0.125"]
        ]
    );
    // McNemar's exact test of seven against one.
    assert!((rows[2][10].parse::<f64>().unwrap() - 2.0 * 9.0 / 256.0).abs() < 1e-9);

    let latex = comparison.table(TableFormat::Latex, &[], false);
    assert!(
        latex.contains(r"accuracy & All & =go\_1\% & 8 & 87.5 & ") && latex.contains("& $-$12.5 &"),
        "{latex}"
    );
    let text = comparison.table(TableFormat::Text, &[], true);
    let groups = text.lines().skip(1).map(|line| line.split_whitespace().nth(1).unwrap());
    assert_eq!(Vec::from_iter(groups), [["All"; 3], ["far"; 3], ["near"; 3]].concat());
}

#[test]
fn another_baseline_can_be_named_and_another_dataset_is_refused() {
    let (bench, mut options) = (bench(), offline());
    options.baseline = Some(bench.path(RUNS[2]));
    let runs = compare(&bench, &options).unwrap().runs;
    let differences = runs
        .iter()
        .map(|run| Some(run.scores.overall.against_baseline.get("accuracy")?.difference));
    assert_eq!(Vec::from_iter(differences), [Some(0.125), Some(0.875), None]);

    bench.write_samples([choice(0, "Else?", &["A"])]);
    assert_fails_with(compare(&bench, &options), "different run");
}
