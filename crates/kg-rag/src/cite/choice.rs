//! Weighs the options of a single choice. A small model often picks the wrong letter with the right
//! sentence in front of it, so the evidence and the reader have a say.

use std::collections::BTreeSet;
use std::time::Instant;

use vlm_api::{Embedder, Error, OptionScores, Prompt, Reader, Status, Step, Vlm, fill};

use super::evidence::Evidence;
use super::features::OptionFeatures;
use super::prompt::{self, Layout};
use super::topic::Topic;
use super::{CitedVlm, cosine};
use crate::config::Tokens;
use crate::words::{self, Term};
use crate::{Found, Retriever, Rule};

/// Keeps the logits finite.
const MAX_SUPPORT: f32 = 1e6;
/// A small model's log-probabilities are clamped, since it is often sure and wrong.
const MIN_LOGPROB: f32 = -6.0;
/// How many words of rules the reader is given: once many, and once only the best.
const MANY_WORDS: usize = 180;
const FEW_WORDS: usize = 80;
/// How many rules are tried as the ground for each option.
const GROUNDS: usize = 4;
/// A second rule is cited if it fits the chosen option within this many logits of the best.
const NEAR_BEST: f32 = 1.5;

impl<V: Vlm, E: Embedder, R: Retriever> CitedVlm<V, E, R> {
    pub(super) fn score_with(
        &self,
        prompt: &Prompt,
        topic: Topic,
        evidence: &mut Evidence,
    ) -> Result<OptionScores, Error> {
        let is_weighed = self.weighs_options();
        let reader =
            self.options.reader.as_deref().filter(|_| topic == Topic::Rules && !self.writes());
        let layout =
            if is_weighed && reader.is_some() { Layout::Best(FEW_WORDS) } else { Layout::Sections };
        let mut scores = evidence.ask(prompt, layout, |prompt| self.model.score_options(prompt))?;
        if !is_weighed || evidence.found.rules.is_empty() {
            (scores.status, scores.sources) = evidence.all_cited();
            return Ok(scores);
        }

        let started = Instant::now();
        let config = &self.options.search.config;
        let (question, found) = (&evidence.query.question, &evidence.found);
        let fits = self.fits(question, &prompt.options, found)?;
        let of_option = |((probability, words), fits): ((&f32, f32), &Vec<f32>)| OptionFeatures {
            model: probability.max(f32::MIN_POSITIVE).ln(),
            words,
            relevance: fits.iter().copied().fold(f32::MIN, f32::max),
            ..OptionFeatures::default()
        };
        let all = scores.probabilities.iter().zip(spelt_out(&prompt.options, found)).zip(&fits);
        let mut features: Vec<OptionFeatures> = all.map(of_option).collect();
        if let Some(reader) = reader {
            self.read_options(reader, question, &prompt.options, &found.rules, &mut features)?;
        }
        let weights = if reader.is_some() {
            &config.weights.choice_with_reader
        } else {
            &config.weights.choice
        };
        let logit = |features: &OptionFeatures| {
            let own = weights.model * features.model;
            own + self.options.support.min(MAX_SUPPORT) * (features.weighed_by(weights) - own)
        };
        let logits: Vec<f32> = features.iter().map(logit).collect();
        scores.probabilities = OptionScores::from_logits(&logits).probabilities;

        let fits = scores.best().and_then(|best| fits.get(best)).map_or(&[][..], Vec::as_slice);
        let grounds = grounds(&found.rules, fits, config.thresholds.ground);
        scores.status = if grounds.is_empty() { Status::NotCovered } else { Status::Answered };
        scores.sources = evidence.sources_citing(&grounds);
        for ((option, probability), features) in
            prompt.options.iter().zip(&scores.probabilities).zip(features)
        {
            evidence.steps.push(Step::new(
                "option",
                format!("{probability:.2} {}\n{features}", words::tidy(option)),
            ));
        }
        evidence.seconds += started.elapsed().as_secs_f64();
        Ok(scores)
    }

    /// For each option, how well each of the best rules fits it and the question: the reranker's logit, or
    /// without one the number of the option's words that the rule has.
    fn fits(
        &self,
        question: &str,
        options: &[String],
        found: &Found,
    ) -> Result<Vec<Vec<f32>>, Error> {
        let statements: Vec<String> =
            found.rules.iter().take(GROUNDS).map(Rule::statement).collect();
        let statements: Vec<&str> = statements.iter().map(String::as_str).collect();
        let fits = |option: &String| match &self.options.search.reranker {
            Some(reranker) if found.recognised == 0 => {
                reranker.relevance(&format!("{question} {option}"), &statements)
            }
            _ => {
                let own = terms(option);
                Ok(statements
                    .iter()
                    .map(|rule| terms(rule).intersection(&own).count() as f32)
                    .collect())
            }
        };
        options.iter().map(fits).collect()
    }

