use std::fmt;
use std::str::FromStr;

use unicode_normalization::UnicodeNormalization;

use crate::error::{UnknownName, find_by_name};

/// A part of a [`Sample`](crate::Sample) that a column or a key can be mapped to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// The sample's name.
    Id,
    /// The question.
    Question,
    /// Turns in LLaVA's layout, in place of a question and its answers.
    Conversations,
    /// Context for the question.
    Hint,
    /// A picture, or a list of them.
    Images,
    /// A video file.
    Video,
    /// A box, or a list of them.
    Regions,
    /// A list of options, or one option in each of several columns.
    Options,
    /// An answer, or a list of them.
    Answers,
    /// The broad group of questions.
    Task,
    /// The narrow group of questions.
    Category,
    /// The group that a split keeps together.
    Scene,
}

impl Field {
    /// Every field.
    pub const ALL: &[Self] = &[
        Self::Id,
        Self::Question,
        Self::Conversations,
        Self::Hint,
        Self::Images,
        Self::Video,
        Self::Regions,
        Self::Options,
        Self::Answers,
        Self::Task,
        Self::Category,
        Self::Scene,
    ];

    /// The field's key in JSON Lines, which it prints as and is parsed from.
    pub fn name(self) -> &'static str {
        self.keys()[0]
    }

    /// The folded JSON keys that mean this field, best first.
    ///
    /// They are few, as a key that is taken for a field does not survive under its own name.
    pub(crate) fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Id => &["id", "questionid"],
            Self::Question => &["question"],
            Self::Conversations => &["conversations", "messages"],
            Self::Hint => &["hint"],
            Self::Images => &["images", "image", "imagepath"],
            Self::Video => &["video"],
            Self::Regions => &["regions"],
            Self::Options => &["options", "choices"],
            Self::Answers => &["answers", "answer"],
            Self::Task => &["task"],
            Self::Category => &["category"],
            Self::Scene => &["scene"],
        }
    }

    /// The folded headings of a table that mean this field, best first.
    pub(crate) fn headings(self) -> impl Iterator<Item = &'static str> {
        let more: &[&str] = match self {
            Self::Id => &["index", "qid", "sampleid"],
            Self::Question => &["questiontext", "questions"],
            Self::Images => &["imagefile", "picture", "photo", "img", "filename"],
            Self::Video => &["videopath", "videofile"],
            Self::Answers => &["correctanswer", "correctanswers", "correctoption", "correct"],
            Self::Scene => &["sceneid"],
            _ => &[],
        };
        self.keys().iter().chain(more).copied()
    }

    pub(crate) fn holds_list(self) -> bool {
        matches!(self, Self::Images | Self::Options | Self::Answers)
    }
}

impl fmt::Display for Field {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Field {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        let folded = fold(name);
        match Self::ALL.iter().find(|field| field.keys().contains(&folded.as_str())) {
            Some(&field) => Ok(field),
            None => find_by_name(name, Self::ALL, Self::name),
        }
    }
}

/// A name without its letter case, width, spaces and punctuation: `Image Path` is `image_path`.
pub(crate) fn fold(name: &str) -> String {
    if name.is_ascii() {
        let letters = name.chars().filter(char::is_ascii_alphanumeric);
        return letters.map(|letter| letter.to_ascii_lowercase()).collect();
    }
    name.nfkc().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// What stands before the letter or the number in the headings of options, best first.
pub(crate) const OPTION_WORDS: [&str; 8] =
    ["", "option", "choice", "opt", "alternative", "answer", "ans", "a"];

/// What tells one option's column from the next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Label {
    /// Counted from 0.
    Letter(usize),
    Number(usize),
}

/// The word and the label of a folded heading such as `b`, `option0` or `answer2`.
pub(crate) fn option_label(heading: &str) -> Option<(&'static str, Label)> {
    OPTION_WORDS.into_iter().find_map(|word| {
        let label = heading.strip_prefix(word)?;
        match (label.parse(), label.as_bytes()) {
            (Ok(number @ 0..=26), _) if !word.is_empty() => Some((word, Label::Number(number))),
            (_, &[letter @ b'a'..=b'z']) if word.is_empty() || word != "a" && letter != b's' => {
                Some((word, Label::Letter(usize::from(letter - b'a'))))
            }
            _ => None,
        }
    })
}

/// Whether a folded name is one that a column of pictures might have, such as `imagename` or `imgfile`.
pub(crate) fn may_name_pictures(name: &str) -> bool {
    let subjects = ["image", "img", "picture", "pic", "photo", "figure", "file", ""];
    let mut rests = subjects.iter().filter_map(|subject| name.strip_prefix(subject));
    !name.is_empty()
        && name != "name"
        && rests.any(|rest| {
            ["", "name", "file", "filename", "path", "filepath", "src"]
                .contains(&rest.trim_end_matches('s'))
        })
}

/// Whether a folded heading is one of a numbered series of pictures, such as `image2`.
pub(crate) fn is_numbered_image(heading: &str) -> bool {
    heading.strip_prefix("image").is_some_and(|number| number.parse::<u8>().is_ok())
}

/// Whether a table's column with this folded heading would be taken for a field.
pub(crate) fn is_known_heading(heading: &str) -> bool {
    Field::ALL.iter().any(|field| field.headings().any(|known| known == heading))
        || option_label(heading).is_some()
        || is_numbered_image(heading)
        || may_name_pictures(heading)
}
