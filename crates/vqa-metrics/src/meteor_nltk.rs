//! nltk's METEOR.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::corpus::{Corpus, Vocabulary, Word};
use crate::tables::WordNet;
use crate::{Error, Series, porter};

const ALPHA: f64 = 0.9;
const BETA: i32 = 3;
const GAMMA: f64 = 0.5;

pub(crate) fn meteor_nltk(corpus: &Corpus, wordnet: Option<&WordNet>) -> Result<Series, Error> {
    let spelled: Vec<_> =
        corpus.vocabulary.spellings().par_iter().map(|word| porter::stem(word)).collect();
    let mut vocabulary = Vocabulary::default();
    let stems: Vec<Word> = spelled.iter().map(|stem| vocabulary.add(stem)).collect();

    // nltk looks up the stems, not the words, so "automobile" has no synonyms.
    let mut synonyms = vec![Vec::new(); vocabulary.spellings().len()];
    if let Some(wordnet) = wordnet {
        for (stem, synonyms) in vocabulary.spellings().iter().zip(&mut synonyms) {
            let lemmas = wordnet.lemmas(stem)?;
            let words = lemmas.iter().flat_map(|lemma| &lemma.synonyms);
            synonyms.extend(words.filter_map(|word| vocabulary.get(word)));
            synonyms.sort_unstable();
            synonyms.dedup();
        }
    }
    Ok(corpus.series(|pair| {
        pair.best(|reference| {
            let mut alignment = Alignment::new(&pair.candidate, reference);
            let stem = |word: Word| stems[word as usize];
            alignment.stage(|word| word, |word| [word]);
            alignment.stage(stem, |word| [stem(word)]);
            alignment.stage(stem, |word| synonyms[stem(word) as usize].iter().copied());
            alignment.score()
        })
    }))
}

struct Alignment<'a> {
    candidate: &'a [Word],
    reference: &'a [Word],
    /// For each word of the candidate, the place of its match in the reference.
    partners: Vec<Option<usize>>,
    taken: Vec<bool>,
}

impl<'a> Alignment<'a> {
    fn new(candidate: &'a [Word], reference: &'a [Word]) -> Self {
        let (partners, taken) = (vec![None; candidate.len()], vec![false; reference.len()]);
        Self { candidate, reference, partners, taken }
    }

    /// Going backwards, gives each free word the last free one whose `key` it `accepts`.
    fn stage<Keys: IntoIterator<Item = Word>>(
        &mut self,
        key: impl Fn(Word) -> Word,
        accepts: impl Fn(Word) -> Keys,
    ) {
        // For each key its last free place, and for each place the one before with the same key.
        let mut last = FxHashMap::default();
        last.reserve(self.reference.len());
        let mut earlier = vec![None; self.reference.len()];
        for place in (0..self.reference.len()).filter(|&place| !self.taken[place]) {
            earlier[place] = last.insert(key(self.reference[place]), Some(place)).flatten();
        }
        let free = self.candidate.iter().zip(&mut self.partners).rev();
        for (&word, partner) in free.filter(|(_, partner)| partner.is_none()) {
            *partner = accepts(word).into_iter().filter_map(|key| *last.get(&key)?).max();
            if let Some(place) = *partner {
                self.taken[place] = true;
                last.insert(key(self.reference[place]), earlier[place]);
            }
        }
    }

    fn score(&self) -> f64 {
        let matches = self.partners.iter().flatten().count() as f64;
        if matches == 0.0 {
            return 0.0;
        }
        let adjacent = |pair: &&[Option<usize>]| matches!(pair, [Some(a), Some(b)] if a + 1 == *b);
        let chunks = matches - self.partners.windows(2).filter(adjacent).count() as f64;
        let precision = matches / self.candidate.len() as f64;
        let recall = matches / self.reference.len() as f64;
        let mean = precision * recall / (ALPHA * precision + (1.0 - ALPHA) * recall);
        mean * (1.0 - GAMMA * (chunks / matches).powi(BETA))
    }
}
