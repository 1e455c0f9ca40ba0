//! The pages, in Chromium, as a person works in them.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::annotate::{ROAD, Served, with_dataset};
use crate::browser::Browser;
use crate::documents::TINY_EMBEDDER;
use crate::mock::{Mock, completion};
use crate::*;

const PARKING: &str = "# Parking\n\n## Rule 243\n\n**Do not** stop or park:\n\n- near a school\n- on a hump bridge\n\n## Rule 2430\n\nLock the doors.\n";

fn reviewing(folder: &TempDir, samples: impl IntoIterator<Item = Value>) -> (Served, Browser) {
    let served = Served::start(with_dataset(folder.path(), samples).arg("--panel=1"));
    let mut page = Browser::open(&folder.path().join("profile"), &served.url);
    page.wait_for_text("Type your name");
    page.fill("#person", "first");
    page.wait_for_text("Make it correct");
    (served, page)
}

fn questions() -> impl Iterator<Item = Value> {
    (1..=3).map(|id| json!({"id": id, "question": format!("Q{id}?"), "image": ROAD, "options": ["Go", "Wait", "Stop"], "answer": "C"}))
}

fn stages(served: &Served) -> Value {
    served.call("api/progress", &[], None).unwrap().1["stages"].take()
}

fn clip(folder: &TempDir, name: &str) {
    let source = ["-v", "error", "-f", "lavfi", "-i", "testsrc=d=2:s=160x120"];
    stdout(Command::new("ffmpeg").args(source).arg(folder.path().join(name)));
}

fn asks(question: &str) -> String {
    format!("document.querySelector('#question').value == '{question}'")
}

#[test]
fn a_double_click_or_key_is_one_action_which_can_be_undone() {
    let folder = tempfile::tempdir().unwrap();
    let (served, mut page) = reviewing(&folder, questions());
    page.click("#discard", 1);
    page.wait_for(&asks("Q2?"));
    page.click("#discard", 2);
    // With Caps Lock on, this is a plain x.
    page.press("X");
    page.wait_for("true");
    assert_eq!(stages(&served), json!({"revise": 2, "discarded": 1}));

    page.fill("#question", "Typed?");
    page.press("Ctrl Enter");
    page.press("Shift x");
    page.wait_for(&asks("Q3?"));
    assert_eq!(stages(&served), json!({"revise": 1, "vote": 1, "discarded": 1}));
    for question in ["Typed?", "Q1?"] {
        page.press("U");
        page.wait_for(&asks(question));
    }
    assert_eq!(stages(&served), json!({"revise": 3}));
}

#[test]
fn typing_survives_and_the_answer_follows_its_option_on_a_phone() {
    let folder = tempfile::tempdir().unwrap();
    let (served, mut page) = reviewing(&folder, questions());
    page.fill("#question", "Typed?");
    page.click("#options > :first-child button", 1);
    for (key, question) in [("s", "Q2?"), ("b", "Typed?")] {
        page.press(key);
        page.wait_for(&asks(question));
    }
    page.use_phone();
    page.wait_for(&asks("Typed?"));
    page.fill("#options > :first-child textarea", "Stop");
    page.click("#submit", 1);
    page.wait_for_text("two options are the same");
    assert!(page.is_in_sight("#notice"));
    page.screenshot("annotate-phone");

    page.fill("#options > :first-child textarea", "Wait");
    page.click("#submit", 1);
    page.wait_for(&asks("Q2?"));
    let draft = served.call("api/items/1", &[], None).unwrap().1["draft"].take();
    assert_eq!((&draft["options"], &draft["answers"]), (&json!(["Wait", "Stop"]), &json!(["B"])));
}

#[test]
fn the_page_moves_on_from_a_decided_vote_and_goes_to_new_work() {
    let folder = tempfile::tempdir().unwrap();
    let (served, mut page) = reviewing(&folder, questions().take(1));
    page.press("Ctrl Enter");
    page.wait_for_text("Is this right?");
    let vote = json!({"action": "vote", "approve": true, "person": "second", "version": 2});
    assert_eq!(served.call("api/items/1", &[], Some(&vote)).unwrap().0, 200);
    page.press("Y");
    page.wait_for_text("Not needed");
    page.wait_for_text("Nothing waits");
    assert_eq!(
        served.call("api/items/1/undo", &[], Some(&json!({"person": "second"}))).unwrap().0,
        200
    );
    page.wait_for_text("Is this right?");
}

