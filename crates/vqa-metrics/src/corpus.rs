//! Texts as numbered words, so that the metrics compare and hash integers.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::{Item, Series};

/// A word's index in its corpus's vocabulary.
pub(crate) type Word = u32;

/// For each item, its candidate and then its references.
pub(crate) struct Texts(Vec<Vec<String>>);

impl Texts {
    pub(crate) fn new(items: &[Item], prepare: impl Fn(&str) -> String + Sync) -> Self {
        Self(items.par_iter().map(|item| item.texts().map(&prepare).collect()).collect())
    }

    pub(crate) fn map(&self, prepare: impl Fn(&str) -> String + Sync) -> Self {
        let prepare_all = |texts: &Vec<String>| texts.iter().map(|text| prepare(text)).collect();
        Self(self.0.par_iter().map(prepare_all).collect())
    }

    /// Each item's candidate and references.
    pub(crate) fn items(&self) -> impl Iterator<Item = (&String, &[String])> {
        self.0.iter().map(|texts| (&texts[0], &texts[1..]))
    }

    pub(crate) fn split<'a, I: Iterator<Item = &'a str>>(
        &'a self,
        split: impl Fn(&'a str) -> I,
    ) -> Corpus<'a> {
        let mut vocabulary = Vocabulary::default();
        let mut number = |text: &'a String| split(text).map(|word| vocabulary.add(word)).collect();
        let pairs = self.items().map(|(candidate, references)| Pair {
            candidate: number(candidate),
            references: references.iter().map(&mut number).collect(),
        });
        Corpus { pairs: pairs.collect(), vocabulary }
    }
}

/// One item's words.
pub(crate) struct Pair {
    pub(crate) candidate: Box<[Word]>,
    pub(crate) references: Box<[Box<[Word]>]>,
}

impl Pair {
    /// The highest of the references' scores, or 0.
    pub(crate) fn best(&self, mut score: impl FnMut(&[Word]) -> f64) -> f64 {
        self.references.iter().map(|reference| score(reference)).fold(0.0, f64::max)
    }
}

pub(crate) struct Corpus<'a> {
    pub(crate) pairs: Vec<Pair>,
    pub(crate) vocabulary: Vocabulary<'a>,
}

impl Corpus<'_> {
    /// Scores every item, for a metric whose total is the mean.
    pub(crate) fn series(&self, score: impl Fn(&Pair) -> f64 + Sync + Send) -> Series {
        self.pairs.par_iter().map(score).collect::<Vec<_>>().into_iter().collect()
    }
}

#[derive(Default)]
pub(crate) struct Vocabulary<'a> {
    spellings: Vec<&'a str>,
    numbers: FxHashMap<&'a str, Word>,
}

impl<'a> Vocabulary<'a> {
    pub(crate) fn add(&mut self, spelling: &'a str) -> Word {
        *self.numbers.entry(spelling).or_insert_with(|| {
            self.spellings.push(spelling);
            (self.spellings.len() - 1) as Word
        })
    }

    pub(crate) fn get(&self, spelling: &str) -> Option<Word> {
        self.numbers.get(spelling).copied()
    }

    /// Each word's spelling, by its number.
    pub(crate) fn spellings(&self) -> &[&'a str] {
        &self.spellings
    }
}
