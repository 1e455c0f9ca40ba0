//! Meteor 1.5's own tables.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use flate2::read::GzDecoder;
use zip::ZipArchive;

use super::PartOfSpeech;
use super::dictionary::{Dictionary, DictionaryWriter};
use crate::Error;

/// Meteor's extract of WordNet, which knows no parts of speech.
pub(crate) struct Synsets(pub(super) Dictionary);

impl Synsets {
    /// The numbers of the synsets of a word and of its base forms.
    pub(crate) fn of(&self, word: &str) -> Result<Vec<u32>, Error> {
        let mut lists = vec![self.listed(word)?];
        if let Some(bases) = self.0.get(&format!("irregular {word}"))? {
            for base in bases.lines() {
                lists.push(self.listed(base)?);
            }
        } else if word.chars().count() > 2 && !word.ends_with("ss") {
            lists.push(self.of_regular_base(word)?);
        }
        let numbers = lists.iter().flatten().flat_map(|list| list.split_whitespace());
        Ok(numbers.filter_map(|number| number.parse().ok()).collect())
    }

    fn of_regular_base(&self, word: &str) -> Result<Option<String>, Error> {
        let endings = PartOfSpeech::ALL.iter().flat_map(|part| part.endings());
        // nltk added the rule for "wolves" to WordNet's own.
        for (ending, base) in endings.filter(|(ending, _)| *ending != "ves") {
            if let Some(stem) = word.strip_suffix(ending)
                && let Some(list) = self.listed(&format!("{stem}{base}"))?
            {
                return Ok(Some(list));
            }
        }
        Ok(None)
    }

    fn listed(&self, word: &str) -> Result<Option<String>, Error> {
        self.0.get(&format!("synsets {word}"))
    }
}

pub(super) fn build_synsets(jar: &Path, writer: &mut DictionaryWriter) -> io::Result<()> {
    let mut jar = ZipArchive::new(BufReader::new(File::open(jar)?))?;
    let mut read = |name: &str| io::read_to_string(jar.by_name(&format!("synonym/{name}"))?);
    writer.insert("licence", &read("COPYING.WORDNET")?)?;

    // Both files give a word on one line and its list on the next.
    let synsets = read("english.synsets")?;
    for (word, list) in synsets.lines().zip(synsets.lines().skip(1)).step_by(2) {
        writer.insert(&format!("synsets {word}"), list)?;
    }
    let exceptions = read("english.exceptions")?;
    for (base, forms) in exceptions.lines().zip(exceptions.lines().skip(1)).step_by(2) {
        for form in forms.split_whitespace() {
            writer.insert(&format!("irregular {form}"), base)?;
        }
    }
    Ok(())
}

/// Five million pairs of phrases, each listed in one direction.
pub(crate) struct Paraphrases(pub(super) Dictionary);

impl Paraphrases {
    /// The phrase's paraphrases, a line each. `None` if no phrase even starts with these words.
    pub(crate) fn of(&self, phrase: &str) -> Result<Option<String>, Error> {
        self.0.get(phrase)
    }
}

/// The file has three lines for each pair: a probability, the phrase and its paraphrase.
pub(super) fn build_paraphrases(file: &Path, writer: &mut DictionaryWriter) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 16, GzDecoder::new(File::open(file)?));
    let mut lines = [const { String::new() }; 3];
    // Pairs of one phrase stand together, and become one record.
    let (mut phrase, mut paraphrases) = (String::new(), String::new());
    loop {
        for line in &mut lines {
            line.clear();
            reader.read_line(line)?;
        }
        let next = lines[1].trim_ascii();
        if next != phrase {
            if !phrase.is_empty() {
                writer.insert(&phrase, &paraphrases)?;
            }
            for (end, _) in next.match_indices(' ') {
                if !phrase
                    .strip_prefix(&next[..end])
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
                {
                    writer.insert(&next[..end], "")?;
                }
            }
            next.clone_into(&mut phrase);
            paraphrases.clear();
        }
        if lines[0].is_empty() {
            return Ok(());
        }
        paraphrases.push_str(&lines[2]);
    }
}
