//! What callers and the scheduler say to each other.

use std::any::Any;
use std::sync::mpsc::Sender;

use vlm_api::{Cancel, Error, Finish, GenerateOptions};

use super::Token;
use super::sampler::{Sampler, log_probabilities};
use crate::processor::{Chat, ModelInput, Piece, PixelValues};

pub(super) enum Job {
    Encode(Box<Encoding>),
    Run(Box<Request>),
    Stop,
}

/// A piece's projected features. Only the scheduler knows the device, and so the tensor's type.
pub(super) type Features = Box<dyn Any + Send>;

pub(super) struct Encoding {
    pub(super) piece: Piece,
    pub(super) pixels: PixelValues,
    pub(super) cancel: Cancel,
    pub(super) reply: Sender<Result<Features, Error>>,
}

pub(super) struct Request {
    pub(super) input: ModelInput,
    pub(super) features: Vec<Features>,
    pub(super) goal: Goal,
    pub(super) cancel: [Cancel; 2],
    pub(super) events: Sender<Event>,
}

pub(super) enum Event {
    Token(Token),
    Finished(Finish),
    Values(Vec<f32>),
    Failed(Error),
}

/// What is wanted of a prompt.
pub(crate) enum Goal {
    Generate(Sampling),
    /// Those of the reply's first token.
    Logits,
    /// A logit for each option.
    Score(Scoring),
    /// The fusion layer's attention to each feature. The decoder does not run.
    Anchors,
}

pub(crate) struct Scoring {
    /// The token of each option's letter.
    pub(crate) letters: Vec<u32>,
    /// Each option as a whole reply, for a model that answers with the text. It may be empty.
    pub(crate) texts: Vec<Vec<u32>>,
}

/// How a reply's tokens are chosen, and when it ends.
pub(crate) struct Sampling {
    pub(super) sampler: Sampler,
    /// How much less likely the tokens of the prompt are made, and those written so far. 1 changes nothing.
    pub(super) penalty: f32,
    top_logprobs: Option<usize>,
    end_tokens: Vec<u32>,
    /// How many more tokens may be written.
    pub(super) left: usize,
}

/// What the decoder says of the next token.
pub(super) struct Next<'a> {
    /// Drawn on the device, which then sends one number and not the whole vocabulary's.
    pub(super) token: u32,
    /// Before any penalty, and only if a sequence of the step needs them.
    pub(super) logits: Option<&'a [f32]>,
}

impl Goal {
    /// How many tokens may be read after the prompt.
    pub(super) fn room(&self) -> usize {
        match self {
            Self::Generate(sampling) => sampling.left,
            Self::Score(scoring) => scoring.texts.iter().map(Vec::len).max().unwrap_or(0),
            Self::Logits | Self::Anchors => 0,
        }
    }
}

impl Sampling {
    pub(super) fn new(options: &GenerateOptions, chat: &Chat) -> Result<Self, Error> {
        let penalty = options.repetition_penalty.unwrap_or(chat.repetition_penalty);
        if !(0.01..=100.0).contains(&penalty) {
            return Err(Error::invalid(format!(
                "the repetition penalty must be from 0.01 to 100, not {penalty}"
            )));
        }
        Ok(Self {
            sampler: Sampler::new(options)?,
            penalty,
            top_logprobs: options.top_logprobs,
            end_tokens: chat.end_tokens.clone(),
            left: options.max_tokens,
        })
    }

    /// `room` is what the prompt leaves of the context.
    pub(super) fn start(&mut self, room: usize) {
        self.left = self.left.min(room);
    }

    pub(super) fn needs_logits(&self) -> bool {
        self.top_logprobs.is_some()
    }

    /// The next token, and why the reply ends with it if it does.
    pub(super) fn pick(&mut self, next: &Next) -> (Token, Option<Finish>) {
        let logprobs = next
            .logits
            .zip(self.top_logprobs)
            .map(|(logits, top)| log_probabilities(logits, next.token, top));
        let token = Token { id: next.token, logprobs };
        self.sampler.advance();
        self.left -= 1;
        let finish = if self.end_tokens.contains(&token.id) {
            Some(Finish::Complete)
        } else {
            (self.left == 0).then_some(Finish::Length)
        };
        (token, finish)
    }
}
