//! How likely each rule found is to answer a question, and whether any does.
//!
//! This is a conditional logit model: each rule has odds from its features, "none of them" has odds
//! of 1, and the probabilities are those odds normalised.

use std::collections::BTreeSet;

use unicode_segmentation::UnicodeSegmentation;
use vlm_api::{Embedder, Error, Reader, Step, fill};

use super::features::RuleFeatures;
use super::{CiteOptions, cosine, parties, quantities};
use crate::config::{Config, Prompts, Tokens};
use crate::words::{self, Term};
use crate::{Found, Rule, query};

const MAX_READ: usize = 5;
const MAX_QUOTED: usize = 3;
const MAX_QUOTED_WORDS: usize = 150;
/// A rule with this share of the best one's probability is about as likely.
const NEAR: f32 = 0.3;
/// Texts with a lower cosine than this are about different things.
const RELATED: f32 = 0.3;
/// Features are clamped, so that an extreme one cannot outvote all the others.
const MIN_RANK: f32 = -6.0;
const MAX_READER_LOG_ODDS: f32 = 6.0;
const MAX_QUESTION_WORDS: usize = 25;

pub(super) struct Assessment {
    /// Best first.
    candidates: Vec<Candidate>,
    question: String,
    pub steps: Vec<Step>,
}

struct Candidate {
    rule: Rule,
    probability: f32,
    features: RuleFeatures,
}

impl Assessment {
    pub(super) fn new(
        question: &str,
        found: &Found,
        embedder: &dyn Embedder,
        options: &CiteOptions,
    ) -> Result<Self, Error> {
        let all = &options.search.config.weights;
        let mut weights =
            if options.search.reranker.is_some() { &all.with_reranker } else { &all.with_embedder };
        let mut rules: Vec<_> =
            found.rules.iter().zip(features(question, found, embedder, options)?).collect();
        if let (Some(reader), Some(_)) = (&options.reader, &options.search.reranker) {
            // The reader is slow, so it gets only the likeliest few.
            rules.sort_by(|a, b| b.1.weighed_by(weights).total_cmp(&a.1.weighed_by(weights)));
            rules.truncate(MAX_READ);
            read(question, &mut rules, reader.as_ref(), &options.search.config.prompts)?;
            weights = &all.with_reader;
        }
        let logits: Vec<f32> =
            rules.iter().map(|(_, features)| features.weighed_by(weights)).collect();
        let probabilities =
            vlm_api::OptionScores::from_logits(&[&logits[..], &[0.0]].concat()).probabilities;

        let mut candidates: Vec<_> = (rules.into_iter().zip(probabilities))
            .map(|((rule, features), probability)| Candidate {
                rule: rule.clone(),
                probability,
                features,
            })
            .collect();
        candidates.sort_by(|a, b| b.probability.total_cmp(&a.probability));
        let step = |Candidate { rule, probability, features }: &Candidate| {
            Step::new(
                "rule",
                format!("{probability:.2} {}\n{features}\n{}", rule.heading(), rule.text),
            )
        };
        let steps = candidates.iter().map(step).collect();
        Ok(Self { candidates, question: question.to_owned(), steps })
    }

    /// The probability that some rule answers the question.
    pub(super) fn coverage(&self) -> f32 {
        self.candidates.iter().map(|candidate| candidate.probability).sum()
    }

    /// The rules to answer with: none if the question is not covered.
    pub(super) fn answering(&self, config: &Config) -> Vec<&Rule> {
        let (coverage, thresholds) = (self.coverage(), &config.thresholds);
        let Some(Candidate { rule: best, probability: highest, .. }) =
            self.candidates.first().filter(|_| coverage >= thresholds.covered)
        else {
            return Vec::new();
        };
        let asks_leave = config.words.permits.occur_in(&Tokens::new(&self.question));
        let forbids = |rule: &Rule| config.words.forbids.occur_in(&Tokens::new(&rule.text));
        let (mut chosen, mut length) = (vec![best], words::count(&best.text));
        for Candidate { rule, probability, features } in
            self.candidates.iter().take(MAX_QUOTED).skip(1)
        {
            length += words::count(&rule.text);
            // Another row's figure would be taken for a second answer.
            let is_rival = best.is_row && rule.is_row && self.matches_less(rule, best);
            let is_likely = *probability >= thresholds.further_rule * coverage
                && features.off_subject < RELATED / 2.0;
            if is_likely && !is_rival && length <= MAX_QUOTED_WORDS {
                // Someone who stops reading early should have met the ban.
                let leads = asks_leave
                    && forbids(rule)
                    && !forbids(chosen[0])
                    && *probability >= NEAR * highest;
                chosen.insert(if leads { 0 } else { chosen.len() }, rule);
            }
        }
        chosen
    }

