//! A prompt as the decoder reads it: tokens, with pictures' features in place of some.

use std::ops::Range;

use burn::tensor::backend::Backend;
use burn::tensor::{IndexingUpdateOp, Int, Tensor};
use caf_attention::CafBackend;
use safekeep::Digest;

use super::{Chat, Embeddings, Grid, Piece, Placed, Tokenised};
use crate::model::{Fusion, FusionSpec, ImageStates, Positions, Reach, split_columns};

/// A tokenised prompt that no longer needs its pictures.
#[derive(Clone, Debug)]
pub struct ModelInput {
    /// With a placeholder for each feature. More may be added at the end.
    pub tokens: Vec<u32>,
    /// The pictures and groups of frames, in order.
    pub pieces: Vec<Piece>,
    /// What was left out to fit the model's context.
    pub warnings: Vec<String>,
    spans: Vec<Span>,
    /// Where the words of the prompt are, which a fusion layer takes as its text. The reply would leak the label.
    words: Vec<u32>,
}

/// A run of placeholders.
#[derive(Clone, Debug)]
struct Span {
    tokens: Range<usize>,
    grid: Option<Grid>,
    /// A hash of the whole medium.
    stamp: Digest,
}

impl ModelInput {
    pub(super) fn new(prompt: &Tokenised, chat: &Chat, warnings: Vec<String>) -> Self {
        let is_word = |&index: &usize| {
            !prompt.media.iter().any(|placed| placed.markup.contains(&index))
                && !chat.is_special(prompt.tokens[index])
        };
        let words = (0..prompt.asked).filter(is_word).map(|index| index as u32).collect();
        Self {
            tokens: prompt.tokens.clone(),
            pieces: Vec::new(),
            warnings,
            spans: Vec::new(),
            words,
        }
    }

    pub(super) fn add(&mut self, placed: &Placed, pieces: Vec<Piece>) {
        let start = Digest::default().and(format!("{:?}", placed.grid));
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

    /// For each row that the decoder reads, a number that is the same in another prompt only if the row is.
    pub fn marks(&self, fusion: Option<&FusionSpec>) -> Vec<u128> {
        let mut marks: Vec<u128> = self.tokens.iter().map(|&token| token.into()).collect();
        self.spans.iter().for_each(|span| marks[span.tokens.clone()].fill(span.stamp.to_u128()));
        let Some(reach) = fusion.filter(|_| self.can_fuse()).map(FusionSpec::reach) else {
            return marks;
        };

        let (pictures, words) = (self.pictures(), self.words.iter().map(|&place| place as usize));
        let with_word = |digest: Digest, place: usize| digest.and(self.tokens[place].to_le_bytes());
        let (alone, all) = (
            |place| with_word(pictures, place).to_u128(),
            || words.clone().fold(pictures, with_word),
        );
        let features = self.spans.iter().flat_map(|span| span.tokens.clone());
        let mut fill = |places: &mut dyn Iterator<Item = usize>, mark: u128| {
            places.for_each(|place| marks[place] = mark)
        };
        match reach {
            Reach::Features => fill(&mut features.clone(), all().to_u128()),
            Reach::Everything => fill(&mut features.chain(words.clone()), all().to_u128()),
            Reach::Words => words.for_each(|place| marks[place] = alone(place)),
            Reach::InPlaceOfFeatures => {
                self.spans.iter().rev().for_each(|span| drop(marks.drain(span.tokens.clone())));
                let start = self.spans[0].tokens.start;
                marks.splice(start..start, words.map(alone));
            }
        }
        marks
    }

    /// A hash of all its pictures and clips.
    fn pictures(&self) -> Digest {
        self.spans.iter().fold(Digest::default(), |all, span| all.and(span.stamp.to_string()))
    }

    /// The rows that the decoder reads, from the tokens' embeddings and each piece's projected features.
    pub fn embed<B: CafBackend>(
        &self,
        mut text: Tensor<B, 2>,
        projected: Vec<Tensor<B, 2>>,
        row_end: Option<&Tensor<B, 2>>,
        fusion: Option<(&Fusion<B>, &mut ImageStates<B>)>,
    ) -> Embeddings<B> {
        if self.spans.is_empty() {
            return text.into();
        }
        let (mut features, deepstack) =
            split_columns(self.arrange(projected, row_end), text.dims()[1]);
        let fusion = fusion.filter(|_| self.can_fuse());
        let replaced = fusion.as_ref().is_some_and(|(fusion, _)| fusion.spec.replaces_features());
        if let Some((fusion, states)) = fusion {
            let (places, words) = self.words(&text);
            let fused;
            (fused, features) = fusion.forward(words.clone(), (self.pictures(), features), states);
            text = text.select_assign(0, places, fused - words, IndexingUpdateOp::Add);
        }

        // Without rows of their own, features have no place for DeepStack to add to.
        let deepstack = deepstack.filter(|_| !replaced).map(|deepstack| {
            let blank =
                Tensor::zeros([self.tokens.len(), deepstack.dims()[1]], &deepstack.device());
            self.splice(blank, deepstack, false)
        });
        Embeddings { rows: self.splice(text, features, replaced), deepstack }
    }

    /// The rows of `text`, with those of `features` in place of the placeholders.
    fn splice<B: Backend>(
        &self,
        text: Tensor<B, 2>,
        features: Tensor<B, 2>,
        replaced: bool,
    ) -> Tensor<B, 2> {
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
