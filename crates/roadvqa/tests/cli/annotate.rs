use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::mock::{Mock, completion};
use crate::*;

pub(crate) const ROAD: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/assets/road.png");
const MARKUP: &str = r#"<img src=x onerror="document.title='run'"></textarea>"#;

pub(crate) struct Served {
    process: Mutex<Child>,
    pub(crate) url: String,
}

impl Served {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process =
            command.arg("--listen=127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { url: line[..=line.rfind('/').unwrap()].into(), process: Mutex::new(process) }
    }

    /// The status and any JSON of the reply, or nothing if none came.
    pub(crate) fn call(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Option<(u16, Value)> {
        let mut request = ureq::http::Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!("{}{path}", self.url));
        for (name, value) in HashMap::<_, _>::from_iter(
            [("content-type", "application/json")].iter().chain(headers).copied(),
        ) {
            request = request.header(name, value);
        }
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .build()
            .new_agent();
        let mut reply = agent
            .run(request.body(body.map(Value::to_string).unwrap_or_default()).unwrap())
            .ok()?;
        Some((
            reply.status().as_u16(),
            serde_json::from_slice(&reply.body_mut().read_to_vec().ok()?).unwrap_or_default(),
        ))
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn resident_megabytes(&self) -> f64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.process.lock().unwrap().id()))
                .unwrap();
        status
            .split("VmRSS:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            / 1000.0
    }

    fn kill(&self) {
        let mut process = self.process.lock().unwrap();
        let _ = (process.kill(), process.wait());
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Writes four questions about the README's picture.
fn writer() -> Mock {
    const LINES: [[&str; 2]; 4] = [
        ["What is ahead of the camera?", "A truck is ahead."],
        ["May a driver overtake here?", "Yes, the road is clear."],
        ["What line runs along the centre?", "A solid white line does."],
        ["Is the weather dry or wet?", "The weather is dry."],
    ];
    Mock::new(|request| {
        let text =
            request.json["messages"][0]["content"].as_array().unwrap().last().unwrap()["text"]
                .to_string();
        match LINES.iter().find(|[question, _]| text.contains(question)) {
            Some(_) if text.contains("Proposed answer") => completion("Yes"),
            Some([_, answer]) if !text.contains("Choices") => completion(answer),
            Some([question, _]) => {
                completion(if question.contains("overtake") { "C" } else { "B" })
            }
            None => completion(LINES[request.json["seed"].as_u64().unwrap() as usize % 4][0]),
        }
    })
}

#[test]
fn an_item_is_picked_revised_rejected_revised_admitted_and_trained_on() {
    let (folder, model) = (tempfile::tempdir().unwrap(), writer());
    let arguments = [
        "annotate",
        ROAD,
        "--panel=3",
        "--kinds=open",
        "--concurrency=1",
        "--attempts=20",
        "--model=mock",
        "--endpoint",
        &model.url,
    ];
    let served = Served::start(&mut roadvqa(folder.path(), &arguments));
    let mut page = Browser::open(&folder.path().join("profile"), &served.url);
    let become_person = |page: &mut Browser, name: &str| {
        page.fill("#person", name);
        page.wait_for("!document.querySelector('main').hidden");
    };
    page.wait_for_text("Type your name");
    become_person(&mut page, "first");
    page.wait_for("document.querySelectorAll('#candidates button').length == 4 && document.images[0].naturalWidth > 0");
    page.screenshot("annotate-pick");
    page.press("z");
    page.wait_for("document.images[0].width > 2 * document.querySelector('#media').clientWidth");
    page.press("1");
    page.wait_for_text("so here is one to revise");

    let submit_and_vote = |page: &mut Browser, key: &str, comment: &str| {
        page.press("Ctrl Enter");
        page.wait_for_text("Is this right?");
        for name in ["second", "third"] {
            become_person(page, name);
            page.screenshot("annotate-vote");
            page.fill("#comment", comment);
            page.press(key);
            page.wait_for("!document.body.innerText.includes('Is this right?')");
        }
    };
    page.wait_for("document.querySelector('#question').value == 'May a driver overtake here?'");
    page.fill("#answers", MARKUP);
    submit_and_vote(&mut page, "n", &format!("The centre line is solid. {MARKUP}"));

    page.wait_for_text(&format!("second: The centre line is solid. {MARKUP}"));
    assert_eq!(
        page.evaluate(
            "[document.title, document.images.length, document.querySelector('#answers').value]"
        ),
        json!(["roadvqa review", 1, MARKUP])
    );
    for option in ["Yes", "No"] {
        page.click("#add", 1);
        page.fill("#options > :last-child textarea", option);
    }
    page.press("Ctrl Enter");
    page.wait_for_text("Not done: there is no answer");
    page.click("#options > :last-child input", 1);
    page.screenshot("annotate-revise");
    submit_and_vote(&mut page, "y", "");
    page.wait_for_text("1 of 1 admitted");
    page.wait_for_text("agreement 100%");

    let run = |arguments: &[&str]| stdout(&mut roadvqa(folder.path(), arguments));
    run(&["annotate", "export", "--out=checked.jsonl"]);
    let sample: Value =
        serde_json::from_slice(&fs::read(folder.path().join("checked.jsonl")).unwrap()).unwrap();
    assert_eq!(
        (&sample["answers"], &sample["reviewed"], &sample["model"]),
        (&json!(["B"]), &json!(true), &json!("mock"))
    );
    run(&["data", "check", "checked.jsonl"]);
    run(&[
        "train",
        "--dataset=checked.jsonl",
        "--out=tuned",
        "--feature-cache=features",
        "--model",
        TINY_VLM,
    ]);
    let scores = crate::json(&mut roadvqa(
        folder.path(),
        &[
            "eval",
            "--dataset=checked.jsonl",
            "--out=run",
            "--adapter=tuned",
            "--score-options",
            "--json",
        ],
    ));
    assert!(scores["overall"]["accuracy"].is_number(), "{scores}");
}

pub(crate) fn with_dataset(folder: &Path, samples: impl IntoIterator<Item = Value>) -> Command {
    fs::write(
        folder.join("in.jsonl"),
        samples.into_iter().map(|sample| format!("{sample}\n")).collect::<String>(),
    )
    .unwrap();
    roadvqa(folder, &["annotate", "--dataset=in.jsonl"])
}

#[test]
fn the_file_alone_holds_every_edit_once_the_server_is_stopped() {
    let folder = tempfile::tempdir().unwrap();
    let sample = json!({"question": "Stop?", "answers": ["Yes"]});
    let served = Served::start(&mut with_dataset(folder.path(), [sample]));
    let (_, item) = served.call("api/next?stage=revise&person=first", &[], None).unwrap();
    let action = json!({"action": "revise", "person": "first", "version": item["version"], "draft": item["draft"]});
    assert_eq!(
        served.call(&format!("api/items/{}", item["id"]), &[], Some(&action)).unwrap().0,
        200
    );
    served.kill();

    let copy = folder.path().join("copy.db");
    fs::copy(folder.path().join("annotations.db"), &copy).unwrap();
    let store = vqa_annotate::Store::open(copy).unwrap();
    assert!(store.next(vqa_annotate::Stage::Vote, "second", 0).unwrap().is_some());
}

#[test]
fn twenty_clients_and_a_kill_lose_nothing_that_was_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = with_dataset(
        folder.path(),
        (0..35_000)
            .map(|number| json!({"question": format!("Number {number}?"), "answers": ["Yes"]})),
    );
    let acknowledged = Mutex::new(Vec::new());
    for round in 1..=3 {
        let served = Served::start(&mut command);
        command = roadvqa(folder.path(), &["annotate"]);
        let client = |person: String| -> Option<()> {
            loop {
                for stage in ["vote", "revise"] {
                    let (_, mut item) = served.call(
                        &format!("api/next?stage={stage}&person={person}"),
                        &[],
                        None,
                    )?;
                    let Some(id) = item["id"].as_i64() else { continue };
                    item["draft"]["answers"] = json!([person]);
                    let action = json!({"action": stage, "person": person, "version": item["version"], "approve": true, "draft": item["draft"]});
                    match served.call(&format!("api/items/{id}"), &[], Some(&action))?.0 {
                        200 => acknowledged.lock().unwrap().push((id, stage, person.clone())),
                        status => assert_eq!(status, 409),
                    }
                    if acknowledged.lock().unwrap().len() >= 300 * round {
                        served.kill();
                    }
                }
            }
        };
        std::thread::scope(|scope| {
            (0..20).for_each(|number| drop(scope.spawn(move || client(format!("client{number}")))))
        });
    }

    let mut store = vqa_annotate::Store::open(folder.path().join("annotations.db")).unwrap();
    let acknowledged = acknowledged.into_inner().unwrap();
    assert!(acknowledged.len() >= 900);
    store.export(folder.path().join("out.jsonl")).unwrap();
    let admitted: Vec<Value> = fs::read_to_string(folder.path().join("out.jsonl"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        admitted
            .iter()
            .all(|sample| sample["review"]["approved_by"].as_array().unwrap().len() == 4)
    );
    for (id, stage, person) in acknowledged {
        let (item, again) = (
            store.item(id).unwrap(),
            vqa_annotate::Action::Vote { approve: true, comment: String::new() },
        );
        match admitted.iter().find(|sample| sample["id"] == item.name) {
            _ if stage == "revise" => assert_eq!(item.draft.answers, [person]),
            Some(sample) => assert!(
                sample["review"]["approved_by"].as_array().unwrap().contains(&json!(person))
            ),
            None => assert!(
                store
                    .act(id, item.version, &person, &again)
                    .unwrap_err()
                    .to_string()
                    .contains("already")
            ),
        }
    }
}

#[test]
fn other_sites_other_files_and_large_requests_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("notes.txt"), "private").unwrap();
    let sample = json!({"question": "What?", "answers": ["This"], "images": [ROAD, "notes.txt"], "video": "notes.txt"});
    let served = Served::start(&mut with_dataset(folder.path(), [sample]));
    let status = |path: &str, headers: &[(&str, &str)], body: Option<&Value>| {
        served.call(path, headers, body).unwrap().0
    };

    assert_eq!(status("media/1/pictures/0", &[], None), 200);
    for path in [
        "media/1/pictures/1",
        "media/1/pictures/2",
        "media/1/clip",
        "media/2/pictures/0",
        "notes.txt",
        "annotations.db",
    ] {
        assert_eq!(status(path, &[], None), 404, "{path}");
    }
    let discard = json!({"action": "discard", "person": "first", "version": 1});
    for header in [
        ("origin", "http://other.invalid"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("host", "other.invalid"),
    ] {
        assert_eq!(
            [
                status("api/items/1", &[header], Some(&discard)),
                status("media/1/pictures/0", &[header], None)
            ],
            [403; 2]
        );
    }
    assert_eq!(status("api/items/1", &[("content-type", "text/plain")], Some(&discard)), 415);
    assert_eq!(
        status(
            "api/items/1",
            &[],
            Some(&json!({"action": "discard", "person": "x".repeat(70_000), "version": 1}))
        ),
        413
    );
    assert_eq!(status("api/items/1", &[], Some(&discard)), 200);
}

