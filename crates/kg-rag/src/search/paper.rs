//! SafeDriveRAG's multi-scale subgraph retrieval (its equations 5 to 7).

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::selection::{MAX_ENTITIES, Selection};
use super::{Probes, best, best_of};
use crate::corpus::Corpus;

/// δ: an entity this similar to a keyword is an anchor.
const ANCHOR_SIMILARITY: f32 = 0.6;
/// The most anchors that one keyword gives, so that a large corpus does not slow a query.
const ANCHORS_PER_KEYWORD: usize = 20;
/// h
const HOPS: i32 = 2;
/// λ
const HOP_DECAY: f32 = 0.5;
/// α
const ENTITY_WEIGHT: f32 = 0.2;
/// An entity in more passages than this is related to everything, so no hop starts from it.
const HUB_FREQUENCY: usize = 100;
const MAX_CHUNKS: usize = 3;

/// `cosines` holds the query's similarity to each passage.
pub(super) fn select(corpus: &Corpus, probes: &Probes, cosines: &[f32], selection: &mut Selection) {
    let Some(query) = probes.sample_vector() else { return };
    let relevance: FxHashMap<usize, f32> = expand(corpus, anchors(corpus, probes))
        .into_iter()
        .map(|(entity, hops)| {
            (entity, corpus.entity_vectors.similarity(query, entity) * HOP_DECAY.powi(hops))
        })
        .collect();
    let kept = best_of(relevance.iter().map(|(&entity, &score)| (entity, score)), MAX_ENTITIES);
    let kept: Vec<usize> = kept.into_iter().map(|(entity, _)| entity).collect();

    let passages = kept.iter().flat_map(|&entity| corpus.graph.passages_with(entity));
    let chunks: BTreeSet<usize> = passages.map(|passage| corpus.passages[passage].chunk).collect();
    let scored = chunks.into_iter().map(|chunk| {
        let passages = corpus.chunks[chunk].passages.clone();
        // An embedder reads only the start of a long chunk, so its best passage stands for it.
        let similarity = cosines[passages.clone()].iter().copied().fold(0.0, f32::max);
        let entities = entity_evidence(corpus, passages, &relevance);
        (chunk, ENTITY_WEIGHT * entities + (1.0 - ENTITY_WEIGHT) * similarity)
    });

    let ranked = best_of(scored, MAX_CHUNKS);
    for (rank, &(chunk, score)) in ranked.iter().enumerate() {
        // Each chunk but the last leaves half of what remains to those after it.
        let words = if rank + 1 < ranked.len() {
            selection.words_left() / 2
        } else {
            selection.words_left()
        };
        if let Some((run, words)) = window(corpus, chunk, cosines, words, selection) {
            selection.take_run(run, words, score);
        }
    }
    selection.entities = Some(kept);
}

fn anchors(corpus: &Corpus, probes: &Probes) -> Vec<usize> {
    let nearest = probes.keywords.iter().flat_map(|keyword| {
        best(&corpus.entity_vectors.similarities(keyword), ANCHORS_PER_KEYWORD)
    });
    nearest.filter(|&(_, cosine)| cosine >= ANCHOR_SIMILARITY).map(|(entity, _)| entity).collect()
}

/// The entities within reach of the anchors, and how many hops away each is.
fn expand(corpus: &Corpus, anchors: Vec<usize>) -> FxHashMap<usize, i32> {
    let mut reached: FxHashMap<usize, i32> = anchors.iter().map(|&entity| (entity, 0)).collect();
    let mut frontier = anchors;
    for hops in 1..=HOPS {
        let mut next = Vec::new();
        for entity in
            frontier.into_iter().filter(|&entity| corpus.graph.frequency(entity) <= HUB_FREQUENCY)
        {
            for related in corpus.graph.related_entities(entity) {
                reached.entry(related).or_insert_with(|| {
                    next.push(related);
                    hops
                });
            }
        }
        frontier = next;
    }
    reached
}

/// The sum of equation 7 over the candidates in one chunk, each damped by its degree.
fn entity_evidence(
    corpus: &Corpus,
    passages: Range<usize>,
    relevance: &FxHashMap<usize, f32>,
) -> f32 {
    let entities: BTreeSet<usize> =
        passages.flat_map(|passage| corpus.graph.entities_in(passage)).collect();
    let count = entities.len().max(1) as f32;
    let damped =
        |entity| Some(relevance.get(&entity)? / (corpus.graph.frequency(entity) as f32).sqrt());
    entities.into_iter().filter_map(damped).sum::<f32>() / count.sqrt()
}

/// As much of a chunk as fits in `budget`, grown from its best passage, and the words that it has.
fn window(
    corpus: &Corpus,
    chunk: usize,
    cosines: &[f32],
    budget: usize,
    selection: &Selection,
) -> Option<(Range<usize>, usize)> {
    let bounds = corpus.chunks[chunk].passages.clone();
    let is_free = |passage: &usize| bounds.contains(passage) && !selection.has(*passage);
    let fitting = bounds
        .clone()
        .filter(|passage| is_free(passage) && corpus.passages[*passage].words <= budget);
    let centre = best_of(fitting.map(|passage| (passage, cosines[passage])), 1).first()?.0;

    let (mut run, mut words) = (centre..centre + 1, corpus.passages[centre].words);
    loop {
        let cost = |passage: usize, gap: usize| {
            corpus.passages[passage].words + corpus.passages[gap].gap_words
        };
        let before = run
            .start
            .checked_sub(1)
            .filter(is_free)
            .map(|passage| (passage, cost(passage, run.start)));
        let after = Some(run.end).filter(is_free).map(|passage| (passage, cost(passage, passage)));
        let affordable =
            before.into_iter().chain(after).filter(|&(_, cost)| words + cost <= budget);
        let Some((passage, cost)) = affordable.max_by(|a, b| cosines[a.0].total_cmp(&cosines[b.0]))
        else {
            return Some((run, words));
        };
        run = run.start.min(passage)..run.end.max(passage + 1);
        words += cost;
    }
}