    /// Whether `other` has every word of the question that `rule` has, and more.
    fn matches_less(&self, rule: &Rule, other: &Rule) -> bool {
        let terms = |text: &str| BTreeSet::from_iter(words::terms(text));
        let [own, others] = [rule, other].map(|rule| &terms(&rule.text) & &terms(&self.question));
        own.len() < others.len() && own.is_subset(&others)
    }
}

fn features(
    question: &str,
    found: &Found,
    embedder: &dyn Embedder,
    options: &CiteOptions,
) -> Result<Vec<RuleFeatures>, Error> {
    let (config, rules) = (&options.search.config, &found.rules);
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    let statements: Vec<String> = rules.iter().map(Rule::statement).collect();
    let statements: Vec<&str> = statements.iter().map(String::as_str).collect();
    let main = query::main_clause(question, config);
    let vectors = embedder.embed(&[&statements[..], &[question], main.as_slice()].concat())?;
    let (vectors, of_asked) = vectors.split_at(statements.len().min(vectors.len()));
    let similarity = |rule: usize, asked: Option<&Vec<f32>>| {
        asked.zip(vectors.get(rule)).map_or(0.0, |(asked, rule)| cosine(asked, rule))
    };
    let reranker = options.search.reranker.as_ref();
    let relevance = reranker
        .map(|reranker| reranker.relevance(question, &statements))
        .transpose()?
        .unwrap_or_default();

    let tokens = Tokens::new(question);
    let asked: BTreeSet<Term> = words::terms(question).into_iter().collect();
    let names = names(question);
    let asks_number = config.words.asks_number.occur_in(&tokens);
    let of_question = RuleFeatures {
        bias: 1.0,
        question_length: (words::count(question).clamp(1, MAX_QUESTION_WORDS) as f32).ln(),
        unknown_name: names.iter().any(|name| found.unknown_words.contains(name)).into(),
        asks_number: asks_number.into(),
        ..RuleFeatures::default()
    };
    let of_rule = |(number, rule): (usize, &Rule)| {
        let terms = words::terms(&format!("{} {}", rule.heading(), statements[number]));
        let has = |term: &Term| terms.contains(term);
        let unweighed =
            asked.iter().filter(|term| has(term)).count() as f32 / asked.len().max(1) as f32;
        let is_referred_to = rules.iter().any(|other| other.refers_to.contains(&number));
        RuleFeatures {
            rank: rule.share.ln().max(MIN_RANK),
            relevance: relevance.get(number).copied().unwrap_or_default(),
            similarity: similarity(number, of_asked.first()),
            off_subject: main
                .map_or(0.0, |_| (RELATED - similarity(number, of_asked.last())).max(0.0)),
            words: rule.coverage.unwrap_or(unweighed),
            missing_name: names.iter().any(|name| !words::terms(name).iter().all(has)).into(),
            lacks_number: (asks_number
                && quantities::in_text(&rule.text, &config.words).is_empty())
            .into(),
            other_party: parties::is_for_others(rule, &tokens, &config.words).into(),
            reference: f32::from(is_referred_to) - f32::from(!rule.refers_to.is_empty()),
            ..of_question.clone()
        }
    };
    Ok(rules.iter().enumerate().map(of_rule).collect())
}

/// Gives each rule the reader's log-odds of answering from it and not refusing.
fn read(
    question: &str,
    rules: &mut [(&Rule, RuleFeatures)],
    reader: &dyn Reader,
    templates: &Prompts,
) -> Result<(), Error> {
    let prompt = |rule: &Rule| {
        fill(&templates.reader_question, &[("rule", &rule.statement()), ("question", question)])
    };
    let prompts: Vec<String> = rules.iter().map(|(rule, _)| prompt(rule)).collect();
    let prompts: Vec<&str> = prompts.iter().map(String::as_str).collect();
    let log_odds = |refusal: f32| {
        ((-refusal.exp_m1()).max(f32::MIN_POSITIVE).ln() - refusal)
            .clamp(-MAX_READER_LOG_ODDS, MAX_READER_LOG_ODDS)
    };
    let refusals = reader.log_likelihoods(&prompts, &[&templates.reader_refusal])?;
    for ((_, features), refusal) in rules.iter_mut().zip(refusals.into_iter().flatten()) {
        features.reader = log_odds(refusal);
    }
    Ok(())
}

/// The words that have a capital inside a sentence, in lower case. None if most words have one.
fn names(question: &str) -> Vec<String> {
    let mut names = Vec::new();
    for sentence in question.unicode_sentences().map(str::trim_start) {
        let is_name = |word: &words::Word| {
            word.span.start > 0
                && word.span.len() > 1
                && sentence[word.span.clone()].starts_with(char::is_uppercase)
        };
        names.extend(words::content_words(sentence).filter(is_name).map(|word| word.text));
    }
    let capitals = question.unicode_words().filter(|word| word.starts_with(char::is_uppercase));
    if 3 * capitals.count() > 2 * question.unicode_words().count() {
        names.clear();
    }
    names
}
