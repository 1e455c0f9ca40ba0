//! Fits ranked passages into a budget, and turns them into citations.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use vlm_api::Figure;

use super::texts::{Piece, Texts};
use super::{Found, best_of};
use crate::corpus::Corpus;
use crate::vectors::Vector;

pub(super) const MAX_ENTITIES: usize = 5;
const MAX_FIGURES: usize = 5;
/// A lead-in is cited for the sake of its item, and ranks just below it.
const LEAD_SHARE: f32 = 0.999;

pub(super) struct Selection<'a> {
    corpus: &'a Corpus,
    words_left: usize,
    chosen: BTreeMap<usize, Choice>,
    /// The entities to report, if the mode has chosen its own.
    pub entities: Option<Vec<usize>>,
}

struct Choice {
    score: f32,
    /// Whether the words between the passage before it and this one are paid for.
    with_gap: bool,
}

impl<'a> Selection<'a> {
    pub(super) fn new(corpus: &'a Corpus, budget: usize) -> Self {
        Self { corpus, words_left: budget, chosen: BTreeMap::new(), entities: None }
    }

    pub(super) fn words_left(&self) -> usize {
        self.words_left
    }

    pub(super) fn has(&self, passage: usize) -> bool {
        self.chosen.contains_key(&passage)
    }

    pub(super) fn passages(&self) -> impl Iterator<Item = usize> {
        self.chosen.keys().copied()
    }

    /// Takes each passage that fits with its lead-ins: an item of a list that starts "Do not"
    /// says the opposite alone.
    pub(super) fn fill(&mut self, ranked: impl IntoIterator<Item = (usize, f32)>) {
        let passages = &self.corpus.passages;
        for (passage, score) in
            ranked.into_iter().filter(|&(passage, _)| passages[passage].searchable)
        {
            let with_leads =
                std::iter::successors(Some(passage), |&passage| passages[passage].lead);
            let needed: Vec<usize> = with_leads.take_while(|&passage| !self.has(passage)).collect();
            let words = needed.iter().map(|&passage| passages[passage].words).sum();
            if let Some(left) = self.words_left.checked_sub(words) {
                self.words_left = left;
                for taken in needed {
                    let score = if taken == passage { score } else { score * LEAD_SHARE };
                    self.chosen.insert(taken, Choice { score, with_gap: false });
                }
            }
        }
    }

    /// Takes a run of passages, and what lies between them, at a cost of `words`.
    pub(super) fn take_run(&mut self, run: Range<usize>, words: usize, score: f32) {
        self.words_left -= words;
        for passage in run.clone() {
            self.chosen.insert(passage, Choice { score, with_gap: passage > run.start });
        }
    }

    pub(super) fn finish(
        self,
        texts: &Texts,
        signs: &[(usize, f32)],
        query: Option<&Vector>,
    ) -> Found {
        let (mut pieces, mut statements) = (Vec::new(), Vec::new());
        for (&number, &Choice { score, with_gap }) in &self.chosen {
            let text = texts.get(number);
            statements.push((text.statement(), score));
            pieces.push(Piece { number, score, with_gap, prose: text.prose.to_string() });
        }
        let mut passages = texts.cite(&pieces);
        passages.sort_by(|a, b| b.score.total_cmp(&a.score));

        let chunk = |piece: &Piece| self.corpus.passages[piece.number].chunk;
        let best = |section: &[Piece]| section.iter().map(|piece| piece.score).fold(0.0, f32::max);
        let mut sections: Vec<&[Piece]> = pieces.chunk_by(|a, b| chunk(a) == chunk(b)).collect();
        sections.sort_by(|a, b| best(b).total_cmp(&best(a)));
        Found {
            passages,
            figures: self.figures(signs),
            entities: self.entity_names(query),
            sections: sections.iter().map(|section| texts.prose(section)).collect(),
            statements,
            recognised: signs.len().min(MAX_FIGURES),
            ..Found::default()
        }
    }

    fn figures(&self, signs: &[(usize, f32)]) -> Vec<Figure> {
        let ceiling = signs.last().map_or(f32::MAX, |&(_, likeness)| likeness);
        let scored = self.chosen.iter().flat_map(|(&passage, choice)| {
            self.corpus.graph.figures_at(passage).map(|figure| (figure, choice.score))
        });
        let cite = |(number, score): (usize, f32)| {
            let stored = &self.corpus.figures[number];
            let mut figure = Figure::default();
            figure.document = self.corpus.document_of(stored.passage).name.clone();
            figure.page = self.corpus.passages[stored.passage].page;
            (figure.path, figure.caption, figure.score) =
                (stored.path.clone(), stored.caption.clone(), score);
            figure
        };
        let others = scored.filter(|(figure, _)| signs.iter().all(|(sign, _)| sign != figure));
        let others = best_of(others, MAX_FIGURES)
            .into_iter()
            .map(|(figure, score)| (figure, score.min(ceiling)));
        signs.iter().copied().chain(others).take(MAX_FIGURES).map(cite).collect()
    }

    fn entity_names(&self, query: Option<&Vector>) -> Vec<String> {
        let corpus = self.corpus;
        let nearest = |query| {
            let mentioned: BTreeSet<usize> =
                self.chosen.keys().flat_map(|&passage| corpus.graph.entities_in(passage)).collect();
            let scored = mentioned
                .into_iter()
                .map(|entity| (entity, corpus.entity_vectors.similarity(query, entity)));
            best_of(scored, MAX_ENTITIES).into_iter().map(|(entity, _)| entity).collect()
        };
        let entities = self.entities.clone().or_else(|| query.map(nearest)).unwrap_or_default();
        entities.into_iter().map(|entity| corpus.entities[entity].clone()).collect()
    }
}
