use std::fmt;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// An answer to score, with the answers that count as right.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// Tells this item from the others in its corpus.
    pub id: Id,
    /// What the system answered.
    pub candidate: String,
    /// At least one right answer.
    pub references: Vec<String>,
    /// Items of one scene are resampled together.
    pub scene: Option<String>,
    /// What was asked. Only the judge reads it.
    pub question: Option<String>,
}

/// An item's name, kept as the text or the number that its file gave.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or a whole number")]
pub enum Id {
    /// A number, such as COCO's `image_id`.
    Number(i64),
    /// A name.
    Text(String),
}

/// Why an item cannot be scored.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("it has no references")]
    NoReferences,
    #[error("its id is used twice")]
    RepeatedId { first: usize },
    #[error("one of its texts has {0} bytes, and the limit is {limit} MiB", limit = Item::MAX_TEXT_BYTES >> 20)]
    TooLong(usize),
}

impl Item {
    /// The longest candidate or reference: some 350,000 words.
    pub const MAX_TEXT_BYTES: usize = 2 << 20;

    /// An item with no scene and no question.
    pub fn new(
        id: impl Into<Id>,
        candidate: impl Into<String>,
        references: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self {
            id: id.into(),
            candidate: candidate.into(),
            references: references.into_iter().map(Into::into).collect(),
            scene: None,
            question: None,
        }
    }

    /// The candidate, then the references.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.candidate).chain(&self.references).map(String::as_str)
    }
}

/// The index of the first item that cannot be scored, and the reason.
pub(crate) fn first_flaw(items: &[Item]) -> Option<(usize, Flaw)> {
    let mut seen = FxHashMap::default();
    items.iter().enumerate().find_map(|(index, item)| {
        let longest = item.texts().map(str::len).max().unwrap_or(0);
        if let Some(first) = seen.insert(item.id.to_string(), index) {
            Some((index, Flaw::RepeatedId { first }))
        } else if item.references.is_empty() {
            Some((index, Flaw::NoReferences))
        } else {
            (longest > Item::MAX_TEXT_BYTES).then_some((index, Flaw::TooLong(longest)))
        }
    })
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}

impl From<String> for Id {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<i64> for Id {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}
