//! Starts llama.cpp's server. `cargo xtask test` puts `llama-server` on the path, and names in
//! `ROADVQA_TEST_GGUF` the folder that `reference/gguf_models.py` wrote.

use std::net::TcpListener;
use std::ops::ControlFlow;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use vlm_api::{Embedder, Finish, GenerateOptions, Image, Prompt, Vlm};
use vlm_openai::{ApiKey, Server, ServerOptions};

use crate::assert_fails_with;

const KEY: &str = "test-key";

struct LlamaServer {
    process: Child,
    url: String,
}

impl LlamaServer {
    fn start(arguments: &[&str]) -> Self {
        let folder = std::env::var_os("ROADVQA_TEST_GGUF").expect("`cargo xtask test` sets it");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let process = Command::new("llama-server")
            .current_dir(folder)
            .args(["--host", "127.0.0.1", "--port", &port.to_string(), "--api-key", KEY])
            .args(arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("llama-server is on the path");
        Self { process, url: format!("http://127.0.0.1:{port}") }
    }

    /// Retries carry the first request past the refused connections and the 503s of loading.
    fn client(&self, key: &str) -> Server {
        let mut options = ServerOptions::default();
        options.api_key = Some(ApiKey::new(key));
        options.retries = 40;
        options.max_wait = Duration::from_millis(500);
        Server::new(&self.url, options).unwrap()
    }
}

impl Drop for LlamaServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs llama.cpp and converted models"]
fn published_smolvlm_in_llama_cpp_sees_pictures_streams_and_scores_options() {
    let arguments = ["-m", "smolvlm.gguf", "--mmproj", "mmproj-smolvlm.gguf", "-c", "2048"];
    let llama = LlamaServer::start(&arguments);
    let server = llama.client(KEY);
    let model = server.vlm(server.only_model().unwrap());
    assert_eq!(model.name(), "smolvlm.gguf");

    let green = Image::from_rgb(64, 64, [0, 200, 0].repeat(64 * 64)).unwrap();
    let prompt = Prompt::new().image(green).text("What colour is this picture?");
    let mut options = GenerateOptions::default().with_max_tokens(16);
    options.top_logprobs = Some(3);
    let whole = model.generate(&prompt, &options).unwrap();
    assert!(whole.text.to_lowercase().contains("green"), "{}", whole.text);
    assert!(whole.logprobs.iter().all(|token| token.top.len() == 3));

    let mut text = String::new();
    let streamed = model.stream(&prompt, &options, &mut |piece| {
        text.push_str(piece);
        ControlFlow::Continue(())
    });
    let streamed = streamed.unwrap();
    assert_eq!((&text, streamed.tokens), (&whole.text, whole.tokens));
    assert_eq!(streamed.logprobs[0].bytes, whole.logprobs[0].bytes);
    assert!(whole.tokens.prompt > 64);

    let cut = model.generate(&prompt, &GenerateOptions::default().with_max_tokens(1)).unwrap();
    assert_eq!(cut.finish, Finish::Length);
    let scores = model.score_options(&prompt.with_options(["Red", "Green", "Blue"])).unwrap();
    assert_eq!(scores.best(), Some(1), "{scores:?}");

    let too_long = Prompt::new().text("road ".repeat(5000));
    assert_fails_with(model.generate(&too_long, &options), "context holds 2048");
    let stranger = llama.client("wrong-key").vlm("any");
    assert_fails_with(stranger.generate(&Prompt::new().text("Hello"), &options), "401");
}

#[test]
#[ignore = "needs llama.cpp and converted models"]
fn llama_cpp_embeds_texts_of_any_length() {
    let llama = LlamaServer::start(&["-m", "minilm.gguf", "--embeddings"]);
    let (fog, cake) = ("Slow down in fog. ", "The cake has lemon icing. ");
    let texts = [fog, cake, "Drive slowly when it is misty.", &fog.repeat(400), ""];
    let vectors = llama.client(KEY).embedder("minilm").embed(&texts).unwrap();
    assert_eq!((vectors.len(), vectors[0].len()), (5, 384));
    for about_fog in &vectors[2..4] {
        let [to_fog, to_cake]: [f32; 2] =
            [0, 1].map(|other| about_fog.iter().zip(&vectors[other]).map(|(a, b)| a * b).sum());
        assert!(to_fog > to_cake + 0.2, "{to_fog} {to_cake}");
    }
}
