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

/// How often each thread asks every question, when two are compared with one.
const ROUNDS: usize = 10;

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

    let questions = std::fs::read_to_string(folder.join("questions.jsonl"))?;
    let lines: Vec<&str> = questions.lines().collect();
    let ask_all = |first: usize| {
        let in_turn = lines.iter().cycle().skip(first).take(lines.len());
        in_turn.map(|line| time_query(&index, line)).collect::<anyhow::Result<Vec<f64>>>()
    };
    let seconds = ask_all(0)?;

    // Each searcher has a pool of one thread, so that a lone one does not use the second core either.
    let rate = |searchers: usize| {
        let pools = (0..searchers).map(|_| rayon::ThreadPoolBuilder::new().num_threads(1).build());
        let (pools, started) = (pools.collect::<Result<Vec<_>, _>>()?, Instant::now());
        std::thread::scope(|scope| {
            for (number, pool) in pools.iter().enumerate() {
                let first = number * lines.len() / searchers;
                scope.spawn(move || {
                    pool.install(|| (0..ROUNDS).try_for_each(|_| ask_all(first).map(drop)))
                });
            }
        });
        anyhow::Ok(searchers as f64 / started.elapsed().as_secs_f64())
    };
    let two_threads = rate(2)? / rate(1)?;
    println!(
        "{}",
        serde_json::json!({"indexing": indexing, "queries": seconds, "two_threads": two_threads})
    );
    Ok(())
}

fn time_query(index: &Index, line: &str) -> anyhow::Result<f64> {
    let sample: serde_json::Value = serde_json::from_str(line)?;
    let query = Query::new(sample["question"].as_str().context("a line has no question")?);
    let started = Instant::now();
    let found = index.search(&query, &HashedWords, &SearchOptions::default())?;
    ensure!(!found.passages.is_empty(), "nothing was found for {}", query.question);
    Ok(started.elapsed().as_secs_f64())
}
