//! The client against scripted servers on loopback, and against llama.cpp's.

mod chat;
mod dialects;
mod embeddings;
mod faults;
mod llama_cpp;
mod mock;

use std::ops::ControlFlow;
use std::time::Duration;

use vlm_api::{Answer, Error, GenerateOptions, Prompt, Vlm};
use vlm_openai::{RemoteVlm, Server, ServerOptions};

use mock::Mock;

fn impatient() -> ServerOptions {
    let mut options = ServerOptions::default();
    options.backoff = Duration::from_millis(1);
    options
}

fn server(mock: &Mock) -> Server {
    Server::new(&mock.url, impatient()).unwrap()
}

fn model(mock: &Mock) -> RemoteVlm {
    server(mock).vlm("tiny")
}

fn generate(model: &RemoteVlm) -> Result<Answer, Error> {
    model.generate(&Prompt::new().text("Stop?"), &GenerateOptions::default())
}

/// The result, and the pieces that came before it.
fn stream(model: &RemoteVlm) -> (Result<Answer, Error>, Vec<String>) {
    let mut pieces = Vec::new();
    let result =
        model.stream(&Prompt::new().text("Stop?"), &GenerateOptions::default(), &mut |text| {
            pieces.push(text.to_owned());
            ControlFlow::Continue(())
        });
    (result, pieces)
}

#[track_caller]
fn assert_fails_with<T: std::fmt::Debug>(result: Result<T, impl ToString>, expected: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(expected), "{message}");
}
