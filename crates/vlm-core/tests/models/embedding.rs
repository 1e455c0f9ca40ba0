use vlm_api::{Embedder, Reader, Reranker};
use vlm_core::{LocalEmbedder, LocalReader, LocalReranker};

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
fn remembered_examples_belong_to_their_texts_and_their_model() {
    for name in ["tiny-bert", "tiny-bert-dense"].repeat(2) {
        let embedder =
            LocalEmbedder::load(fixture(name).to_str().unwrap(), &LoadOptions::default()).unwrap();
        for texts in [&["red light", "s"][..], &["red", " lights"], &["red lights"], &[]] {
            assert_eq!(embedder.embed_examples(texts).unwrap(), embedder.embed(texts).unwrap());
        }
    }
}

#[test]
#[ignore = "downloads three models"]
fn published_embedders_match_sentence_transformers() {
    for name in ["all-MiniLM-L6-v2", "all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2"] {
        assert_parity(&format!("sentence-transformers/{name}"), &format!("{name}.jsonl"));
    }
}

#[test]
#[ignore = "downloads a model"]
fn the_reranker_matches_sentence_transformers() {
    #[derive(serde::Deserialize)]
    struct Case {
        question: String,
        passages: Vec<String>,
        scores: Vec<f32>,
    }
    let mut options = LoadOptions::default();
    options.precision = Precision::F32;
    let reranker = LocalReranker::load(LocalReranker::DEFAULT, &options).unwrap();
    let case = cases::<Case>("ms-marco-MiniLM-L6-v2.jsonl").remove(0);
    let passages: Vec<&str> = case.passages.iter().map(String::as_str).collect();
    let scores = reranker.relevance(&case.question, &passages).unwrap();
    assert!(largest_difference(scores.iter(), &case.scores) < 1e-3);
}

#[test]
#[ignore = "downloads a model"]
fn the_reader_matches_transformers() {
    #[derive(serde::Deserialize)]
    struct Case {
        model: String,
        prompts: Vec<String>,
        replies: Vec<String>,
        scores: Vec<Vec<f32>>,
    }
    let case = cases::<Case>("flan-t5-small.jsonl").remove(0);
    let mut options = LoadOptions::default();
    options.precision = Precision::F32;
    let reader = LocalReader::load(&case.model, &options).unwrap();
    // Enough prompts for two batches.
    let prompts: Vec<&str> =
        case.prompts.iter().map(String::as_str).cycle().take(3 * case.prompts.len()).collect();
    let replies: Vec<&str> = case.replies.iter().map(String::as_str).collect();
    let scores = reader.log_likelihoods(&prompts, &replies).unwrap();
    let error = largest_difference(scores.concat().iter(), &case.scores.concat().repeat(3));
    assert!(error < 1e-3, "{error}");
}

#[test]
fn a_checkpoint_of_another_kind_is_no_reader() {
    let error = LocalReader::load(fixture("tiny-bert").to_str().unwrap(), &LoadOptions::default())
        .unwrap_err();
    assert!(error.to_string().contains("t5"), "{error}");
}

fn assert_parity_in_each_role(name: &str, expected: &str) {
    #[derive(serde::Deserialize)]
    struct Case {
        texts: Vec<String>,
        plain: Vec<Vec<f32>>,
        query: Vec<Vec<f32>>,
        document: Vec<Vec<f32>>,
    }
    let (embedder, case) = (
        LocalEmbedder::load(name, &LoadOptions::default()).unwrap(),
        cases::<Case>(expected).remove(0),
    );
    let texts: Vec<&str> = case.texts.iter().map(String::as_str).collect();
    let found =
        [embedder.embed(&texts), embedder.embed_queries(&texts), embedder.embed_documents(&texts)];
    for (found, expected) in found.into_iter().zip([case.plain, case.query, case.document]) {
        assert!(largest_difference(found.unwrap().concat().iter(), &expected.concat()) < 1e-4);
    }
}

#[test]
fn a_dense_module_and_prompts_are_applied_as_sentence_transformers_6_saves_them() {
    assert_parity_in_each_role(
        fixture("tiny-bert-dense").to_str().unwrap(),
        "tiny-bert-dense.jsonl",
    );
}

#[test]
#[ignore = "downloads a model"]
fn e5_gets_the_prefixes_of_its_model_card() {
    assert_parity_in_each_role("intfloat/e5-small-v2", "e5-small-v2.jsonl");
}
