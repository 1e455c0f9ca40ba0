//! The default mode: words, meaning and the graph together.

use std::collections::BTreeMap;

use super::{Matches, Probe, Probes, best, best_of};
use crate::corpus::Corpus;

const LEXICAL_WEIGHT: f32 = 0.15;
const CHUNK_WEIGHT: f32 = 0.1;
const TEMPERATURE: f32 = 0.05;
const REFERENCE_SHARE: f32 = 0.1;

pub(super) fn rank(
    corpus: &Corpus,
    probes: &Probes,
    whole: Matches,
    count: usize,
) -> Vec<(usize, f32)> {
    let mut belief = BTreeMap::<usize, f32>::new();
    let mut whole = Some(whole);
    for probe in &probes.probes {
        let matches = whole.take().unwrap_or_else(|| Matches::new(corpus, probe));
        for (passage, probability) in distribution(corpus, probe, &matches, count) {
            *belief.entry(passage).or_default() += probe.weight * probability;
        }
    }
    for &chunk in probes.labels.iter().filter_map(|label| corpus.named_chunks.get(label)).flatten()
    {
        for passage in corpus.chunks[chunk].passages.clone() {
            *belief.entry(passage).or_default() += probes.probes.len() as f32;
        }
    }
    for (passage, mass) in best_of(belief.clone(), 10) {
        for chunk in corpus.graph.chunks_cited_by(passage) {
            let passages = corpus.chunks[chunk].passages.clone();
            for cited in passages.clone() {
                *belief.entry(cited).or_default() += REFERENCE_SHARE * mass / passages.len() as f32;
            }
        }
    }
    best_of(belief, count)
}

fn distribution(
    corpus: &Corpus,
    probe: &Probe,
    matches: &Matches,
    count: usize,
) -> Vec<(usize, f32)> {
    let chunks = corpus.chunk_lexicon.scores(&probe.terms);
    let top = |scores: &[f32]| scores.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let (top_lexical, top_chunk) = (top(&matches.lexical), top(&chunks));
    let score = |(number, passage): (usize, &crate::corpus::Passage)| {
        matches.dense[number]
            + LEXICAL_WEIGHT * matches.lexical[number] / top_lexical
            + CHUNK_WEIGHT * chunks[passage.chunk] / top_chunk
    };
    let scores: Vec<f32> = corpus.passages.iter().enumerate().map(score).collect();
    let (ranked, top) = (best(&scores, count), top(&scores));
    let odds = |score: f32| ((score - top) / TEMPERATURE).exp();
    let total: f32 = ranked.iter().map(|&(_, score)| odds(score)).sum();
    ranked.into_iter().map(|(passage, score)| (passage, odds(score) / total)).collect()
}
