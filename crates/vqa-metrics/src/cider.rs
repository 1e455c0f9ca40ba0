//! CIDEr-D as pycocoevalcap computes it.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::Series;
use crate::corpus::{Corpus, Pair, Word};
use crate::ngrams::{self, Ngram};

const ORDERS: usize = 4;
const SIGMA: f64 = 6.0;

pub(crate) fn cider(corpus: &Corpus) -> Series {
    let by_order: Vec<Vec<f64>> = (1..=ORDERS)
        .into_par_iter()
        .map(|n| {
            let weights = Weights::new(&corpus.pairs, n);
            corpus.pairs.par_iter().map(|pair| weights.mean_similarity(pair)).collect()
        })
        .collect();
    let sum = |item: usize| by_order.iter().map(|scores| scores[item]).sum::<f64>();
    (0..corpus.pairs.len()).map(|item| 10.0 * sum(item) / ORDERS as f64).collect()
}

/// Inverse document frequencies of the n-grams of one length.
struct Weights {
    n: usize,
    /// How many items have the n-gram in a reference.
    frequencies: FxHashMap<Ngram, u32>,
    /// The weight for each frequency.
    by_frequency: Vec<f64>,
}

impl Weights {
    fn new(pairs: &[Pair], n: usize) -> Self {
        let mut frequencies = FxHashMap::default();
        let mut distinct = Vec::new();
        for pair in pairs {
            let counts = pair.references.iter().flat_map(|words| ngrams::count(words, n));
            distinct.extend(counts.map(|(ngram, _)| ngram));
            distinct.sort_unstable();
            distinct.dedup();
            for ngram in distinct.drain(..) {
                *frequencies.entry(ngram).or_default() += 1;
            }
        }
        let weight = |frequency: usize| (pairs.len() as f64).ln() - (frequency.max(1) as f64).ln();
        Self { n, frequencies, by_frequency: (0..=pairs.len()).map(weight).collect() }
    }

    /// The text's TF-IDF vector and its norm.
    fn vector(&self, words: &[Word]) -> (Vec<(Ngram, f64)>, f64) {
        let weigh = |(ngram, count): (Ngram, u32)| {
            let frequency = self.frequencies.get(&ngram).copied().unwrap_or(0);
            (ngram, f64::from(count) * self.by_frequency[frequency as usize])
        };
        let vector: Vec<_> = ngrams::count(words, self.n).into_iter().map(weigh).collect();
        let norm = vector.iter().map(|(_, weight)| weight * weight).sum::<f64>().sqrt();
        (vector, norm)
    }

    fn mean_similarity(&self, pair: &Pair) -> f64 {
        let bigrams = |words: &[Word]| words.len().saturating_sub(1) as f64;
        let (candidate, candidate_norm) = self.vector(&pair.candidate);
        let mut sum = 0.0;
        for words in &pair.references {
            let (reference, reference_norm) = self.vector(words);
            if candidate_norm == 0.0 || reference_norm == 0.0 {
                continue;
            }
            let clipped = |&(ngram, weight): &(Ngram, f64)| {
                ngrams::find(&candidate, ngram).min(weight) * weight
            };
            let product: f64 = reference.iter().map(clipped).sum();
            let gap = bigrams(&pair.candidate) - bigrams(words);
            let length_penalty = (-gap * gap / (2.0 * SIGMA * SIGMA)).exp();
            sum += product / (candidate_norm * reference_norm) * length_penalty;
        }
        sum / pair.references.len() as f64
    }
}
