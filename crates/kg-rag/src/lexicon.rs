//! BM25 over passages and over chunks.

use rustc_hash::FxHashMap;

use crate::words::Term;

const K1: f32 = 1.2;
const B: f32 = 0.75;
/// What a word counts for in a passage's headings and lead-ins, against 1 in its own text.
const CONTEXT_WEIGHT: f32 = 0.5;

/// An inverted index over numbered texts.
#[derive(Default)]
pub(crate) struct Lexicon {
    /// For each term, the texts that have it, in order, and how often.
    postings: FxHashMap<Term, Vec<(u32, f32)>>,
    lengths: Vec<f32>,
    total_length: f64,
}

impl Lexicon {
    /// Adds the next text.
    pub(crate) fn push(
        &mut self,
        own: impl Iterator<Item = Term>,
        context: impl Iterator<Item = Term>,
    ) {
        let text = self.lengths.len() as u32;
        let mut length = 0.0;
        for (term, weight) in
            own.map(|term| (term, 1.0)).chain(context.map(|term| (term, CONTEXT_WEIGHT)))
        {
            let postings = self.postings.entry(term).or_default();
            match postings.last_mut() {
                Some((last, count)) if *last == text => *count += weight,
                _ => postings.push((text, weight)),
            }
            length += weight;
        }
        self.lengths.push(length);
        self.total_length += f64::from(length);
    }

    /// The BM25 score of every text.
    pub(crate) fn scores(&self, terms: &[Term]) -> Vec<f32> {
        let mut scores = vec![0.0; self.lengths.len()];
        let mean_length = (self.total_length / self.lengths.len() as f64) as f32;
        let (fixed, by_length) = (K1 * (1.0 - B), K1 * B / mean_length);
        for &term in terms {
            let weight = self.rarity(term) * (K1 + 1.0);
            for &(text, count) in self.postings(term) {
                scores[text as usize] +=
                    weight * count / (count + fixed + by_length * self.lengths[text as usize]);
            }
        }
        scores
    }

    /// The share of `terms` that a text has, each weighed by its rarity.
    pub(crate) fn coverage(&self, terms: &[Term], text: usize) -> f32 {
        self.share(terms, |term| {
            self.postings(term).binary_search_by_key(&text, |&(text, _)| text as usize).is_ok()
        })
    }

    /// The share of `terms` that pass `has`, each weighed by its rarity.
    pub(crate) fn share(&self, terms: &[Term], has: impl Fn(Term) -> bool) -> f32 {
        let all: f32 = terms.iter().map(|&term| self.rarity(term)).sum();
        let found: f32 =
            terms.iter().filter(|&&term| has(term)).map(|&term| self.rarity(term)).sum();
        if all > 0.0 { found / all } else { 0.0 }
    }

    pub(crate) fn knows(&self, term: Term) -> bool {
        self.postings.contains_key(&term)
    }

    fn postings(&self, term: Term) -> &[(u32, f32)] {
        self.postings.get(&term).map_or(&[], Vec::as_slice)
    }

    fn rarity(&self, term: Term) -> f32 {
        let (texts, with_term) = (self.lengths.len() as f32, self.postings(term).len() as f32);
        (1.0 + (texts - with_term + 0.5) / (with_term + 0.5)).ln()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_follow_the_bm25_formula() {
        let mut lexicon = Lexicon::default();
        for text in [&[1, 1, 2, 3][..], &[2], &[3]] {
            lexicon.push(text.iter().copied(), std::iter::empty());
        }
        // One text of three has term 1, twice, and it is twice the mean length.
        let expected = (1.0f32 + 2.5 / 1.5).ln() * 2.0 * 2.2 / (2.0 + 1.2 * (0.25 + 0.75 * 2.0));
        let scores = lexicon.scores(&[1, 9]);
        assert!((scores[0] - expected).abs() < 1e-6, "{scores:?}");
        assert_eq!(scores[1..], [0.0, 0.0]);
    }
}
