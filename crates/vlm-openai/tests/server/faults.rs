use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;
use vlm_openai::{ApiKey, Server};

use crate::chat::events;
use crate::mock::{Mock, completion, json_response, response};
use crate::{assert_fails_with, generate, impatient, model, stream};

const HALF_AN_ANSWER: &str = r#"data: {"choices": [{"delta": {"content": "Do"}}]}"#;

fn failing_once(failure: String) -> Mock {
    Mock::new(move |request| if request.number == 0 { failure.clone() } else { completion("Yes") })
}

#[test]
fn faults_that_may_pass_are_retried() {
    for failure in [
        response(429, "", ""),
        response(409, "", ""),
        response(524, "", ""),
        response(503, "Retry-After: soon\r\n", "Loading model"),
        String::new(),
        response(200, "Content-Length: 99\r\n", "{\"choi"),
        events(&[]),
        events(&[r#"data: {"error": {"code": 502, "message": "upstream"}}"#]),
    ] {
        let mock = failing_once(failure.clone());
        assert_eq!(stream(&model(&mock)).1, ["Yes"], "{failure}");
    }
}

#[test]
fn retries_end_and_the_error_names_the_place_and_the_cause() {
    let mock = Mock::new(|_| json_response(500, json!({"error": {"message": "out of\nmemory"}})));
    let expected = format!(
        "{}/chat/completions: the server answered 500: out of memory (tried 4 times)",
        mock.url
    );
    assert_eq!(generate(&model(&mock)).unwrap_err().to_string(), expected);
    assert_eq!(mock.requests().len(), 4);
}

#[test]
fn faults_that_will_not_pass_fail_at_once() {
    for (failure, expected) in [
        (json_response(404, json!({"error": "no such model"})), "404: no such model"),
        (json_response(422, json!({"detail": "bad field"})), "422: bad field"),
        (response(401, "", ""), "401: Unauthorized"),
        (response(308, "Location: /v2\r\n", ""), "moved to /v2"),
        (response(429, "Retry-After: 3600\r\n", "quota"), "a wait of 3600 s"),
        (response(200, "Content-Type: text/html\r\n", "<h1>Log in"), "not JSON"),
        (json_response(200, json!({"choices": []})), "no choices"),
        (json_response(200, json!({"error": {"message": "no credit"}})), "no credit"),
    ] {
        let mock = failing_once(failure);
        assert_fails_with(generate(&model(&mock)), expected);
        assert_eq!(mock.requests().len(), 1);
    }
}

#[test]
fn a_prompt_beyond_the_context_is_the_same_error_as_from_a_local_model() {
    for message in [
        "request (5009 tokens) exceeds the available context size (2048 tokens), try increasing it",
        "This model's maximum context length is 2048 tokens. However, you requested 5009 tokens.",
    ] {
        let mock = failing_once(json_response(400, json!({"error": {"message": message}})));
        let error = generate(&model(&mock)).unwrap_err();
        assert!(matches!(error, vlm_api::Error::PromptTooLong { tokens: 5009, context: 2048 }));
    }
}

#[test]
fn retry_after_is_honoured_as_seconds_and_as_a_date() {
    let as_date =
        "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:49:38 GMT\r\n";
    for headers in ["Retry-After: 1\r\n", "Retry-After-Ms: 1000\r\n", as_date] {
        let mock = failing_once(response(429, headers, ""));
        let start = Instant::now();
        assert_eq!(generate(&model(&mock)).unwrap().text, "Yes");
        assert!(start.elapsed() >= Duration::from_secs(1), "{headers}");
    }
}

#[test]
fn a_stream_that_breaks_is_an_error_and_never_repeats_its_text() {
    for (lines, expected) in [
        (&[HALF_AN_ANSWER][..], "stopped before its end"),
        (&[HALF_AN_ANSWER, r#"data: {"error": {"code": 500, "message": "crash"}}"#], "crash"),
    ] {
        let (result, pieces) = stream(&model(&failing_once(events(lines))));
        assert_fails_with(result, expected);
        assert_eq!(pieces, ["Do"]);
    }
}

#[test]
fn a_silent_server_times_out() {
    let mock = Mock::new(|_| {
        thread::sleep(Duration::from_secs(60));
        completion("Late")
    });
    let mut options = impatient();
    options.timeout = Duration::from_millis(50);
    options.retries = 1;
    let model = Server::new(&mock.url, options).unwrap().vlm("tiny");
    assert_fails_with(generate(&model), "timed out (tried 2 times)");
}

#[test]
fn no_more_requests_are_in_flight_than_allowed() {
    let (now, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let mock = Mock::new(move |_| {
        most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        thread::sleep(Duration::from_millis(100));
        now.fetch_sub(1, SeqCst);
        completion("Yes")
    });
    let mut options = impatient();
    options.concurrency = NonZero::new(2).unwrap();
    let server = Server::new(&mock.url, options).unwrap();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| generate(&server.vlm("tiny")).unwrap());
        }
    });
    assert_eq!(seen.load(SeqCst), 2);
}

#[test]
fn keys_reach_the_server_and_nothing_else() {
    let mock = Mock::new(|request| json_response(401, json!({"error": request.head})));
    let mut options = impatient();
    options.api_key = Some(ApiKey::new("sk-secret-1\r\n"));
    let shown_options = format!("{options:?}");
    let model = Server::new(&format!("{}?key=sk-secret-2", mock.url), options).unwrap().vlm("tiny");
    let error = generate(&model).unwrap_err();

    let head = &mock.requests()[0].head;
    assert!(head.contains("Bearer sk-secret-1") && head.contains("?key=sk-secret-2"), "{head}");
    let shown = format!("{shown_options} {model:?} {error} {error:?}");
    assert!(shown.contains("Bearer [hidden]") && !shown.contains("secret"), "{shown}");
}

#[test]
fn a_key_cannot_add_a_header() {
    let mock = Mock::new(|_| completion("Yes"));
    let mut options = impatient();
    options.api_key = Some(ApiKey::new("sk\r\nX-Other: 1"));
    assert_fails_with(Server::new(&mock.url, options), "a line break");
}
