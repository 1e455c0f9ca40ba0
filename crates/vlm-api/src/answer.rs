use serde::{Deserialize, Serialize};

use crate::{Observation, option_letter};

/// A model's reply, with what it cost and what it rests on.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Answer {
    /// The reply.
    pub text: String,
    /// The count, or the yes or no, that the reply states. A bare model gives none.
    pub value: Option<Value>,
    /// Why it ends where it does.
    pub finish: Finish,
    /// Whether it answers the question, and in whose words.
    pub status: Status,
    /// What was found in the documents. Empty without retrieval.
    pub sources: Sources,
    /// What was seen in the pictures. Empty without a [`Perceiver`](crate::Perceiver).
    pub observations: Vec<Observation>,
    /// How long the prompt and the reply are.
    pub tokens: Tokens,
    /// Where the time went.
    pub seconds: Seconds,
    /// An entry for each token written, if [asked for](crate::GenerateOptions::top_logprobs).
    pub logprobs: Vec<TokenLogprob>,
    /// What was left out of the prompt to fit the model's context.
    pub warnings: Vec<String>,
    /// How a wrapper around the model came to this result.
    pub steps: Vec<Step>,
}

impl Answer {
    /// A complete reply with no sources and no measurements.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

/// What a reply comes to. In JSON it is a boolean or a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Value {
    /// Yes or no.
    Truth(bool),
    /// How many.
    Count(usize),
}

/// How likely a model finds each option of a choice question.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct OptionScores {
    /// A probability for each option, in the prompt's order. They sum to 1.
    pub probabilities: Vec<f32>,
    /// Whether the model gave no probabilities, so that the option which its reply names has them all.
    pub from_reply: bool,
    /// Whether the documents, if there are any, cover the question.
    pub status: Status,
    /// What was found in the documents. Empty without retrieval.
    pub sources: Sources,
    /// What was seen in the pictures. Empty without a [`Perceiver`](crate::Perceiver).
    pub observations: Vec<Observation>,
    /// How long the prompt is.
    pub tokens: Tokens,
    /// Where the time went.
    pub seconds: Seconds,
    /// What was left out of the prompt to fit the model's context.
    pub warnings: Vec<String>,
    /// How a wrapper around the model came to this result.
    pub steps: Vec<Step>,
}

impl OptionScores {
    /// Normalises logits or log-probabilities, of which at least one is finite, over the options.
    pub fn from_logits(logits: &[f32]) -> Self {
        let max = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let total: f32 = logits.iter().map(|logit| (logit - max).exp()).sum();
        let probabilities = logits.iter().map(|logit| (logit - max).exp() / total).collect();
        Self { probabilities, ..Self::default() }
    }

    /// The index of the likeliest option; the first of equals.
    pub fn best(&self) -> Option<usize> {
        (0..self.probabilities.len())
            .min_by(|&a, &b| self.probabilities[b].total_cmp(&self.probabilities[a]))
    }

    /// The likeliest of the prompt's `options` after its letter, as a reply.
    pub fn into_answer(self, options: &[String]) -> Answer {
        let best = self.best().and_then(|best| Some((option_letter(best), options.get(best)?)));
        let text = best.map(|(letter, option)| format!("{letter}. {option}")).unwrap_or_default();
        let Self { status, sources, observations, tokens, seconds, warnings, steps, .. } = self;
        Answer {
            status,
            sources,
            observations,
            tokens,
            seconds,
            warnings,
            steps,
            ..Answer::new(text)
        }
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// The model ended it.
    #[default]
    Complete,
    /// It reached the token limit or the end of the context.
    Length,
    /// The receiver of the stream ended it.
    Interrupted,
}

/// Whether a reply answers its question, and in whose words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// In the model's words.
    #[default]
    Answered,
    /// In the documents' own words, wholly or where the model's failed the check.
    Quoted,
    /// The documents do not cover the question.
    NotCovered,
    /// The picture does not show what the answer depends on.
    CannotTell,
}

