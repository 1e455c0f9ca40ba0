//! Cuts a block into passages.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use crate::read::{Block, Kind};
use crate::words;

/// A shorter sentence says too little alone, and joins its neighbour.
const MIN_WORDS: usize = 7;
/// A longer one is cut, so that an embedder reads all of it and a budget can hold it.
const MAX_WORDS: usize = 80;

pub(super) struct Piece {
    pub prose: Range<usize>,
    pub source: Range<usize>,
}

pub(super) fn pieces(block: &Block, source: &str) -> Vec<Piece> {
    let text = block.prose.text();
    let mut ends = match block.kind {
        Kind::Text { .. } => sentence_ends(text),
        _ => vec![text.len()],
    };
    ends = cut_long(text, &ends);

    let mut pieces = Vec::new();
    let (mut prose_start, mut source_start) = (0, block.span.start);
    for end in ends {
        // Cutting at the space after a sentence leaves its closing markup with it.
        let space = text[..end].trim_end().len();
        let source_end = if end == text.len() {
            block.span.end
        } else {
            block.prose.source_of(space..text.len()).start.clamp(source_start, block.span.end)
        };
        let span = trim(source, source_start..source_end);
        if !span.is_empty() && text[prose_start..end].contains(char::is_alphanumeric) {
            pieces.push(Piece { prose: prose_start..end, source: span });
        }
        (prose_start, source_start) = (end, source_end);
    }
    pieces
}

pub(super) fn trim(source: &str, span: Range<usize>) -> Range<usize> {
    let start = span.end - source[span.clone()].trim_start().len();
    start..start + source[span].trim().len()
}

fn sentence_ends(text: &str) -> Vec<usize> {
    let mut ends = Vec::new();
    let mut length = 0;
    for (start, sentence) in text.split_sentence_bound_indices() {
        length += words::count(sentence);
        if length >= MIN_WORDS {
            ends.push(start + sentence.len());
            length = 0;
        }
    }
    // A short sentence at the end joins the one before it, but the lead-in of a list stays apart.
    if words::ends_sentence(text) || length == 0 {
        ends.pop_if(|&mut end| end < text.len());
    }
    if ends.last() != Some(&text.len()) {
        ends.push(text.len());
    }
    ends
}

/// Adds cuts in what is too long: after a clause where there is one, else between words.
fn cut_long(text: &str, ends: &[usize]) -> Vec<usize> {
    let mut cuts = Vec::new();
    let mut start = 0;
    for &end in ends {
        let sentence = &text[start..end];
        if words::count(sentence) > MAX_WORDS {
            let (mut length, mut after_clause) = (0, false);
            for (offset, token) in sentence.split_word_bound_indices() {
                if token.contains(char::is_alphanumeric) {
                    if length >= MAX_WORDS * 3 / 4 || (after_clause && length >= MAX_WORDS / 3) {
                        cuts.push(start + offset);
                        length = 0;
                    }
                    length += 1;
                    after_clause = false;
                }
                after_clause |= matches!(token, "," | ";" | "，" | "；");
            }
        }
        cuts.push(end);
        start = end;
    }
    cuts
}
