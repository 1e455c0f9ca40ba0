//! WordNet as nltk reads it: lemmas by part of speech, their synonyms, and base forms.

use std::path::Path;
use std::{fs, io};

use rustc_hash::FxHashMap;

use super::dictionary::{Dictionary, DictionaryWriter};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartOfSpeech {
    Noun,
    Verb,
    Adjective,
    Adverb,
}

impl PartOfSpeech {
    pub(crate) const ALL: [Self; 4] = [Self::Noun, Self::Verb, Self::Adjective, Self::Adverb];

    /// As in WordNet's file names.
    fn name(self) -> &'static str {
        match self {
            Self::Noun => "noun",
            Self::Verb => "verb",
            Self::Adjective => "adj",
            Self::Adverb => "adv",
        }
    }

    /// Regular endings, each with what stands in its place in the base form.
    pub(super) fn endings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Noun => &[
                ("s", ""),
                ("ses", "s"),
                ("ves", "f"),
                ("xes", "x"),
                ("zes", "z"),
                ("ches", "ch"),
                ("shes", "sh"),
                ("men", "man"),
                ("ies", "y"),
            ],
            Self::Verb => &[
                ("s", ""),
                ("ies", "y"),
                ("es", "e"),
                ("es", ""),
                ("ed", "e"),
                ("ed", ""),
                ("ing", "e"),
                ("ing", ""),
            ],
            Self::Adjective => &[("er", ""), ("est", ""), ("er", "e"), ("est", "e")],
            Self::Adverb => &[],
        }
    }
}

/// A base form in one part of speech.
pub(crate) struct Lemma {
    pub(crate) part: PartOfSpeech,
    pub(crate) form: String,
    /// How many of its senses occur in WordNet's tagged texts: a measure of how common it is.
    pub(crate) attested_senses: u32,
    /// The single lowercase words of its synsets.
    pub(crate) synonyms: Vec<String>,
}

pub(crate) struct WordNet(pub(super) Dictionary);

impl WordNet {
    /// Every lemma that `word` may be a form of, itself included.
    pub(crate) fn lemmas(&self, word: &str) -> Result<Vec<Lemma>, Error> {
        let mut lemmas = Vec::new();
        for part in PartOfSpeech::ALL {
            let mut forms = vec![word.to_owned()];
            match self.0.get(&irregular_key(part, word))? {
                // Of repeated lines, nltk keeps the last.
                Some(lines) => {
                    forms.extend(
                        lines.lines().last().unwrap_or_default().split(' ').map(Into::into),
                    );
                }
                None => forms.extend(part.endings().iter().filter_map(|(ending, base)| {
                    Some(format!("{}{base}", word.strip_suffix(ending)?))
                })),
            }
            for form in forms {
                let Some(entry) = self.0.get(&lemma_key(part, &form))? else { continue };
                let mut fields = entry.split(' ');
                let attested_senses = fields.next().and_then(|count| count.parse().ok());
                let synonyms = fields.map(Into::into).collect();
                lemmas.push(Lemma {
                    part,
                    form,
                    attested_senses: attested_senses.unwrap_or(0),
                    synonyms,
                });
            }
        }
        Ok(lemmas)
    }
}

fn lemma_key(part: PartOfSpeech, form: &str) -> String {
    format!("{} lemma {form}", part.name())
}

fn irregular_key(part: PartOfSpeech, form: &str) -> String {
    format!("{} irregular {form}", part.name())
}

/// Indexes the database that `index.noun` is part of. wndb(5) describes its files.
pub(super) fn build(index_noun: &Path, writer: &mut DictionaryWriter) -> io::Result<()> {
    for part in PartOfSpeech::ALL {
        let read = |name: String| {
            fs::read_to_string(index_noun.with_file_name(&name))
                .map_err(|cause| io::Error::other(format!("{name}: {cause}")))
        };
        let data = read(format!("data.{}", part.name()))?;
        let index = read(format!("index.{}", part.name()))?;
        let notice: Vec<_> = index.lines().take_while(|line| line.starts_with(' ')).collect();
        if !notice.iter().any(|line| line.contains("WordNet 3.0")) {
            return Err(io::Error::other("it is not WordNet 3.0, which the scores are defined by"));
        }
        // The licence asks that its notice go with every copy.
        writer.insert("licence", &notice.join("\n"))?;

        let synsets: FxHashMap<_, _> = data.lines().filter_map(parse_synset).collect();
        for (number, line) in index.lines().enumerate().skip(notice.len()) {
            let Some((form, entry)) = parse_lemma(line, &synsets) else {
                let (name, number) = (part.name(), number + 1);
                return Err(io::Error::other(format!("line {number} of index.{name} is damaged")));
            };
            if !form.contains('_') {
                writer.insert(&lemma_key(part, form), &entry)?;
            }
        }
        for line in read(format!("{}.exc", part.name()))?.lines() {
            if let Some((form, bases)) = line.trim().split_once(' ') {
                writer.insert(&irregular_key(part, form), bases)?;
            }
        }
    }
    Ok(())
}

/// A synset's offset, and those of its words that a lowercase token can equal.
fn parse_synset(line: &str) -> Option<(&str, Vec<&str>)> {
    let mut fields = line.split(' ');
    let offset = fields.next().filter(|offset| !offset.is_empty())?;
    let count = usize::from_str_radix(fields.nth(2)?, 16).ok()?;
    // An adjective may carry a note on its position, such as "(p)".
    let words = fields.step_by(2).take(count).filter_map(|word| word.split('(').next());
    let single = words.filter(|word| !word.contains(|c: char| c == '_' || c.is_uppercase()));
    Some((offset, single.collect()))
}

/// A lemma, and its count of attested senses followed by its synonyms.
fn parse_lemma<'a>(
    line: &'a str,
    synsets: &FxHashMap<&str, Vec<&str>>,
) -> Option<(&'a str, String)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let senses: usize = fields.get(2)?.parse().ok()?;
    let (before, offsets) = fields.split_at(fields.len().checked_sub(senses)?);
    let mut entry = vec![*before.last()?];
    for offset in offsets {
        entry.extend(synsets.get(offset)?);
    }
    Some((fields[0], entry.join(" ")))
}
