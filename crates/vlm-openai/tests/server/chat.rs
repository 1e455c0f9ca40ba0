use std::ops::ControlFlow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use vlm_api::{Finish, GenerateOptions, Image, Prompt, Vlm};

use crate::mock::{Mock, completion, json_response, response};
use crate::{assert_fails_with, generate, model, server, stream};

pub(crate) fn events(lines: &[&str]) -> String {
    let headers = "Content-Type: text/event-stream; charset=utf-8\r\n";
    response(200, headers, lines.iter().map(|line| format!("{line}\r\n\r\n")).collect::<String>())
}

fn sent_picture(mock: &Mock, part: usize) -> Image {
    let content = &mock.requests()[0].json["messages"][0]["content"];
    let (_, encoded) = content[part]["image_url"]["url"].as_str().unwrap().split_once(',').unwrap();
    Image::decode(&BASE64_STANDARD.decode(encoded).unwrap(), "sent").unwrap()
}

/// A reply whose tokens are each the first of their alternatives, given with probabilities.
fn with_logprobs(positions: &[&[(&str, f64)]]) -> Mock {
    let token =
        |&(text, probability): &(&str, f64)| json!({"token": text, "logprob": probability.ln()});
    let entry = |top: &&[(&str, f64)]| {
        let mut written = token(&top[0]);
        written["top_logprobs"] = top.iter().rev().map(token).collect();
        written
    };
    let text: String = positions.iter().map(|top| top[0].0).collect();
    let content: Value = positions.iter().map(entry).collect();
    let choice = json!({"message": {"content": text}, "logprobs": {"content": content}});
    Mock::new(move |_| json_response(200, json!({"choices": [choice]})))
}

#[test]
fn a_request_holds_the_exact_pixels_then_the_question_with_its_options() {
    let mock = Mock::new(|_| completion(" B"));
    let image = Image::from_rgb(2, 1, vec![1, 2, 3, 250, 251, 252]).unwrap();
    let prompt = Prompt::new().image(image.clone()).text("\"Go\"?").with_options(["Yes", "No"]);
    let answer = model(&mock).generate(&prompt, &GenerateOptions::default().with_max_tokens(7));
    assert_eq!(answer.unwrap().text, "B");

    let request = &mock.requests()[0];
    assert!(request.head.starts_with("POST /v1/chat/completions "), "{}", request.head);
    assert!(!request.head.contains("authorization"));
    assert_eq!(request.json["model"], "tiny");
    assert_eq!(request.json["max_tokens"], 7);
    assert_eq!(request.json["temperature"], 0.0);
    let text = "\"Go\"?\nChoices:\nA. Yes\nB. No\nAnswer with the letter.";
    assert_eq!(request.json["messages"][0]["content"][1]["text"], text);
    assert_eq!(sent_picture(&mock, 0).rgb(), image.rgb());
}

#[test]
fn a_long_picture_is_shrunk_and_keeps_its_shape() {
    let mock = Mock::new(|_| completion("Grey"));
    let prompt = Prompt::new().image(Image::from_rgb(4096, 8, vec![9; 4096 * 8 * 3]).unwrap());
    model(&mock).generate(&prompt, &GenerateOptions::default()).unwrap();
    let sent = sent_picture(&mock, 0);
    assert_eq!((sent.width(), sent.height()), (2048, 4));
}

#[test]
fn a_stream_skips_comments_and_events_without_choices() {
    let mock = Mock::new(|_| {
        events(&[
            r#"data: {"choices": [], "prompt_filter_results": []}"#,
            ": keep-alive",
            r#"data: {"choices": [{"delta": {"role": "assistant", "content": null}}]}"#,
            r#"data:{"choices": [{"delta": {"content": " Stop"}}], "usage": null}"#,
            r#"data: {"choices": [{"delta": {"content": " 🛑"}, "finish_reason": "length"}]}"#,
            r#"data: {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 2}}"#,
            "data: [DONE]",
        ])
    });
    let (answer, pieces) = stream(&model(&mock));
    let answer = answer.unwrap();
    assert_eq!(pieces, ["Stop", " 🛑"]);
    assert_eq!((answer.text.as_str(), answer.finish), ("Stop 🛑", Finish::Length));
    assert_eq!((answer.tokens.prompt, answer.tokens.generated), (11, 2));
    assert_eq!(mock.requests()[0].json["messages"][0]["content"], "Stop?");
}

