//! Turns a chat reply, whole or streamed, into an [`Answer`].

use std::io::BufRead;
use std::time::Instant;

use serde::Deserialize;
use vlm_api::{Answer, Finish, OnText, TokenLogprob};

use crate::Cause;
use crate::reasoning::{Content, drop_reasoning};
use crate::server::parse_json;

/// A whole reply, or one event of a stream: they differ only in the message's name.
#[derive(Deserialize)]
pub(crate) struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Message>,
    message: Option<Message>,
    logprobs: Option<Logprobs>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Message {
    content: Option<Parts>,
    refusal: Option<String>,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Parts {
    Text(String),
    /// Mistral's reasoning models send a list, in which only the parts with text are the answer.
    List(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<usize>,
    completion_tokens: Option<usize>,
}

#[derive(Deserialize)]
struct Logprobs {
    content: Option<Vec<Token>>,
}

#[derive(Deserialize)]
struct Token {
    token: String,
    bytes: Option<Vec<u8>>,
    /// JSON has no infinity, so an impossible token comes as null.
    logprob: Option<f32>,
    top_logprobs: Option<Vec<Token>>,
}

impl From<Token> for TokenLogprob {
    fn from(token: Token) -> Self {
        let bytes = token.bytes.unwrap_or_else(|| token.token.into_bytes());
        let mut converted = Self::new(bytes, token.logprob.unwrap_or(f32::NEG_INFINITY));
        converted.top = token.top_logprobs.into_iter().flatten().map(Self::from).collect();
        converted.top.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
        converted
    }
}

/// An answer as it arrives.
pub(crate) struct Reply {
    answer: Answer,
    pub(crate) content: Content,
    asked: Instant,
    has_choice: bool,
    has_reasoning: bool,
    refusal: String,
    finish_reason: Option<String>,
}

impl Reply {
    pub(crate) fn new(asked: Instant, starts_in_reasoning: bool) -> Self {
        Self {
            answer: Answer::default(),
            content: Content::new(starts_in_reasoning),
            asked,
            has_choice: false,
            has_reasoning: false,
            refusal: String::new(),
            finish_reason: None,
        }
    }

    pub(crate) fn has_text(&self) -> bool {
        !self.content.answer().is_empty()
    }

    /// Reads server-sent events to their end, or until `on_text` breaks.
    pub(crate) fn read_events(&mut self, body: impl BufRead, on_text: OnText) -> Result<(), Cause> {
        let mut is_done = false;
        for line in body.lines() {
            let line = match line {
                Ok(line) => line,
                Err(_) if self.finish_reason.is_some() => break,
                Err(error) => return Err(Cause::from_read(error)),
            };
            // Comments, event names and the blank lines between events carry nothing.
            match line.strip_prefix("data:").map(str::trim) {
                None | Some("") => {}
                Some("[DONE]") => is_done = true,
                Some(data) => self.add(parse_json(data)?, on_text),
            }
            if is_done || self.answer.finish == Finish::Interrupted {
                return Ok(());
            }
        }
        match self.finish_reason {
            Some(_) => Ok(()),
            None => Err(Cause::Connection { detail: "the reply stopped before its end".into() }),
        }
    }

    pub(crate) fn add(&mut self, chunk: Chunk, on_text: OnText) {
        if let Some(usage) = chunk.usage {
            self.answer.tokens.prompt = usage.prompt_tokens.unwrap_or_default();
            self.answer.tokens.generated = usage.completion_tokens.unwrap_or_default();
        }
        // Events that report usage or a content filter's verdict have no choice.
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return };
        self.has_choice = true;
        if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.to_lowercase());
        }
        let tokens = choice.logprobs.and_then(|logprobs| logprobs.content);
        self.answer.logprobs.extend(tokens.into_iter().flatten().map(TokenLogprob::from));

        let message = choice.delta.or(choice.message).unwrap_or_default();
        let reasoning = [message.reasoning, message.reasoning_content];
        self.has_reasoning |= reasoning.iter().flatten().any(|text| !text.is_empty());
        self.refusal.extend(message.refusal);
        match message.content {
            Some(Parts::Text(text)) => self.add_text(&text, on_text),
            Some(Parts::List(parts)) => {
                self.has_reasoning |= parts.iter().any(|part| part.text.is_none());
                self.add_text(
                    &String::from_iter(parts.into_iter().filter_map(|part| part.text)),
                    on_text,
                );
            }
            None => {}
        }
    }

    fn add_text(&mut self, piece: &str, on_text: OnText) {
        if !self.has_text() {
            self.answer.seconds.first_token = self.asked.elapsed().as_secs_f64();
        }
        let text = self.content.push(piece);
        if !text.is_empty() && on_text(text).is_break() {
            self.answer.finish = Finish::Interrupted;
        }
    }

    /// The answer, unless the reply holds none, or stopped for a reason that is the server's own.
    pub(crate) fn finish(&mut self, on_text: OnText) -> Result<Answer, Cause> {
        if !self.has_choice {
            return Err(Cause::malformed("it has no choices"));
        }
        let (mut answer, reason) =
            (std::mem::take(&mut self.answer), self.finish_reason.as_deref().unwrap_or("stop"));
        let is_filtered = reason.starts_with("content_filter");
        match reason {
            _ if answer.finish == Finish::Interrupted || is_filtered => {}
            "stop" | "eos" | "eos_token" | "end_turn" | "stop_sequence" | "complete" => {}
            "length" | "max_tokens" | "model_length" => answer.finish = Finish::Length,
            _ => return Err(Cause::Aborted { reason: reason.to_owned() }),
        }
        let rest = self.content.finish(answer.finish == Finish::Complete);
        if !rest.is_empty() {
            let _ = on_text(rest);
        }
        answer.text = self.content.answer().to_owned();

        let no_answer = |detail: &str| Err(Cause::NoAnswer { detail: detail.to_owned() });
        let has_reasoning = self.has_reasoning || self.content.has_reasoning;
        match answer.finish {
            _ if !answer.text.is_empty() => {}
            _ if !self.refusal.is_empty() => {
                return no_answer(&format!("the model refused: {}", self.refusal));
            }
            _ if is_filtered => return no_answer("the server's content filter withheld it"),
            Finish::Length => return Err(Cause::OutOfTokens),
            _ if has_reasoning => return no_answer("the reply holds only reasoning"),
            _ => {}
        }
        if is_filtered {
            answer.warnings.push("the server's content filter cut the answer short".into());
        }
        drop_reasoning(&mut answer.logprobs);
        answer.seconds.decode = self.asked.elapsed().as_secs_f64() - answer.seconds.first_token;
        Ok(answer)
    }
}
