//! Tags words by their neighbours, groups them into noun phrases, and links those.

use super::lexicon::{Concept, Entry, Lexicon, Reading, Tag};
use crate::corpus::Word;

/// An object; an object and an attribute; or a subject, a relation and an object.
pub(super) type Tuple = Vec<Concept>;

/// The most things that "and" may join into one subject.
const MAX_SUBJECTS: usize = 8;

pub(super) fn extract(words: &[Word], lexicon: &Lexicon) -> Vec<Tuple> {
    let readings = tag(words, lexicon);
    let mut linker = Linker::default();
    let in_phrase = |reading: &Reading| matches!(reading.tag, Tag::Noun | Tag::Adjective);
    for group in readings.chunk_by(|first, second| in_phrase(first) && in_phrase(second)) {
        match group.iter().rposition(|reading| reading.tag == Tag::Noun) {
            Some(head) => linker.noun_phrase(group, head),
            None => group.iter().for_each(|reading| linker.word(reading)),
        }
    }
    linker.end_verb();
    linker.tuples
}

fn tag(words: &[Word], lexicon: &Lexicon) -> Vec<Reading> {
    let mut readings: Vec<Reading> = Vec::with_capacity(words.len());
    for (at, &word) in words.iter().enumerate() {
        let previous = readings.iter().rev().take(3).find(|reading| reading.tag != Tag::Ignored);
        let next = words.get(at + 1).map(|&next| lexicon.entry(next));
        readings.push(choose(lexicon.entry(word), previous, next));
    }
    readings
}

fn choose(entry: &Entry, previous: Option<&Reading>, next: Option<&Entry>) -> Reading {
    let usual = entry.readings[0];
    let read_as = |tag| entry.readings.iter().copied().find(|reading| reading.tag == tag);
    let (noun, verb, adjective) = (read_as(Tag::Noun), read_as(Tag::Verb), read_as(Tag::Adjective));
    let next_tag = next.map(|next| next.readings[0].tag);
    let noun_follows = next.is_some_and(|next| {
        !next.is_participle
            && next.readings[0].tag != Tag::Ignored
            && next.readings.iter().any(|reading| reading.tag == Tag::Noun)
    });
    // "A parked car": the participle describes what follows.
    let modifier = adjective.or(noun).or(verb.map(|verb| Reading { tag: Tag::Adjective, ..verb }));

    let chosen = match previous.map_or(Tag::Break, |previous| previous.tag) {
        Tag::Auxiliary | Tag::Pronoun | Tag::Relative => verb,
        Tag::Copula if entry.is_participle => verb,
        Tag::Copula => adjective,
        Tag::Noun => {
            // A verb agrees with its subject: one of the two is inflected.
            let agrees =
                |verb: &Reading| previous.is_some_and(|noun| noun.inflected != verb.inflected);
            let clause_goes_on = !matches!(next_tag, Some(Tag::Copula | Tag::Auxiliary));
            let likely = usual.tag == Tag::Verb || next_tag == Some(Tag::Determiner);
            verb.filter(|verb| entry.is_participle || (agrees(verb) && clause_goes_on && likely))
                .or(noun)
        }
        Tag::Determiner | Tag::Adjective if noun_follows && !usual.inflected => modifier,
        Tag::Determiner | Tag::Adjective => noun.or(modifier),
        _ if next_tag == Some(Tag::Determiner) => verb,
        Tag::Preposition | Tag::Verb if noun_follows => modifier,
        Tag::Preposition | Tag::Verb if usual.tag == Tag::Verb => noun,
        _ if noun_follows => adjective.or(noun),
        _ => None,
    };
    chosen.unwrap_or(usual)
}

/// Reads a text from left to right, keeping what the next noun phrase would attach to.
#[derive(Default)]
struct Linker {
    tuples: Vec<Tuple>,
    subjects: Vec<Concept>,
    /// The last noun phrase's head, until a verb follows it.
    last_object: Option<Concept>,
    /// A verb that has no object yet.
    verb: Option<Concept>,
    preposition: Option<Concept>,
    /// Whether the clause is past its subject.
    in_predicate: bool,
}

impl Linker {
    fn noun_phrase(&mut self, words: &[Reading], head: usize) {
        let object = words[head].concept;
        self.tuples.push(vec![object]);
        let modifiers = words[..head].iter().chain(&words[head + 1..]);
        self.tuples.extend(modifiers.map(|modifier| vec![object, modifier.concept]));

        let (verb, preposition) = (self.verb.take(), self.preposition.take());
        match (verb.or(preposition), self.last_object) {
            (Some(relation), Some(owner)) => self.tuples.push(vec![owner, relation, object]),
            (Some(relation), None) => {
                let relate = |&subject| vec![subject, relation, object];
                self.tuples.extend(self.subjects.iter().map(relate));
            }
            (None, _) if self.in_predicate => {}
            (None, _) if self.subjects.len() < MAX_SUBJECTS => self.subjects.push(object),
            (None, _) => {}
        }
        if self.subjects.is_empty() {
            self.subjects.push(object);
        }
        self.last_object = Some(object);
    }

    fn word(&mut self, reading: &Reading) {
        match reading.tag {
            Tag::Verb | Tag::Copula | Tag::Auxiliary => {
                self.end_verb();
                self.verb = Some(reading.concept).filter(|_| reading.tag == Tag::Verb);
                (self.last_object, self.preposition, self.in_predicate) = (None, None, true);
            }
            Tag::Adjective if self.in_predicate => self.describe_subjects(reading.concept),
            Tag::Preposition => self.preposition = Some(reading.concept),
            Tag::Relative => {
                self.end_verb();
                self.subjects = self.last_object.into_iter().collect();
                self.in_predicate = self.last_object.is_some();
            }
            Tag::Break => {
                self.end_verb();
                *self = Self { tuples: std::mem::take(&mut self.tuples), ..Self::default() };
            }
            _ => {}
        }
    }

    /// A verb without an object is an attribute: "the bus is waiting".
    fn end_verb(&mut self) {
        if let Some(verb) = self.verb.take() {
            self.describe_subjects(verb);
        }
    }

    fn describe_subjects(&mut self, attribute: Concept) {
        self.tuples.extend(self.subjects.iter().map(|&subject| vec![subject, attribute]));
    }
}
