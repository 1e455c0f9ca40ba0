//! One request, from its admission to its end.

use std::ops::Range;
use std::sync::mpsc::Sender;

use burn::tensor::{Tensor, TensorData};
use tensor_backend::{Draw, Kernels, Rows};
use vlm_api::{Cancel, Error, Finish};

use super::draft::draft_tokens;
use super::prefix_cache::Prefix;
use super::request::{Event, Goal, Next, Scoring};
use super::sampler::log_probabilities;
use crate::model::{Decoder, Step, StepInput};
use crate::processor::Embeddings;

/// A model that is twenty times likelier to start an option's text than any letter answers by text, as tuned ones do.
const TEXT_MARGIN: f32 = 3.0;

pub(super) struct Sequence<K: Kernels> {
    pub(super) prefix: Prefix<K>,
    /// The prompt's rows, until all have been read.
    pub(super) prompt: Option<Embeddings<K::Backend>>,
    /// The prompt's and the reply's.
    pub(super) tokens: Vec<u32>,
    /// The tokens that the present step reads after the last one, in case they are right.
    pub(super) draft: Vec<u32>,
    /// With a repetition penalty, each token's factor.
    pub(super) penalties: Option<Rows<K>>,
    pub(super) goal: Goal,
    pub(super) cancel: [Cancel; 2],
    pub(super) events: Sender<Event>,
    pub(super) has_ended: bool,
}

impl<K: Kernels> Sequence<K> {
    pub(super) fn is_over(&self) -> bool {
        self.has_ended || self.cancel.iter().any(Cancel::is_cancelled)
    }

    /// Whether its step needs all the logits, and not just the token that is drawn.
    pub(super) fn needs_logits(&self) -> bool {
        self.prompt.is_some()
            || matches!(&self.goal, Goal::Generate(sampling) if sampling.needs_logits())
    }

    /// Its part of the next step, if it has one. Tokens of the prompt come out of `budget`.
    pub(super) fn plan(&mut self, budget: &mut usize, may_draft: bool) -> Option<Step<'_, K>> {
        let start = self.prefix.cache.length();
        let (input, logits) = match &self.prompt {
            Some(_) if *budget == 0 => return None,
            Some(prompt) => {
                // Equal parts, as a short last one would cost a whole pass.
                let left = prompt.length() - start;
                let count = left.div_ceil(left.div_ceil(*budget));
                *budget = if count < left { 0 } else { *budget - count };
                (prompt.slice(start..start + count).into(), usize::from(count == left))
            }
            None => {
                let most = if may_draft { self.goal.room() - 1 } else { 0 };
                self.draft = draft_tokens(&self.tokens).iter().copied().take(most).collect();
                let tokens = [&self.tokens[self.tokens.len() - 1..], &self.draft].concat();
                (StepInput::Tokens(tokens), 1 + self.draft.len())
            }
        };
        Some(Step { input, cache: &mut self.prefix.cache, logits })
    }

    /// Applies any repetition penalty to its rows of a step's logits.
    ///
    /// A draft is copied from the sequence itself, so all the rows have seen the same tokens, and only the last is new.
    pub(super) fn penalise(&mut self, kernels: &K, logits: Rows<K>, rows: Range<usize>) -> Rows<K> {
        let penalty = match &self.goal {
            Goal::Generate(sampling) if sampling.penalty != 1.0 => sampling.penalty,
            _ => return logits,
        };
        let factors = self.penalties.get_or_insert_with(|| {
            let mut factors = vec![1.0; logits.dims()[1]];
            self.tokens.iter().for_each(|&token| factors[token as usize] = penalty);
            Tensor::from_data(TensorData::new(factors, [1, logits.dims()[1]]), &kernels.device())
        });
        kernels.penalise(logits, rows, factors, (self.tokens[self.tokens.len() - 1], penalty))
    }

    /// How each of its next tokens is drawn.
    pub(super) fn draws(&self, count: usize) -> Vec<Draw> {
        match &self.goal {
            Goal::Generate(sampling) => sampling.sampler.draws().take(count).collect(),
            _ => vec![Draw::LIKELIEST; count],
        }
    }

    /// Takes what its step says of the token after its last one, and after each drafted one.
    pub(super) fn advance(&mut self, decoder: &Decoder<K>, outputs: &[Next]) {
        if let (Some(_), Some(logits)) = (self.prompt.take(), outputs[0].logits) {
            let outcome = match &self.goal {
                _ if !logits.iter().all(|logit| logit.is_finite()) => {
                    Some(Event::Failed(Error::other(
                        "the model gives scores that are not numbers: its weights are damaged",
                    )))
                }
                Goal::Generate(sampling) => {
                    (sampling.left == 0).then_some(Event::Finished(Finish::Length))
                }
                Goal::Score(scoring) => Some(
                    score(decoder, &mut self.prefix, scoring, logits)
                        .map_or_else(Event::Failed, Event::Values),
                ),
                Goal::Logits | Goal::Anchors => Some(Event::Values(logits.to_vec())),
            };
            if let Some(outcome) = outcome {
                return self.end(outcome);
            }
        }
        let Goal::Generate(sampling) = &mut self.goal else { return };
        for (accepted, next) in outputs.iter().enumerate() {
            let (token, finish) = sampling.pick(next);
            let was_drafted = self.draft.get(accepted) == Some(&token.id);
            self.tokens.push(token.id);
            self.prefix.push(token.id);
            let _ = self.events.send(Event::Token(token));
            if finish.is_some() || !was_drafted {
                decoder.rewind(&mut self.prefix.cache, self.draft.len() - accepted);
                return finish.into_iter().for_each(|finish| self.end(Event::Finished(finish)));
            }
        }
    }

    pub(super) fn end(&mut self, outcome: Event) {
        let _ = self.events.send(outcome);
        self.has_ended = true;
    }
}

/// The letters' logits, or each text's log-probability if the model would rather write those.
fn score<K: Kernels>(
    decoder: &Decoder<K>,
    prefix: &mut Prefix<K>,
    Scoring { letters, texts }: &Scoring,
    first: &[f32],
) -> Result<Vec<f32>, Error> {
    let of_letters: Vec<f32> = letters.iter().map(|&letter| first[letter as usize]).collect();
    let best_letter = of_letters.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    if texts.iter().all(|text| first[text[0] as usize] <= best_letter + TEXT_MARGIN) {
        return Ok(of_letters);
    }
    let likelihood = |text: &Vec<u32>| {
        let (read, mut total) = (&text[..text.len() - 1], log_probabilities(first, text[0], 0).0);
        if !read.is_empty() {
            let step = Step {
                input: StepInput::Tokens(read.to_vec()),
                cache: &mut prefix.cache,
                logits: read.len(),
            };
            let logits = decoder.forward(&mut [step])?.map(to_host::<K>).unwrap_or_default();
            for (logits, &token) in logits.chunks(first.len()).zip(&text[1..]) {
                total += log_probabilities(logits, token, 0).0;
            }
            decoder.rewind(&mut prefix.cache, read.len());
        }
        Ok(total)
    };
    texts.iter().map(likelihood).collect()
}

pub(super) fn to_host<K: Kernels>(logits: Rows<K>) -> Vec<f32> {
    logits.into_data().convert::<f32>().into_vec().expect("the logits are f32")
}
