//! Counting n-grams by sorting, which beats a hash map on sentences and still scales.

use crate::corpus::Word;

/// Up to four words side by side. Only n-grams of one length compare.
pub(crate) type Ngram = u128;

/// The distinct n-grams of `n` words, ascending, each with its count.
pub(crate) fn count(words: &[Word], n: usize) -> Vec<(Ngram, u32)> {
    let pack = |words: &[Word]| words.iter().fold(0, |key, &word| key << 32 | Ngram::from(word));
    let mut counts: Vec<_> = words.windows(n).map(|window| (pack(window), 1)).collect();
    counts.sort_unstable_by_key(|&(ngram, _)| ngram);
    counts.dedup_by(|next, kept| {
        let same = next.0 == kept.0;
        kept.1 += u32::from(same);
        same
    });
    counts
}

/// The value that a list in ascending order holds for `ngram`, or zero.
pub(crate) fn find<T: Copy + Default>(sorted: &[(Ngram, T)], ngram: Ngram) -> T {
    let place = sorted.binary_search_by_key(&ngram, |&(key, _)| key);
    place.map_or_else(|_| T::default(), |index| sorted[index].1)
}

/// How many of the candidate's n-grams match, each at most as often as any one reference has it.
pub(crate) fn clipped_matches(
    candidate: &[Word],
    references: &[impl AsRef<[Word]>],
    n: usize,
) -> u32 {
    let references: Vec<_> = references.iter().map(|words| count(words.as_ref(), n)).collect();
    let most = |ngram| references.iter().map(|counts| find(counts, ngram)).max().unwrap_or(0);
    count(candidate, n).into_iter().map(|(ngram, count)| count.min(most(ngram))).sum()
}
