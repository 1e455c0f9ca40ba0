//! Generation with a scripted model, test papers, and the store. The page is tested through the `roadvqa` command.

mod generating;
mod papers;
#[path = "../../../kg-rag/tests/rag/pdf.rs"]
#[expect(dead_code, reason = "kg-rag's tests use more of it")]
mod pdf;
mod reviewing;

use std::path::Path;

use datasets::Sample;

fn read(path: impl AsRef<Path>) -> Vec<Sample> {
    datasets::open(path, &Default::default()).unwrap().map(Result::unwrap).collect()
}

#[track_caller]
fn assert_says(message: impl ToString, words: &[&str]) {
    let message = message.to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in: {message}");
}
