//! Servers and models that reason, refuse parameters, or leave replies unfinished.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::mock::{completion, json_response, response};
use crate::*;

fn reply(content: impl Into<Value>, finish_reason: &str) -> String {
    json_response(
        200,
        json!({"choices": [{"message": {"content": content.into()}, "finish_reason": finish_reason}]}),
    )
}

fn refusal(message: &str) -> String {
    json_response(400, json!({"error": {"message": message}}))
}

/// Writes these tokens up to the request's limit. Each has the probability 0.7, beside `A` at 0.3 after a space.
fn writing(tokens: &'static [&'static str]) -> Mock {
    Mock::new(move |request| {
        let limit = request.json["max_tokens"]
            .as_u64()
            .map_or(tokens.len(), |limit| tokens.len().min(limit as usize));
        let entry = |token: &&str| {
            let rival = if token.trim() == "B" { 0.3_f64.ln() } else { -13.0 };
            let top = json!([{"token": token, "logprob": 0.7_f64.ln()}, {"token": " A", "logprob": rival}]);
            json!({"token": token, "logprob": 0.7_f64.ln(), "top_logprobs": top})
        };
        let choice = json!({
            "message": {"content": tokens[..limit].concat()},
            "logprobs": {"content": Vec::from_iter(tokens[..limit].iter().map(entry))},
            "finish_reason": if limit < tokens.len() { "length" } else { "stop" },
        });
        json_response(200, json!({"choices": [choice]}))
    })
}

#[test]
fn reasoning_is_left_out_however_the_stream_is_cut() {
    for content in [
        "<think>Is it <b>green</b>?</think>\n\nred",
        " [THINK]é[/THINK]red",
        "<think></think>red",
        "red",
    ] {
        assert_eq!(generate(&model(&Mock::new(move |_| completion(content)))).unwrap().text, "red");
        let pieces = content.chars().map(|piece| {
            format!("data: {}\n\n", json!({"choices": [{"delta": {"content": piece}}]}))
        });
        let body = String::from_iter(pieces) + "data: [DONE]\n\n";
        let mock = Mock::new(move |_| response(200, "Content-Type: text/event-stream\r\n", &body));
        let (answer, shown) = stream(&model(&mock));
        assert_eq!([answer.unwrap().text, shown.concat()], ["red"; 2]);
    }
    let parts = json!([{"type": "thinking", "thinking": []}, {"type": "text", "text": "red"}]);
    for content in [json!("The template opened this.</think>red"), parts] {
        assert_eq!(
            generate(&model(&Mock::new(move |_| reply(content.clone(), "stop")))).unwrap().text,
            "red"
        );
    }
    assert_eq!(generate(&model(&Mock::new(|_| completion("<th")))).unwrap().text, "<th");
}

#[test]
fn options_are_scored_after_prose_or_reasoning_and_never_from_an_unlikely_letter() {
    let prompt = Prompt::new().with_options(["Go", "Stop"]);
    for tokens in [
        &["<think>", "A", " is", " it", "?", " No", ",", " not", " so", ".", "</think>", "\n", "B"]
            [..],
        &[
            "A", " red", " light", " shows", " here", ",", " and", " so", " the", " answer", " is",
            " B",
        ],
    ] {
        let scores = model(&writing(tokens)).score_options(&prompt).unwrap();
        assert!((scores.probabilities[1] - 0.7).abs() < 1e-4 && !scores.from_reply, "{scores:?}");
    }
    let scores = model(&writing(&["You", " must", " stop", "."])).score_options(&prompt).unwrap();
    assert_eq!((scores.probabilities, scores.from_reply), (vec![0.0, 1.0], true));
}

#[test]
fn an_unfinished_reply_is_retried_and_then_a_fault() {
    for (content, finish_reason) in
        [("", "length"), ("<think>Hm", "length"), ("The li", "abort"), ("", "error")]
    {
        let mock = Mock::new(move |request| {
            if request.number == 0 { reply(content, finish_reason) } else { completion("Red.") }
        });
        assert_eq!(generate(&model(&mock)).unwrap().text, "Red.");
        assert!(generate(&model(&Mock::new(move |_| reply(content, finish_reason)))).is_err());
    }
}

#[test]
fn a_refused_parameter_is_dropped_or_lowered_with_one_warning() {
    for (name, message, then) in [
        (
            "temperature",
            "Unsupported value: 'temperature' does not support 0.5 with this model.",
            json!(null),
        ),
        (
            "seed",
            r#"Invalid JSON payload received. Unknown name "seed": Cannot find field."#,
            json!(null),
        ),
        ("logprobs", "Logprobs is not enabled for this model", json!(null)),
        (
            "top_logprobs",
            "Invalid value for 'top_logprobs': must be less than or equal to 5.",
            json!(5),
        ),
        (
            "top_logprobs",
            "Requested sample logprobs of 20, which is greater than max allowed: 10",
            json!(10),
        ),
    ] {
        let mock = Mock::new(move |request| {
            if request.json[name] == then { completion("Red.") } else { refusal(message) }
        });
        let (warnings, mut options) =
            (Arc::new(Mutex::new(Vec::new())), GenerateOptions::default());
        let heard = warnings.clone();
        let server =
            impatient().on_warning(move |warning| heard.lock().unwrap().push(warning.to_owned()));
        let model = Server::new(&mock.url, server).unwrap().vlm("tiny");
        (options.temperature, options.top_logprobs) = (0.5, Some(20));
        for _ in 0..3 {
            assert_eq!(model.generate(&Prompt::new(), &options).unwrap().text, "Red.");
        }
        let warnings = warnings.lock().unwrap();
        assert!(warnings.len() == 1 && warnings[0].contains(name), "{warnings:?}");
        assert_eq!(mock.requests().len(), 4);
    }
}

#[test]
fn a_refusal_that_only_mentions_a_parameter_changes_no_later_request() {
    let mock = Mock::new(|request| {
        if request.number < 2 {
            refusal("bad picture in {temperature: 0}")
        } else {
            completion("Red.")
        }
    });
    let model = model(&mock);
    assert_fails_with(generate(&model), "bad picture");
    generate(&model).unwrap();
    assert_eq!(mock.requests()[2].json["temperature"], 0.0);
}

#[test]
fn each_servers_words_for_a_long_prompt_are_known() {
    for message in [
        "The decoder prompt (length 5000) is longer than the maximum model length of 4096. Make sure that `max_model_len` is no smaller.",
        "The input token count (5000) exceeds the maximum number of tokens allowed (4096).",
        "prompt is too long: 5000 tokens > 4096 maximum",
    ] {
        let result = generate(&model(&Mock::new(move |_| refusal(message))));
        assert!(
            matches!(result, Err(Error::PromptTooLong { tokens: 5000, context: 4096 })),
            "{result:?}"
        );
    }
}
