use std::fs;
use std::num::NonZero;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datasets::ReadOptions;
use serde_json::json;
use vlm_api::{Answer, Prompt, option_letter};
use vqa_eval::{ChoiceSource, Dataset, Event, Run, RunOptions};

use crate::{Bench, Scripted, assert_fails_with, choice, offline, run_options, with};

fn pictured(id: &str, picture: &str) -> serde_json::Value {
    json!({"id": id, "question": id, "images": [picture], "answers": ["yes"]})
}

fn first_pixels(prompt: &Prompt) -> &[u8] {
    prompt.images().next().unwrap().rgb()
}

#[test]
fn each_kind_of_question_is_asked_in_its_own_way() {
    let bench = Bench::new([
        choice("one", "Which?", &["B"]),
        choice("several", "Which?", &["A", "C"]),
        json!({"id": "open", "question": "Why?", "hint": "It rains.", "answers": ["wet"]}),
    ]);
    let model = Scripted::saying(" B. A driver must go, as option C would block the junction.");
    let options = run_options(|options| options.open_instruction = Some("Be brief.".into()));
    let predictions = bench.predict("out", &model, &options).unwrap();

    assert_eq!(model.questions(), ["Which?", "Which?", "Hint: It rains.\nWhy?\nBe brief."]);
    let asked = model.asked.lock().unwrap();
    let shapes: Vec<_> =
        asked.iter().map(|prompt| (prompt.options.len(), prompt.multiple)).collect();
    assert_eq!(shapes, [(3, false), (3, true), (0, false)]);
    assert_eq!(predictions[0].choices, ['B']);
    assert!(predictions[2].choices.is_empty() && predictions[2].answer.starts_with("B. A driver"));
}

#[test]
fn questions_about_one_picture_come_together_and_share_its_pixels() {
    let bench =
        Bench::new([pictured("a", "red.png"), pictured("b", "blue.png"), pictured("c", "red.png")]);
    let model = Scripted::echo();
    let predictions = bench.predict("out", &model, &RunOptions::default()).unwrap();

    assert_eq!(model.questions(), ["a", "c", "b"]);
    let asked = model.asked.lock().unwrap();
    assert_eq!(first_pixels(&asked[0]).as_ptr(), first_pixels(&asked[1]).as_ptr());
    assert_eq!(predictions.iter().map(|saved| &saved.id).collect::<Vec<_>>(), ["a", "b", "c"]);
}

#[test]
fn pictures_stored_in_the_dataset_reach_the_model() {
    let bench = Bench::new([]);
    let [red, blue] = ["red.png", "blue.png"]
        .map(|name| BASE64_STANDARD.encode(fs::read(bench.path(name)).unwrap()));
    let rows = format!(
        "index\timage\tquestion\tanswer\n1\t{red}\ta\tx\n2\t{blue}\tb\tx\n3\t{red}\tc\tx\n"
    );
    fs::write(bench.path("data.tsv"), &rows).unwrap();
    let dataset = Dataset::open(bench.path("data.tsv"), &ReadOptions::default()).unwrap();
    let model =
        Scripted::new(|prompt| Ok(Answer::new(format!("{:?}", &first_pixels(prompt)[..3]))));
    let predict =
        |out| Run::predict(bench.path(out), &dataset, &model, &RunOptions::default(), &mut |_| {});

    let answers: Vec<_> = predict("out").unwrap().predictions().map(|p| p.answer.clone()).collect();
    assert_eq!(answers, ["[200, 0, 0]", "[0, 0, 200]", "[200, 0, 0]"]);
    assert_eq!(model.questions(), ["a", "c", "b"]);

    fs::write(bench.path("data.tsv"), rows.replace(&blue, &red)).unwrap();
    assert_fails_with(predict("later"), "data.tsv: it changed during the run");
}

#[test]
fn a_region_is_outlined_for_its_own_question_only() {
    let boxed = with(pictured("a", "blue.png"), json!({"regions": [[0, 0, 9, 9]]}));
    let bench = Bench::new([boxed, pictured("b", "blue.png")]);
    let model = Scripted::echo();
    bench.predict("out", &model, &RunOptions::default()).unwrap();
    let asked = model.asked.lock().unwrap();
    assert_eq!(first_pixels(&asked[0])[..3], [255, 0, 0]);
    assert_eq!(first_pixels(&asked[1])[..3], [0, 0, 200]);
}

