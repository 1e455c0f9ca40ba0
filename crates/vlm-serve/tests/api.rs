//! The API over loopback, with models that need no weights.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use vlm_api::{
    Answer, Embedder, Error, Finish, GenerateOptions, OnText, Passage, Prompt, Status,
    TokenLogprob, Vlm,
};
use vlm_serve::{Listener, Server};

const CHAT: &str = "/v1/chat/completions";

/// Says what it was given, unless the question names something else to do.
#[derive(Default)]
struct Echo {
    waiting: AtomicUsize,
}

impl Vlm for Echo {
    fn name(&self) -> &str {
        "echo"
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        match prompt.question().as_str() {
            "overflow" => return Err(Error::PromptTooLong { tokens: 9, context: 8 }),
            "panic" => panic!("as asked"),
            "break off" => {
                let _ = on_text("So");
                return Err(Error::other("the model failed"));
            }
            "wait" | "start and wait" => {
                if prompt.question() != "wait" {
                    let _ = on_text("So");
                }
                self.waiting.fetch_add(1, Ordering::SeqCst);
                until(|| options.cancel.is_cancelled());
                self.waiting.fetch_sub(1, Ordering::SeqCst);
            }
            _ => {}
        }
        let roles: Vec<_> = prompt.history.iter().map(|message| message.role.name()).collect();
        let text = format!(
            "{roles:?}\n{} {:?} {:?} {:?}",
            prompt.question(),
            Vec::from_iter(prompt.images()),
            prompt.options,
            options.stop
        );
        let _ = text.split_inclusive(' ').try_for_each(&mut *on_text);
        let mut answer = Answer::new(text);
        (answer.tokens.prompt, answer.tokens.generated, answer.status) = (7, 2, Status::Quoted);
        answer.finish = if options.max_tokens < 3 { Finish::Length } else { Finish::Complete };
        answer
            .logprobs
            .extend(options.top_logprobs.map(|_| TokenLogprob::new(*b"\xC3", f32::NEG_INFINITY)));
        answer.sources.passages.push(Passage::new("rules.md", "Stop."));
        Ok(answer)
    }
}

impl Embedder for Echo {
    fn name(&self) -> &str {
        "lengths"
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        Ok(texts.iter().map(|text| vec![text.len() as f32, 0.5]).collect())
    }
}

#[track_caller]
fn until(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(2));
    }
}

struct Served {
    address: SocketAddr,
    model: Arc<Echo>,
}

impl Served {
    fn start(token: Option<&str>) -> Self {
        let (listener, model) =
            (Listener::bind(([127, 0, 0, 1], 0).into(), token).unwrap(), Arc::<Echo>::default());
        let server =
            Server::new().assistant("first", model.clone()).model("maker/bare", model.clone());
        let (server, address) = (server.embedder(model.clone()).queue(20), listener.address());
        std::thread::spawn(move || server.run(listener));
        Self { address, model }
    }

