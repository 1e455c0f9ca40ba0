use serde_json::{Value, json};
use vlm_api::Embedder;

use crate::mock::{Mock, json_response};
use crate::{assert_fails_with, server};

/// Embeds a text as (its length, 1), lists the vectors backwards, and has a window of 100 bytes.
fn measuring() -> Mock {
    Mock::new(|request| {
        let input = request.json["input"].as_array().unwrap();
        let lengths: Vec<_> = input.iter().map(|text| text.as_str().unwrap().len()).collect();
        if lengths.iter().any(|&length| length > 100) {
            return json_response(500, json!({"error": {"message": "input is too large"}}));
        }
        let item = |(index, length)| json!({"index": index, "embedding": [length, 1]});
        let data: Value = lengths.into_iter().enumerate().rev().map(item).collect();
        json_response(200, json!({"data": data}))
    })
}

fn lengths(mock: &Mock, texts: &[String]) -> Vec<usize> {
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    let vectors = server(mock).embedder("tiny").embed(&texts).unwrap();
    assert!(vectors.iter().all(|vector| (vector[0].hypot(vector[1]) - 1.0).abs() < 1e-6));
    vectors.iter().map(|vector| (vector[0] / vector[1]).round() as usize).collect()
}

#[test]
fn vectors_have_length_one_and_the_order_of_their_texts() {
    let mock = measuring();
    let texts: Vec<_> = (1..=70).map(|length| "x".repeat(length)).collect();
    assert_eq!(lengths(&mock, &texts), (1..=70).collect::<Vec<_>>());
    assert_eq!(mock.requests().len(), 3);
}

#[test]
fn only_a_text_beyond_the_window_is_cut() {
    let lengths = lengths(&measuring(), &["x".repeat(99), "é".repeat(500), "x".repeat(3)]);
    assert!(matches!(lengths[..], [99, 74..=100, 3]), "{lengths:?}");
}

#[test]
fn unusable_vectors_are_refused() {
    for (data, expected) in [
        (json!([{"embedding": [1]}]), "1 vectors for 2 texts"),
        (json!([{"embedding": [1]}, {"embedding": [0]}]), "zero"),
        (json!([{"embedding": [1]}, {"embedding": [1, 2]}]), "differ in length"),
    ] {
        let mock = Mock::new(move |_| json_response(200, json!({"data": data})));
        assert_fails_with(server(&mock).embedder("tiny").embed(&["a", "b"]), expected);
    }
}
