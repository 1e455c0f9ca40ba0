//! Answers a question about a picture, and prints the rules behind the answer.
//!
//!     cargo run --release -p roadvqa-examples --example cited_answer

use std::path::Path;

use roadvqa::{Assistant, Image, Prompt};

fn main() -> anyhow::Result<()> {
    let assets = Path::new(env!("CARGO_MANIFEST_DIR")).join("assets");
    let assistant = Assistant::builder().docs(assets.join("rules")).build()?;

    let picture = Image::open(assets.join("road.png"))?;
    let answer = assistant.ask(&Prompt::new().image(picture).text("May I overtake here?"))?;

    println!("{:?}: {}", answer.status, answer.text);
    for passage in answer.sources.passages.iter().filter(|passage| passage.cited) {
        println!("{}: {}", passage.document, passage.heading);
    }
    Ok(())
}
