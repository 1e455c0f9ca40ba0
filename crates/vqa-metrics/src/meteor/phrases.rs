//! The part of the paraphrase table that one corpus can use.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::matcher::Span;
use crate::Error;
use crate::corpus::{Corpus, Word};
use crate::tables::Paraphrases;

/// A node of the trie of phrases.
pub(super) type Phrase = u32;
const EMPTY: Phrase = 0;

#[derive(Default)]
pub(super) struct Phrases {
    longer: FxHashMap<(Phrase, Word), Phrase>,
    paraphrases: FxHashMap<Phrase, Vec<Phrase>>,
}

impl Phrases {
    pub(super) fn new(corpus: &Corpus, table: &Paraphrases) -> Result<Self, Error> {
        let texts =
            || corpus.pairs.iter().flat_map(|pair| pair.references.iter().chain([&pair.candidate]));
        let mut phrases = Self::default();
        // For each phrase that was looked up, whether any in the table starts with it.
        let mut listed = FxHashMap::default();
        for words in texts().flat_map(|text| (0..text.len()).map(|start| &text[start..])) {
            let mut phrase = EMPTY;
            for (last, &word) in words.iter().enumerate() {
                phrase = phrases.extend(phrase, word);
                let is_listed = match listed.entry(phrase) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        *new.insert(phrases.look_up(phrase, &words[..=last], corpus, table)?)
                    }
                };
                if !is_listed {
                    break;
                }
            }
        }

        // Most paraphrases occur nowhere in the corpus, and each would cost a search per sentence.
        let mut occurs = vec![false; phrases.longer.len() + 1];
        for (phrase, _) in texts().flat_map(|text| phrases.occurrences(text)) {
            occurs[phrase as usize] = true;
        }
        phrases.longer.retain(|_, phrase| occurs[*phrase as usize]);
        phrases.paraphrases.retain(|_, paraphrases| {
            paraphrases.retain(|&phrase| occurs[phrase as usize]);
            !paraphrases.is_empty()
        });
        Ok(phrases)
    }

    /// The known phrases in a text, by their start and then by their length.
    pub(super) fn occurrences(&self, text: &[Word]) -> impl Iterator<Item = (Phrase, Span)> {
        (0..text.len()).flat_map(move |start| {
            (start..text.len()).scan(EMPTY, move |phrase, last| {
                *phrase = *self.longer.get(&(*phrase, text[last]))?;
                Some((*phrase, Span { start: start as u32, end: last as u32 + 1 }))
            })
        })
    }

    /// In the table's order, which decides ties.
    pub(super) fn paraphrases(&self, phrase: Phrase) -> &[Phrase] {
        self.paraphrases.get(&phrase).map_or(&[], Vec::as_slice)
    }

    fn extend(&mut self, phrase: Phrase, word: Word) -> Phrase {
        let next = self.longer.len() as Phrase + 1;
        *self.longer.entry((phrase, word)).or_insert(next)
    }

    /// Records the paraphrases that the corpus has the words for. False if the table lists nothing.
    fn look_up(
        &mut self,
        phrase: Phrase,
        words: &[Word],
        corpus: &Corpus,
        table: &Paraphrases,
    ) -> Result<bool, Error> {
        let vocabulary = &corpus.vocabulary;
        let spellings: Vec<_> =
            words.iter().map(|&word| vocabulary.spellings()[word as usize]).collect();
        let Some(lines) = table.of(&spellings.join(" "))? else { return Ok(false) };
        let paraphrases = lines.lines().filter(|line| !line.is_empty()).filter_map(|line| {
            let mut words = line.split_ascii_whitespace();
            words.try_fold(EMPTY, |start, word| Some(self.extend(start, vocabulary.get(word)?)))
        });
        let paraphrases = paraphrases.collect();
        self.paraphrases.insert(phrase, paraphrases);
        Ok(true)
    }
}
