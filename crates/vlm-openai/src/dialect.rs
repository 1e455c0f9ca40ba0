//! The parameters that a model refuses. Nothing lists them, so they are learned from its refusals.

use serde_json::Value;

use crate::{Cause, Error};

/// Those that a reply can do without. A name comes before any that is part of it.
const OPTIONAL: [&str; 6] =
    ["top_logprobs", "logprobs", "temperature", "top_p", "seed", "stream_options"];
/// What Azure and Fireworks allow.
const FEW_LOGPROBS: u64 = 5;

/// One way in which requests are changed for a model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Concession {
    /// OpenAI's newer models refuse the old name of the limit, and other servers may ignore the new one.
    MaxCompletionTokens,
    TopLogprobs(u64),
    Without(&'static str),
}

impl Concession {
    /// The change that might get a refused request accepted.
    pub(crate) fn for_refusal(error: &Error, request: &Value) -> Option<Self> {
        let Error::Request {
            cause: cause @ Cause::Refused { status: 400 | 403 | 422, message, .. },
            ..
        } = error
        else {
            return None;
        };
        let (message, is_sent) = (message.to_lowercase(), |name: &str| !request[name].is_null());
        if is_sent("max_tokens")
            && message.contains("max_completion_tokens")
            && !cause.is_input_too_long()
        {
            return Some(Self::MaxCompletionTokens);
        }
        let named = OPTIONAL.into_iter().find(|name| is_sent(name) && message.contains(name))?;
        let asked = request["top_logprobs"].as_u64().filter(|_| named.ends_with("logprobs"));
        let Some(asked) = asked else { return Some(Self::Without(named)) };
        let numbers =
            message.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        Some(match numbers.filter(|limit| (2..asked).contains(limit)).max() {
            Some(limit) => Self::TopLogprobs(limit),
            None if named == "top_logprobs" && asked > FEW_LOGPROBS => {
                Self::TopLogprobs(FEW_LOGPROBS)
            }
            None => Self::Without("logprobs"),
        })
    }

    pub(crate) fn apply(self, request: &mut Value) {
        let Some(request) = request.as_object_mut() else { return };
        match self {
            Self::MaxCompletionTokens => {
                let limit = request.remove("max_tokens");
                request.extend(limit.map(|limit| ("max_completion_tokens".to_owned(), limit)));
            }
            Self::TopLogprobs(most) => {
                if let Some(count) = request.get_mut("top_logprobs") {
                    *count = count.as_u64().unwrap_or(most).min(most).into();
                }
            }
            Self::Without(name) => request.retain(|key, _| !key.ends_with(name)),
        }
    }

    /// What the user should know of it, if it can change an answer.
    pub(crate) fn warning(self, model: &str) -> Option<String> {
        match self {
            Self::MaxCompletionTokens | Self::Without("stream_options") => None,
            Self::TopLogprobs(most) => {
                Some(format!("{model} refuses so many `top_logprobs`, so it is asked for {most}"))
            }
            Self::Without(name) => {
                Some(format!("{model} refuses `{name}`, so it is asked without"))
            }
        }
    }
}
