use std::borrow::Cow;

use crate::{Error, Image, Video};

/// One piece of the user's turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Part {
    /// Plain text. A marker such as `<image>` in it has no special meaning.
    Text(String),
    /// A picture.
    Image(Image),
    /// A clip.
    Video(Video),
}

/// What a model is asked: pictures and text in order, and for a choice question its options.
///
/// ```
/// use vlm_api::Prompt;
///
/// let prompt = Prompt::new().text("Who goes first?").with_options(["The bus", "The cyclist"]);
/// assert_eq!(prompt.question(), "Who goes first?");
/// assert_eq!(prompt.options.len(), 2);
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Prompt {
    /// The user's turn, without the options.
    pub parts: Vec<Part>,
    /// The options of a choice question, which the model sees as A, B and so on.
    pub options: Vec<String>,
    /// Whether several options may be right.
    pub multiple: bool,
    /// Words that the reply is made to start with, to steer a small model. They are not part of
    /// the answer's text. A model that cannot continue a reply ignores them.
    pub reply_start: String,
}

impl Prompt {
    /// The most options that a question may have: one for each letter.
    pub const MAX_OPTIONS: usize = 26;

    /// An empty prompt.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds text.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.parts.push(Part::Text(text.into()));
        self
    }

    /// Adds a picture.
    pub fn image(mut self, image: Image) -> Self {
        self.parts.push(Part::Image(image));
        self
    }

    /// Adds a clip.
    pub fn video(mut self, video: Video) -> Self {
        self.parts.push(Part::Video(video));
        self
    }

    /// Makes this a choice question.
    pub fn with_options(mut self, options: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options = options.into_iter().map(Into::into).collect();
        self
    }

    /// The text parts, joined.
    pub fn question(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// The pictures, in order.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.parts.iter().filter_map(|part| match part {
            Part::Image(image) => Some(image),
            _ => None,
        })
    }

    /// The clips, in order.
    pub fn videos(&self) -> impl Iterator<Item = &Video> {
        self.parts.iter().filter_map(|part| match part {
            Part::Video(video) => Some(video),
            _ => None,
        })
    }

    /// The user's turn as a model should see it: the parts, then any options under their letters.
    ///
    /// Implementations of [`Vlm`](crate::Vlm) call this, so that every model is asked alike.
    pub fn turn(&self) -> Result<Cow<'_, [Part]>, Error> {
        if self.options.is_empty() {
            return Ok(Cow::Borrowed(&self.parts));
        }
        if self.options.len() > Self::MAX_OPTIONS {
            let (count, most) = (self.options.len(), Self::MAX_OPTIONS);
            return Err(Error::invalid(format!(
                "the question has {count} options, and at most {most} can be lettered"
            )));
        }
        let mut listing = String::from("\nChoices:\n");
        for (index, option) in self.options.iter().enumerate() {
            listing += &format!("{}. {option}\n", option_letter(index));
        }
        listing += if self.multiple {
            "Answer with the letters of all correct choices."
        } else {
            "Answer with the letter."
        };

        let mut parts = self.parts.clone();
        match parts.last_mut() {
            Some(Part::Text(question)) => question.push_str(&listing),
            _ => parts.push(Part::Text(listing)),
        }
        Ok(Cow::Owned(parts))
    }
}

/// The letter of the option at `index`: A, B and so on, or `?` past Z.
pub fn option_letter(index: usize) -> char {
    ('A'..='Z').nth(index).unwrap_or('?')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_follow_the_question_under_letters() {
        let prompt = Prompt::new().text("Stop?").with_options(["Yes", "None"]);
        let turn = prompt.turn().unwrap();
        let [Part::Text(text)] = &turn[..] else { panic!("expected one text, got {turn:?}") };
        assert_eq!(text, "Stop?\nChoices:\nA. Yes\nB. None\nAnswer with the letter.");
    }

    #[test]
    fn more_options_than_letters_are_refused() {
        let error = Prompt::new().with_options(["x"; 27]).turn().unwrap_err();
        assert!(error.to_string().contains("27 options"), "{error}");
    }
}
