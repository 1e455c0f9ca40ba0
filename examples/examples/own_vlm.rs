//! Gives a model of your own retrieval and citations: implement `Vlm`, and wrap it.
//!
//!     cargo run --release -p roadvqa-examples --example own_vlm

use kg_rag::{CiteOptions, CitedVlm, Index};
use vlm_api::{Answer, Error, GenerateOptions, OnText, Prompt, Vlm};
use vlm_core::{LoadOptions, LocalEmbedder};

/// Stands in for a real model. It reads out the first line of its prompt that states a duty.
struct Quoter;

impl Vlm for Quoter {
    fn name(&self) -> &str {
        "quoter"
    }

    fn stream(
        &self,
        prompt: &Prompt,
        _: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        let text = prompt.question();
        let reply = text.lines().find(|line| line.contains("must")).unwrap_or("I know of no rule.");
        let _ = on_text(reply);
        Ok(Answer::new(reply))
    }
}

fn main() -> anyhow::Result<()> {
    let embedder = LocalEmbedder::load(LocalEmbedder::DEFAULT, &LoadOptions::default())?;
    let mut index = Index::in_memory()?;
    index.add(
        [concat!(env!("CARGO_MANIFEST_DIR"), "/assets/rules")],
        &embedder,
        &mut |_progress| {},
    )?;

    let model = CitedVlm::new(Quoter, embedder, index, CiteOptions::default())?;
    let answer = model.generate(
        &Prompt::new().text("May I overtake before a bend?"),
        &GenerateOptions::default(),
    )?;
    anyhow::ensure!(!answer.sources.passages.is_empty(), "no rule was found");
    println!("{}\n({})", answer.text, answer.sources.passages[0].heading);
    Ok(())
}
