//! Fits ranked passages into a budget, and turns them into citations.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use vlm_api::{Figure, Passage};

use super::{Found, Section, best_of};
use crate::corpus::Corpus;
use crate::store::{Fault, Store, Text};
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

    /// Takes each passage that fits with its lead-ins: an item of a list that starts "Do not"
    /// says the opposite alone.
    pub(super) fn fill(&mut self, ranked: Vec<(usize, f32)>) {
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
        store: &Store,
        signs: &[(usize, f32)],
        query: Option<&Vector>,
    ) -> Result<Found, Fault> {
        let corpus = self.corpus;
        let mut passages: Vec<Passage> = Vec::new();
        let mut sections: Vec<(f32, Section)> = Vec::new();
        let (mut statements, mut previous) = (Vec::new(), None);
        for (&number, choice) in &self.chosen {
            let text = store.text(corpus, number)?;
            statements.push((text.statement(), choice.score));
            let chunk = corpus.passages[number].chunk;

            if previous.is_none_or(|previous: usize| corpus.passages[previous].chunk != chunk) {
                let heading = corpus.chunks[chunk].heading.clone();
                sections.push((choice.score, Section { heading, prose: String::new() }));
            }
            if let Some((score, section)) = sections.last_mut() {
                *score = score.max(choice.score);
                section.append(&text.prose, corpus.passages[number].lead.is_some());
            }
            match passages.last_mut() {
                Some(open) if previous.is_some_and(|previous| self.joins(previous, number)) => {
                    open.text.extend([text.gap, text.text]);
                    open.end = text.end;
                    open.score = open.score.max(choice.score);
                }
                _ => passages.push(self.passage(number, text, choice.score)),
            }
            previous = Some(number);
        }
        passages.sort_by(|a, b| b.score.total_cmp(&a.score));
        sections.sort_by(|a, b| b.0.total_cmp(&a.0));
        let sections = sections.into_iter().map(|(_, section)| section).collect();
        Ok(Found {
            passages,
            figures: self.figures(signs),
            entities: self.entity_names(query),
            sections,
            statements,
            recognised: signs.len().min(MAX_FIGURES),
        })
    }

    /// Whether two chosen passages are cited as one.
    fn joins(&self, previous: usize, next: usize) -> bool {
        let (before, after) = (&self.corpus.passages[previous], &self.corpus.passages[next]);
        let adjoins = before.chunk == after.chunk && after.gap_words == 0;
        previous + 1 == next
            && before.page == after.page
            && (adjoins || self.chosen[&next].with_gap)
    }

    fn passage(&self, number: usize, text: Text, score: f32) -> Passage {
        let mut passage = Passage::default();
        passage.document = self.corpus.document_of(number).name.clone();
        passage.heading = self.corpus.chunk_of(number).heading.clone();
        passage.page = self.corpus.passages[number].page;
        (passage.start, passage.end, passage.text, passage.score) =
            (text.start, text.end, text.text, score);
        passage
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

impl Section {
    fn append(&mut self, prose: &str, is_item: bool) {
        if !prose.is_empty() {
            if !self.prose.is_empty() {
                self.prose.push_str(if is_item { "\n- " } else { "\n" });
            }
            self.prose.push_str(prose);
        }
    }
}
