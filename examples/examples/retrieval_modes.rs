//! Shows what each search mode finds first.
//!
//!     cargo run --release -p roadvqa-examples --example retrieval_modes -- [DOCUMENTS [QUESTION]]

use std::time::Instant;

use kg_rag::{Index, Mode, Query, SearchOptions};
use vlm_core::{LoadOptions, LocalEmbedder};

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let documents =
        arguments.next().unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/rules").into());
    let query =
        Query::new(arguments.next().unwrap_or("How far should I stay behind a lorry?".into()));

    let embedder = LocalEmbedder::load(LocalEmbedder::DEFAULT, &LoadOptions::default())?;
    let mut index = Index::in_memory()?;
    index.add([documents], &embedder, &mut |_progress| {})?;

    for &mode in Mode::ALL {
        let (mut options, started) = (SearchOptions::default(), Instant::now());
        options.mode = mode;
        let found = index.search(&query, &embedder, &options)?;
        println!("{mode}, in {:.0?}:", started.elapsed());
        for passage in found.passages.iter().take(3) {
            println!("  {}: {}", passage.heading, passage.text.lines().next().unwrap_or_default());
        }
    }
    Ok(())
}
