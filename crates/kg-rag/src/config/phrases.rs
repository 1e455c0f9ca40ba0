//! Lists of words and phrases, matched as whole words in any letter case.

use serde::Deserialize;
use unicode_segmentation::UnicodeSegmentation;

use crate::words;

/// A text's words and currency signs, in lower case.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tokens(pub Vec<String>);

impl Tokens {
    pub(crate) fn new(text: &str) -> Self {
        let is_token = |token: &&str| {
            token
                .contains(|c: char| c.is_alphanumeric() || matches!(c, '$' | '£' | '€' | '¥' | '%'))
        };
        // A number is parted from a unit that is written onto it.
        let parts = text.split_word_bounds().filter(is_token).flat_map(|token| {
            let end = token.find(|c: char| !matches!(c, '0'..='9' | '.' | ','));
            <[&str; 2]>::from(token.split_at(end.unwrap_or(0)))
        });
        Self(parts.filter(|part| !part.is_empty()).map(words::fold_case).collect())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Vec<String>")]
pub(crate) struct Phrases(Vec<Tokens>);

impl From<Vec<String>> for Phrases {
    fn from(phrases: Vec<String>) -> Self {
        let phrases = phrases.iter().map(|phrase| Tokens::new(phrase));
        Self(phrases.filter(|phrase| !phrase.0.is_empty()).collect())
    }
}

impl Phrases {
    /// The length of the longest phrase with which `tokens` start.
    pub(crate) fn length_at_start(&self, tokens: &[String]) -> Option<usize> {
        let starting = self.0.iter().filter(|phrase| tokens.starts_with(&phrase.0));
        starting.map(|phrase| phrase.0.len()).max()
    }

    pub(crate) fn start(&self, tokens: &Tokens) -> bool {
        self.length_at_start(&tokens.0).is_some()
    }

    pub(crate) fn occur_in(&self, tokens: &Tokens) -> bool {
        (0..tokens.0.len()).any(|start| self.length_at_start(&tokens.0[start..]).is_some())
    }

    /// `tokens` less every occurrence of a phrase.
    pub(crate) fn removed_from(&self, tokens: &Tokens) -> Tokens {
        let (mut kept, mut rest) = (Vec::new(), &tokens.0[..]);
        while let Some(first) = rest.first() {
            let length = self.length_at_start(rest);
            kept.extend(length.is_none().then(|| first.clone()));
            rest = &rest[length.unwrap_or(1)..];
        }
        Tokens(kept)
    }
}
