//! Proposes every way in which a piece of the candidate could match a piece of the reference.

use std::hash::Hash;
use std::ops::Range;

use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::FxHashMap;

use super::phrases::{Phrase, Phrases};
use crate::Error;
use crate::corpus::{Corpus, Word};
use crate::tables::{Paraphrases, Synsets};

/// Limits that keep one alignment to seconds. A 100,000-word candidate against a page is within.
const MAX_WORD_PAIRS: u64 = 2_000_000_000;
const MAX_MATCHES: usize = 5_000_000;

#[derive(Debug, thiserror::Error)]
#[error(
    "meteor cannot align {candidate} words with a reference of {reference}: the limits are \
     {MAX_WORD_PAIRS} pairs of words and {MAX_MATCHES} possible matches; shorten the texts or \
     leave this metric out"
)]
pub(super) struct TooLong {
    candidate: usize,
    reference: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Exact,
    Stem,
    Synonym,
    Paraphrase,
}

/// A run of words.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    fn word(at: usize) -> Self {
        Self { start: at as u32, end: at as u32 + 1 }
    }

    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Copy)]
pub(super) struct Match {
    pub(super) stage: Stage,
    pub(super) candidate: Span,
    pub(super) reference: Span,
}

/// Where each word or phrase stands in a text.
struct Places(FxHashMap<u32, Range<usize>>, Vec<Span>);

impl Places {
    fn new(mut occurrences: Vec<(u32, Span)>) -> Self {
        occurrences.sort_unstable();
        let mut ranges = FxHashMap::default();
        ranges.reserve(occurrences.len());
        for (index, &(key, _)) in occurrences.iter().enumerate() {
            ranges.entry(key).or_insert(index..index).end += 1;
        }
        Self(ranges, occurrences.into_iter().map(|(_, span)| span).collect())
    }

    fn of(&self, key: u32) -> &[Span] {
        self.0.get(&key).map_or(&[], |range| &self.1[range.clone()])
    }
}

/// A text, indexed for matching.
pub(super) struct Sentence<'a> {
    words: &'a [Word],
    word_places: Places,
    phrases: Vec<(Phrase, Span)>,
    phrase_places: Places,
}

/// What the words of one corpus have in common.
pub(super) struct Matcher {
    /// For each word, the others with its stem.
    same_stem: Vec<Vec<Word>>,
    /// For each word, the others that share a synset with it.
    synonyms: Vec<Vec<Word>>,
    phrases: Phrases,
}

impl Matcher {
    pub(super) fn new(
        corpus: &Corpus,
        synsets: Option<&Synsets>,
        paraphrases: Option<&Paraphrases>,
    ) -> Result<Self, Error> {
        let spellings = corpus.vocabulary.spellings();
        let words = || {
            let stemmer = Stemmer::create(Algorithm::English);
            let stems: Vec<_> = spellings.iter().map(|word| vec![stemmer.stem(word)]).collect();
            let synsets_of = |word| synsets.map_or(Ok(Vec::new()), |table| table.of(word));
            let synsets: Result<Vec<_>, _> = spellings.iter().copied().map(synsets_of).collect();
            Ok::<_, Error>((sharing_a_key(&stems), sharing_a_key(&synsets?)))
        };
        let phrases = || paraphrases.map(|table| Phrases::new(corpus, table)).transpose();
        let (words, phrases) = rayon::join(words, phrases);
        let (same_stem, synonyms) = words?;
        Ok(Self { same_stem, synonyms, phrases: phrases?.unwrap_or_default() })
    }

    pub(super) fn sentence<'a>(&self, words: &'a [Word]) -> Sentence<'a> {
        let places = words.iter().enumerate().map(|(at, &word)| (word, Span::word(at)));
        let phrases: Vec<_> = self.phrases.occurrences(words).collect();
        let phrase_places = Places::new(phrases.clone());
        Sentence { words, word_places: Places::new(places.collect()), phrases, phrase_places }
    }

    /// The matches by their start in the reference. Their order at one start decides ties, and a
    /// pair that two stages propose is there twice.
    pub(super) fn matches(
        &self,
        candidate: &Sentence,
        reference: &Sentence,
    ) -> Result<Vec<Match>, TooLong> {
        let too_long =
            || TooLong { candidate: candidate.words.len(), reference: reference.words.len() };
        let identical = candidate.words == reference.words;
        if candidate.words.len() as u64 * reference.words.len() as u64 > MAX_WORD_PAIRS {
            return Err(too_long());
        }
        let mut matches = Vec::new();
        let mut propose = |stage, candidate, reference| {
            matches.push(Match { stage, candidate, reference });
            if matches.len() > MAX_MATCHES { Err(too_long()) } else { Ok(()) }
        };

        let mut places: Vec<Span> = Vec::new();
        for (at, &word) in reference.words.iter().enumerate() {
            let stages = [
                (Stage::Exact, &[word][..]),
                (Stage::Stem, &self.same_stem[word as usize]),
                (Stage::Synonym, &self.synonyms[word as usize]),
            ];
            for &(stage, related) in &stages[..if identical { 1 } else { 3 }] {
                places.extend(related.iter().flat_map(|&other| candidate.word_places.of(other)));
                places.sort_unstable();
                places.drain(..).try_for_each(|place| propose(stage, place, Span::word(at)))?;
            }
        }
        if !identical {
            for (own, other) in self.paraphrased(reference, candidate) {
                propose(Stage::Paraphrase, other, own)?;
            }
            for (own, other) in self.paraphrased(candidate, reference) {
                propose(Stage::Paraphrase, own, other)?;
            }
        }
        matches.sort_by_key(|found| found.reference.start);
        Ok(matches)
    }

    /// Each phrase of `text` with each place at which `other` paraphrases it.
    fn paraphrased(&self, text: &Sentence, other: &Sentence) -> impl Iterator<Item = (Span, Span)> {
        text.phrases.iter().flat_map(move |&(phrase, span)| {
            let paraphrases = self.phrases.paraphrases(phrase).iter();
            let places = paraphrases.flat_map(|&paraphrase| other.phrase_places.of(paraphrase));
            places.map(move |&place| (span, place))
        })
    }
}

/// For each word, the other words that have one of its keys.
fn sharing_a_key<K: Eq + Hash>(keys: &[Vec<K>]) -> Vec<Vec<Word>> {
    let mut holders: FxHashMap<&K, Vec<Word>> = FxHashMap::default();
    for (word, keys) in (0..).zip(keys) {
        for key in keys {
            holders.entry(key).or_default().push(word);
        }
    }
    let others = |(word, keys): (Word, &Vec<K>)| {
        let mut others: Vec<Word> = keys.iter().flat_map(|key| &holders[key]).copied().collect();
        others.retain(|&other| other != word);
        others.sort_unstable();
        others.dedup();
        others
    };
    (0..).zip(keys).map(others).collect()
}
