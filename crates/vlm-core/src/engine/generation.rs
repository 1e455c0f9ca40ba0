use std::sync::mpsc::{self, Receiver};

use vlm_api::{Cancel, Error, Finish};

use super::request::Event;

/// A token of a reply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its place in the vocabulary.
    pub id: u32,
    /// Its log-probability, and the likeliest tokens with theirs, if they were [asked for](vlm_api::GenerateOptions::top_logprobs).
    pub logprobs: Option<(f32, Vec<(u32, f32)>)>,
}

/// A reply's tokens, with the one that ends it, as the engine writes them. Dropping it cancels the rest.
#[derive(Debug)]
pub struct Generation {
    events: Receiver<Event>,
    /// The caller's switch, and this generation's own.
    cancel: [Cancel; 2],
    prompt_tokens: usize,
    warnings: Vec<String>,
    finish: Option<Finish>,
}

impl Generation {
    pub(super) fn new(
        events: Receiver<Event>,
        cancel: [Cancel; 2],
        prompt_tokens: usize,
        warnings: Vec<String>,
    ) -> Self {
        Self { events, cancel, prompt_tokens, warnings, finish: None }
    }

    pub(super) fn cancelled() -> Self {
        let mut generation = Self::new(mpsc::channel().1, Default::default(), 0, Vec::new());
        generation.finish = Some(Finish::Interrupted);
        generation
    }

    /// The prompt's length, with its pictures and the chat template.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt_tokens
    }

    /// What was left out of the prompt to fit the model's context.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Why it ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }
}

impl Iterator for Generation {
    type Item = Result<Token, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.finish.is_some() {
            return None;
        }
        let (finish, error) = match self.events.recv() {
            _ if self.cancel.iter().any(Cancel::is_cancelled) => (Finish::Interrupted, None),
            Ok(Event::Token(token)) => return Some(Ok(token)),
            Ok(Event::Finished(finish)) => (finish, None),
            Ok(Event::Failed(error)) => (Finish::Interrupted, Some(error)),
            Ok(Event::Values(_)) | Err(_) => (Finish::Interrupted, Some(super::dropped())),
        };
        self.finish = Some(finish);
        error.map(Err)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        let [_, own] = &self.cancel;
        own.cancel();
    }
}