    /// Fills in the features that are used only with a reader.
    fn read_options(
        &self,
        reader: &dyn Reader,
        question: &str,
        options: &[String],
        rules: &[Rule],
        features: &mut [OptionFeatures],
    ) -> Result<(), Error> {
        let config = &self.options.search.config;
        let options: Vec<&str> = options.iter().map(String::as_str).collect();
        let listed = |options: &mut dyn Iterator<Item = &&str>| {
            options.map(|option| format!("- {option}")).collect::<Vec<_>>().join(" ")
        };
        let ask = |rules: &str, options: &str| {
            fill(
                &config.prompts.reader_choice,
                &[("rules", rules), ("question", question), ("options", options)],
            )
        };
        // The reader favours some places in a list, so it sees the options both ways round.
        let prompts = [
            ask(&prompt::best(rules, MANY_WORDS), &listed(&mut options.iter())),
            ask(&prompt::best(rules, FEW_WORDS), &listed(&mut options.iter().rev())),
            ask("", &listed(&mut options.iter())),
        ];
        let read = reader.log_likelihoods(&prompts.each_ref().map(String::as_str), &options)?;
        let among_options = |prompt: usize| OptionScores::from_logits(&read[prompt]).probabilities;
        let [many, few, none] = [0, 1, 2].map(among_options);

        let (careful, careless) = (&config.conduct.careful, &config.conduct.careless);
        let examples = careful.iter().chain(careless).map(String::as_str);
        let vectors =
            self.embedder.embed(&options.iter().copied().chain(examples).collect::<Vec<_>>())?;
        let (vectors, examples) = vectors.split_at(options.len());
        let (careful, careless) = examples.split_at(careful.len());
        let likeness = |vector: &[f32], examples: &[Vec<f32>]| {
            examples.iter().map(|example| cosine(vector, example)).sum::<f32>()
                / examples.len().max(1) as f32
        };
        let rest = |option: &&str| {
            config.words.no.removed_from(&config.words.yes.removed_from(&Tokens::new(option)))
        };
        let is_polar = options.iter().map(rest).all(|Tokens(rest)| rest.is_empty());
        for (number, features) in features.iter_mut().enumerate() {
            features.model = features.model.max(MIN_LOGPROB);
            features.reader_many = many[number].ln().max(MIN_LOGPROB);
            features.reader_few = few[number].ln().max(MIN_LOGPROB);
            features.reader_alone = none[number].ln().max(MIN_LOGPROB);
            features.care =
                likeness(&vectors[number], careful) - likeness(&vectors[number], careless);
            // The words "true" and "false" mean nothing by themselves, and a small model favours one whatever it is asked.
            if is_polar {
                let OptionFeatures { reader_many, reader_few, .. } = *features;
                *features = OptionFeatures { reader_many, reader_few, ..OptionFeatures::default() };
            }
        }
        Ok(())
    }
}

/// The one or two rules that fit the chosen option best, if they reach `least`. A sign's own caption always does.
fn grounds<'a>(rules: &'a [Rule], fits: &[f32], least: f32) -> Vec<&'a Rule> {
    let mut ranked: Vec<(&Rule, f32)> = rules.iter().zip(fits.iter().copied()).collect();
    ranked.sort_by(|a, b| b.0.is_seen.cmp(&a.0.is_seen).then(b.1.total_cmp(&a.1)));
    let floor = ranked.first().map_or(least, |&(_, best)| least.max(best - NEAR_BEST));
    ranked
        .into_iter()
        .filter(|&(rule, fit)| rule.is_seen || fit >= floor)
        .take(2)
        .map(|(rule, _)| rule)
        .collect()
}

fn terms(text: &str) -> BTreeSet<Term> {
    words::terms(text).into_iter().collect()
}

/// For each option, its best match with one sentence: the square of the share of its words that
/// the sentence has, times that sentence's score as a share of the best score.
fn spelt_out(options: &[String], found: &Found) -> Vec<f32> {
    let best = found.statements.iter().map(|&(_, score)| score).fold(f32::MIN_POSITIVE, f32::max);
    let sentences: Vec<_> =
        found.statements.iter().map(|(text, score)| (terms(text), score / best)).collect();
    let support = |option: &String| {
        let option = terms(option);
        let share =
            |sentence| option.intersection(sentence).count() as f32 / option.len().max(1) as f32;
        let matches = sentences.iter().map(|(sentence, weight)| weight * share(sentence).powi(2));
        matches.fold(0.0, f32::max)
    };
    options.iter().map(support).collect()
}