/// One step on the way to a reply, for a person to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// What was done, such as `search` or `check`.
    pub name: String,
    /// What came of it.
    pub detail: String,
}

impl Step {
    /// A step with this name and outcome.
    pub fn new(name: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { name: name.into(), detail: detail.into() }
    }
}

/// The evidence behind a reply, best first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Sources {
    /// Pieces of the documents' text.
    pub passages: Vec<Passage>,
    /// Pictures from the documents.
    pub figures: Vec<Figure>,
}

/// A piece of a document.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Passage {
    /// The document's path, relative to the folder that was indexed.
    pub document: String,
    /// The headings that the passage stands under. Empty if there are none.
    pub heading: String,
    /// The page, counted from 1, in a document that has pages.
    pub page: Option<u32>,
    /// Where the passage starts: for Markdown and plain text, a byte offset into the file.
    pub start: usize,
    /// Where it ends, exclusive. Text that was read from a figure ends where it starts.
    pub end: usize,
    /// The document's own text.
    pub text: String,
    /// Higher is more relevant. Scores compare only within one search.
    pub score: f32,
    /// The text without markup, and with each cell of a table after its column's name.
    #[serde(default)]
    pub prose: String,
    /// Whether the answer rests on it. Where this is not recorded, the model read every passage.
    #[serde(default = "is_cited_by_default")]
    pub cited: bool,
}

impl Passage {
    /// Plain text from the named document, under no heading and on no page.
    pub fn new(document: impl Into<String>, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { document: document.into(), prose: text.clone(), text, ..Self::default() }
    }

    /// Groups passages by their heading: the best section first, each in reading order, so that the
    /// items of a list follow their lead-in.
    pub fn by_section(passages: &[Passage]) -> Vec<Vec<&Passage>> {
        let mut sections: Vec<Vec<&Passage>> = Vec::new();
        for passage in passages {
            let is_its = |section: &&mut Vec<&Passage>| {
                section[0].document == passage.document && section[0].heading == passage.heading
            };
            match sections.iter_mut().find(is_its) {
                Some(section) => section.push(passage),
                None => sections.push(vec![passage]),
            }
        }
        for section in &mut sections {
            section.sort_by_key(|passage| (passage.page, passage.start));
        }
        sections
    }
}

fn is_cited_by_default() -> bool {
    true
}

/// A picture in a document.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figure {
    /// The document's path, relative to the folder that was indexed.
    pub document: String,
    /// The picture's path, relative to the same folder, or a place such as `a.pdf#page=2&figure=7`.
    pub path: String,
    /// The page, counted from 1, in a document that has pages.
    pub page: Option<u32>,
    /// What the document says of it.
    pub caption: String,
    /// Higher is more relevant. Scores compare only within one search.
    pub score: f32,
}

/// Lengths in tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Tokens {
    /// The prompt, with its pictures and the chat template.
    pub prompt: usize,
    /// The reply, with its end token.
    pub generated: usize,
}

/// Times in seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Seconds {
    /// Making the observations.
    pub perceive: f64,
    /// Finding the sources.
    pub retrieve: f64,
    /// From the prompt to the first token.
    pub first_token: f64,
    /// From the first token to the last.
    pub decode: f64,
}

/// A token that a model wrote or considered.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TokenLogprob {
    /// The token's bytes, which may be part of a character.
    pub bytes: Vec<u8>,
    /// The natural logarithm of its probability.
    pub logprob: f32,
    /// For a written token, the likeliest tokens at its position, best first.
    pub top: Vec<TokenLogprob>,
}

impl TokenLogprob {
    /// A token with no alternatives listed.
    pub fn new(bytes: impl Into<Vec<u8>>, logprob: f32) -> Self {
        Self { bytes: bytes.into(), logprob, top: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn option_scores_are_a_softmax_and_ties_go_to_the_first() {
        let scores = OptionScores::from_logits(&[f32::NEG_INFINITY, 1000.0, 1000.0]);
        assert_eq!(scores.probabilities, [0.0, 0.5, 0.5]);
        assert_eq!(scores.best(), Some(1));
    }
}
