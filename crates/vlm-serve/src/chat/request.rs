//! A chat request's parameters.

use local_web::Refusal;
use serde::Deserialize;
use serde_json::{Value, json};
use vlm_api::{Cancel, GenerateOptions};

use super::messages::Messages;
use crate::Server;
use crate::fields::{Fields, Strings, invalid};
use crate::server::Served;

const MAX_TOP_LOGPROBS: usize = 20;
const MAX_STOPS: usize = 16;
const MAX_STOP_BYTES: usize = 256;

pub(super) struct Request {
    pub(super) served: Served,
    pub(super) messages: Messages,
    pub(super) options: GenerateOptions,
    pub(super) is_streamed: bool,
    pub(super) streams_usage: bool,
}

#[derive(Default, Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl Request {
    pub(super) fn read(server: &Server, mut fields: Fields) -> Result<Self, Refusal> {
        let served = server.chat_model(fields.take::<String>("model")?.as_deref())?;
        let messages = Messages::read(fields.require("messages")?)?;
        let options = options(&mut fields, server.defaults.clone())?;
        let is_streamed = fields.take("stream")?.unwrap_or(false);
        let StreamOptions { include_usage } = fields.take("stream_options")?.unwrap_or_default();
        fields.finish(is_harmless)?;
        Ok(Self {
            served,
            messages,
            options,
            is_streamed,
            streams_usage: include_usage == Some(true),
        })
    }
}

fn options(fields: &mut Fields, mut options: GenerateOptions) -> Result<GenerateOptions, Refusal> {
    for name in ["max_tokens", "max_completion_tokens"] {
        options.max_tokens =
            fields.take_within(name, 1..=u32::MAX as usize)?.unwrap_or(options.max_tokens);
    }
    options.temperature =
        fields.take_within("temperature", 0.0..=2.0)?.unwrap_or(options.temperature);
    // At zero only the likeliest token is left, as it is at any small share.
    options.top_p =
        fields.take_within("top_p", 0.0..=1.0)?.unwrap_or(options.top_p).max(f32::MIN_POSITIVE);
    options.seed = fields.take::<i128>("seed")?.map_or_else(rand::random, |seed| seed as u64);
    // vLLM's name, and llama.cpp's.
    for name in ["repetition_penalty", "repeat_penalty"] {
        options.repetition_penalty =
            fields.take_within(name, 0.01..=100.0)?.or(options.repetition_penalty);
    }
    if let Some(stop) = fields.take::<Strings>("stop")? {
        options.stop = stop.into();
        if options.stop.len() > MAX_STOPS
            || options.stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES)
        {
            return Err(invalid(
                "stop",
                format!("it may have {MAX_STOPS} strings of {MAX_STOP_BYTES} bytes"),
            ));
        }
    }
    options.top_logprobs =
        match (fields.take("logprobs")?, fields.take_within("top_logprobs", 0..=MAX_TOP_LOGPROBS)?)
        {
            (Some(true), top) => Some(top.unwrap_or(0)),
            (_, None | Some(0)) => None,
            _ => return Err(invalid("top_logprobs", "it needs `logprobs` to be true")),
        };
    options.cancel = Cancel::default();
    Ok(options)
}

/// Whether a parameter only labels the request, or has the value that switches it off.
fn is_harmless(name: &str, value: &Value) -> bool {
    match name {
        "user"
        | "metadata"
        | "store"
        | "service_tier"
        | "safety_identifier"
        | "prompt_cache_key"
        | "parallel_tool_calls" => true,
        "n" => value == 1,
        "frequency_penalty" | "presence_penalty" => value.as_f64() == Some(0.0),
        "logit_bias" => *value == json!({}),
        "tools" | "functions" => *value == json!([]),
        "tool_choice" => value == "none" || value == "auto",
        "modalities" => *value == json!(["text"]),
        "response_format" => value["type"] == "text",
        _ => false,
    }
}
