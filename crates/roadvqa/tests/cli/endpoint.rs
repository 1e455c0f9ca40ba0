use std::path::Path;

use serde_json::json;

use crate::mock::{Mock, completion, json_response};
use crate::{assert_fails, roadvqa, stdout};

#[test]
fn ask_goes_to_the_servers_only_model_with_the_key() {
    let mock = Mock::new(|request| match request.number {
        0 => json_response(200, json!({"data": [{"id": "served"}]})),
        _ => completion("Slow down."),
    });
    let mut command = roadvqa(Path::new("."), &["ask", "--endpoint", &mock.url, "Fog?"]);
    assert_eq!(stdout(command.env("OPENAI_API_KEY", "sk-test")), "Slow down.\n");
    let request = &mock.requests()[1];
    assert_eq!(request.json["model"], "served");
    assert!(request.head.contains("Bearer sk-test"), "{}", request.head);
}

#[test]
fn a_refusal_and_a_mistyped_address_are_explained() {
    let mock = Mock::new(|_| json_response(503, json!({"error": {"message": "Loading model"}})));
    let ask = |url| {
        let mut command =
            roadvqa(Path::new("."), &["ask", "--retries=0", "--endpoint", url, "Fog?"]);
        command.env_remove("OPENAI_API_KEY");
        command
    };
    assert_fails(&mut ask(&mock.url), &[&mock.url, "503: Loading model"]);
    assert_eq!(mock.requests().len(), 1);
    assert_fails(&mut ask(mock.url.trim_start_matches("http://")), &["not an HTTP URL"]);
}
