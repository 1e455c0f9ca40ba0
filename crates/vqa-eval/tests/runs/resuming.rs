use std::fs;

use serde_json::json;
use vqa_eval::{Run, RunOptions, Shard};

use crate::{Bench, Scripted, assert_fails_with, choice, offline, run_options, with};

fn three_questions() -> Bench {
    let pictured = with(choice(3, "C é", &["A"]), json!({"images": ["red.png"]}));
    Bench::new([choice(1, "A", &["A"]), choice(2, "B", &["A"]), pictured])
}

#[test]
fn a_file_cut_anywhere_resumes_to_the_same_end() {
    let bench = three_questions();
    bench.predict("out", &Scripted::echo(), &RunOptions::default()).unwrap();
    let whole = bench.read("out/predictions.jsonl");
    let near_a_line_end = |&cut: &usize| whole.as_bytes()[cut.max(1) - 1..=cut].contains(&b'\n');
    let inside_a_character = whole.find('é').unwrap() + 1;
    for cut in (0..whole.len()).filter(near_a_line_end).chain([0, 9, inside_a_character]) {
        fs::write(bench.path("out/predictions.jsonl"), &whole.as_bytes()[..cut]).unwrap();
        let model = Scripted::echo();
        bench.predict("out", &model, &RunOptions::default()).unwrap();
        assert_eq!(bench.read("out/predictions.jsonl"), whole, "cut at {cut}");
        let lost = whole.match_indices('\n').filter(|&(end, _)| end > cut).count();
        assert_eq!(model.questions().len(), lost, "cut at {cut}");
    }
}

#[test]
fn a_rerun_asks_what_failed_and_what_a_limit_left_out() {
    let bench =
        Bench::new([choice(1, "A", &["A"]), choice(2, "fail", &["A"]), choice(3, "C", &["A"])]);
    let first =
        bench.predict("out", &Scripted::echo(), &run_options(|options| options.limit = Some(2)));
    assert_eq!(first.unwrap().len(), 2);

    let model = Scripted::saying("A");
    bench.predict("out", &model, &RunOptions::default()).unwrap();
    assert_eq!(model.questions(), ["fail", "C"]);
    let saved = bench.read("out/predictions.jsonl");
    assert!(saved.lines().count() == 3 && !saved.contains("error"), "{saved}");
}

#[test]
fn another_model_setting_dataset_or_picture_is_refused_and_nothing_is_lost() {
    let bench = three_questions();
    let (model, same) = (Scripted::echo(), RunOptions::default());
    bench.predict("out", &model, &same).unwrap();
    let files = || [bench.read("out/run.json"), bench.read("out/predictions.jsonl")];
    let before = files();

    let other_model = Scripted { name: "other", ..Scripted::echo() };
    assert_fails_with(
        bench.predict("out", &other_model, &same),
        "its model is scripted, not other",
    );
    let other_settings = run_options(|options| {
        options.generate.max_tokens = 9;
        options.model_settings.insert("detail".into(), "low".into());
    });
    let expected = "its detail is unset, not \"low\"; its max_tokens is 256, not 9";
    assert_fails_with(bench.predict("out", &model, &other_settings), expected);
    bench.paint("red.png", 400, [1, 2, 3]);
    assert_fails_with(bench.predict("out", &model, &same), "sample \"3\" had another picture");
    bench.write_samples([choice(1, "A", &["B"])]);
    assert_fails_with(bench.predict("out", &model, &same), "data.jsonl has changed");
    assert_fails_with(bench.report("out", &offline()), "data.jsonl has changed");
    assert_eq!(files(), before);
}

#[test]
fn a_run_with_no_answer_yet_can_be_corrected() {
    let bench = Bench::new([choice(1, "fail", &["A"])]);
    let mistyped = Scripted { name: "mistyped", ..Scripted::echo() };
    bench.predict("out", &mistyped, &RunOptions::default()).unwrap();
    assert_eq!(bench.evaluate("out", &Scripted::saying("A"), &offline()).run.model, "scripted");
}

#[test]
fn a_folder_that_is_busy_damaged_or_not_a_run_is_refused() {
    let bench = three_questions();
    let predict = || bench.predict("out", &Scripted::echo(), &RunOptions::default());
    predict().unwrap();
    let dataset = bench.dataset();
    let held = Run::open(bench.path("out"), &dataset).unwrap();
    assert_fails_with(predict(), "in use by another run");
    drop(held);

    let saved = bench.read("out/predictions.jsonl");
    fs::write(bench.path("out/predictions.jsonl"), saved.replacen('\n', "\n\noops\n", 1)).unwrap();
    assert_fails_with(predict(), "predictions.jsonl: line 3 is not a prediction");
    fs::remove_file(bench.path("out/run.json")).unwrap();
    assert_fails_with(predict(), "no run.json");
}

