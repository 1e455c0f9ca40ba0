//! Answers with citations.

mod assess;
mod check;
mod choice;
mod evidence;
mod features;
mod open;
mod parties;
mod prompt;
mod quantities;
mod topic;

use std::ops::ControlFlow;
use std::sync::Arc;

use phrasebook::{Classifier, cosine};
use unicode_segmentation::UnicodeSegmentation;
use vlm_api::{
    Answer, Embedder, Finish, GenerateOptions, Identity, OnText, OptionScores, Prompt, Reader,
    Step, Vlm,
};

pub(crate) use features::{OptionFeatures, RuleFeatures};

use crate::{Error, Index, IndexRetriever, Retriever, SearchOptions, SignMatcher};
use evidence::Evidence;
use topic::Topic;

/// How a [`CitedVlm`] finds evidence and answers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CiteOptions {
    /// How the evidence is found, and how much of it.
    pub search: SearchOptions,
    /// A model that reads each rule beside the question, after the [reranker](SearchOptions::reranker).
    /// With it, more questions are rightly answered and rightly declined.
    pub reader: Option<Arc<dyn Reader>>,
    /// Gives the model's own reply to the evidence, unchecked, whatever the question is about. This is
    /// SafeDriveRAG's protocol.
    pub bare: bool,
    /// Fills [`Answer::steps`].
    pub explain: bool,
    /// A model's reply is ended after this many sentences, as [`Finish::Length`]. By default there is no limit.
    pub max_sentences: usize,
    /// How many of the figures found the model is shown. Each costs as much time as a picture.
    pub figures: usize,
    /// How much the evidence's own support for each option counts in a single choice, beside the
    /// model's judgement. At zero the model decides alone.
    pub support: f32,
}

impl Default for CiteOptions {
    fn default() -> Self {
        Self {
            search: SearchOptions::default(),
            reader: None,
            bare: false,
            explain: false,
            max_sentences: usize::MAX,
            figures: 0,
            support: 1.0,
        }
    }
}

/// A [`Vlm`] that answers from documents and cites them, or says that they do not cover the question.
///
/// 1. A question about the picture alone goes to the model as it is, and cites nothing.
/// 2. For any other, whole rules are retrieved, and each gets a probability of answering it.
/// 3. If none is likely to, the [status](Answer::status) is `NotCovered`.
/// 4. For a very [small](Vlm::parameters) model, the answer is the likeliest rules in their own words.
/// 5. Any other model writes from numbered rules. Each sentence is checked against them before it is
///    shown, and what fails gives way to the rules' own words.
///
/// A single choice is made from the options' probabilities and the evidence's [support](CiteOptions::support).
/// If a prompt would overflow the model's context, the model is given fewer figures, frames and passages, and
/// the answer's warnings say so; the question is never cut.
#[derive(Debug)]
pub struct CitedVlm<V, E, R = IndexRetriever<Arc<E>>> {
    model: V,
    embedder: Arc<E>,
    retriever: R,
    options: CiteOptions,
    topics: Classifier<Topic>,
    name: String,
}

impl<V: Vlm, E: Embedder> CitedVlm<V, E> {
    /// Fails if another embedder built the index.
    pub fn new(model: V, embedder: E, index: Index, options: CiteOptions) -> Result<Self, Error> {
        let embedder = Arc::new(embedder);
        let retriever = IndexRetriever::new(index, embedder.clone())?;
        Ok(Self::assemble(model, embedder, retriever, options))
    }

    /// Finds the documents' figures in a picture.
    pub fn signs(&self) -> SignMatcher {
        SignMatcher::new(self.retriever.index.clone())
    }
}

impl<V: Vlm, E: Embedder, R: Retriever> CitedVlm<V, E, R> {
    /// Cites what a retriever of your own finds. `embedder` compares questions with rules and with examples.
    pub fn with_retriever(model: V, embedder: E, retriever: R, options: CiteOptions) -> Self {
        Self::assemble(model, Arc::new(embedder), retriever, options)
    }

    fn assemble(model: V, embedder: Arc<E>, retriever: R, options: CiteOptions) -> Self {
        let SearchOptions { mode, budget, config, .. } = &options.search;
        let name = format!(
            "{} with {budget} words by {mode} search of {}, {} under configuration {}",
            model.name(),
            retriever.name(),
            if options.bare { "bare" } else { "checked" },
            &config.digest()[..8],
        );
        let topics = Topic::classifier(&config.topics);
        Self { model, embedder, retriever, options, topics, name }
    }

    /// Whether the model is large enough to be trusted with rewording a rule.
    fn writes(&self) -> bool {
        let least = self.options.search.config.thresholds.writer_parameters;
        self.model.parameters().is_none_or(|parameters| parameters >= least)
    }

    fn topic(&self, prompt: &Prompt) -> Result<Topic, vlm_api::Error> {
        if prompt.images().count() + prompt.videos().count() == 0 {
            return Ok(Topic::Rules);
        }
        if self.options.bare {
            return Ok(Topic::Both);
        }
        Ok(self.topics.classify(&prompt.question(), &self.embedder)?.unwrap_or(Topic::Both))
    }