#[test]
fn a_token_is_needed_beyond_loopback_and_then_for_every_request() {
    const TOKEN: &str = "a-token-of-this-test";
    let folder = tempfile::tempdir().unwrap();
    let command =
        || with_dataset(folder.path(), [json!({"question": "What?", "answers": ["This"]})]);
    assert_fails(
        command().arg("--listen=0.0.0.0:0").env_remove("ROADVQA_TOKEN"),
        &["needs a token", "ROADVQA_TOKEN"],
    );
    assert_fails(command().env("ROADVQA_TOKEN", "short"), &["16 or more"]);

    let served = Served::start(command().env("ROADVQA_TOKEN", TOKEN));
    let status = |path: &str, headers: &[(&str, &str)]| served.call(path, headers, None).unwrap().0;
    assert_eq!(
        [
            status("", &[]),
            status("?token=wrong", &[]),
            status("api/progress", &[("cookie", "roadvqa_token=wrong")])
        ],
        [401; 3]
    );
    assert_eq!(status("api/progress", &[("authorization", &format!("Bearer {TOKEN}"))]), 200);
    let mut page =
        Browser::open(&folder.path().join("profile"), &format!("{}?token={TOKEN}", served.url));
    page.wait_for_text("0 of 1 admitted");
    assert_eq!(page.evaluate("location.search + document.cookie"), "");
}
