//! An answer as a chat completion, whole or in chunks.

use serde_json::{Value, json};
use vlm_api::{Answer, Finish, TokenLogprob};

use super::request::Request;
use crate::server::unix_time;

/// What OpenAI gives for a token that cannot occur. JSON has no infinity.
const LEAST_LOGPROB: f32 = -9999.0;

pub(super) struct Reply {
    id: String,
    created: u64,
    model: String,
    has_evidence: bool,
    has_logprobs: bool,
    streams_usage: bool,
}

impl Reply {
    pub(super) fn to(request: &Request) -> Self {
        Self {
            id: format!("chatcmpl-{:016x}", rand::random::<u64>()),
            created: unix_time(),
            model: request.served.name.clone(),
            has_evidence: request.served.has_evidence,
            has_logprobs: request.options.top_logprobs.is_some(),
            streams_usage: request.streams_usage,
        }
    }

    pub(super) fn whole(&self, answer: &Answer) -> Value {
        let message = json!({"role": "assistant", "content": answer.text, "refusal": null});
        let mut whole = self.ending("chat.completion", "message", message, answer);
        whole["usage"] = usage(answer);
        whole
    }

    pub(super) fn opening(&self) -> Value {
        self.chunk(json!({"role": "assistant", "content": ""}))
    }

    pub(super) fn piece(&self, text: &str) -> Value {
        self.chunk(json!({"content": text}))
    }

    pub(super) fn closing(&self, answer: &Answer) -> Vec<Value> {
        let mut chunks = vec![self.ending("chat.completion.chunk", "delta", json!({}), answer)];
        if self.streams_usage {
            let mut last = self.envelope("chat.completion.chunk", json!([]));
            last["usage"] = usage(answer);
            chunks.push(last);
        }
        chunks
    }

    fn chunk(&self, delta: Value) -> Value {
        self.envelope(
            "chat.completion.chunk",
            json!([{"index": 0, "delta": delta, "logprobs": null, "finish_reason": null}]),
        )
    }

    /// The object that says why the answer ended, and what it rests on.
    fn ending(&self, object: &str, key: &str, content: Value, answer: &Answer) -> Value {
        let entry = |token: &TokenLogprob| {
            let mut entry = logprob(token);
            entry["top_logprobs"] = token.top.iter().map(logprob).collect();
            entry
        };
        let logprobs = self.has_logprobs.then(|| json!({"content": Vec::from_iter(answer.logprobs.iter().map(entry)), "refusal": null}));
        let reason = if answer.finish == Finish::Length { "length" } else { "stop" };
        let mut ending = self.envelope(
            object,
            json!([{"index": 0, key: content, "logprobs": logprobs, "finish_reason": reason}]),
        );
        if self.has_evidence {
            let Answer { status, sources, observations, warnings, steps, .. } = answer;
            ending["roadvqa"] = json!({
                "status": status,
                "observations": observations,
                "passages": sources.passages,
                "figures": sources.figures,
                "warnings": warnings,
                "steps": steps,
            });
        }
        ending
    }

    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({"id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices})
    }
}

fn usage(Answer { tokens, .. }: &Answer) -> Value {
    json!({"prompt_tokens": tokens.prompt, "completion_tokens": tokens.generated, "total_tokens": tokens.prompt + tokens.generated})
}

fn logprob(TokenLogprob { bytes, logprob, .. }: &TokenLogprob) -> Value {
    json!({"token": String::from_utf8_lossy(bytes), "logprob": logprob.max(LEAST_LOGPROB), "bytes": bytes})
}
