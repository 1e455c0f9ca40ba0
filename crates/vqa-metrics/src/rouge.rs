//! ROUGE in its two conventions: pycocoevalcap's and rouge-score's.

use rustc_hash::FxHashMap;

use crate::corpus::{Pair, Texts, Word};
use crate::{Item, Series, ngrams};

const BETA: f64 = 1.2;

/// pycocoevalcap's ROUGE-L, over PTB tokens.
pub(crate) fn rouge_l(tokens: &Texts) -> Series {
    // Splitting at each space keeps "2 1/2" whole, and makes empty text one empty token.
    tokens.split(|text| text.split(' ')).series(|pair| {
        let (mut precision, mut recall) = (0.0_f64, 0.0_f64);
        for reference in &pair.references {
            let common = longest_common_subsequence(&pair.candidate, reference) as f64;
            precision = precision.max(common / pair.candidate.len() as f64);
            recall = recall.max(common / reference.len() as f64);
        }
        f_measure(precision, recall, BETA)
    })
}

/// rouge-score's F1 for ROUGE-1, ROUGE-2 and ROUGE-L, over runs of ASCII letters and digits.
pub(crate) fn rouge_f(items: &[Item]) -> [Series; 3] {
    let texts = Texts::new(items, str::to_lowercase);
    let corpus = texts.split(|text| {
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
    });
    let subsequence = |pair: &Pair| {
        pair.best(|reference| {
            let common = longest_common_subsequence(&pair.candidate, reference);
            f1(common, pair.candidate.len(), reference.len())
        })
    };
    [
        corpus.series(|pair| rouge_n(pair, 1)),
        corpus.series(|pair| rouge_n(pair, 2)),
        corpus.series(subsequence),
    ]
}

fn rouge_n(pair: &Pair, n: usize) -> f64 {
    pair.best(|reference| {
        let common = ngrams::clipped_matches(&pair.candidate, &[reference], n);
        f1(common as usize, pair.candidate.windows(n).len(), reference.windows(n).len())
    })
}

/// F1 of `common` things among the candidate's and the reference's.
pub(crate) fn f1(common: usize, candidate: usize, reference: usize) -> f64 {
    let share = |of: usize| common as f64 / of.max(1) as f64;
    f_measure(share(candidate), share(reference), 1.0)
}

fn f_measure(precision: f64, recall: f64, beta: f64) -> f64 {
    if precision == 0.0 || recall == 0.0 {
        return 0.0;
    }
    (1.0 + beta * beta) * precision * recall / (recall + beta * beta * precision)
}

/// The bit-parallel method of Crochemore and others (2001), 64 words of `second` at a time.
fn longest_common_subsequence(first: &[Word], second: &[Word]) -> usize {
    let mut carries = vec![false; first.len()];
    let mut places: FxHashMap<Word, u64> = FxHashMap::default();
    places.reserve(second.len().min(64));
    let mut length = 0;
    for strip in second.chunks(64) {
        places.clear();
        for (place, &word) in strip.iter().enumerate() {
            *places.entry(word).or_default() |= 1 << place;
        }
        // A zero marks each place at which the subsequence grows by one.
        let mut row = u64::MAX;
        for (word, carry) in first.iter().zip(&mut carries) {
            let matches = places.get(word).copied().unwrap_or(0);
            let (sum, overflow) = row.carrying_add(row & matches, *carry);
            (row, *carry) = (sum | (row & !matches), overflow);
        }
        length += row.count_zeros() as usize;
    }
    length
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn by_table(first: &[Word], second: &[Word]) -> usize {
        let mut table = vec![vec![0; second.len() + 1]; first.len() + 1];
        for (i, a) in first.iter().enumerate() {
            for (j, b) in second.iter().enumerate() {
                table[i + 1][j + 1] =
                    if a == b { table[i][j] + 1 } else { table[i][j + 1].max(table[i + 1][j]) };
            }
        }
        table[first.len()][second.len()]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn bit_parallel_subsequence_equals_the_table(
            first in vec(0..12_u32, 0..200),
            second in vec(0..12_u32, 0..200),
        ) {
            prop_assert_eq!(longest_common_subsequence(&first, &second), by_table(&first, &second));
        }
    }
}
