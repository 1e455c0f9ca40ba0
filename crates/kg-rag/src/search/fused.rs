//! The default mode: words, meaning and the graph together.
//!
//! Each probe of the query spreads its weight over the passages that match it, so that a part of
//! the question with weak matches is not drowned by one with strong matches. The likeliest passages
//! then pass some of theirs along the graph: one step of a personalised PageRank whose edges are
//! weighted by how well their far ends match the query.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Matches, Probes, best, best_of};
use crate::Config;
use crate::corpus::Corpus;

/// A part of a query, such as one option, is read in the light of the whole by this much.
const WHOLE_SHARE: f32 = 0.25;
/// A likeness that is higher by this much makes a figure e times as likely.
const SIGN_TEMPERATURE: f32 = 0.02;

/// How many passages the walk starts from.
const SEEDS: usize = 40;
/// About how many it reaches in a large corpus.
const REACHED: usize = 4096;

/// A passage with less than this share of the best one's weight is not worth citing.
const MIN_SHARE: f32 = 0.01;

type Weights = FxHashMap<usize, f32>;

/// Up to `count` passages, best first. `matches` has an entry for each probe, and `signs` are the
/// figures that the pictures show.
pub(super) fn rank(
    corpus: &Corpus,
    probes: &Probes,
    matches: &[Matches],
    signs: &[(usize, f32)],
    count: usize,
    config: &Config,
) -> Vec<(usize, f32)> {
    let count = count.max(SEEDS);
    let whole = fuse(corpus, &matches[0], config);
    let best_for = |(number, matches): (usize, &Matches)| {
        if number == 0 {
            return best(&whole, count);
        }
        let scores = fuse(corpus, matches, config).into_iter().zip(&whole);
        best_of(
            scores.map(|(score, whole)| score + WHOLE_SHARE * (whole - score)).enumerate(),
            count,
        )
    };
    let scored: Vec<_> = matches
        .par_iter()
        .with_min_len(if corpus.is_large() { 1 } else { usize::MAX })
        .enumerate()
        .map(best_for)
        .collect();
    let mut weights = Weights::with_capacity_and_hasher(REACHED, Default::default());
    for (probe, scored) in probes.probes.iter().zip(scored) {
        divide(&mut weights, probe.weight, &scored, config.search.temperature);
    }
    // A section that the question names, or a sign in its picture, outranks whatever merely
    // resembles the question.
    let total: f32 = probes.probes.iter().map(|probe| probe.weight).sum();
    let captions: Vec<_> = signs
        .iter()
        .map(|&(figure, likeness)| (corpus.figures[figure].passage, likeness))
        .collect();
    divide(&mut weights, total, &captions, SIGN_TEMPERATURE);
    for &chunk in probes.labels.iter().filter_map(|label| corpus.named_chunks.get(label)).flatten()
    {
        for passage in corpus.chunks[chunk].passages.clone() {
            *weights.entry(passage).or_default() += total;
        }
    }
    walk(corpus, &whole, &mut weights, config);

    // A long passage must earn its words.
    let value = |(passage, weight): (usize, f32)| {
        (passage, weight / (corpus.passages[passage].words as f32 + 5.0).sqrt().sqrt())
    };
    best_of(weights.into_iter().map(value), count)
}

pub(super) fn worth_citing(ranked: &[(usize, f32)]) -> &[(usize, f32)] {
    &ranked[..ranked.partition_point(|&(_, value)| value >= MIN_SHARE * ranked[0].1)]
}

/// One score for each passage, on the scale of a cosine.
fn fuse(corpus: &Corpus, matches: &Matches, config: &Config) -> Vec<f32> {
    let for_words = config.search.words / highest(&matches.lexical);
    let for_chunk = config.search.section_words / highest(&matches.chunks);
    let score = |(&chunk, (dense, lexical)): (&u32, (&f32, &f32))| {
        matches
            .chunks
            .get(chunk as usize)
            .map_or(0.0, |chunk| dense + for_words * lexical + for_chunk * chunk)
    };
    corpus
        .searchable_chunks
        .iter()
        .zip(matches.dense.iter().zip(&matches.lexical))
        .map(score)
        .collect()
}

/// Scores are not negative, so they order as their bits do, which compare many at a time.
fn highest(scores: &[f32]) -> f32 {
    f32::from_bits(scores.iter().map(|score| score.to_bits() as i32).fold(0, i32::max) as u32)
        .max(f32::EPSILON)
}

/// Divides `weight` among passages by a softmax of their scores.
fn divide(weights: &mut Weights, weight: f32, scored: &[(usize, f32)], temperature: f32) {
    let best = scored.iter().map(|&(_, score)| score).fold(f32::MIN, f32::max);
    let odds = scored.iter().map(|&(_, score)| ((score - best) / temperature).exp());
    let odds: Vec<f32> = odds.collect();
    let share = weight / odds.iter().sum::<f32>();
    for (&(passage, _), odds) in scored.iter().zip(odds) {
        *weights.entry(passage).or_default() += share * odds;
    }
}

fn walk(corpus: &Corpus, scores: &[f32], weights: &mut Weights, config: &Config) {
    let graph = &corpus.graph;
    let seeds = best_of(weights.iter().map(|(&passage, &weight)| (passage, weight)), SEEDS);
    // An edge is itself evidence, so the match at its far end counts for half as much.
    let mut pass_on = |weight: f32, passages: &mut dyn Iterator<Item = usize>| {
        let scored: Vec<_> = passages.map(|passage| (passage, scores[passage])).collect();
        divide(weights, weight, &scored, 2.0 * config.search.temperature);
    };
    for (seed, weight) in seeds {
        pass_on(config.graph.section * weight, &mut corpus.chunk_of(seed).passages.clone());

        let cited: Vec<usize> = graph.chunks_cited_by(seed).collect();
        for &chunk in &cited {
            pass_on(
                config.graph.references * weight / cited.len() as f32,
                &mut corpus.chunks[chunk].passages.clone(),
            );
        }
    }
}
