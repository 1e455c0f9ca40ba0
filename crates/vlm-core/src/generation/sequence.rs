//! One request's tokens, and the decoder's memory of them.
//!
//! A step of decoding waits on memory, so reading a few tokens costs little more than reading one.
//! Each step therefore also reads a guess at what comes next, copied from earlier in the sequence.
//! A guess is only ever used when the model then picks that very token, so answers do not change.

use std::collections::VecDeque;

use tensor_backend::{Kernels, Rows};

use crate::network::on_pool;
use crate::nn::{Decoder, DecoderState};

/// How many tokens are guessed after a match of one, two, or three and more tokens.
const GUESS_LENGTHS: [usize; 3] = [1, 3, 5];

pub(crate) struct Sequence<'a, K: Kernels> {
    kernels: &'a K,
    decoder: &'a Decoder<K>,
    state: DecoderState<K>,
    tokens: Vec<u32>,
    capacity: usize,
    /// The guesses that the decoder has read, each with the logits that follow it.
    ahead: VecDeque<(u32, Vec<f32>)>,
    /// The scores of the next token.
    pub(crate) logits: Vec<f32>,
}

impl<'a, K: Kernels> Sequence<'a, K> {
    /// Reads a prompt, and leaves room for `more` tokens.
    pub(crate) fn start(
        kernels: &'a K,
        decoder: &'a Decoder<K>,
        mut state: DecoderState<K>,
        tokens: &[u32],
        embeddings: Rows<K>,
        more: usize,
    ) -> Self {
        let capacity = tokens.len() + more;
        let logits = decoder.forward(kernels, embeddings, &mut state, 1).remove(0);
        Self {
            kernels,
            decoder,
            state,
            tokens: tokens.to_vec(),
            capacity,
            ahead: VecDeque::new(),
            logits,
        }
    }

    pub(crate) fn push(&mut self, token: u32) {
        self.tokens.push(token);
        if self.ahead.front().is_none_or(|&(guess, _)| guess != token) {
            self.read_ahead(token);
        }
        (_, self.logits) = self.ahead.pop_front().expect("the token has been read");
    }

    fn read_ahead(&mut self, token: u32) {
        let Self { kernels, decoder, state, .. } = self;
        decoder.rewind(kernels, state, self.ahead.len());
        let guesses = guess(&self.tokens).iter().take(self.capacity - self.tokens.len());
        let read: Vec<u32> = [token].into_iter().chain(guesses.copied()).collect();
        let logits = on_pool(|| {
            decoder.forward(kernels, decoder.embedding.look_up(&read), state, read.len())
        });
        self.ahead = read.into_iter().zip(logits).collect();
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
