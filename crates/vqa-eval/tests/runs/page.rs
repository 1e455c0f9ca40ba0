use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use vlm_api::{Answer, Passage};
use vqa_eval::RunOptions;

use crate::{Bench, Scripted, choice, offline, with};

const MARKUP: &str =
    r#""></script><img src=x onerror="document.title='run'"> {{ 1 + 1 }} <b>&amp;"#;

/// Uses the page as a person would, and leaves what it saw as the whole document.
const VISITOR: &str = r#"<script>
addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((element) => element.textContent.trim());
  const filter = (name, value) => {
    const field = document.querySelector(`[name=${name}]`);
    field.value = value;
    field.dispatchEvent(new Event("input", { bubbles: true }));
    const shown = all("article").filter((card) => card.offsetHeight > 0);
    field.value = "";
    return shown.map((card) => card.querySelector(".id").textContent);
  };
  const option = (text) => all("option").find((option) => option.text === text).value;
  const seen = {
    title: document.title,
    question: texts(".question")[0],
    answer: texts(".answer")[0],
    passage: texts("blockquote")[0],
    widths: all("img").map((image) => image.naturalWidth),
    firstRow: texts("tr:nth-child(2) td b").slice(0, 2),
    barShare: all("svg")[0].querySelector(".bar").getBBox().width / all("svg")[0].getBoundingClientRect().width,
    wrong: filter("show", option("wrong")),
    fixed: filter("show", "fixed"),
    category: filter("category", document.querySelector("article").dataset.category),
    search: filter("search", "FAIL"),
  };
  document.documentElement.textContent = JSON.stringify(seen);
});
</script>"#;

fn visit(bench: &Bench) -> Value {
    fs::write(bench.path("visited.html"), bench.read("out/report.html") + VISITOR).unwrap();
    let output = Command::new("chromium")
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--dump-dom"])
        .args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .arg(format!("--user-data-dir={}", bench.path("profile").display()))
        .arg(format!("file://{}", bench.path("visited.html").display()))
        .output()
        .expect("chromium is installed");
    let page = String::from_utf8(output.stdout).unwrap();
    let (start, end) = (page.find('{'), page.rfind('}'));
    let seen = &page[start.unwrap_or(0)..end.map_or(0, |end| end + 1)];
    let seen = seen.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
    serde_json::from_str(&seen)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
#[ignore = "needs Chromium"]
fn in_a_browser_pictures_show_filters_work_and_markup_stays_text() {
    let labelled = |sample, category, picture| {
        with(sample, json!({"category": category, "images": [picture]}))
    };
    let bench = Bench::new([
        labelled(json!({"id": "1", "question": MARKUP, "answers": [MARKUP]}), MARKUP, "red.png"),
        labelled(choice(2, "B", &["B"]), "signs", "blue.png"),
        labelled(choice(3, "C", &["A"]), "signs", "blue.png"),
        labelled(choice(4, "fail", &["A"]), MARKUP, "red.png"),
        labelled(choice(5, "Who knows?", &["A"]), "signs", "red.png"),
    ]);
    let echo = Scripted::echo().reply;
    let citing = Scripted::new(move |prompt| {
        let (mut answer, mut passage): (Answer, Passage) = (echo(prompt)?, Passage::default());
        (passage.document, passage.text) = (MARKUP.into(), MARKUP.into());
        answer.sources.passages.push(passage);
        Ok(answer)
    });
    bench.predict("base", &Scripted::saying(MARKUP), &RunOptions::default()).unwrap();
    let mut options = offline();
    options.baseline = Some(bench.path("base"));
    bench.evaluate("out", &Scripted { name: MARKUP, ..citing }, &options);

    let mut seen = visit(&bench);
    assert!((seen["barShare"].take().as_f64().unwrap() - 0.25).abs() < 0.01);
    let expected = json!({
        "title": format!("{MARKUP} on data.jsonl"),
        "question": MARKUP,
        "answer": MARKUP,
        "passage": MARKUP,
        "widths": [40, 360, 360, 40, 40],
        "firstRow": ["25.0", "25.0"],
        "barShare": null,
        "wrong": ["3", "4", "5"],
        "fixed": ["2"],
        "category": ["1", "4"],
        "search": ["4"],
    });
    assert_eq!(seen, expected);
}

#[test]
fn a_long_run_lists_a_spread_of_its_samples_and_stores_each_picture_once() {
    let sample = |number| with(choice(number, "A", &["A"]), json!({"images": ["red.png"]}));
    let bench = Bench::new((0..30).map(sample));
    let mut options = offline();
    options.listed_samples = 3;
    bench.evaluate("out", &Scripted::echo(), &options);

    let page = bench.read("out/report.html");
    let ids =
        page.split(r#"<span class="id">"#).skip(1).map(|rest| rest.split('<').next().unwrap());
    assert_eq!(ids.collect::<Vec<_>>(), ["0", "10", "20"]);
    assert!(page.contains("3 of the 30 are listed"));
    assert_eq!(page.matches("data:image/jpeg").count(), 1);
}
