//! What was found for a question, on its way to a model and into the answer's sources.

use std::time::Instant;

use vlm_api::{Error, Part, Passage, Prompt, Sources, Status, Step, Vlm};

use super::CiteOptions;
use super::prompt::{self, Layout};
use super::topic::Topic;
use crate::{Found, Query, Retriever, Rule, SearchOptions, words};

/// A clip is thinned to this many frames before any passage is left out.
const FRAMES_BEFORE_PASSAGES: usize = 8;

pub(super) struct Evidence<'a> {
    retriever: &'a dyn Retriever,
    figures: usize,
    /// Its budget shrinks if the model's context is too small.
    pub options: SearchOptions,
    pub query: Query,
    pub found: Found,
    pub seconds: f64,
    pub warnings: Vec<String>,
    pub steps: Vec<Step>,
}

impl<'a> Evidence<'a> {
    /// Searches. `model` describes the pictures if the question cannot do without them.
    pub(super) fn find(
        prompt: &Prompt,
        topic: Topic,
        model: &dyn Vlm,
        retriever: &'a dyn Retriever,
        options: &CiteOptions,
    ) -> Result<Self, Error> {
        let started = Instant::now();
        let (mut query, mut steps) = (Query::from(prompt), Vec::new());
        if topic == Topic::Rules {
            query.images.clear();
            query.videos.clear();
        }
        if retriever.needs_scene(&query, &options.search)? {
            query.look_with(model, &options.search.config)?;
            steps.push(Step::new("scene", &query.scene));
        }
        let found = retriever.retrieve(&query, &options.search)?;
        let signs = found.figures.iter().take(found.recognised);
        steps.extend(
            signs.map(|figure| {
                Step::new("figure", format!("{:.2} {}", figure.score, figure.caption))
            }),
        );
        let (passages, words) = (found.passages.len(), words_in(&found.passages));
        steps.push(Step::new("search", format!("{passages} passages, {words} words")));
        Ok(Self {
            retriever,
            figures: options.figures,
            options: options.search.clone(),
            query,
            found,
            seconds: started.elapsed().as_secs_f64(),
            warnings: Vec::new(),
            steps,
        })
    }

    /// Calls `ask` with the prompt and as much evidence as the model's context holds.
    pub(super) fn ask<T>(
        &mut self,
        prompt: &Prompt,
        layout: Layout,
        mut ask: impl FnMut(&Prompt) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut figures = Vec::new();
        for figure in self.found.figures.iter().take(self.figures) {
            figures.extend(
                self.retriever.picture(figure)?.map(|picture| (picture, figure.caption.clone())),
            );
        }
        let (all_figures, all_words) = (figures.len(), words_in(&self.found.passages));
        loop {
            let words = words_in(&self.found.passages);
            // Figures go first, then frames down to a few, then passages, and then those few frames.
            let frames = match (figures.len(), words) {
                (1.., _) => usize::MAX,
                (0, 1..) => FRAMES_BEFORE_PASSAGES,
                (0, 0) => 1,
            };
            let full = prompt::with_evidence(
                prompt,
                &self.query.scene,
                &self.found,
                &figures,
                layout,
                &self.options,
            );
            let full = prompt::keeping_frames(full, frames);
            match ask(&full) {
                Err(Error::PromptTooLong { .. }) if figures.pop().is_some() => {}
                // The budget falls each time, even if a retriever ignores it.
                Err(Error::PromptTooLong { .. }) if words > 0 && self.options.budget > 0 => {
                    self.options.budget = words.min(self.options.budget) / 2;
                    self.found = self.retriever.retrieve(&self.query, &self.options)?;
                }
                result => {
                    self.warnings.extend(left_out(figures.len(), all_figures, "figures"));
                    self.warnings.extend(left_out(words, all_words, "words of evidence"));
                    self.steps.push(Step::new("prompt", shown(&full)));
                    return result;
                }
            }
        }
    }

    /// The passages of these rules, marked as cited, and then the others found, as far as the budget goes.
    pub(super) fn sources_citing(&self, rules: &[&Rule]) -> Sources {
        let mut sources = Sources::default();
        for passage in rules.iter().flat_map(|rule| &rule.passages) {
            if !sources.passages.iter().any(|known| contains(known, passage)) {
                let mut passage = passage.clone();
                passage.cited = true;
                sources.passages.retain(|known| !contains(&passage, known));
                sources.passages.push(passage);
            }
        }
        let mut words = words_in(&sources.passages);
        for passage in &self.found.passages {
            let length = words::count(&passage.text);
            let is_new = !sources.passages.iter().any(|known| contains(known, passage));
            if is_new && words + length <= self.options.budget {
                words += length;
                sources.passages.push(passage.clone());
            }
        }
        sources.figures.clone_from(&self.found.figures);
        sources
    }

    /// All that was found, marked as cited: the model read it, and nothing says which part it used.
    pub(super) fn all_cited(&self) -> (Status, Sources) {
        let mut sources = self.sources_citing(&[]);
        sources.passages.iter_mut().for_each(|passage| passage.cited = true);
        (if sources.passages.is_empty() { Status::NotCovered } else { Status::Answered }, sources)
    }
}

fn contains(outer: &Passage, inner: &Passage) -> bool {
    (&outer.document, &outer.heading) == (&inner.document, &inner.heading)
        && outer.text.contains(&inner.text)
}

fn left_out(kept: usize, all: usize, what: &str) -> Option<String> {
    let lost = all.saturating_sub(kept);
    (lost > 0)
        .then(|| format!("{lost} of the {all} {what} were left out to fit the model's context"))
}

fn words_in(passages: &[Passage]) -> usize {
    passages.iter().map(|passage| words::count(&passage.text)).sum()
}

/// The prompt for a person to read.
fn shown(prompt: &Prompt) -> String {
    let part = |part: &Part| match part {
        Part::Text(text) => text.clone(),
        _ => "(picture)\n".to_owned(),
    };
    prompt.turn().iter().flat_map(|parts| parts.iter().map(part)).collect()
}
