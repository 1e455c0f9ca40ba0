//! The words of passages, put together.

use vlm_api::Passage;

use crate::corpus::{Corpus, Text};

pub(super) struct Texts<'a> {
    pub corpus: &'a Corpus,
}

/// A passage that is to be cited.
pub(super) struct Piece {
    pub number: usize,
    pub score: f32,
    /// Whether the words between the passage before it and this one are cited too.
    pub with_gap: bool,
    /// Its prose, or of a table's row the part that was asked for.
    pub prose: String,
}

impl<'a> Texts<'a> {
    pub(super) fn get(&self, passage: usize) -> &'a Text {
        &self.corpus.texts[passage]
    }

    /// Whether a passage is in the paragraph, item or row of the one before it.
    pub(super) fn continues(&self, passage: usize) -> bool {
        let Some([before, this]) = self.corpus.passages.get(passage.wrapping_sub(1)..=passage)
        else {
            return false;
        };
        if before.chunk != this.chunk || before.lead != this.lead {
            return false;
        }
        let gap = &self.get(passage).gap;
        let is_wrapped_line = gap.matches('\n').count() == 1 && self.is_wrapped(passage);
        !gap.contains('\n') || is_wrapped_line
    }

    /// Whether a lone line end before a passage only wraps a paragraph, as it does in Markdown and plain text.
    fn is_wrapped(&self, passage: usize) -> bool {
        let is_in_list = self.corpus.passages[passage].lead.is_some();
        !is_in_list
            && (self.get(passage - 1).text.contains('\n') || self.get(passage).text.contains('\n'))
    }

    /// The prose of pieces in reading order, with a line for each paragraph and each item.
    pub(super) fn prose(&self, pieces: &[Piece]) -> String {
        let (mut prose, mut previous) = (String::new(), None);
        for piece in pieces.iter().filter(|piece| !piece.prose.is_empty()) {
            let lead = self.corpus.passages[piece.number].lead;
            let is_item = lead.is_some_and(|lead| self.corpus.passages[lead].searchable);
            if previous.is_some_and(|previous| previous + 1 == piece.number)
                && self.continues(piece.number)
            {
                prose.extend([" ", &piece.prose]);
            } else if is_item {
                prose.extend(["\n- ", &piece.prose]);
            } else {
                prose.extend(["\n", &piece.prose]);
            }
            previous = Some(piece.number);
        }
        prose.trim_start().to_owned()
    }

    /// Pieces in reading order as citations, with those that adjoin joined.
    pub(super) fn cite(&self, pieces: &[Piece]) -> Vec<Passage> {
        let corpus = self.corpus;
        let joins = |previous: &Piece, next: &Piece| {
            let (before, after) =
                (&corpus.passages[previous.number], &corpus.passages[next.number]);
            let adjoins = before.chunk == after.chunk && after.gap_words == 0;
            previous.number + 1 == next.number
                && before.page == after.page
                && (adjoins || next.with_gap)
        };
        let cite = |run: &[Piece]| {
            let first = run[0].number;
            let mut passage = Passage::default();
            passage.document.clone_from(&corpus.document_of(first).name);
            passage.heading.clone_from(&corpus.chunk_of(first).heading);
            passage.page = corpus.passages[first].page;
            passage.start = self.get(first).start;
            passage.prose = self.prose(run);
            for piece in run {
                let text = self.get(piece.number);
                let gap = if piece.number == first { "" } else { &text.gap };
                passage.text.extend([gap, &text.text]);
                passage.end = text.end;
                passage.score = passage.score.max(piece.score);
            }
            passage
        };
        pieces.chunk_by(joins).map(cite).collect()
    }
}
