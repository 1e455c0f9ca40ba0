//! Takes a model's reasoning out of its reply, where the server leaves it in.

use vlm_api::TokenLogprob;

/// What opens and closes a block of reasoning.
const TAGS: [[&str; 2]; 5] = [
    ["<think>", "</think>"],
    ["<thinking>", "</thinking>"],
    ["<reasoning>", "</reasoning>"],
    ["[THINK]", "[/THINK]"],
    ["◁think▷", "◁/think▷"],
];

/// A reply's content as it arrives.
pub(crate) struct Content {
    text: String,
    state: State,
    /// Whether the model's template is known to open a block itself, so that replies start inside one.
    starts_in_reasoning: bool,
    pub(crate) has_reasoning: bool,
}

enum State {
    /// It may yet turn out to start with a tag.
    Undecided,
    /// No closing tag starts before this place.
    Reasoning {
        searched: usize,
    },
    Answering {
        start: usize,
    },
}

impl Content {
    pub(crate) fn new(starts_in_reasoning: bool) -> Self {
        Self {
            text: String::new(),
            state: State::Undecided,
            starts_in_reasoning,
            has_reasoning: false,
        }
    }

    /// Adds a piece, and returns as much of the answer as is now known to be new.
    pub(crate) fn push(&mut self, piece: &str) -> &str {
        let shown = self.answer().len();
        self.text.push_str(piece);
        if let State::Undecided = self.state {
            let start = self.text.trim_start();
            if self.starts_in_reasoning || self.is_opened() {
                self.state = State::Reasoning { searched: 0 };
            } else if !TAGS.iter().any(|[open, _]| open.starts_with(start)) {
                self.state = State::Answering { start: 0 };
            }
        }
        if let State::Reasoning { searched } = self.state {
            let longest = TAGS.iter().map(|[_, close]| close.len()).max().unwrap_or_default();
            self.state = match end_of_reasoning(&self.text.as_bytes()[searched..]) {
                Some(end) => State::Answering { start: searched + end },
                None => State::Reasoning { searched: self.text.len().saturating_sub(longest) },
            };
        }
        &self.answer()[shown..]
    }

    /// Settles what was held back, and returns the part of the answer that [`push`](Self::push) has not.
    pub(crate) fn finish(&mut self, is_whole: bool) -> &str {
        let is_held = !matches!(self.state, State::Answering { .. });
        let end = end_of_reasoning(self.text.as_bytes());
        self.has_reasoning =
            end.is_some() || self.is_opened() || (self.starts_in_reasoning && !is_whole);
        if end.is_some() || !self.has_reasoning {
            self.state = State::Answering { start: end.unwrap_or(0) };
        }
        if is_held { self.answer() } else { "" }
    }

    /// Whether it closed a block that it never opened.
    pub(crate) fn started_in_reasoning(&self) -> bool {
        self.has_reasoning && !self.is_opened()
    }

    /// Without the space after a chat template's "Assistant:", or after the reasoning.
    pub(crate) fn answer(&self) -> &str {
        match self.state {
            State::Answering { start } => self.text[start..].trim_start(),
            _ => "",
        }
    }

    fn is_opened(&self) -> bool {
        TAGS.iter().any(|[open, _]| self.text.trim_start().starts_with(open))
    }
}

/// The place after the first closing tag.
fn end_of_reasoning(text: &[u8]) -> Option<usize> {
    let end_of = |close: &str| {
        Some(text.windows(close.len()).position(|part| part == close.as_bytes())? + close.len())
    };
    TAGS.iter().filter_map(|[_, close]| end_of(close)).min()
}

/// Leaves the tokens of the answer. Servers list those of the reasoning too, even where they send its text apart.
pub(crate) fn drop_reasoning(tokens: &mut Vec<TokenLogprob>) {
    let bytes: Vec<u8> = tokens.iter().flat_map(|token| token.bytes.iter().copied()).collect();
    let Some(end) = end_of_reasoning(&bytes) else { return };
    let (start, mut reached) = (bytes.len() - bytes[end..].trim_ascii_start().len(), 0);
    tokens.retain(|token| {
        reached += token.bytes.len();
        reached > start
    });
}
