//! Turns tokens' bytes into text that is safe to show at once.

/// Holds back half a character until the rest comes, and white space until more text follows it.
pub(crate) struct TextStream {
    text: String,
    /// How much of `text` has been handed out.
    shown: usize,
    unfinished: Vec<u8>,
    trim_start: bool,
}

impl TextStream {
    pub(crate) fn new(trim_start: bool) -> Self {
        Self { text: String::new(), shown: 0, unfinished: Vec::new(), trim_start }
    }

    /// Takes a token's bytes, and gives the text that is newly ready, which may be none.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> &str {
        self.unfinished.extend_from_slice(bytes);
        let tail = self.unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_continue = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let ready = self.unfinished.len() - if may_continue { tail.len() } else { 0 };
        let piece = String::from_utf8_lossy(&self.unfinished[..ready]);
        self.text.push_str(if self.trim_start && self.text.is_empty() {
            piece.trim_start()
        } else {
            &piece
        });
        self.unfinished.drain(..ready);

        let start = std::mem::replace(&mut self.shown, self.text.trim_end().len());
        &self.text[start..self.shown]
    }

    /// All that was handed out.
    pub(crate) fn into_text(mut self) -> String {
        self.text.truncate(self.shown);
        self.text
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn text_cut_anywhere_streams_whole(text in "[ \n]{0,2}[a é🚦停\n]{0,12}", token_length in 1..5usize) {
            let mut stream = TextStream::new(true);
            let streamed: String = text.as_bytes().chunks(token_length).map(|token| stream.push(token).to_owned()).collect();
            prop_assert_eq!(&streamed, text.trim());
            prop_assert_eq!(stream.into_text(), streamed);
        }
    }

    #[test]
    fn a_character_that_never_ends_does_not_hold_up_the_rest() {
        let mut stream = TextStream::new(false);
        assert_eq!(stream.push(b" a\xF0\x9F"), " a");
        assert_eq!(stream.push(b"b"), "\u{fffd}b");
    }
}