    fn call(&self, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, String) {
        let start =
            ureq::http::Request::builder().method(if body.is_empty() { "GET" } else { "POST" });
        let request =
            headers.iter().fold(start, |request, &(name, value)| request.header(name, value));
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        let mut reply = agent
            .run(request.uri(format!("http://{}{path}", self.address)).body(body).unwrap())
            .unwrap();
        (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
    }

    fn json(&self, path: &str, body: &Value) -> (u16, Value) {
        let (status, text) =
            self.call(path, &[], &if body.is_null() { String::new() } else { body.to_string() });
        (status, serde_json::from_str(&text).unwrap())
    }

    fn events(&self, body: &Value) -> Vec<Value> {
        let (status, text) = self.call(CHAT, &[], &body.to_string());
        assert_eq!(status, 200);
        let events = text.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
        events
            .map(|event| serde_json::from_str(event.strip_prefix("data: ").unwrap()).unwrap())
            .collect()
    }

    /// Sends a request that announces `missing` more bytes than it has, and reads nothing.
    fn send(&self, body: &Value, missing: usize) -> TcpStream {
        let (mut stream, body) = (TcpStream::connect(self.address).unwrap(), body.to_string());
        write!(
            stream,
            "POST {CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
            body.len() + missing
        )
        .unwrap();
        stream
    }

    fn length_of_queue(&self) -> Value {
        self.json("/health", &Value::Null).1["requests"].take()
    }
}

fn asking(content: impl Into<Value>, more: Value) -> Value {
    let mut request = json!({"messages": [{"role": "user", "content": content.into()}]});
    request.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    request
}

fn url(url: &str) -> Value {
    json!({"type": "image_url", "image_url": {"url": url}})
}

fn picture(width: u32, height: u32) -> Value {
    let mut png = std::io::Cursor::new(Vec::new());
    image::GrayImage::new(width, height).write_to(&mut png, image::ImageFormat::Png).unwrap();
    url(&format!("data:image/png;base64,{}", BASE64_STANDARD.encode(png.into_inner())))
}

#[test]
fn a_conversation_reaches_the_model_and_only_the_assistant_gives_evidence() {
    let question =
        json!({"type": "text", "text": "Go?\nChoices:\nA. Yes\nB. No\nAnswer with the letter."});
    let mut request = json!({"stop": "END", "n": 1, "user": "a", "tools": [], "temperature": null, "messages": [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Wet?"},
        {"role": "assistant", "content": "No.", "refusal": null},
        {"role": "user", "content": [picture(3, 2), question]},
    ]});
    let served = Served::start(None);
    let (status, reply) = served.json(CHAT, &request);
    let text =
        "[\"system\", \"user\", \"assistant\"]\nGo? [Image(3×2)] [\"Yes\", \"No\"] [\"END\"]";
    assert_eq!(
        (status, &reply["choices"][0]["message"]["content"], &reply["model"]),
        (200, &json!(text), &json!("first"))
    );
    assert_eq!(
        reply["usage"],
        json!({"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9})
    );
    assert_eq!(
        (&reply["roadvqa"]["status"], &reply["roadvqa"]["passages"][0]["text"]),
        (&json!("quoted"), &json!("Stop."))
    );

    request["model"] = "maker/bare".into();
    assert_eq!(served.json(CHAT, &request).1.get("roadvqa"), None);
}

#[test]
fn a_stream_has_the_text_and_then_the_reason_the_log_probabilities_and_the_usage() {
    let (served, settings) =
        (Served::start(None), json!({"max_completion_tokens": 2, "logprobs": true}));
    let mut request = asking("Wet road?", settings);
    let whole = served.json(CHAT, &request).1["choices"][0].take();
    assert_eq!(
        whole["logprobs"]["content"],
        json!([{"token": "\u{fffd}", "logprob": -9999.0, "bytes": [0xC3], "top_logprobs": []}])
    );

    (request["stream"], request["stream_options"]) = (true.into(), json!({"include_usage": true}));
    let events = served.events(&request);
    let text: String = events
        .iter()
        .filter_map(|event| event["choices"][0]["delta"]["content"].as_str())
        .collect();
    let [.., ending, usage] = &events[..] else { panic!("{events:?}") };
    assert_eq!(
        (json!(text), &ending["choices"][0]["logprobs"]),
        (whole["message"]["content"].clone(), &whole["logprobs"])
    );
    assert_eq!(
        (&ending["choices"][0]["finish_reason"], &usage["usage"]["total_tokens"]),
        (&json!("length"), &json!(9))
    );

    let broken = served.events(&asking("break off", json!({"stream": true})));
    assert_eq!(broken.last().unwrap()["error"]["message"], "the model failed");
}

#[test]
fn a_bad_request_is_refused_in_openais_form_with_the_cause() {
    let (served, plain) = (Served::start(None), |more| asking("Wet?", more));
    for (request, status, words) in [
        (json!([]), 400, "not a JSON object"),
        (json!({}), 400, "`messages`: it is missing"),
        (json!({"messages": []}), 400, "1 to 1024"),
        (json!({"messages": [7]}), 400, "messages[0].role"),
        (json!({"messages": [{"role": "tool", "content": "?"}]}), 400, "messages[0].role"),
        (json!({"messages": [{"role": "system", "content": "?"}]}), 400, "the user's turn"),
        (asking(7, Value::Null), 400, "messages[0].content"),
        (asking(json!([{"type": "input_audio"}]), Value::Null), 400, "input_audio"),
        (
            asking(json!([url(&format!("http://{}/health", served.address))]), Value::Null),
            400,
            "nothing is fetched",
        ),
        (
            asking(
                json!([url(concat!("file://", env!("CARGO_MANIFEST_DIR"), "/README.md"))]),
                Value::Null,
            ),
            400,
            "nothing is fetched",
        ),
        (asking(json!([url("data:image/png;base64,@@")]), Value::Null), 400, "not base64"),
        (
            asking(json!([url("data:image/png;base64,AAAA")]), Value::Null),
            400,
            "picture messages[0].content[0]",
        ),
        (asking(vec![picture(1, 1); 17], Value::Null), 400, "16 pictures"),
        (asking(vec![picture(3000, 3000); 8], Value::Null), 400, "64 megapixels"),
        (asking("x".repeat(2 << 20), Value::Null), 400, "too long"),
        (asking("x".repeat(33 << 20), Value::Null), 413, "32 MiB"),
        (plain(json!({"metadata": vec![0; 600_000]})), 413, "500000 values"),
        (plain(json!({"model": "other"})), 404, "maker/bare"),
        (plain(json!({"temperature": -1})), 400, "`temperature`: it must be from 0 to 2"),
        (plain(json!({"max_tokens": "many"})), 400, "`max_tokens`"),
        (plain(json!({"top_logprobs": 3})), 400, "`logprobs`"),
        (plain(json!({"n": 2})), 400, "`n`: it is not supported"),
        (plain(json!({"response_format": {"type": "json_object"}})), 400, "not supported"),
        (asking("overflow", json!({"stream": true})), 400, "the prompt is too long"),
        (asking("panic", Value::Null), 500, "the server failed"),
    ] {
        let (found, reply) = served.json(CHAT, &request);
        let error = &reply["error"];
        assert!(
            found == status
                && error["message"].as_str().unwrap().contains(words)
                && error["type"].is_string(),
            "{words}: {found} {reply}"
        );
    }
    assert_eq!([served.json("/v2", &Value::Null).0, served.json(CHAT, &Value::Null).0], [404, 405]);
    assert_eq!(served.json(CHAT, &plain(Value::Null)).0, 200);
    // A place is given up just after its reply is sent.
    until(|| served.length_of_queue() == 0);
}

#[test]
fn models_are_listed_and_texts_embedded() {
    let served = Served::start(None);
    let listed = served.json("/v1/models", &Value::Null).1;
    assert_eq!(
        Vec::from_iter(listed["data"].as_array().unwrap().iter().map(|model| &model["id"])),
        ["first", "maker/bare", "lengths"]
    );
    assert_eq!(served.json("/v1/models/maker/bare", &Value::Null).1, listed["data"][1]);

    let embed = |request| served.json("/v1/embeddings", &request);
    assert_eq!(
        embed(json!({"model": "lengths", "input": ["a", "bcd"]})).1["data"][1]["embedding"],
        json!([3.0, 0.5])
    );
    // 2.0 and 0.5, as Python's struct.pack("<2f") has them.
    assert_eq!(
        embed(json!({"input": "ab", "encoding_format": "base64"})).1["data"][0]["embedding"],
        "AAAAQAAAAD8="
    );
    for request in
        [json!({"input": []}), json!({"input": [[1, 2]]}), json!({"input": "a", "dimensions": 3})]
    {
        assert_eq!(embed(request).0, 400);
    }
}

#[test]
fn past_the_queue_comes_a_429_and_hanging_up_cancels_and_frees_each_place() {
    let served = Served::start(None);
    let streamed = json!({"stream": true});
    let requests = [
        asking("wait", Value::Null),
        asking("wait", streamed.clone()),
        asking("start and wait", streamed),
    ];
    let clients: Vec<_> = (0..20).map(|index| served.send(&requests[index % 3], 0)).collect();
    until(|| served.length_of_queue() == 20 && served.model.waiting.load(Ordering::SeqCst) == 16);
    let mut head = [0; 512];
    let length = served.send(&asking("Wet?", Value::Null), 0).read(&mut head).unwrap();
    let head = String::from_utf8_lossy(&head[..length]);
    assert!(head.starts_with("HTTP/1.1 429") && head.contains("retry-after: 1"), "{head}");

    drop(clients);
    until(|| served.length_of_queue() == 0 && served.model.waiting.load(Ordering::SeqCst) == 0);
    assert_eq!(served.json(CHAT, &asking("Wet?", Value::Null)).0, 200);
}

#[test]
fn clients_that_stall_keep_nobody_out() {
    let served = Served::start(None);
    let _stalled: Vec<_> = (0..40).map(|_| served.send(&asking("Wet?", Value::Null), 10)).collect();
    assert_eq!(served.json(CHAT, &asking("Wet?", Value::Null)).0, 200);
}

#[test]
fn other_sites_are_refused_and_a_token_is_asked_for() {
    let (open, request) = (Served::start(None), asking("Wet?", Value::Null).to_string());
    for header in
        [("origin", "http://other.test"), ("sec-fetch-site", "cross-site"), ("host", "other.test")]
    {
        assert_eq!(open.call(CHAT, &[header], &request).0, 403);
    }
    let guarded = Served::start(Some("a-token-of-some-length"));
    let status =
        |key: &str| guarded.call(CHAT, &[("authorization", &format!("Bearer {key}"))], &request).0;
    assert_eq!([status("a-token-of-some-length"), status("another")], [200, 401]);
}
