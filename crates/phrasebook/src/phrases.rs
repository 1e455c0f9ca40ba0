use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;
use unicode_segmentation::UnicodeSegmentation;

/// In lower case, with one form for each letter and for the apostrophe.
pub fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.nfkc().collect::<String>().to_lowercase().replace('’', "'").replace('\u{ad}', "")
}

/// A text's words and currency signs, in lower case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tokens(pub Vec<String>);

impl Tokens {
    /// A number is parted from a unit that is written onto it.
    pub fn new(text: &str) -> Self {
        let is_token = |token: &&str| {
            token
                .contains(|c: char| c.is_alphanumeric() || matches!(c, '$' | '£' | '€' | '¥' | '%'))
        };
        let parts = text.split_word_bounds().filter(is_token).flat_map(|token| {
            let end = token.find(|c: char| !matches!(c, '0'..='9' | '.' | ','));
            <[&str; 2]>::from(token.split_at(end.unwrap_or(0)))
        });
        Self(parts.filter(|part| !part.is_empty()).map(fold_case).collect())
    }
}

/// A list of words and phrases, matched as whole words in any letter case.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Phrases(Vec<Tokens>);

impl From<Vec<String>> for Phrases {
    fn from(phrases: Vec<String>) -> Self {
        Self::new(phrases)
    }
}

impl Phrases {
    /// Leaves out any that has no word.
    pub fn new(phrases: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let phrases = phrases.into_iter().map(|phrase| Tokens::new(phrase.as_ref()));
        Self(phrases.filter(|phrase| !phrase.0.is_empty()).collect())
    }

    /// Adds the phrases of another list.
    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// The length of the longest phrase with which `tokens` start.
    pub fn length_at_start(&self, tokens: &[String]) -> Option<usize> {
        let starting = self.0.iter().filter(|phrase| tokens.starts_with(&phrase.0));
        starting.map(|phrase| phrase.0.len()).max()
    }

    /// Whether `tokens` start with a phrase.
    pub fn start(&self, tokens: &Tokens) -> bool {
        self.length_at_start(&tokens.0).is_some()
    }

    /// Whether `tokens` have a phrase anywhere.
    pub fn occur_in(&self, tokens: &Tokens) -> bool {
        (0..tokens.0.len()).any(|start| self.length_at_start(&tokens.0[start..]).is_some())
    }

    /// `tokens` less every occurrence of a phrase.
    pub fn removed_from(&self, tokens: &Tokens) -> Tokens {
        let (mut kept, mut rest) = (Vec::new(), &tokens.0[..]);
        while let Some(first) = rest.first() {
            let length = self.length_at_start(rest);
            kept.extend(length.is_none().then(|| first.clone()));
            rest = &rest[length.unwrap_or(1)..];
        }
        Tokens(kept)
    }
}
