//! BLEU with pycocoevalcap's smoothing and its closest reference length.

use std::sync::Arc;

use rayon::prelude::*;

use crate::corpus::{Corpus, Pair};
use crate::{Series, ngrams};

// An item's counts: two lengths, then the matches and the n-grams for each order.
const CANDIDATE_LENGTH: usize = 0;
const REFERENCE_LENGTH: usize = 1;
const MATCHES: usize = 2;
const NGRAMS: usize = 6;
const WIDTH: usize = 10;

/// BLEU-1 to BLEU-4.
pub(crate) fn bleu(corpus: &Corpus) -> [Series; 4] {
    let counts: Arc<[f64]> = corpus.pairs.par_iter().flat_map_iter(counts).collect();
    [score::<1>, score::<2>, score::<3>, score::<4>]
        .map(|formula| Series::from_counts(counts.clone(), WIDTH, formula))
}

fn counts(pair: &Pair) -> [f64; WIDTH] {
    let length = pair.candidate.len();
    let lengths = pair.references.iter().map(|reference| reference.len());
    let closest = lengths.min_by_key(|&other| (other.abs_diff(length), other));

    let mut counts = [0.0; WIDTH];
    counts[CANDIDATE_LENGTH] = length as f64;
    counts[REFERENCE_LENGTH] = closest.unwrap_or(0) as f64;
    for order in 0..4 {
        let matches = ngrams::clipped_matches(&pair.candidate, &pair.references, order + 1);
        counts[MATCHES + order] = matches.into();
        counts[NGRAMS + order] = length.saturating_sub(order) as f64;
    }
    counts
}

fn score<const N: usize>(counts: &[f64]) -> f64 {
    let ratio = |above: usize, below: usize| (counts[above] + 1e-15) / (counts[below] + 1e-9);
    let precisions: f64 = (0..N).map(|order| ratio(MATCHES + order, NGRAMS + order)).product();
    let length = ratio(CANDIDATE_LENGTH, REFERENCE_LENGTH);
    let brevity_penalty = if length < 1.0 { (1.0 - 1.0 / length).exp() } else { 1.0 };
    precisions.powf(1.0 / N as f64) * brevity_penalty
}
