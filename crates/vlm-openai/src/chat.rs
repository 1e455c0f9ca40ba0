use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use serde_json::{Value, json};
use vlm_api::{Answer, Finish, GenerateOptions, Identity, OnText, OptionScores, Prompt, Vlm};

use crate::dialect::Concession;
use crate::reply::Reply;
use crate::server::{Failure, bounded_reader, read_json};
use crate::{Cause, Error, Server, request, scores};

/// The limits under which a model is asked in turn, until its reply names an option: room for a lead-in such as "The
/// answer is", for prose, and for reasoning, which only the server's own limit ends.
const TOKENS_TO_REACH_A_LETTER: [Option<usize>; 3] = [Some(8), Some(256), None];

/// A chat model on a [`Server`]. It is known by the model's name alone, so that servers can share a job.
///
/// Reasoning is left out of its answers. A parameter that the model refuses is dropped or lowered from then on.
///
/// The API has no way to continue a reply, so [`Prompt::reply_start`] is ignored.
/// [`generate`](Vlm::generate) takes the reply whole, and counts all its time as `first_token`.
#[derive(Debug)]
pub struct RemoteVlm {
    server: Server,
    model: String,
    concessions: Mutex<Vec<Concession>>,
    starts_in_reasoning: AtomicBool,
    /// Whether it has needed more than a few tokens to reach any answer.
    reasons: AtomicBool,
}

/// How a reply is asked for.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Streamed,
    Whole,
    /// Whole, under a limit that may well be too low. Running out of tokens is then not worth a retry.
    Tentative,
}

impl RemoteVlm {
    pub(crate) fn new(server: Server, model: String) -> Self {
        let (starts_in_reasoning, reasons) = Default::default();
        Self { server, model, concessions: Mutex::default(), starts_in_reasoning, reasons }
    }

    fn request(&self, prompt: &Prompt, options: &GenerateOptions) -> Result<Value, vlm_api::Error> {
        request::chat(&self.model, prompt, options, self.server.options().max_image_edge)
    }

    fn answer(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        manner: Manner,
        on_text: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        let asked = Instant::now();
        let mut request = self.request(prompt, options)?;
        request["max_tokens"] = options.max_tokens.into();
        if manner == Manner::Streamed {
            request["stream"] = true.into();
            request["stream_options"] = json!({"include_usage": true});
        }
        let mut answer = self.negotiate(request, asked, manner, on_text)?;
        for token in &mut answer.logprobs {
            token.top.truncate(options.top_logprobs.unwrap_or_default());
        }
        Ok(answer)
    }

    /// Sends a request, giving up one refused parameter after another. Only what leads to a reply is remembered.
    fn negotiate(
        &self,
        mut request: Value,
        asked: Instant,
        manner: Manner,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        let known = || self.concessions.lock().unwrap_or_else(PoisonError::into_inner);
        known().iter().for_each(|concession| concession.apply(&mut request));
        let mut tried = Vec::new();
        let result = loop {
            let result = self.send(&request, asked, manner, on_text);
            match result.as_ref().err().and_then(|error| Concession::for_refusal(error, &request)) {
                Some(concession) => {
                    concession.apply(&mut request);
                    tried.push(concession);
                }
                None => break result,
            }
        };
        if matches!(result, Ok(_) | Err(Error::Request { cause: Cause::OutOfTokens, .. })) {
            let mut known = known();
            tried.retain(|concession| !known.contains(concession));
            known.extend(&tried);
            drop(known);
            let warnings = tried.iter().filter_map(|concession| concession.warning(&self.model));
            warnings.for_each(|warning| (self.server.options().on_warning.0)(&warning));
        }
        result
    }

    fn send(
        &self,
        request: &Value,
        asked: Instant,
        manner: Manner,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        let is_streamed = manner == Manner::Streamed;
        self.server.request("chat/completions", Some(request), |body| {
            let mut reply = Reply::new(asked, self.starts_in_reasoning.load(Ordering::Relaxed));
            // Some servers pay no heed to `stream`.
            let has_events = match body.mime_type() {
                Some("text/event-stream") => true,
                Some("application/json" | "text/html") => false,
                _ => is_streamed,
            };
            let answer = if has_events {
                reply
                    .read_events(bounded_reader(body), on_text)
                    .and_then(|()| reply.finish(on_text))
            } else {
                let mut unheard = |_: &str| ControlFlow::Continue(());
                reply.add(read_json(body)?, &mut unheard);
                reply.finish(&mut unheard)
            };
            let mut answer = answer.map_err(|cause| {
                let is_expected =
                    manner == Manner::Tentative && matches!(cause, Cause::OutOfTokens);
                Failure {
                    cause,
                    is_final: is_expected || (is_streamed && has_events && reply.has_text()),
                }
            })?;
            if !has_events && !answer.text.is_empty() && on_text(&answer.text).is_break() {
                answer.finish = Finish::Interrupted;
            }
            self.starts_in_reasoning
                .fetch_or(reply.content.started_in_reasoning(), Ordering::Relaxed);
            Ok(answer)
        })
    }
}

impl Vlm for RemoteVlm {
    fn name(&self) -> &str {
        &self.model
    }

    fn identity(&self) -> Identity {
        Identity::named(&self.model).with("max_image_edge", self.server.options().max_image_edge)
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        self.answer(prompt, options, Manner::Streamed, on_text)
    }

    fn generate(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
    ) -> Result<Answer, vlm_api::Error> {
        self.answer(prompt, options, Manner::Whole, &mut |_| ControlFlow::Continue(()))
    }

    /// Reads the letters' probabilities at the token where the reply names its option. A letter outside the 20
    /// likeliest tokens there scores zero. Where letters hold too little, or the server sends no log-probabilities,
    /// the named option gets [all](OptionScores::from_reply).
    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, vlm_api::Error> {
        if prompt.options.is_empty() {
            return Err(vlm_api::Error::invalid("the question has no options to score"));
        }
        let (asked, mut options) = (Instant::now(), GenerateOptions::default());
        options.top_logprobs = Some(request::MAX_TOP_LOGPROBS);
        let (unlimited, mut last) = (self.request(prompt, &options)?, Answer::default());
        for limit in TOKENS_TO_REACH_A_LETTER {
            let mut request = unlimited.clone();
            match (limit, self.reasons.load(Ordering::Relaxed)) {
                (Some(limit), false) => request["max_tokens"] = limit.into(),
                (None, true) => {}
                _ => continue,
            }
            let manner = if limit.is_some() { Manner::Tentative } else { Manner::Whole };
            match self.negotiate(request, asked, manner, &mut |_| ControlFlow::Continue(())) {
                Err(Error::Request { cause: Cause::OutOfTokens, .. }) if limit.is_some() => {
                    self.reasons.store(true, Ordering::Relaxed);
                    continue;
                }
                answer => last = answer?,
            }
            match scores::from_answer(&last, &prompt.options) {
                Some(scores) => return Ok(scores),
                None if last.finish == Finish::Complete => break,
                None => {}
            }
        }
        let detail = format!("the reply names no one option: {:?}", last.text);
        Err(vlm_api::Error::other(Cause::NoAnswer { detail }.sanitised(&[])))
    }
}