    fn evidence(&self, prompt: &Prompt, topic: Topic) -> Result<Evidence<'_>, vlm_api::Error> {
        Evidence::find(prompt, topic, &self.model, &self.retriever, &self.options)
    }

    /// The steps to report, if any are wanted.
    fn steps(&self, topic: Topic, steps: Vec<Step>) -> Vec<Step> {
        let all = [Step::new("topic", topic.name())].into_iter().chain(steps);
        all.filter(|_| self.options.explain).collect()
    }

    /// The model's reply, up to the limit of sentences.
    fn reply(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        mut on_text: Option<OnText>,
    ) -> Result<Answer, vlm_api::Error> {
        let limit = self.options.max_sentences;
        if limit == usize::MAX || options.top_logprobs.is_some() {
            return match on_text {
                Some(on_text) => self.model.stream(prompt, options, on_text),
                None => self.model.generate(prompt, options),
            };
        }
        let end_of = |text: &str| {
            let starts = text.split_sentence_bound_indices();
            starts
                .filter(|(_, sentence)| !sentence.trim().is_empty())
                .nth(limit)
                .map(|(start, _)| start)
        };
        let mut text = String::new();
        let mut answer = self.model.stream(prompt, options, &mut |piece| {
            text.push_str(piece);
            end_of(&text).map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        })?;
        if let Some(end) = end_of(&answer.text) {
            answer.text.truncate(answer.text[..end].trim_end().len());
            answer.finish = Finish::Length;
        }
        if let Some(on_text) = &mut on_text {
            let _ = on_text(&answer.text);
        }
        Ok(answer)
    }

    fn score(&self, prompt: &Prompt, topic: Topic) -> Result<OptionScores, vlm_api::Error> {
        let mut evidence = self.evidence(prompt, topic)?;
        let mut scores = self.score_with(prompt, topic, &mut evidence)?;
        scores.seconds.retrieve = evidence.seconds;
        scores.warnings.extend(evidence.warnings);
        scores.steps = self.steps(topic, evidence.steps);
        Ok(scores)
    }
}

impl<V: Vlm, E: Embedder, R: Retriever> Vlm for CitedVlm<V, E, R> {
    fn name(&self) -> &str {
        &self.name
    }

    fn identity(&self) -> Identity {
        let CiteOptions { search, reader, bare, explain: _, max_sentences, figures, support } =
            &self.options;
        let SearchOptions { mode, budget, min_similarity, reranker, config } = search;
        (self.model.identity())
            .with_part("documents", self.retriever.identity())
            .with_part("embedder", self.embedder.identity())
            .with_part("reranker", reranker.as_ref().map(|reranker| reranker.identity()))
            .with_part("reader", reader.as_ref().map(|reader| reader.identity()))
            .with("mode", mode)
            .with("budget", budget)
            .with("min_similarity", min_similarity)
            .with("answer configuration", config.digest())
            .with("bare", bare)
            .with(
                "sentences",
                if *max_sentences == usize::MAX { "all".into() } else { max_sentences.to_string() },
            )
            .with("figures", figures)
            .with("support", support)
    }

    fn weighs_options(&self) -> bool {
        !self.options.bare && self.options.support > 0.0
    }

    fn parameters(&self) -> Option<u64> {
        self.model.parameters()
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        let topic = self.topic(prompt)?;
        if topic == Topic::Picture {
            let mut answer = self.model.stream(prompt, options, on_text)?;
            answer.steps = self.steps(topic, answer.steps);
            return Ok(answer);
        }
        let is_single_choice = !prompt.options.is_empty() && !prompt.multiple;
        if is_single_choice
            && self.weighs_options()
            && !options.written_choice
            && options.top_logprobs.is_none()
        {
            match self.score(prompt, topic) {
                Err(vlm_api::Error::Unsupported { .. }) => {}
                scores => {
                    let answer = scores?.into_answer(&prompt.options);
                    let _ = on_text(&answer.text);
                    return Ok(answer);
                }
            }
        }

        let mut evidence = self.evidence(prompt, topic)?;
        let mut answer = if self.options.bare || !prompt.options.is_empty() {
            let mut answer = evidence.ask(prompt, prompt::Layout::Sections, |prompt| {
                self.reply(prompt, options, Some(&mut *on_text))
            })?;
            (answer.status, answer.sources) = evidence.all_cited();
            answer
        } else {
            let answer = self.answer_open(prompt, topic, &mut evidence, options)?;
            let _ = on_text(&answer.text);
            answer
        };
        answer.seconds.retrieve = evidence.seconds;
        answer.warnings.extend(evidence.warnings);
        answer.steps = self.steps(topic, evidence.steps);
        Ok(answer)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, vlm_api::Error> {
        match self.topic(prompt)? {
            Topic::Picture => {
                let mut scores = self.model.score_options(prompt)?;
                scores.steps = self.steps(Topic::Picture, scores.steps);
                Ok(scores)
            }
            topic => self.score(prompt, topic),
        }
    }
}
