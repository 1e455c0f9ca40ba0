//! What each word of a corpus can be.

use rustc_hash::FxHashMap;

use crate::Error;
use crate::corpus::Word;
use crate::tables::{PartOfSpeech, WordNet};

/// A symbol that survives tokenising, put where a clause ends.
pub(super) const BREAK: &str = "¶";

/// The number of a base form.
pub(super) type Concept = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tag {
    Noun,
    Verb,
    /// Numbers too.
    Adjective,
    Determiner,
    Pronoun,
    Preposition,
    Copula,
    /// Modal verbs, which a verb follows.
    Auxiliary,
    And,
    /// Opens a relative clause.
    Relative,
    Break,
    /// Adverbs and the like, which no tuple holds.
    Ignored,
}

const CLOSED_CLASSES: &[(Tag, &str)] = &[
    (
        Tag::Determiner,
        "a an the this these those some any no each every another other both all many \
        several few much my your his her its our their",
    ),
    (Tag::Pronoun, "i you he she it we they me him us them there something nothing"),
    (
        Tag::Preposition,
        "about above across after against along alongside among around at atop before \
        behind below beneath beside between beyond by down during for from in inside into near of \
        off on onto out outside over past through to toward towards under underneath up upon with \
        within without",
    ),
    (Tag::Copula, "am is are was were be been being 'm 're 's"),
    (
        Tag::Auxiliary,
        "can could may might must shall should will would do does did ca wo 'll 'd 've",
    ),
    (Tag::And, "and or &"),
    (Tag::Relative, "that which who"),
    (
        Tag::Break,
        "but because so if when while as since although where then unless until -lrb- -rrb-",
    ),
    (Tag::Ignored, "not n't very too also just only next yes"),
];

/// One way to read a word.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) tag: Tag,
    pub(super) concept: Concept,
    pub(super) inflected: bool,
}

pub(super) struct Entry {
    /// At least one, the most common first.
    pub(super) readings: Vec<Reading>,
    pub(super) is_participle: bool,
}

#[derive(Default)]
pub(super) struct Lexicon {
    entries: Vec<Entry>,
    concepts: FxHashMap<String, Concept>,
    /// For each concept, itself and its synonyms.
    synonyms: Vec<Vec<Concept>>,
}

impl Lexicon {
    pub(super) fn new(words: &[&str], wordnet: Option<&WordNet>) -> Result<Self, Error> {
        let mut lexicon = Self::default();
        for &word in words {
            let mut readings = match (closed_class(word), wordnet) {
                (Some(tag), _) => vec![lexicon.reading(tag, word, word)],
                (None, Some(wordnet)) => lexicon.look_up(word, wordnet)?,
                (None, None) => Vec::new(),
            };
            let is_participle = word.len() > 4 && (word.ends_with("ing") || word.ends_with("ed"));
            if readings.is_empty() {
                let tag = if is_participle { Tag::Verb } else { Tag::Noun };
                readings.push(lexicon.reading(tag, word, word));
            }
            lexicon.entries.push(Entry { readings, is_participle });
        }
        Ok(lexicon)
    }

    pub(super) fn entry(&self, word: Word) -> &Entry {
        &self.entries[word as usize]
    }

    pub(super) fn synonyms(&self, concept: Concept) -> &[Concept] {
        &self.synonyms[concept as usize]
    }

    fn look_up(&mut self, word: &str, wordnet: &WordNet) -> Result<Vec<Reading>, Error> {
        let mut lemmas = wordnet.lemmas(word)?;
        lemmas.sort_by_key(|lemma| std::cmp::Reverse(lemma.attested_senses));
        let readings = lemmas.iter().map(|lemma| {
            let tag = match lemma.part {
                PartOfSpeech::Noun => Tag::Noun,
                PartOfSpeech::Verb => Tag::Verb,
                PartOfSpeech::Adjective => Tag::Adjective,
                PartOfSpeech::Adverb => Tag::Ignored,
            };
            let reading = self.reading(tag, word, &lemma.form);
            for synonym in &lemma.synonyms {
                let synonym = self.concept(synonym);
                let known = &mut self.synonyms[reading.concept as usize];
                if !known.contains(&synonym) {
                    known.push(synonym);
                }
            }
            reading
        });
        Ok(readings.collect())
    }

    fn reading(&mut self, tag: Tag, word: &str, base: &str) -> Reading {
        Reading { tag, concept: self.concept(base), inflected: word != base }
    }

    fn concept(&mut self, base: &str) -> Concept {
        *self.concepts.entry(base.to_owned()).or_insert_with(|| {
            let concept = self.synonyms.len() as Concept;
            self.synonyms.push(vec![concept]);
            concept
        })
    }
}

fn closed_class(word: &str) -> Option<Tag> {
    let listed =
        CLOSED_CLASSES.iter().find(|(_, words)| words.split(' ').any(|other| other == word));
    match listed {
        Some(&(tag, _)) => Some(tag),
        None if word.contains(char::is_alphabetic) => None,
        None if word.contains(char::is_numeric) => Some(Tag::Adjective),
        None => Some(Tag::Break),
    }
}