#[test]
fn the_receiver_can_end_a_stream() {
    let mock = Mock::new(|_| events(&[r#"data: {"choices": [{"delta": {"content": "la"}}]}"#; 3]));
    let answer = model(&mock)
        .stream(&Prompt::new(), &GenerateOptions::default(), &mut |_| ControlFlow::Break(()))
        .unwrap();
    assert_eq!((answer.text.as_str(), answer.finish), ("la", Finish::Interrupted));
}

#[test]
fn a_server_that_does_not_stream_still_feeds_the_receiver() {
    assert_eq!(stream(&model(&Mock::new(|_| completion("Yes.")))).1, ["Yes."]);
}

#[test]
fn a_reply_without_an_answer_says_what_came_instead() {
    for (message, finish_reason, expected) in [
        (json!({"content": "", "reasoning_content": "Hm"}), "stop", "holds only reasoning"),
        (json!({"content": "\n", "reasoning": "Hm"}), "length", "all its tokens on reasoning"),
        (json!({"content": null, "refusal": "I can't"}), "stop", "refused: I can't"),
        (json!({}), "content_filter", "content filter"),
    ] {
        let reply = json!({"choices": [{"message": message, "finish_reason": finish_reason}]});
        let mock = Mock::new(move |_| json_response(200, reply.clone()));
        let message = generate(&model(&mock)).unwrap_err().to_string();
        assert!(message.contains("no answer came") && message.contains(expected), "{message}");
    }
}

#[test]
fn an_answer_that_a_filter_cut_short_says_so() {
    let reply = json!({"choices": [{"message": {"content": "You may"}, "finish_reason": "content_filter"}]});
    let answer = generate(&model(&Mock::new(move |_| json_response(200, reply.clone())))).unwrap();
    assert!(answer.warnings[0].contains("content filter"));
}

#[test]
fn log_probabilities_come_best_first_and_no_more_than_asked() {
    let mock = with_logprobs(&[&[("Red", 0.5), ("Green", 0.25), ("Blue", 0.0)]]);
    let mut options = GenerateOptions::default();
    options.top_logprobs = Some(2);
    let answer = model(&mock).generate(&Prompt::new(), &options).unwrap();
    let top: Vec<_> = answer.logprobs[0].top.iter().map(|t| (&t.bytes[..], t.logprob)).collect();
    assert_eq!(top, [(&b"Red"[..], 0.5_f32.ln()), (&b"Green"[..], 0.25_f32.ln())]);
    assert_eq!(mock.requests()[0].json["top_logprobs"], 2);
}

#[test]
fn options_are_scored_where_the_letter_is_written() {
    let mock = with_logprobs(&[
        &[("Answer", 0.9), ("A", 0.1)],
        &[(":", 1.0)],
        &[(" B", 0.4), ("B", 0.2), (" A", 0.2), (" D", 0.2)],
    ]);
    let prompt = Prompt::new().with_options(["x", "y", "z"]);
    let scores = model(&mock).score_options(&prompt).unwrap();
    for (got, expected) in scores.probabilities.iter().zip([0.25, 0.75, 0.0]) {
        assert!((got - expected).abs() < 1e-6, "{scores:?}");
    }

    let no_letter = with_logprobs(&[&[("Red", 1.0)]]);
    assert_fails_with(model(&no_letter).score_options(&prompt), "names no one option");
    let no_logprobs = Mock::new(|_| completion("B"));
    let read = model(&no_logprobs).score_options(&prompt).unwrap();
    assert_eq!((read.probabilities, read.from_reply), (vec![0.0, 1.0, 0.0], true));
}

#[test]
fn the_token_limit_takes_the_name_that_the_server_demands() {
    let mock = Mock::new(|request| match request.json.get("max_tokens") {
        Some(_) => json_response(
            400,
            json!({"error": {"message": "Unsupported parameter. Use 'max_completion_tokens' instead."}}),
        ),
        None => completion(&request.json["max_completion_tokens"].to_string()),
    });
    let model = model(&mock);
    assert_eq!(generate(&model).unwrap().text, "256");
    assert_eq!(generate(&model).unwrap().text, "256");
    assert_eq!(mock.requests().len(), 3);
}

#[test]
fn a_lone_model_needs_no_name() {
    let listing = |data: Value| Mock::new(move |_| json_response(200, json!({"data": data})));
    assert_eq!(server(&listing(json!([{"id": "a"}]))).only_model().unwrap(), "a");
    let two = listing(json!([{"id": "a"}, {"id": "b"}]));
    assert_fails_with(server(&two).only_model(), "name one: a, b");
    assert_eq!(server(&Mock::new(|_| response(404, "", ""))).only_model().unwrap(), "default");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_stream_gives_an_error_or_the_text_that_was_passed_on(lines in prop::collection::vec(prop::sample::select(&[
        r#"data: {"choices": [{"delta": {"content": "é"}}]}"#,
        r#"data: {"choices": [{"delta": {"content": " "}, "logprobs": {"content": [{"token": "", "logprob": null}]}}]}"#,
        r#"data: {"choices": [{"finish_reason": "stop"}]}"#,
        r#"data: {"choices": [{"delta": {"content": "x"}, "finish_reason": "length"}], "usage": {}}"#,
        r#"data: {"error": null}"#, "data: {", "data:", "data: [DONE]", "event: ping", ":", "",
    ][..]), 0..6)) {
        let mock = Mock::new(move |_| events(&lines));
        if let (Ok(answer), pieces) = stream(&model(&mock)) {
            let streamed = pieces.concat();
            prop_assert_eq!(answer.text.trim(), streamed.trim());
        }
    }
}
