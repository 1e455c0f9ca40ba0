use vlm_api::Embedder;
use vlm_core::LocalEmbedder;

use crate::*;

#[derive(serde::Deserialize)]
struct Case {
    text: String,
    vector: Vec<f32>,
}

fn assert_parity(name: &str, expected: &str) {
    let (embedder, cases) =
        (LocalEmbedder::load(name, &LoadOptions::default()).unwrap(), cases::<Case>(expected));
    // Enough texts for several batches.
    let cases: Vec<&Case> = cases.iter().cycle().take(4 * cases.len()).collect();
    let vectors =
        embedder.embed(&cases.iter().map(|case| case.text.as_str()).collect::<Vec<_>>()).unwrap();
    let expected: Vec<f32> = cases.iter().flat_map(|case| case.vector.clone()).collect();
    let error = largest_difference(vectors.concat().iter(), &expected);
    println!("{name}: vectors differ by {error:e}");
    assert!(error < 1e-4);
    assert!(embedder.embed(&[]).unwrap().is_empty());
}

#[test]
fn a_tiny_embedder_matches_sentence_transformers() {
    assert_parity(fixture("tiny-bert").to_str().unwrap(), "tiny-bert.jsonl");
}

#[test]
#[ignore = "downloads two models"]
fn published_embedders_match_sentence_transformers() {
    for name in ["all-MiniLM-L6-v2", "all-mpnet-base-v2"] {
        assert_parity(&format!("sentence-transformers/{name}"), &format!("{name}.jsonl"));
    }
}
