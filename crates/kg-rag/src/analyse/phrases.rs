//! Entities without a language model: the short runs of words between stop words and punctuation,
//! which in rules and manuals are mostly noun phrases.

use std::ops::Range;

use crate::words::{self, Word};

const MAX_WORDS: usize = 3;
/// Each character of a script without spaces comes as a word of its own.
const MAX_CHARACTERS: usize = 8;
const MAX_BYTES: usize = 80;

/// Prepositions and light verbs. They help to match a passage, but are no part of a name.
const CONNECTIVES: &[&str] = &[
    "above",
    "across",
    "after",
    "against",
    "along",
    "around",
    "away",
    "before",
    "behind",
    "below",
    "beside",
    "between",
    "beyond",
    "down",
    "during",
    "enough",
    "give",
    "go",
    "include",
    "includes",
    "including",
    "keep",
    "least",
    "less",
    "like",
    "make",
    "many",
    "near",
    "need",
    "needs",
    "never",
    "off",
    "often",
    "out",
    "over",
    "see",
    "sure",
    "take",
    "through",
    "towards",
    "under",
    "up",
    "use",
    "used",
    "using",
    "well",
];

/// The phrases of `text`, in order.
pub(crate) fn phrases(text: &str) -> Vec<Range<usize>> {
    let candidates: Vec<Word> = words::content_words(text).filter(may_be_in_name).collect();
    let adjoin = |left: &Word, right: &Word| {
        text[left.span.end..right.span.start].chars().all(|c| c == '-' || c.is_whitespace())
    };
    let mut phrases = Vec::new();
    for run in candidates.chunk_by(adjoin) {
        let size = match run.len() {
            _ if run[0].text.starts_with(words::is_unspaced) => MAX_CHARACTERS,
            ..=MAX_WORDS => MAX_WORDS,
            _ => 2,
        };
        // An English phrase ends in its noun, so a long run is cut from the end.
        let parts = run.rchunks(size).rev();
        phrases.extend(parts.map(|part| part[0].span.start..part[part.len() - 1].span.end));
    }
    phrases.retain(|phrase| (3..=MAX_BYTES).contains(&phrase.len()));
    phrases
}

fn may_be_in_name(word: &Word) -> bool {
    let is_adverb = word.text.len() > 5 && word.text.ends_with("ly");
    word.text.starts_with(char::is_alphabetic)
        && !is_adverb
        && !CONNECTIVES.contains(&word.text.as_str())
}

/// How an entity is shown and embedded.
pub(crate) fn name(phrase: &str) -> String {
    words::tidy(&words::fold_case(phrase))
}

/// What the spellings of one entity share.
pub(crate) fn key(name: &str) -> String {
    words::content_words(name).map(|word| words::stem(&word.text)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phrases_end_at_stop_words_and_punctuation() {
        let text = "Always use dipped headlights in a road tunnel, bus lane or 隧道.";
        let found: Vec<_> = phrases(text).into_iter().map(|span| &text[span]).collect();
        assert_eq!(found, ["dipped headlights", "road tunnel", "bus lane", "隧道"]);
    }

    #[test]
    fn case_hyphens_and_plurals_do_not_part_an_entity() {
        assert_eq!(key(&name("Level-Crossings")), key(&name("level crossing")));
    }
}
