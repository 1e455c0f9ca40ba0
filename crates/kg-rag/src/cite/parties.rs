//! Who a text is about: drivers, pedestrians, cyclists and so on, by their places in the configuration.

use crate::Rule;
use crate::config::{Tokens, Words};

/// The party that asks, unless the question names another.
const ASKER: usize = 0;
/// How far after "for" a heading names those whom it addresses: "for users of powered wheelchairs".
const ADDRESS_WORDS: usize = 4;

/// The parties that a text names, the asker aside.
pub(super) fn named_in(tokens: &Tokens, words: &Words) -> Vec<usize> {
    (ASKER + 1..words.parties.len())
        .filter(|&party| words.parties[party].occur_in(tokens))
        .collect()
}

/// Whether the rule's headings address it only to parties that `text` is not about.
pub(super) fn is_for_others(rule: &Rule, text: &Tokens, words: &Words) -> bool {
    let mut addressed = Vec::new();
    for Tokens(heading) in rule.heading().split(" > ").map(Tokens::new) {
        for start in 0..heading.len() {
            if let Some(length) = words.addresses.length_at_start(&heading[start..]) {
                let after =
                    Tokens(heading[start + length..].iter().take(ADDRESS_WORDS).cloned().collect());
                addressed.extend(
                    (0..words.parties.len()).filter(|&party| words.parties[party].occur_in(&after)),
                );
            }
        }
    }
    let named = named_in(text, words);
    !addressed.is_empty() && !addressed.iter().any(|party| *party == ASKER || named.contains(party))
}
