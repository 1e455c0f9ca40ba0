//! Answers with citations.

mod prompt;
mod restraint;
mod support;

use std::time::Instant;

use vlm_api::{
    Answer, Embedder, GenerateOptions, OnText, OptionScores, Prompt, Seconds, Sources, Vlm,
    option_letter,
};

use crate::{Error, Found, Index, Query, SearchOptions, words};
use restraint::Restraint;

/// A clip is thinned to this many frames before any passage is left out.
const FRAMES_BEFORE_PASSAGES: usize = 8;
/// Enough to outweigh any model, and finite.
const MAX_SUPPORT: f32 = 1e6;

/// How a [`CitedVlm`] finds evidence and answers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CiteOptions {
    /// How the evidence is found, and how much of it.
    pub search: SearchOptions,
    /// The answer to an open question ends after this many sentences, or when it starts to repeat.
    /// The default is 1, since a small model goes on to invent reasons. A bare yes or no is not counted.
    pub max_sentences: usize,
    /// How many of the figures found the model is shown. Each costs as much time as a picture.
    pub figures: usize,
    /// How much the evidence's own support for each option counts in a single choice, beside the
    /// model's judgement. At zero the model decides alone.
    pub support: f32,
}

impl Default for CiteOptions {
    fn default() -> Self {
        Self { search: SearchOptions::default(), max_sentences: 1, figures: 0, support: 1.0 }
    }
}

/// A [`Vlm`] that has another read the relevant passages before it answers, and cites them.
///
/// The sources of an answer are exactly what the model was given. If the prompt would overflow the
/// model's context, it is given fewer figures, frames and passages, and the answer's warnings say so; the
/// question is never cut. A single choice is made from the options' probabilities and the evidence's
/// [support](CiteOptions::support), if the model can score options. If nothing is relevant,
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
    ) -> Result<(T, Evidence), vlm_api::Error> {
        let started = Instant::now();
        let mut query = Query::from(prompt);
        let mut options = self.options.search.clone();
        if self.index.needs_scene(&query, &options)? {
            query.look(&self.model)?;
        }
        let mut found = self.index.search(&query, &self.embedder, &options)?;
        let mut figures = Vec::new();
        for figure in found.figures.iter().take(self.options.figures) {
            figures.extend(
                self.index.picture(figure)?.map(|picture| (picture, figure.caption.clone())),
            );
        }

        let (all_figures, all_words) = (figures.len(), words_in(&found));
        loop {
            let seconds = started.elapsed().as_secs_f64();
            let words = words_in(&found);
            // Figures go first, then frames down to a few, then passages, and then those few frames.
            let frames = match (figures.len(), words) {
                (1.., _) => usize::MAX,
                (0, 1..) => FRAMES_BEFORE_PASSAGES,
                (0, 0) => 1,
            };
            let full = prompt::with_evidence(prompt, &query.scene, &found, &figures);
            match ask(&prompt::keeping_frames(full, frames)) {
                Err(vlm_api::Error::PromptTooLong { .. }) if figures.pop().is_some() => {}
                Err(vlm_api::Error::PromptTooLong { .. }) if words > 0 => {
                    options.budget = words / 2;
                    found = self.index.search(&query, &self.embedder, &options)?;
                }
                result => {
                    let of_figures = left_out(figures.len(), all_figures, "figures");
                    let of_words = left_out(words, all_words, "words of evidence");
                    let warnings = of_figures.into_iter().chain(of_words).collect();
                    return Ok((result?, Evidence { found, seconds, warnings }));
                }
            }
        }
    }

    /// The best option, as a reply.
    fn choose(&self, prompt: &Prompt, on_text: OnText) -> Result<Answer, vlm_api::Error> {
        let scores = self.score_options(prompt)?;
        let best = scores.best().unwrap_or_default();
        let mut answer = Answer::new(format!("{}. {}", option_letter(best), prompt.options[best]));
        let _ = on_text(&answer.text);
        (answer.sources, answer.tokens) = (scores.sources, scores.tokens);
        (answer.seconds, answer.warnings) = (scores.seconds, scores.warnings);
        Ok(answer)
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

struct Evidence {
    found: Found,
    seconds: f64,
    warnings: Vec<String>,
}

impl Evidence {
    fn report(self, sources: &mut Sources, seconds: &mut Seconds, warnings: &mut Vec<String>) {
        (sources.passages, sources.figures) = (self.found.passages, self.found.figures);
        seconds.retrieve = self.seconds;
        warnings.extend(self.warnings);
    }
}

fn left_out(kept: usize, all: usize, what: &str) -> Option<String> {
    let lost = all.saturating_sub(kept);
    (lost > 0)
        .then(|| format!("{lost} of the {all} {what} were left out to fit the model's context"))
}

fn words_in(found: &Found) -> usize {
    found.passages.iter().map(|passage| words::count(&passage.text)).sum()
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
        let is_single_choice = !prompt.options.is_empty() && !prompt.multiple;
        if is_single_choice && self.options.support > 0.0 && options.top_logprobs.is_none() {
            match self.choose(prompt, on_text) {
                Err(vlm_api::Error::Unsupported { .. }) => {}
                chosen => return chosen,
            }
        }
        let (mut answer, evidence) = self.with_evidence(prompt, |prompt| {
            // Letters need no restraint, and log-probabilities must match the text token for token.
            if prompt.options.is_empty() && options.top_logprobs.is_none() {
                self.stream_briefly(prompt, options, on_text)
            } else {
                self.model.stream(prompt, options, on_text)
            }
        })?;
        evidence.report(&mut answer.sources, &mut answer.seconds, &mut answer.warnings);
        Ok(answer)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, vlm_api::Error> {
        let (mut scores, evidence) =
            self.with_evidence(prompt, |prompt| self.model.score_options(prompt))?;
        if self.options.support > 0.0 {
            let support = support::of_options(&prompt.options, &evidence.found);
            let weigh = |(probability, support): (&f32, f32)| {
                probability.max(f32::MIN_POSITIVE).ln()
                    + self.options.support.min(MAX_SUPPORT) * support
            };
            let logits: Vec<f32> = scores.probabilities.iter().zip(support).map(weigh).collect();
            scores.probabilities = OptionScores::from_logits(&logits).probabilities;
        }
        evidence.report(&mut scores.sources, &mut scores.seconds, &mut scores.warnings);
        Ok(scores)
    }
}
