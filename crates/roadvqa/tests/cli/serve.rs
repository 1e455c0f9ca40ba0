use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::annotate::{ROAD, Served};
use crate::browser::Browser;
use crate::*;

const MODEL: [&str; 4] = ["--model", TINY_VLM, "--precision", "f32"];

fn serve(folder: &Path) -> Served {
    Served::start(roadvqa(folder, &["serve", "--detector=none"]).args(MODEL))
}

/// Drops a file on the page.
fn drop_file(browser: &mut Browser, name: &str, bytes: &[u8]) {
    browser.wait_for("document.ondrop != null");
    browser.evaluate(&format!(
        "{{ const dataTransfer = new DataTransfer(), bytes = Uint8Array.from(atob('{}'), (byte) => byte.charCodeAt(0));
        dataTransfer.items.add(new File([bytes], '{name}'));
        document.body.dispatchEvent(new DragEvent('drop', {{dataTransfer, bubbles: true}})) }}",
        BASE64_STANDARD.encode(bytes)
    ));
}

fn ask(browser: &mut Browser, question: &str) {
    browser.fill("#question", question);
    browser.click("#ask", 1);
    browser.wait_for(&format!(
        "[...document.querySelectorAll('.turn h2')].at(-1)?.textContent == {}",
        json!(question)
    ));
}

#[test]
fn eval_through_the_server_gives_the_local_answers() {
    let folder = tempfile::tempdir().unwrap();
    let served = serve(folder.path());
    let dataset = concat!(env!("CARGO_MANIFEST_DIR"), "/../vlm-train/tests/fixtures/samples.jsonl");
    let answers = |out: &str, flags: &[&str]| {
        let mut command = roadvqa(
            folder.path(),
            &[
                "eval",
                "--metrics=exact_match",
                "--max-tokens=12",
                "--dataset",
                dataset,
                "--out",
                out,
            ],
        );
        stdout(command.args(flags).env_remove("OPENAI_API_KEY"));
        let lines = fs::read_to_string(folder.path().join(out).join("predictions.jsonl")).unwrap();
        let read = |line| serde_json::from_str::<Value>(line).unwrap();
        let mut answers: Vec<_> = lines
            .lines()
            .map(read)
            .map(|line| json!([line["id"], line["answer"], line["tokens"]]).to_string())
            .collect();
        answers.sort();
        answers
    };
    let local = answers("local", &MODEL);
    assert_eq!(local.len(), 6);
    assert_eq!(answers("bare", &["--endpoint", &served.url, "--model", TINY_VLM]), local);
    assert_eq!(answers("assistant", &["--endpoint", &served.url, "--model", "roadvqa"]), local);
}

#[test]
fn another_address_than_loopback_needs_a_token() {
    let mut command = roadvqa(Path::new("."), &["serve", "--listen=0.0.0.0:0"]);
    assert_fails(command.env_remove("ROADVQA_TOKEN"), &["ROADVQA_TOKEN", "needs a token"]);
}

#[test]
#[cfg(target_os = "linux")]
fn two_thousand_good_and_bad_clients_leave_memory_flat_and_every_good_one_answered() {
    use std::io::Write;

    let served = serve(Path::new("."));
    let request = |number: usize| {
        let (mut png, shade) =
            (std::io::Cursor::new(Vec::new()), image::Rgb([number as u8, (number >> 8) as u8, 0]));
        image::RgbImage::from_pixel(40, 30, shade)
            .write_to(&mut png, image::ImageFormat::Png)
            .unwrap();
        let url = format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png.into_inner()));
        let content = json!([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Wet?"}]);
        json!({"max_tokens": 4, "messages": [{"role": "user", "content": content}]})
    };
    let send = |body: &str, missing: usize| {
        let mut stream = std::net::TcpStream::connect(
            served.url.trim_start_matches("http://").trim_end_matches('/'),
        )
        .unwrap();
        let head = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}",
            body.len() + missing
        );
        write!(stream, "{head}\r\n\r\n{body}").unwrap();
        stream
    };
    let client = |numbers: std::ops::Range<usize>| {
        let mut stalled = std::collections::VecDeque::new();
        for number in numbers {
            let mut body = request(number);
            match number % 5 {
                0 => stalled.push_back(send(&body.to_string(), 1)),
                1 => {
                    (body["stream"], body["max_tokens"]) = (true.into(), 3000.into());
                    let stream = send(&body.to_string(), 0);
                    // Before the first token, or after it.
                    if number % 2 == 0 {
                        stream.peek(&mut [0]).unwrap();
                    }
                }
                2 => assert_eq!(
                    served.call("v1/chat/completions", &[], Some(&body["messages"])).unwrap().0,
                    400
                ),
                _ => assert_eq!(
                    served.call("v1/chat/completions", &[], Some(&body)).unwrap().1["usage"]["completion_tokens"],
                    4
                ),
            }
            stalled.drain(..stalled.len().saturating_sub(10));
        }
    };
    let megabytes = [0, 1000].map(|first| {
        std::thread::scope(|scope| {
            (0..8).for_each(|index| {
                drop(scope.spawn(move || client(first + 125 * index..first + 125 * (index + 1))))
            })
        });
        served.resident_megabytes()
    });
    assert!(megabytes[1] < 1.15 * megabytes[0], "{megabytes:?}");
}

#[test]
fn the_page_shows_text_as_text_and_keeps_a_question_that_failed() {
    let folder = tempfile::tempdir().unwrap();
    let served = serve(folder.path());
    let mut browser = Browser::open(&folder.path().join("profile"), &served.url);
    drop_file(&mut browser, "notes.txt", b"No picture.");
    browser.wait_for_text("notes.txt cannot be shown");
    drop_file(&mut browser, "road.png", &fs::read(ROAD).unwrap());
    browser.wait_for("photo.naturalWidth > 0");
    ask(&mut browser, "<img src=x> Wet?");
    assert_eq!(
        browser.evaluate(
            "[document.images.length, document.querySelector('.answer').textContent != '']"
        ),
        json!([1, true])
    );

    let long = "Why? ".repeat(1000);
    browser.fill("#question", &long);
    browser.click("#ask", 1);
    browser.wait_for_text("the prompt is too long");
    assert_eq!(browser.evaluate("question.value"), long.trim());
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn the_page_shows_the_boxes_and_the_rules_for_a_dropped_photo() {
    let folder = tempfile::tempdir().unwrap();
    let served = Served::start(
        roadvqa(folder.path(), &["serve", "--model", TINY_VLM, "--docs"])
            .arg(test_data("highway-code/docs")),
    );
    let mut browser = Browser::open(&folder.path().join("profile"), &served.url);
    let photo =
        fs::read(test_data("road-photos/ego/zebra-crossing-pedestrians-red-light.jpg")).unwrap();
    for name in ["serve", "serve-phone"] {
        drop_file(&mut browser, "crossing.jpg", &photo);
        browser.wait_for("photo.naturalWidth > 0");
        ask(&mut browser, "Can I drive on now?");
        browser.wait_for(
            "['blockquote cite', '.box.cited'].every((part) => document.querySelector(part))",
        );
        ask(&mut browser, "How many people are there?");
        browser.wait_for("[...document.querySelectorAll('.box.cited')].filter((box) => box.textContent == 'pedestrian').length > 1");
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
        browser.evaluate("scrollTo(0, 0)");
        browser.screenshot(name);
        browser.use_phone();
    }
}