#[test]
fn a_clip_plays_or_shows_its_frames() {
    let folder = tempfile::tempdir().unwrap();
    let samples = ["a.webm", "b.avi"].map(|name| {
        clip(&folder, name);
        json!({"question": "Moving?", "answers": ["Yes"], "video": name})
    });
    let (_served, mut page) = reviewing(&folder, samples);
    page.wait_for("document.querySelector('video')?.readyState > 0");
    page.press("p");
    page.wait_for("document.querySelector('video').currentTime > 0.1");
    page.press("s");
    page.wait_for("[...document.images].filter((image) => image.naturalWidth == 160).length == 8");
    page.screenshot("annotate-frames");
}

fn open_file(folder: &TempDir, name: &str) -> Browser {
    Browser::open(
        &folder.path().join("profile"),
        &format!("file://{}", folder.path().join(name).display()),
    )
}

#[test]
fn the_graph_finds_a_rule_by_its_lead_in_or_its_number() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("parking.md"), PARKING).unwrap();
    stdout(&mut roadvqa(
        folder.path(),
        &["index", "add", "parking.md", "--index=a.db", "--embedder", TINY_EMBEDDER],
    ));
    stdout(&mut roadvqa(folder.path(), &["index", "export", "--index=a.db", "graph.html"]));
    let mut page = open_file(&folder, "graph.html");
    page.wait_for_text("The commonest");
    for (words, name) in [("park bridge", "graph"), ("Rule 243", "graph-phone")] {
        page.type_into("#words", words);
        page.wait_for_text("Do not stop or park: on a hump bridge");
        assert_eq!(
            page.evaluate("document.querySelector('#list').innerText.includes('Lock')"),
            false
        );
        assert!(page.is_in_sight("#drawing .node") && page.is_in_sight("#list button"));
        page.screenshot(name);
        page.use_phone();
    }
}

#[test]
fn the_report_has_a_clips_frames_and_its_sources_in_reading_order() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("parking.md"), PARKING).unwrap();
    clip(&folder, "a.avi");
    let sample =
        json!({"question": "What colour is the hump bridge?", "answer": "red", "video": "a.avi"});
    fs::write(folder.path().join("a.jsonl"), sample.to_string()).unwrap();
    let server = Mock::new(|_| completion("The bridge is red."));
    let mut eval = roadvqa(
        folder.path(),
        &["eval", "--dataset=a.jsonl", "--out=run", "--metrics=exact_match", "--json", "--bare"],
    );
    eval.args([
        "--docs=parking.md",
        "--mode=bm25",
        "--embedder",
        TINY_EMBEDDER,
        "--model=served",
        "--endpoint",
        &server.url,
    ]);
    let scores = json(eval.env("ROADVQA_CACHE", folder.path().join("cache")));
    assert_eq!(
        (&scores["overall"]["short_answer"], &scores["overall"]["exact_match"]),
        (&json!(1.0), &json!(0.0))
    );
    for run in ["run", "run/predictions.jsonl"] {
        assert_eq!(
            stdout(&mut roadvqa(folder.path(), &["score", run, "--metrics=short_answer"])),
            "short_answer  1.0000\n"
        );
    }

    let mut page = open_file(&folder, "run/report.html");
    page.wait_for("document.querySelectorAll('article.right img').length == 3");
    page.use_phone();
    page.evaluate("document.querySelector('article details').open = true; document.querySelector('blockquote').scrollIntoView(false)");
    let quoted =
        page.evaluate("document.querySelector('blockquote').textContent.trim()").to_string();
    assert!(
        quoted.starts_with("\"Do not stop or park:") && quoted.contains("hump bridge"),
        "{quoted}"
    );
    page.screenshot("report-phone");
}
