//! Ends an answer before it rambles. A small model that decodes greedily tends to go round in
//! circles, and what has been streamed cannot be taken back. So the first sentence passes as it is
//! written, and each later one only when it is whole and says something new.

use std::ops::ControlFlow;

use rustc_hash::FxHashSet;
use unicode_segmentation::UnicodeSegmentation;
use vlm_api::{Finish, OnText};

use crate::words;

/// A sentence needs this share of words that the answer does not have yet.
const MIN_NEW_SHARE: f32 = 0.25;
/// A sentence has begun to loop when it has a run of this many words for the third time.
const LOOP_WORDS: usize = 4;
/// A shorter piece, such as the "1." of a list, does not count as a sentence.
const MIN_SENTENCE_LETTERS: usize = 2;

pub(super) struct Restraint<'a> {
    on_text: OnText<'a>,
    sentences_left: usize,
    text: String,
    /// Where the sentence in hand starts in `text`.
    sentence_start: usize,
    /// How much of `text` has been passed on.
    shown: usize,
    /// Why the answer was ended here, if it was.
    ended: Option<Finish>,
}

impl<'a> Restraint<'a> {
    pub(super) fn new(max_sentences: usize, on_text: OnText<'a>) -> Self {
        Self {
            on_text,
            sentences_left: max_sentences,
            text: String::new(),
            sentence_start: 0,
            shown: 0,
            ended: None,
        }
    }

    pub(super) fn push(&mut self, piece: &str) -> ControlFlow<()> {
        if self.ended.is_some() {
            return ControlFlow::Break(());
        }
        if self.text.is_empty() {
            // The model may be going on from words that it was given.
            let mut letters = piece.trim_start().chars();
            self.text
                .extend(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
        } else {
            self.text.push_str(piece);
        }
        while let Some(end) = self.sentence_end() {
            self.end_sentence(end)?;
        }
        if loops(&self.text[self.sentence_start..]) {
            return self.end(Finish::Complete);
        }
        if self.sentence_start == 0 {
            self.show(self.text.len())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// The answer, and why it ends, given why the model stopped.
    pub(super) fn finish(mut self, finish: Finish) -> (String, Finish) {
        let is_cut_off = finish == Finish::Length && !words::ends_sentence(&self.text);
        if self.ended.is_none() && !is_cut_off {
            let _ = self.end_sentence(self.text.len());
        }
        self.text.truncate(self.shown);
        (
            self.text,
            if finish == Finish::Interrupted { self.ended.unwrap_or(finish) } else { finish },
        )
    }

    /// Where the sentence in hand ends, once the next has begun.
    fn sentence_end(&self) -> Option<usize> {
        let rest = &self.text[self.sentence_start..];
        let letters = |text: &str| text.chars().filter(|c| c.is_alphabetic()).count();
        let mut bounds = rest.split_sentence_bound_indices().map(|(start, _)| start);
        let end = bounds.find(|&end| {
            letters(&rest[..end]) >= MIN_SENTENCE_LETTERS && letters(&rest[end..]) > 0
        })?;
        Some(self.sentence_start + end)
    }

    fn end_sentence(&mut self, end: usize) -> ControlFlow<()> {
        let (before, sentence) = self.text[..end].split_at(self.sentence_start);
        if !before.is_empty() && !is_new(sentence, before) {
            return self.end(Finish::Complete);
        }
        // Neither a bare verdict nor what announces a list is a place to stop.
        let is_verdict = matches!(sentence.trim_end(), "Yes." | "No.");
        let counts = !is_verdict && !sentence.trim_end().ends_with(':');
        self.sentences_left = self.sentences_left.saturating_sub(counts.into());
        self.sentence_start = end;
        self.show(end)?;
        if self.sentences_left == 0 {
            self.end(Finish::Complete)
        } else {
            ControlFlow::Continue(())
        }
    }

    fn show(&mut self, end: usize) -> ControlFlow<()> {
        let end = self.text[..end].trim_end().len();
        if end > self.shown {
            let start = std::mem::replace(&mut self.shown, end);
            if (self.on_text)(&self.text[start..end]).is_break() {
                return self.end(Finish::Interrupted);
            }
        }
        ControlFlow::Continue(())
    }

    fn end(&mut self, finish: Finish) -> ControlFlow<()> {
        self.ended = Some(finish);
        ControlFlow::Break(())
    }
}

fn is_new(sentence: &str, before: &str) -> bool {
    let said: FxHashSet<_> = words::terms(before).into_iter().collect();
    let terms = words::terms(sentence);
    let new = terms.iter().filter(|term| !said.contains(term)).count();
    new > 0 && new as f32 >= MIN_NEW_SHARE * terms.len() as f32
}

fn loops(sentence: &str) -> bool {
    let words: Vec<&str> = sentence.unicode_words().collect();
    let Some(latest) = words.last_chunk::<LOOP_WORDS>() else { return false };
    words.array_windows().filter(|&run| run == latest).count() >= 3
}
