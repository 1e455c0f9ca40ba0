//! Indexes a corpus from `benches/retrieval_corpus.py` and asks its questions, with an embedder
//! that costs nothing. `cargo xtask bench retrieval` runs it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, ensure};
use kg_rag::{Index, Query, SearchOptions};
use vlm_api::Embedder;

/// As many as all-MiniLM-L6-v2 has.
const DIMENSIONS: usize = 384;

struct HashedWords;

impl Embedder for HashedWords {
    fn name(&self) -> &str {
        "hashed words"
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, vlm_api::Error> {
        let embed = |text: &&str| {
            let mut vector = vec![0.0f32; DIMENSIONS];
            for word in text.to_lowercase().split(|c: char| !c.is_alphanumeric()) {
                let mut hasher = DefaultHasher::new();
                word.hash(&mut hasher);
                vector[hasher.finish() as usize % DIMENSIONS] += 1.0;
            }
            let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt();
            vector.iter().map(|x| x / length).collect()
        };
        Ok(texts.iter().map(embed).collect())
    }
}

fn main() -> anyhow::Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("name the corpus's folder")?);
    let mut index = Index::open_or_create(folder.join("hashed.db"))?;
    let started = Instant::now();
    index.add([folder.join("docs")], &HashedWords, &mut |_| {})?;
    let indexing = started.elapsed().as_secs_f64();

    let mut seconds = Vec::new();
    for line in std::fs::read_to_string(folder.join("questions.jsonl"))?.lines() {
        let sample: serde_json::Value = serde_json::from_str(line)?;
        let query = Query::new(sample["question"].as_str().context("a line has no question")?);
        let started = Instant::now();
        let found = index.search(&query, &HashedWords, &SearchOptions::default())?;
        seconds.push(started.elapsed().as_secs_f64());
        ensure!(!found.passages.is_empty(), "nothing was found for {}", query.question);
    }
    println!("{}", serde_json::json!({"indexing": indexing, "queries": seconds}));
    Ok(())
}
