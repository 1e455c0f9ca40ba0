//! A prompt as the decoder reads it: tokens, with pictures' features in place of some.

use std::ops::Range;

use burn::tensor::backend::Backend;
use burn::tensor::{IndexingUpdateOp, Int, Tensor};
use caf_attention::CafBackend;

use crate::cache::Stamp;
use crate::fusion::Fusion;
use crate::generation::{Chat, Placed, Tokenised};
use crate::media::Grid;
use crate::nn::Positions;
use crate::sight::Piece;

/// A tokenised prompt that no longer needs its pictures.
#[derive(Clone, Debug)]
pub struct Transcript {
    /// With a placeholder for each feature. More may be added at the end.
    pub tokens: Vec<u32>,
    /// The pictures and groups of frames, in order.
    pub pieces: Vec<Piece>,
    spans: Vec<Span>,
    /// Where the words of the prompt are, which a fusion layer takes as its text. The reply would leak the label.
    words: Vec<u32>,
}

/// A run of placeholders.
#[derive(Clone, Debug)]
struct Span {
    tokens: Range<usize>,
    grid: Option<Grid>,
    /// Of the whole medium.
    stamp: Stamp,
}

impl Transcript {
    pub(crate) fn new(prompt: &Tokenised, chat: &Chat) -> Self {
        let is_word = |&index: &usize| {
            !prompt.media.iter().any(|placed| placed.markup.contains(&index))
                && !chat.is_special(prompt.tokens[index])
        };
        let words = (0..prompt.asked).filter(is_word).map(|index| index as u32).collect();
        Self { tokens: prompt.tokens.clone(), pieces: Vec::new(), spans: Vec::new(), words }
    }

    pub(crate) fn add(&mut self, placed: &Placed, pieces: Vec<Piece>) {
        let start = Stamp::default().and(format!("{:?}", placed.grid));
        let stamp = pieces.iter().fold(start, |stamp, piece| stamp.and(piece.stamp.to_string()));
        self.spans.extend(placed.spans.iter().map(|span| Span {
            tokens: span.clone(),
            grid: placed.grid,
            stamp,
        }));
        self.pieces.extend(pieces);
    }

    fn can_fuse(&self) -> bool {
        !self.spans.is_empty() && !self.words.is_empty()
    }

    /// How many features the pictures and clips have.
    pub fn features(&self) -> usize {
        self.spans.iter().map(|span| span.tokens.len()).sum()
    }

    /// The rows that the decoder reads. With `replaced`, one for each word stands in for all the features.
    pub fn length(&self, replaced: bool) -> usize {
        match replaced && self.can_fuse() {
            true => self.tokens.len() + self.words.len() - self.features(),
            false => self.tokens.len(),
        }
    }

    /// Where those rows stand.
    pub fn positions(&self, replaced: bool) -> Positions {
        let mut positions = Positions::default();
        positions.prompt = self.length(replaced);
        for span in self.spans.iter().filter(|_| !(replaced && self.can_fuse())) {
            if let Some(grid) = span.grid {
                positions.place(span.tokens.clone(), grid);
            }
        }
        positions
    }

    /// For each token, a number that is the same in another prompt only if its embedding is.
    pub(crate) fn marks(&self) -> Vec<u128> {
        let mut marks: Vec<u128> = self.tokens.iter().map(|&token| token.into()).collect();
        self.spans.iter().for_each(|span| marks[span.tokens.clone()].fill(span.stamp.number()));
        marks
    }

    /// How many tokens it takes to get past the last feature.
    pub(crate) fn media_end(&self) -> usize {
        self.spans.last().map_or(0, |span| span.tokens.end)
    }

    /// The rows that the decoder reads, from the tokens' embeddings and each piece's projected features.
    pub fn embed<B: CafBackend>(
        &self,
        mut text: Tensor<B, 2>,
        projected: Vec<Tensor<B, 2>>,
        row_end: Option<&Tensor<B, 2>>,
        fusion: Option<&Fusion<B>>,
    ) -> Tensor<B, 2> {
        if self.spans.is_empty() {
            return text;
        }
        let mut features = self.arrange(projected, row_end);
        let fusion = fusion.filter(|_| self.can_fuse());
        if let Some(fusion) = fusion {
            let (places, words) = self.words(&text);
            let fused;
            (fused, features) = fusion.forward(words.clone(), features);
            text = text.select_assign(0, places, fused - words, IndexingUpdateOp::Add);
        }

        let replaced = fusion.is_some_and(Fusion::replaces);
        let (mut parts, mut tokens_used, mut features_used) = (Vec::new(), 0, 0);
        let mut take = |from: &Tensor<B, 2>, rows: Range<usize>| {
            parts.extend((!rows.is_empty()).then(|| from.clone().slice(rows)))
        };
        for span in &self.spans {
            let features_end =
                if replaced { self.words.len() } else { features_used + span.tokens.len() };
            take(&text, tokens_used..span.tokens.start);
            take(&features, features_used..features_end);
            (tokens_used, features_used) = (span.tokens.end, features_end);
        }
        take(&text, tokens_used..self.tokens.len());
        Tensor::cat(parts, 0)
    }

    pub(crate) fn arrange<B: Backend>(
        &self,
        projected: Vec<Tensor<B, 2>>,
        row_end: Option<&Tensor<B, 2>>,
    ) -> Tensor<B, 2> {
        let arranged = self
            .pieces
            .iter()
            .zip(projected)
            .map(|(piece, features)| piece.arrangement.apply(features, row_end));
        Tensor::cat(arranged.collect(), 0)
    }

    /// The places of the prompt's words, and their embeddings.
    pub(crate) fn words<B: Backend>(
        &self,
        text: &Tensor<B, 2>,
    ) -> (Tensor<B, 1, Int>, Tensor<B, 2>) {
        let places = Tensor::from_data(&self.words[..], &text.device());
        (places.clone(), text.clone().select(0, places))
    }
}
