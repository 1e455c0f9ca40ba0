//! Words: how they are counted for a budget, and matched across spellings.

use std::ops::Range;
use std::sync::LazyLock;

pub(crate) use phrasebook::fold_case;
use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::FxHashSet;
use unicode_segmentation::UnicodeSegmentation;

/// The hash of a word's stem.
pub(crate) type Term = u32;

static STOP_WORDS: LazyLock<FxHashSet<&str>> =
    LazyLock::new(|| include_str!("stop_words.txt").split_whitespace().collect());

const NUMBER_WORDS: [&str; 11] =
    ["two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"];

/// A word that carries meaning, in lower case.
pub(crate) struct Word {
    pub span: Range<usize>,
    pub text: String,
}

/// The words of `text` that are not stop words. A number is parted from its unit.
pub(crate) fn content_words(text: &str) -> impl Iterator<Item = Word> {
    text.unicode_word_indices()
        .flat_map(|(start, word)| {
            let number = word.find(|c: char| !matches!(c, '0'..='9' | '.' | ','));
            let unit = start + number.unwrap_or(0);
            [start..unit, unit..start + word.len()]
        })
        .filter(|span| !span.is_empty())
        .map(|span| Word { text: fold_case(&text[span.clone()]), span })
        .filter(|word| !is_stop_word(&word.text))
}

/// The form that a lower-case word shares with its inflections.
pub(crate) fn stem(word: &str) -> String {
    match NUMBER_WORDS.iter().position(|&number| number == word) {
        Some(position) => (position + 2).to_string(),
        None => Stemmer::create(Algorithm::English).stem(word).replace(',', ""),
    }
}

pub(crate) fn terms(text: &str) -> Vec<Term> {
    let hash = |word: Word| {
        let [a, b, c, d, ..] = *blake3::hash(stem(&word.text).as_bytes()).as_bytes();
        Term::from_le_bytes([a, b, c, d])
    };
    content_words(text).map(hash).collect()
}

/// The words that `text` takes of a budget: one for each run between spaces, and more for a run
/// in a script that has no spaces or one that is far longer than a word.
pub(crate) fn count(text: &str) -> usize {
    let weight = |run: &str| {
        let unspaced = run.chars().filter(|&c| is_unspaced(c)).count();
        (unspaced / 2).max(1) + run.len() / 200
    };
    text.split_whitespace().map(weight).sum()
}

/// Whether `c` is of Thai, Lao, Khmer, Japanese or Chinese.
pub(crate) fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{0E00}'..='\u{0EFF}' | '\u{1780}'..='\u{17FF}' | '\u{3040}'..='\u{9FFF}')
}

/// `text` on one line, with single spaces, and without what only serves typesetting.
pub(crate) fn tidy(text: &str) -> String {
    const LIGATURES: [&str; 7] = ["ff", "fi", "fl", "ffi", "ffl", "st", "st"];
    let mut tidy = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        if !tidy.is_empty() && !tidy.ends_with(' ') {
            tidy.push(' ');
        }
        for c in word.chars() {
            match c {
                '\u{ad}' | '\u{2060}' | '\u{feff}' => {}
                'ﬀ'..='ﬆ' => tidy.push_str(LIGATURES[c as usize - 'ﬀ' as usize]),
                _ => tidy.push(c),
            }
        }
    }
    tidy.truncate(tidy.trim_end().len());
    tidy
}

/// Raised text, with its digits raised too, so that they do not run into a number before them.
pub(crate) fn superscript(text: &str) -> String {
    const DIGITS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];
    text.chars().map(|c| c.to_digit(10).map_or(c, |digit| DIGITS[digit as usize])).collect()
}

pub(crate) fn is_stop_word(lower_case: &str) -> bool {
    STOP_WORDS.contains(lower_case)
}

pub(crate) fn ends_sentence(text: &str) -> bool {
    let text = text.trim_end().trim_end_matches([')', '"', '\'', '’', '”']);
    text.ends_with(['.', '!', '?', '。', '！', '？'])
}

/// Whether it ends as a sentence, an item of a list or a lead-in does, and a title does not.
pub(crate) fn ends_clause(text: &str) -> bool {
    ends_sentence(text) || text.trim_end().ends_with([',', ';', ':', '，', '；', '：', '、'])
}

#[cfg(test)]
mod tests {
    use unicode_normalization::UnicodeNormalization;

    use super::*;

    #[test]
    fn spellings_of_a_word_share_a_term() {
        assert_eq!(terms("The Cyclists’ 30mph £1,000"), terms("cyclist 30 MPH 1000"));
        assert_eq!(terms("three ﬁnes"), terms("3 fine"));
        assert_eq!(terms("Đường"), terms(&"đường".nfd().collect::<String>()));
        assert_ne!(terms("1.5"), terms("15"));
    }

    #[test]
    fn text_without_spaces_counts_for_its_length() {
        assert_eq!(count("Stop at\r\nthe  line."), 4);
        assert_eq!(count("红灯亮时禁止车辆通行"), 5);
    }
}
