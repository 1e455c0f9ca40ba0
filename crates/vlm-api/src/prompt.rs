use std::borrow::Cow;

use crate::{Error, Image, Video};

const CHOICES: &str = "\nChoices:\n";
const CHOOSE_ONE: &str = "Answer with the letter.";
const CHOOSE_ALL: &str = "Answer with the letters of all correct choices.";

/// One piece of a turn.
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

/// Who speaks in a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Whoever sets the model's task, before the conversation.
    System,
    /// Whoever asks.
    User,
    /// The model.
    Assistant,
}

impl Role {
    /// The name that chat templates and servers know it by.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}

/// One turn of a conversation.
#[derive(Clone, Debug)]
pub struct Message {
    /// Whose it is.
    pub role: Role,
    /// What was said and shown.
    pub parts: Vec<Part>,
}

impl Message {
    /// A turn of text alone.
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self { role, parts: vec![Part::Text(text.into())] }
    }

    /// The text parts, joined.
    pub fn text(&self) -> String {
        text_of(&self.parts)
    }
}

fn text_of(parts: &[Part]) -> String {
    let texts = parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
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
///
/// A reply closes the user's turn, and what is added then is a follow-up:
///
/// ```
/// # use vlm_api::Prompt;
/// let first = Prompt::new().with_system("Be brief.").text("May I park on a bridge?");
/// let second = first.reply("No.").text("And in a tunnel?");
/// assert_eq!((second.history.len(), second.question().as_str()), (3, "And in a tunnel?"));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Prompt {
    /// The turns before this one, with any system message first.
    pub history: Vec<Message>,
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

    /// Sets the system message, in place of the model's own.
    pub fn with_system(mut self, text: impl Into<String>) -> Self {
        self.history.retain(|message| message.role != Role::System);
        self.history.insert(0, Message::new(Role::System, text));
        self
    }

    /// Moves the user's turn and the model's reply to it into the history, and starts an empty turn.
    pub fn reply(self, text: impl Into<String>) -> Self {
        let parts = self.turn().map_or_else(|_| self.parts.clone(), Cow::into_owned);
        let mut history = self.history;
        history.extend([Message { role: Role::User, parts }, Message::new(Role::Assistant, text)]);
        Self { history, ..Self::default() }
    }

    /// The text parts of the user's turn, joined.
    pub fn question(&self) -> String {
        text_of(&self.parts)
    }

    /// The pictures of the user's turn, in order.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.parts.iter().filter_map(|part| match part {
            Part::Image(image) => Some(image),
            _ => None,
        })
    }

    /// The clips of the user's turn, in order.
    pub fn videos(&self) -> impl Iterator<Item = &Video> {
        self.parts.iter().filter_map(|part| match part {
            Part::Video(video) => Some(video),
            _ => None,
        })
    }

    /// The whole conversation as a model should see it: the history, then the [turn](Self::turn).
    ///
    /// Implementations of [`Vlm`](crate::Vlm) call this, so that every model is asked alike.
    pub fn messages(&self) -> Result<Vec<Message>, Error> {
        let last = Message { role: Role::User, parts: self.turn()?.into_owned() };
        Ok(self.history.iter().cloned().chain([last]).collect())
    }

    /// The inverse of [`messages`](Self::messages). A last message of the assistant's is the [start of the reply](Self::reply_start).
    pub fn from_messages(mut history: Vec<Message>) -> Result<Self, Error> {
        let start = history.pop_if(|last| last.role == Role::Assistant);
        let turn = history.pop_if(|last| last.role == Role::User);
        let Message { parts, .. } = turn
            .ok_or_else(|| Error::invalid("the conversation does not end with the user's turn"))?;
        let reply_start = start.as_ref().map(Message::text).unwrap_or_default();
        let mut prompt = Self { history, parts, reply_start, ..Self::default() };
        if let Some(Part::Text(text)) = prompt.parts.last_mut()
            && let Some((question, listing)) = text.rsplit_once(CHOICES)
            && let Some((options, multiple)) = read_listing(listing)
        {
            text.truncate(question.len());
            (prompt.options, prompt.multiple) = (options, multiple);
        }
        Ok(prompt)
    }

    /// The user's turn as a model should see it: the parts, then any options under their letters.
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
        let mut listing = String::from(CHOICES);
        for (index, option) in self.options.iter().enumerate() {
            listing += &format!("{}. {option}\n", option_letter(index));
        }
        listing += if self.multiple { CHOOSE_ALL } else { CHOOSE_ONE };

        let mut parts = self.parts.clone();
        match parts.last_mut() {
            Some(Part::Text(question)) => question.push_str(&listing),
            _ => parts.push(Part::Text(listing)),
        }
        Ok(Cow::Owned(parts))
    }
}

/// The options of a listing that [`Prompt::turn`] wrote, and whether several may be right.
fn read_listing(listing: &str) -> Option<(Vec<String>, bool)> {
    let (lines, request) = listing.rsplit_once('\n')?;
    let mut letters = 'A'..='Z';
    let option =
        |line: &str| Some(line.strip_prefix(letters.next()?)?.strip_prefix(". ")?.to_owned());
    let options = lines.split('\n').map(option).collect::<Option<_>>()?;
    [CHOOSE_ONE, CHOOSE_ALL].contains(&request).then_some((options, request == CHOOSE_ALL))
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
    fn a_prompt_is_read_back_from_its_messages() {
        let mut prompt = Prompt::new()
            .with_system("Be brief.")
            .text("Wet?")
            .reply("No.")
            .text("Stop?")
            .with_options(["Yes", "B. None"]);
        prompt.multiple = true;
        let read = Prompt::from_messages(prompt.messages().unwrap()).unwrap();
        assert_eq!(format!("{read:?}"), format!("{prompt:?}"));

        let out_of_order = "Stop?\nChoices:\nB. Yes\nAnswer with the letter.";
        let read = Prompt::from_messages(vec![
            Message::new(Role::User, out_of_order),
            Message::new(Role::Assistant, "I"),
        ])
        .unwrap();
        assert_eq!(
            (read.question().as_str(), read.options.len(), read.reply_start.as_str()),
            (out_of_order, 0, "I")
        );
        assert!(Prompt::from_messages(vec![Message::new(Role::System, "Be brief.")]).is_err());
    }

    #[test]
    fn more_options_than_letters_are_refused() {
        let error = Prompt::new().with_options(["x"; 27]).turn().unwrap_err();
        assert!(error.to_string().contains("27 options"), "{error}");
    }
}