#[test]
fn failures_are_recorded_and_counted_and_the_run_goes_on() {
    let bench = Bench::new([
        with(choice("missing", "A", &["A"]), json!({"images": ["nowhere.png"]})),
        with(choice("damaged", "A", &["A"]), json!({"images": ["data.jsonl"]})),
        with(choice("clip", "A", &["A"]), json!({"video": "clip.mp4"})),
        choice("refused", "fail", &["A"]),
        choice("bad record", "A", &["Z"]),
        choice("fine", "A", &["A"]),
    ]);
    let (dataset, mut failures, mut last) = (bench.dataset(), Vec::new(), None);
    let mut on_event = |event: Event| match event {
        Event::Failed { id, reason } => failures.push(format!("{id}: {reason}")),
        Event::Progress { done, total, .. } => last = Some((done, total)),
        _ => {}
    };
    let run = Run::predict(
        bench.path("out"),
        &dataset,
        &Scripted::echo(),
        &RunOptions::default(),
        &mut on_event,
    );
    let scores = run.unwrap().report(&offline(), &mut |_| {}).unwrap();

    assert_eq!((failures.len(), last), (4, Some((5, 5))));
    for (failure, expected) in
        failures.iter().zip(["nowhere.png", "not a JPEG", "clip.mp4", "is down"])
    {
        assert!(failure.contains(expected), "{failure}");
        assert!(bench.read("out/predictions.jsonl").contains(expected));
    }
    assert_eq!((scores.overall.counts.failed, scores.overall.counts.unreadable), (4, 0));
    assert_eq!(scores.overall.values["accuracy"], 0.2);
    assert!(dataset.warnings()[0].contains("line 5"), "{:?}", dataset.warnings());
}

#[test]
fn repeated_ids_are_told_apart() {
    let bench = Bench::new(["q", "q#2", "q", "q"].map(|id| choice(id, "A", &["A"])));
    let predictions = bench.predict("out", &Scripted::echo(), &RunOptions::default()).unwrap();
    let ids: Vec<_> = predictions.iter().map(|prediction| &prediction.id).collect();
    assert_eq!(ids, ["q", "q#2", "q#3", "q#4"]);
    assert_eq!(bench.dataset().warnings().len(), 1);
}

#[test]
fn asking_several_at_once_changes_nothing() {
    let picture = |number: usize| ["red.png", "blue.png"][number % 2];
    let bench = Bench::new((0..40).map(|number| pictured(&number.to_string(), picture(number))));
    let options = run_options(|options| options.concurrency = NonZero::new(5).unwrap());
    bench.predict("one", &Scripted::echo(), &RunOptions::default()).unwrap();
    bench.predict("five", &Scripted::echo(), &options).unwrap();
    assert_eq!(bench.read("one/predictions.jsonl"), bench.read("five/predictions.jsonl"));
}

#[test]
fn rotation_tells_knowledge_from_a_liking_for_a_letter() {
    let bench = Bench::new([
        choice(1, "Go", &["B"]),
        choice(2, "Stop Wait", &["A", "C"]),
        choice(3, "?", &["A"]),
    ]);
    // Picks the options that the question names, and otherwise A.
    let model = Scripted::new(|prompt| {
        let named = (0..3).filter(|&index| prompt.question().contains(&prompt.options[index]));
        let letters: String = named.map(option_letter).collect();
        Ok(Answer::new(if letters.is_empty() { "A" } else { &letters }))
    });
    let predictions =
        bench.predict("out", &model, &run_options(|options| options.rotate = true)).unwrap();
    assert_eq!(predictions[0].rotations, [['B'], ['B'], ['B']]);
    assert_eq!(predictions[1].rotations, [['A', 'C'], ['A', 'C'], ['A', 'C']]);
    assert_eq!(predictions[2].rotations, [['A'], ['B'], ['C']]);
    let scores = bench.report("out", &offline()).unwrap();
    assert_eq!(scores.overall.values["circular_accuracy"], 2.0 / 3.0);
}

#[test]
fn rotated_option_scores_cancel_a_bias() {
    let bench = Bench::new([choice(1, "Which?", &["C"]), choice(2, "Which?", &["A", "B"])]);
    let mut model = Scripted::saying("A and B");
    let mut options = run_options(|options| options.choice_source = ChoiceSource::Scores);
    assert_fails_with(bench.predict("plain", &model, &options), "scripted cannot score options");

    // The first place is worth three times as much as another, and "Wait" twice.
    model.logits = Some(|prompt| {
        let weights = prompt.options.iter().zip([3.0_f32, 1.0, 1.0]);
        weights.map(|(text, place)| (place * if text == "Wait" { 2.0 } else { 1.0 }).ln()).collect()
    });
    let plain = bench.predict("plain", &model, &options).unwrap();
    assert_eq!((&plain[0].choices[..], &plain[1].choices[..]), (&['A'][..], &['A', 'B'][..]));

    options.rotate = true;
    let rotated = &bench.predict("rotated", &model, &options).unwrap()[0];
    assert_eq!((rotated.answer.as_str(), &rotated.choices[..]), ("C", &['C'][..]));
    let expected = (2.0 / 6.0 + 2.0 / 6.0 + 6.0 / 8.0) / 3.0;
    assert!((rotated.probabilities[2] - expected).abs() < 1e-6, "{rotated:?}");
}
