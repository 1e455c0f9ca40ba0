//! Reads the range of counts that some words stand for: "none", "three to five", "more than 10".

use std::ops::RangeInclusive;

use phrasebook::Tokens;

use crate::config::Words;

pub(crate) fn range(text: &str, words: &Words) -> Option<RangeInclusive<usize>> {
    let tokens = Tokens::new(text);
    let number = |token: &String| {
        token.parse().ok().or_else(|| words.numbers.iter().position(|word| word == token))
    };
    let has = |phrases: &phrasebook::Phrases, signs: &[&str]| {
        phrases.occur_in(&tokens) || signs.iter().any(|sign| text.contains(sign))
    };
    let numbers: Vec<usize> = tokens.0.iter().filter_map(number).collect();
    Some(match numbers[..] {
        [] if words.negations.occur_in(&tokens) => 0..=0,
        [] => return None,
        // "No more than" holds "more than", so the bounds that include their number come first.
        [number] if has(&words.at_most, &["≤", "<="]) => 0..=number,
        [number] if has(&words.at_least, &["≥", ">=", "+"]) => number..=usize::MAX,
        [number] if has(&words.more_than, &[">"]) => number.saturating_add(1)..=usize::MAX,
        [number] if has(&words.fewer_than, &["<"]) => 0..=number.saturating_sub(1),
        [number] if words.negations.start(&tokens) => 0..=number,
        [number] => number..=number,
        [first, .., last] => first.min(last)..=first.max(last),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SceneConfig;

    #[test]
    fn ranges_are_read_however_they_are_written() {
        const ANY: usize = usize::MAX;
        for (text, expected) in [
            ("None", Some(0..=0)),
            ("none or one", Some(0..=1)),
            ("Exactly four", Some(4..=4)),
            ("3-5", Some(3..=5)),
            ("between 6 and 10", Some(6..=10)),
            ("One or two", Some(1..=2)),
            ("No more than 2", Some(0..=2)),
            ("under three", Some(0..=2)),
            ("11+", Some(11..=ANY)),
            ("> 10", Some(11..=ANY)),
            ("Eleven or more", Some(11..=ANY)),
            ("A bus", None),
        ] {
            assert_eq!(range(text, &SceneConfig::default().words), expected, "{text}");
        }
    }
}
