//! Whether a sentence gives the few words of a reference, as "The light is red." gives `red`.

use crate::vqa::normalize;
use crate::{Item, Series};

/// A longer reference must be matched whole, and a longer sentence could name every possible answer.
const MAX_REFERENCE_WORDS: usize = 4;
const MAX_SENTENCE_WORDS: usize = 30;
/// How many words ahead of the answer a denial still applies to it.
const DENIAL_REACH: usize = 4;
const DENIALS: [&str; 7] = ["not", "no", "never", "neither", "nor", "cannot", "without"];
const HEDGES: [&str; 4] = ["or", "either", "whether", "if"];

pub(crate) fn short_answer(items: &[Item]) -> Series {
    let is_right =
        |item: &Item| item.references.iter().any(|reference| states(&item.candidate, reference));
    items.iter().map(|item| f64::from(is_right(item))).collect()
}

fn states(candidate: &str, reference: &str) -> bool {
    let sentence = [". ", "! ", "\n"]
        .iter()
        .fold(candidate.trim(), |text, end| text.split(end).next().unwrap_or(text));
    let (sentence, reference) = (normalize(&sentence.replace('’', "'")), normalize(reference));
    let [words, wanted] = [&sentence, &reference]
        .map(|text| text.split([' ', ':']).filter(|word| !word.is_empty()).collect::<Vec<_>>());
    let is_number = |word: &str| word.parse::<f64>().is_ok_and(f64::is_finite);
    let is_given_at = |at: usize| {
        let (before, after) =
            (&words[at.saturating_sub(DENIAL_REACH)..at], &words[at + wanted.len()..]);
        let is_denied = before
            .iter()
            .any(|word| DENIALS.contains(word) || word.ends_with("n't") || HEDGES.contains(word));
        let is_one_of_two = after.iter().take(2).any(|word| *word == "or");
        let follows_a_number =
            is_number(wanted[0]) && words[..at].iter().any(|word| is_number(word));
        !(is_denied || is_one_of_two || follows_a_number)
    };
    match wanted[..] {
        [] => false,
        _ if reference == normalize(candidate) => true,
        _ if wanted.len() > MAX_REFERENCE_WORDS || words.len() > MAX_SENTENCE_WORDS => false,
        ["yes" | "no"] => words.first() == wanted.first() && is_given_at(0),
        ["0"] if words.iter().skip(1).take(2).any(|word| *word == "no") => {
            !words.iter().any(|word| is_number(word))
        }
        _ => words.windows(wanted.len()).position(|run| run == wanted).is_some_and(is_given_at),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_may_state_the_answer_but_not_deny_or_hedge_it() {
        for (candidate, reference) in [
            ("The light is red.", "red"),
            ("Two cars are waiting. One is blue.", "2"),
            ("No, it is closed.", "no"),
            ("There are no buses.", "0"),
            ("It is a stop sign", "Stop sign."),
        ] {
            assert!(states(candidate, reference), "{candidate}");
        }
        for (candidate, reference) in [
            ("The light isn't red.", "red"),
            ("It is red or green.", "red"),
            ("It is green or red.", "red"),
            ("I cannot tell if it is red.", "red"),
            ("It is green. Red comes later.", "red"),
            ("There are 3 cars in 2 lanes.", "2"),
            ("Yes, there is no bus.", "no"),
            ("It is covered.", "red"),
        ] {
            assert!(!states(candidate, reference), "{candidate}");
        }
    }
}
