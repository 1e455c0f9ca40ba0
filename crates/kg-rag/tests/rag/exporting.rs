use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use kg_rag::{AddOptions, Extractor, Index};
use quick_xml::events::Event;
use serde_json::{Value, json};
use vlm_api::{Answer, Error, GenerateOptions, OnText, Prompt, Vlm};

use crate::fakes::{BagOfWords, Folder, RULES, search};
use crate::figures::book_of_signs;

/// Each edge as "from -relation-> to", by the labels of its ends.
fn edges(index: &Index) -> Vec<String> {
    let mut xml = Vec::new();
    index.export_graphml(&mut xml).unwrap();
    let xml = String::from_utf8(xml).unwrap();
    let (mut reader, mut labels, mut edges) =
        (quick_xml::Reader::from_str(&xml), Vec::new(), Vec::new());
    let mut ends = [0; 2];
    loop {
        let tag = match reader.read_event().unwrap() {
            Event::Start(tag) => tag,
            Event::Eof => return edges,
            _ => continue,
        };
        let attribute = |name| {
            tag.try_get_attribute(name)
                .unwrap()
                .map(|found| found.value.into_owned())
                .unwrap_or_default()
        };
        match (tag.name().0, attribute("key").as_str()) {
            ("node", _) => labels.push(String::new()),
            ("edge", _) => {
                ends = ["source", "target"].map(|end| attribute(end)[1..].parse().unwrap())
            }
            (_, "label") => {
                *labels.last_mut().unwrap() = reader.read_text(tag.name()).unwrap().to_string()
            }
            (_, "relation") => {
                edges.push(format!(
                    "{} -{}-> {}",
                    labels[ends[0]],
                    &*reader.read_text(tag.name()).unwrap(),
                    labels[ends[1]]
                ));
            }
            _ => {}
        }
    }
}

#[test]
fn graphml_has_relations_merged_spellings_and_references() {
    let more = "Lorries must not enter Bus-Lanes. Taxis may enter a bus lane & \u{1}wait. 隧道";
    let edges = edges(&Folder::with(&[("rules.md", RULES), ("more.txt", more)]).indexed());
    for expected in [
        "lorries -occurs with-> enter bus-lanes",
        "taxis -occurs with-> enter",
        "(see Article 4). -refers to-> Town rules &gt; Article 4. Definitions",
        "forbids overtaking -illustrates-> Round sign",
        "-mentions-> 隧道",
    ] {
        assert!(
            edges.iter().any(|edge| edge.contains(expected)),
            "{expected} is not in {edges:#?}"
        );
    }
    let spellings =
        edges_to("Stop at Level-Crossings. Never reverse on a level crossing.", "crossing");
    assert_eq!(spellings, ["level-crossings"]);
}

/// The entities with this in their names.
fn edges_to(text: &str, part: &str) -> Vec<String> {
    let edges = edges(&Folder::with(&[("a.txt", text)]).indexed());
    let mentioned = edges.iter().filter_map(|edge| edge.split_once("-mentions-> "));
    let mut names: Vec<_> =
        mentioned.map(|(_, name)| name.to_owned()).filter(|name| name.contains(part)).collect();
    names.dedup();
    names
}

#[derive(Default)]
struct Reader(AtomicUsize);

impl Vlm for Reader {
    fn name(&self) -> &str {
        "reader"
    }

    fn stream(&self, _: &Prompt, _: &GenerateOptions, _: OnText) -> Result<Answer, Error> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Answer::new(
            "1. \"Fog lamps\" | help in | poor visibility\nunicorns | pull | trams\nThat is all.",
        ))
    }
}

#[test]
fn a_model_adds_only_relations_that_the_text_holds_and_is_asked_once() {
    let folder = Folder::with(&[("fog.txt", "Use fog lamps only when visibility is poor.")]);
    let (model, cache) = (Reader::default(), tempfile::tempdir().unwrap());
    let extractor = Extractor::new(&model, cache.path());
    let mut options = AddOptions::default();
    options.extractor = Some(&extractor);
    for mut index in [folder.indexed(), Index::in_memory().unwrap()] {
        let report =
            index.add_with([folder.docs()], &BagOfWords::default(), &options, &mut |_| {}).unwrap();
        assert!(
            report.warnings[0].contains("gave 1 relations that the text holds, and 2 other"),
            "{report:?}"
        );
        let found = edges(&index).join("\n");
        assert!(
            found.contains("fog lamps -help in-> poor visibility") && !found.contains("unicorn"),
            "{found}"
        );

        index.remove(["fog.txt"]).unwrap();
        assert_eq!(edges(&index), [""; 0]);
    }
    assert_eq!(model.0.load(Ordering::Relaxed), 1);
}

/// Uses the page as a person would, and leaves what it saw as the whole document.
const VISITOR: &str = r##"<script>
const texts = (selector) => [...document.querySelectorAll(selector)].map((element) => element.textContent);
const seen = { title: document.title, question: texts("h1")[0], pictures: document.querySelectorAll("image").length };
seen.placed = [...document.querySelectorAll(".node")].every((node) => node.getBoundingClientRect().width > 0);
const words = document.getElementById("words");
words.value = "MARKUP";
words.dispatchEvent(new Event("input"));
seen.passage = texts("#list button").find((text) => text.includes("onerror"));
document.querySelector(".node").dispatchEvent(new Event("click"));
seen.clicked = texts("h1")[0];
document.documentElement.textContent = encodeURIComponent(JSON.stringify(seen));
</script>"##;

#[test]
fn the_page_shows_a_subgraph_and_markup_stays_text() {
    let markup = r#"Markup: </script><img src=x onerror="document.title='run'"> stays as it is."#;
    let folder = book_of_signs();
    folder.write("odd.txt", markup);
    let (index, question, mut page) = (folder.indexed(), "No <b>geese</b>?", Vec::new());
    index.export_page(&mut page, Some((question, &search(&index, "geese")))).unwrap();
    folder.write("page.html", [&page, VISITOR.as_bytes()].concat());

    let output = Command::new("chromium")
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--dump-dom"])
        .args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .arg(format!("--user-data-dir={}", folder.docs().join("profile").display()))
        .arg(format!("file://{}", folder.docs().join("page.html").display()))
        .output()
        .expect("chromium is installed");
    let shown = String::from_utf8(output.stdout).unwrap();
    let seen = shown.split(['<', '>']).find(|text| text.starts_with("%7B")).expect(&shown);
    let seen: Value =
        serde_json::from_str(&percent_encoding::percent_decode_str(seen).decode_utf8_lossy())
            .unwrap();
    let passage = format!("{markup}odd.txt");
    let expected = json!({"title": "Document graph", "question": question, "pictures": 1, "placed": true, "passage": passage, "clicked": markup});
    assert_eq!(seen, expected);
}
