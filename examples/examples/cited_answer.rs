//! Answers a question about a picture, and prints the rules behind the answer.
//!
//!     cargo run --release -p roadvqa-examples --example cited_answer

use std::path::Path;

use kg_rag::{CiteOptions, CitedVlm, Index};
use vlm_api::{GenerateOptions, Image, Prompt, Vlm};
use vlm_core::{LoadOptions, LocalEmbedder, LocalVlm};

fn main() -> anyhow::Result<()> {
    let assets = Path::new(env!("CARGO_MANIFEST_DIR")).join("assets");
    let embedder = LocalEmbedder::load(LocalEmbedder::DEFAULT, &LoadOptions::default())?;
    let model = LocalVlm::load(LocalVlm::DEFAULT, &LoadOptions::default())?;

    // `Index::open_or_create` would keep the index in a file, and redo only what has changed.
    let mut index = Index::in_memory()?;
    for problem in index.add([assets.join("rules")], &embedder, &mut |_progress| {})?.failed {
        eprintln!("{problem}");
    }
    let model = CitedVlm::new(model, embedder, index, CiteOptions::default())?;

    let picture = Image::open(assets.join("road.png"))?;
    let prompt = Prompt::new().image(picture).text("May I overtake here?");
    let answer = model.generate(&prompt, &GenerateOptions::default())?;

    println!("{}", answer.text);
    for passage in &answer.sources.passages {
        println!("\n{}: {}\n{}", passage.document, passage.heading, passage.text);
    }
    Ok(())
}