#[test]
fn a_stored_run_opens_and_a_newer_one_is_refused() {
    let bench = three_questions();
    let setup = include_str!("../fixtures/run.json");
    fs::create_dir(bench.path("out")).unwrap();
    fs::write(bench.path("out/run.json"), setup).unwrap();
    fs::write(bench.path("out/predictions.jsonl"), include_str!("../fixtures/predictions.jsonl"))
        .unwrap();
    let model = Scripted::saying("A");
    assert_eq!(bench.evaluate("out", &model, &offline()).overall.values["accuracy"], 2.0 / 3.0);
    assert_eq!(model.questions(), ["C é"]);

    fs::write(bench.path("out/run.json"), setup.replace("\"version\": 1", "\"version\": 2"))
        .unwrap();
    assert_fails_with(bench.report("out", &offline()), "a newer release");
}

#[test]
fn shards_from_other_machines_merge_into_the_whole_run() {
    let samples = (0..10).map(|number| {
        let images: &[&str] = if number % 3 == 0 { &["red.png"] } else { &[] };
        with(choice(number, &format!("A {number}"), &["A"]), json!({"images": images}))
    });
    let home = Bench::new(samples.clone());
    let whole = Scripted::echo();
    home.predict("whole", &whole, &RunOptions::default()).unwrap();

    let machines = ["1/3", "2/3", "3/3"].map(|shard| {
        let (machine, model) = (Bench::new(samples.clone()), Scripted::echo());
        let options = run_options(|options| options.shard = Some(shard.parse().unwrap()));
        machine.predict("out", &model, &options).unwrap();
        (machine, model.questions())
    });
    assert_eq!(machines[0].1, ["A 0", "A 3", "A 6", "A 9", "A 4", "A 8"]);
    assert_eq!(machines.iter().map(|(_, asked)| asked.len()).sum::<usize>(), 10);

    let dataset = home.dataset();
    let shards = machines.each_ref().map(|(machine, _)| machine.path("out"));
    let partial = Run::merge(home.path("merged"), &dataset, &shards[..2]).unwrap();
    let warnings = partial.report(&offline(), &mut |_| {}).unwrap().warnings;
    assert!(
        warnings.contains(&"samples not yet asked, which are left out: 2".into()),
        "{warnings:?}"
    );
    drop(partial);
    Run::merge(home.path("merged"), &dataset, &shards).unwrap();
    assert_eq!(home.read("merged/predictions.jsonl"), home.read("whole/predictions.jsonl"));

    home.predict("odd", &whole, &run_options(|options| options.rotate = true)).unwrap();
    let mixed = Run::merge(home.path("mixed"), &dataset, &[&shards[0], &home.path("odd")]);
    assert_fails_with(mixed, "its rotate is true, not false");
}

#[test]
fn a_shard_that_does_not_exist_is_refused() {
    for text in ["0/2", "3/2", "1/0", "1", "a/b", "-1/2"] {
        assert_fails_with(text.parse::<Shard>(), "from 1 to N");
    }
}

#[test]
fn a_picture_or_a_frame_of_equal_size_is_known_by_its_content() {
    for (key, name, file) in
        [("images", json!(["a.bmp"]), "a.bmp"), ("video", json!("clip"), "clip/1.bmp")]
    {
        let bench = Bench::new([with(choice(1, "A", &["A"]), json!({key: name}))]);
        fs::create_dir(bench.path("clip")).unwrap();
        let predict = |out| bench.predict(out, &Scripted::echo(), &RunOptions::default());
        bench.paint(file, 8, [1, 2, 3]);
        predict("first").unwrap();
        bench.paint(file, 8, [3, 2, 1]);
        assert_fails_with(predict("first"), "had another picture or clip");
        assert_fails_with(
            Run::merge(bench.path("merged"), &bench.dataset(), &[bench.path("first")]),
            "had another",
        );

        predict("second").unwrap();
        let mut options = offline();
        options.baseline = Some(bench.path("first"));
        assert_fails_with(bench.report("second", &options), "had another");
    }
}

#[test]
fn files_that_no_run_wrote_are_not_replaced() {
    let bench = three_questions();
    fs::write(bench.path("report.html"), "mine").unwrap();
    assert_fails_with(
        bench.predict("", &Scripted::echo(), &RunOptions::default()),
        "it has a report.html",
    );
    assert_eq!(bench.read("report.html"), "mine");
}
