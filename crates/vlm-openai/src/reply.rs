//! Turns a chat reply, whole or streamed, into an [`Answer`].

use std::io::BufRead;
use std::time::Instant;

use serde::Deserialize;
use vlm_api::{Answer, Finish, OnText, TokenLogprob};

use crate::Cause;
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
    content: Option<String>,
    refusal: Option<String>,
    reasoning: Option<String>,
    reasoning_content: Option<String>,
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
    asked: Instant,
    has_choice: bool,
    has_reasoning: bool,
    refusal: String,
    finish_reason: Option<String>,
}

impl Reply {
    pub(crate) fn new(asked: Instant) -> Self {
        Self {
            answer: Answer::default(),
            asked,
            has_choice: false,
            has_reasoning: false,
            refusal: String::new(),
            finish_reason: None,
        }
    }

    pub(crate) fn has_text(&self) -> bool {
        !self.answer.text.is_empty()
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
            self.finish_reason = Some(reason);
        }
        let tokens = choice.logprobs.and_then(|logprobs| logprobs.content);
        self.answer.logprobs.extend(tokens.into_iter().flatten().map(TokenLogprob::from));

        let message = choice.delta.or(choice.message).unwrap_or_default();
        let reasoning = [message.reasoning, message.reasoning_content];
        self.has_reasoning |= reasoning.iter().flatten().any(|text| !text.is_empty());
        self.refusal.extend(message.refusal);
        self.add_text(&message.content.unwrap_or_default(), on_text);
    }

    fn add_text(&mut self, mut text: &str, on_text: OnText) {
        if !self.has_text() {
            // The space after a chat template's "Assistant:" is no part of the answer.
            text = text.trim_start();
            self.answer.seconds.first_token = self.asked.elapsed().as_secs_f64();
        }
        if !text.is_empty() {
            self.answer.text.push_str(text);
            if on_text(text).is_break() {
                self.answer.finish = Finish::Interrupted;
            }
        }
    }

    pub(crate) fn finish(mut self) -> Result<Answer, Cause> {
        if !self.has_choice {
            return Err(Cause::malformed("it has no choices"));
        }
        if let Some(detail) = self.why_empty() {
            return Err(Cause::NoAnswer { detail });
        }
        if self.answer.finish == Finish::Complete && self.finish_reason.as_deref() == Some("length")
        {
            self.answer.finish = Finish::Length;
        }
        if self.finish_reason.as_deref() == Some("content_filter") {
            self.answer.warnings.push("the server's content filter cut the answer short".into());
        }
        let seconds = &mut self.answer.seconds;
        seconds.decode = self.asked.elapsed().as_secs_f64() - seconds.first_token;
        Ok(self.answer)
    }

    fn why_empty(&self) -> Option<String> {
        Some(match self.finish_reason.as_deref() {
            _ if self.has_text() => return None,
            _ if !self.refusal.is_empty() => format!("the model refused: {}", self.refusal),
            Some("content_filter") => "the server's content filter withheld it".into(),
            Some("length") if self.has_reasoning => {
                "the model spent all its tokens on reasoning, so allow it more".into()
            }
            _ if self.has_reasoning => "the reply holds only reasoning".into(),
            _ => return None,
        })
    }
}
