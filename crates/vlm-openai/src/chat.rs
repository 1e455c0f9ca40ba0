use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use serde_json::{Value, json};
use vlm_api::{
    Answer, GenerateOptions, OnText, OptionScores, Prompt, TokenLogprob, Vlm, option_letter,
};

use crate::reply::Reply;
use crate::server::{Failure, bounded_reader, read_json};
use crate::{Cause, Error, Server, request};

/// Room for a lead-in such as "The answer is" before the letter.
const TOKENS_TO_REACH_A_LETTER: usize = 8;

/// A chat model on a [`Server`]. Its name is the model's alone, so that servers can share a job.
///
/// The API has no way to continue a reply, so [`Prompt::reply_start`] is ignored.
/// [`generate`](Vlm::generate) takes the reply whole, and counts all its time as `first_token`.
#[derive(Debug)]
pub struct RemoteVlm {
    server: Server,
    model: String,
    wants_max_completion_tokens: AtomicBool,
}

impl RemoteVlm {
    pub(crate) fn new(server: Server, model: String) -> Self {
        Self { server, model, wants_max_completion_tokens: AtomicBool::new(false) }
    }

    fn chat(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        is_streamed: bool,
        on_text: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        let asked = Instant::now();
        let max_image_edge = self.server.options().max_image_edge;
        let mut request = request::chat(&self.model, prompt, options, max_image_edge)?;
        if is_streamed {
            request["stream"] = true.into();
            request["stream_options"] = json!({"include_usage": true});
        }
        let mut send = |limit_name: &str| {
            let mut request = request.clone();
            request[limit_name] = options.max_tokens.into();
            self.send(&request, asked, on_text)
        };

        // OpenAI's newer models refuse the old name, and other servers may ignore the new one.
        let mut answer = match self.wants_max_completion_tokens.load(Ordering::Relaxed) {
            true => send("max_completion_tokens"),
            false => send("max_tokens").or_else(|error| {
                if !asks_for_max_completion_tokens(&error) {
                    return Err(error);
                }
                self.wants_max_completion_tokens.store(true, Ordering::Relaxed);
                send("max_completion_tokens")
            }),
        }?;
        for token in &mut answer.logprobs {
            token.top.truncate(options.top_logprobs.unwrap_or_default());
        }
        Ok(answer)
    }

    fn send(&self, request: &Value, asked: Instant, on_text: OnText) -> Result<Answer, Error> {
        let is_streamed = request["stream"] == true;
        self.server.request("chat/completions", Some(request), |body| {
            let mut reply = Reply::new(asked);
            // Some servers pay no heed to `stream`.
            let has_events = match body.mime_type() {
                Some("text/event-stream") => true,
                Some("application/json" | "text/html") => false,
                _ => is_streamed,
            };
            if has_events {
                let read = reply.read_events(bounded_reader(body), on_text);
                read.map_err(|cause| Failure { cause, is_final: is_streamed && reply.has_text() })?;
            } else {
                reply.add(read_json(body)?, on_text);
            }
            Ok(reply.finish()?)
        })
    }
}

impl Vlm for RemoteVlm {
    fn name(&self) -> &str {
        &self.model
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        self.chat(prompt, options, true, on_text)
    }

    fn generate(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
    ) -> Result<Answer, vlm_api::Error> {
        self.chat(prompt, options, false, &mut |_| ControlFlow::Continue(()))
    }

    /// Reads the letters' probabilities at the token where the model writes one, or failing that
    /// where it first considers one. A letter outside the 20 likeliest tokens there scores zero.
    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, vlm_api::Error> {
        if prompt.options.is_empty() {
            return Err(vlm_api::Error::invalid("the question has no options to score"));
        }
        let mut options = GenerateOptions::default().with_max_tokens(TOKENS_TO_REACH_A_LETTER);
        options.top_logprobs = Some(request::MAX_TOP_LOGPROBS);
        let answer = self.generate(prompt, &options)?;
        if answer.logprobs.iter().all(|token| token.top.is_empty()) {
            let ability = "score options, as its server sends no log-probabilities";
            return Err(vlm_api::Error::Unsupported { model: self.model.clone(), ability });
        }
        let Some(logits) = letter_logits(&answer.logprobs, prompt.options.len()) else {
            let detail = format!("no option's letter is likely in the reply {:?}", answer.text);
            return Err(vlm_api::Error::other(Cause::NoAnswer { detail }));
        };
        let mut scores = OptionScores::from_logits(&logits);
        scores.tokens = answer.tokens;
        scores.seconds = answer.seconds;
        Ok(scores)
    }
}

fn asks_for_max_completion_tokens(error: &Error) -> bool {
    matches!(error, Error::Request { cause: Cause::Refused { status: 400, message, .. }, .. }
        if message.contains("Use 'max_completion_tokens'"))
}

fn letter_logits(tokens: &[TokenLogprob], option_count: usize) -> Option<Vec<f32>> {
    let option_of = |token: &TokenLogprob| {
        let text = str::from_utf8(&token.bytes).ok()?;
        let label = text.trim().trim_matches(['(', ')', '*', '.']);
        (0..option_count).find(|&index| label.chars().eq([option_letter(index)]))
    };
    let logits_at = |position: &TokenLogprob| {
        // "B" and " B" are different tokens for one answer.
        let mut mass = vec![0.0_f64; option_count];
        for token in &position.top {
            if let Some(index) = option_of(token) {
                mass[index] += f64::from(token.logprob).exp();
            }
        }
        let logits: Vec<f32> = mass.into_iter().map(|mass| mass.ln() as f32).collect();
        logits.iter().any(|logit| logit.is_finite()).then_some(logits)
    };
    let written = tokens.iter().filter(|token| option_of(token).is_some());
    written.chain(tokens).find_map(logits_at)
}
