//! Turns tokens' bytes into text that is safe to show at once.

/// Holds back half a character until the rest comes, white space until more text follows it, and what may
/// be the start of a stop string.
pub(crate) struct TextStream {
    text: String,
    /// How much of `text` has been handed out.
    shown: usize,
    unfinished: Vec<u8>,
    trim_start: bool,
    stops: Vec<String>,
    is_stopped: bool,
}

impl TextStream {
    pub(crate) fn new(trim_start: bool, stops: &[String]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self {
            text: String::new(),
            shown: 0,
            unfinished: Vec::new(),
            trim_start,
            stops,
            is_stopped: false,
        }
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

        let held = &self.text[self.shown..];
        if let Some(at) = self.stops.iter().filter_map(|stop| held.find(stop)).min() {
            self.text.truncate(self.shown + at);
            self.is_stopped = true;
            return self.flush();
        }
        let may_stop = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&held[at..]));
        let ready = held.char_indices().map(|(at, _)| at).find(may_stop).unwrap_or(held.len());
        self.hand_out(self.shown + ready)
    }

    /// Whether a stop string has come.
    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// The text that was held back for a stop string that never came.
    pub(crate) fn flush(&mut self) -> &str {
        self.hand_out(self.text.len())
    }

    fn hand_out(&mut self, end: usize) -> &str {
        let start = std::mem::replace(&mut self.shown, self.text[..end].trim_end().len());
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
            let mut stream = TextStream::new(true, &[]);
            let streamed: String = text.as_bytes().chunks(token_length).map(|token| stream.push(token).to_owned()).collect();
            prop_assert_eq!(&streamed, text.trim());
            prop_assert_eq!(stream.into_text(), streamed);
        }

        #[test]
        fn nothing_of_a_stop_string_is_shown(text in "[ab é\n]{0,16}", stop in "[ab é\n]{1,3}", token_length in 1..5usize) {
            let (mut stream, mut streamed) = (TextStream::new(false, std::slice::from_ref(&stop)), String::new());
            for token in text.as_bytes().chunks(token_length) {
                streamed += stream.push(token);
                if stream.is_stopped() {
                    break;
                }
            }
            streamed += stream.flush();
            prop_assert_eq!(streamed, text.split(&stop).next().unwrap().trim_end());
        }
    }

    #[test]
    fn a_character_that_never_ends_does_not_hold_up_the_rest() {
        let mut stream = TextStream::new(false, &[]);
        assert_eq!(stream.push(b" a\xF0\x9F"), " a");
        assert_eq!(stream.push(b"b"), "\u{fffd}b");
    }
}
