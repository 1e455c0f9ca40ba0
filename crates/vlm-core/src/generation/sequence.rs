//! One request's tokens, and the decoder's memory of them.
//!
//! A step of decoding waits on memory, so reading a few tokens costs little more than reading one.
//! Each step therefore also reads a guess at what comes next, copied from earlier in the sequence.
//! A guess is only ever used when the model then picks that very token, so answers do not change.

use std::collections::VecDeque;

use tensor_backend::Kernels;
use vlm_api::Error;

use super::{Prefix, log_probabilities};
use crate::network::Network;
use crate::nn::Step;

/// How many tokens are guessed after a match of one, two, or three and more tokens.
const GUESS_LENGTHS: [usize; 3] = [1, 3, 5];

/// With more requests than this at once, steps wait on arithmetic, and guesses only add to it.
const MOST_GUESSING: usize = 3;

/// What the decoder says of the next token.
#[derive(Clone)]
pub(crate) enum Next {
    Logits(Vec<f32>),
    /// Chosen on the device, which then sends one number and not the whole vocabulary's.
    Likeliest(u32),
}

pub(crate) struct Sequence<'a, K: Kernels> {
    network: &'a Network<K>,
    /// Absent only while the decoder has it.
    memory: Option<Prefix<K>>,
    tokens: Vec<u32>,
    /// How many more tokens there is room for.
    room: usize,
    /// The guesses that the decoder has read, each with what follows it.
    ahead: VecDeque<(u32, Next)>,
}

impl<'a, K: Kernels> Sequence<'a, K> {
    pub(crate) fn new(
        network: &'a Network<K>,
        memory: Prefix<K>,
        tokens: Vec<u32>,
        room: usize,
    ) -> Self {
        Self { network, memory: Some(memory), tokens, room, ahead: VecDeque::new() }
    }

    pub(crate) fn push(&mut self, token: u32, wants_logits: bool) -> Result<Next, Error> {
        self.tokens.push(token);
        self.room -= 1;
        if self.ahead.front().is_none_or(|&(guess, _)| guess != token) {
            self.rewind(self.ahead.len());
            let most = if self.network.batcher.members() > MOST_GUESSING { 0 } else { self.room };
            let read: Vec<u32> =
                [token].into_iter().chain(guess(&self.tokens).iter().copied().take(most)).collect();
            let next = self.read(&read, wants_logits)?;
            self.ahead = read.into_iter().zip(next).collect();
        }
        Ok(self.ahead.pop_front().expect("the token has been read").1)
    }

    /// The log-probability that the prompt, after which the logits are `first`, goes on with these tokens.
    pub(crate) fn likelihood(&mut self, first: &[f32], tokens: &[u32]) -> Result<f32, Error> {
        let read = &tokens[..tokens.len() - 1];
        let mut total = log_probabilities(first, tokens[0], 0).0;
        if !read.is_empty() {
            for (next, &token) in self.read(read, true)?.iter().zip(&tokens[1..]) {
                let Next::Logits(logits) = next else { unreachable!("the logits were wanted") };
                total += log_probabilities(logits, token, 0).0;
            }
            self.rewind(read.len());
        }
        Ok(total)
    }

    /// What follows each of these further tokens.
    fn read(&mut self, tokens: &[u32], wants_logits: bool) -> Result<Vec<Next>, Error> {
        let embeddings = self.network.decoder.embed(tokens)?;
        let memory = self.memory.take().expect("the decoder gave the state back");
        let step = Step { embeddings, state: memory.state, wanted: tokens.len() };
        let (state, next) = self.network.step(step, wants_logits);
        self.memory = Some(Prefix { state, ..memory });
        Ok(next)
    }

    fn rewind(&mut self, tokens: usize) {
        let memory = self.memory.as_mut().expect("the decoder gave the state back");
        self.network.decoder.rewind(&mut memory.state, tokens);
    }
}

impl<K: Kernels> Drop for Sequence<'_, K> {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take() {
            self.network.prefixes.keep(memory);
        }
    }
}

/// What followed the longest, and then the latest, earlier occurrence of the sequence's ending.
fn guess(tokens: &[u32]) -> &[u32] {
    let matching = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        pairs.take(2 * GUESS_LENGTHS.len()).take_while(|(earlier, last)| earlier == last).count()
    };
    match (1..tokens.len()).map(|end| (matching(end), end)).max() {
        Some((matched @ 1.., end)) => {
            let length = GUESS_LENGTHS[matched.min(GUESS_LENGTHS.len()) - 1];
            &tokens[end..tokens.len().min(end + length)]
        }
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_match_wins_and_guesses_further() {
        assert_eq!(guess(&[1, 2, 3]), [0; 0]);
        assert_eq!(guess(&[2, 3, 4, 2, 5, 6, 2]), [5]);
        assert_eq!(guess(&[1, 2, 3, 4, 5, 2, 6, 1, 2]), [3, 4, 5]);
    }
}
