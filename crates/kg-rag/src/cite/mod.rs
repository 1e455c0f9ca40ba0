//! Answers with citations.

mod prompt;
mod restraint;

use std::time::Instant;

use vlm_api::{Answer, Embedder, GenerateOptions, OnText, OptionScores, Prompt, Sources, Vlm};

use crate::{Error, Found, Index, Query, SearchOptions, words};
use restraint::Restraint;

/// How a [`CitedVlm`] finds evidence and answers.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CiteOptions {
    /// How the evidence is found, and how much of it.
    pub search: SearchOptions,
    /// The answer to an open question ends after this many sentences, or when it starts to repeat.
    pub max_sentences: usize,
}

impl Default for CiteOptions {
    fn default() -> Self {
        Self { search: SearchOptions::default(), max_sentences: 3 }
    }
}

/// A [`Vlm`] that has another read the relevant passages before it answers, and cites them.
///
/// The sources of an answer are exactly what the model was given. If the prompt would overflow the
/// model's context, it is given fewer passages; the question is never cut. If nothing is relevant,
/// the model gets the prompt as it is, and the sources are empty.
#[derive(Debug)]
pub struct CitedVlm<V, E> {
    model: V,
    embedder: E,
    index: Index,
    options: CiteOptions,
    name: String,
}

impl<V: Vlm, E: Embedder> CitedVlm<V, E> {
    /// Fails if another embedder built the index.
    pub fn new(model: V, embedder: E, index: Index, options: CiteOptions) -> Result<Self, Error> {
        index.expect_embedder(&embedder)?;
        let SearchOptions { mode, budget, .. } = options.search;
        let documents = index.digest()?.to_hex();
        let name = format!(
            "{} with {budget} words by {mode} search of documents {}",
            model.name(),
            &documents[..8]
        );
        Ok(Self { model, embedder, index, options, name })
    }

    /// Calls `ask` with the prompt and as much evidence as the model's context holds.
    fn with_evidence<T>(
        &self,
        prompt: &Prompt,
        mut ask: impl FnMut(&Prompt) -> Result<T, vlm_api::Error>,
    ) -> Result<(T, Sources, f64), vlm_api::Error> {
        let started = Instant::now();
        let mut query = Query::from(prompt);
        if query.needs_scene() {
            query.look(&self.model)?;
        }
        let mut options = self.options.search.clone();
        loop {
            let found = self.index.search(&query, &self.embedder, &options)?;
            let seconds = started.elapsed().as_secs_f64();
            let words: usize =
                found.passages.iter().map(|passage| words::count(&passage.text)).sum();
            match ask(&prompt::with_evidence(prompt, &query, &found)) {
                Err(vlm_api::Error::PromptTooLong { .. }) if words > 0 => {
                    options.budget = words / 2
                }
                result => return result.map(|reply| (reply, sources(found), seconds)),
            }
        }
    }

    fn stream_briefly(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        let mut restraint = Restraint::new(self.options.max_sentences, on_text);
        let mut streamed = false;
        let mut answer = self.model.stream(prompt, options, &mut |text| {
            streamed = true;
            restraint.push(text)
        })?;
        if !streamed {
            let _ = restraint.push(&answer.text);
        }
        (answer.text, answer.finish) = restraint.finish(answer.finish);
        Ok(answer)
    }
}

fn sources(found: Found) -> Sources {
    let mut sources = Sources::default();
    (sources.passages, sources.figures) = (found.passages, found.figures);
    sources
}

impl<V: Vlm, E: Embedder> Vlm for CitedVlm<V, E> {
    fn name(&self) -> &str {
        &self.name
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        let (mut answer, sources, seconds) = self.with_evidence(prompt, |prompt| {
            // Letters need no restraint, and log-probabilities must match the text token for token.
            if prompt.options.is_empty() && options.top_logprobs.is_none() {
                self.stream_briefly(prompt, options, on_text)
            } else {
                self.model.stream(prompt, options, on_text)
            }
        })?;
        (answer.sources, answer.seconds.retrieve) = (sources, seconds);
        Ok(answer)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, vlm_api::Error> {
        let (mut scores, sources, seconds) =
            self.with_evidence(prompt, |prompt| self.model.score_options(prompt))?;
        (scores.sources, scores.seconds.retrieve) = (sources, seconds);
        Ok(scores)
    }
}
