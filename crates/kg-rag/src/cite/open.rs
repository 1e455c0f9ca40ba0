//! Answers an open question: with the rules' own words, or with a model's once they are checked.

use std::time::Instant;

use vlm_api::{Answer, Embedder, Error, GenerateOptions, Prompt, Status, Step, Vlm};

use super::assess::Assessment;
use super::check::Checker;
use super::evidence::Evidence;
use super::topic::Topic;
use super::{CitedVlm, prompt};
use crate::config::Tokens;
use crate::{Retriever, Rule, query};

impl<V: Vlm, E: Embedder, R: Retriever> CitedVlm<V, E, R> {
    pub(super) fn answer_open(
        &self,
        prompt: &Prompt,
        topic: Topic,
        evidence: &mut Evidence,
        options: &GenerateOptions,
    ) -> Result<Answer, Error> {
        let started = Instant::now();
        let config = &self.options.search.config;
        let question = format!("{} {}", evidence.query.scene, evidence.query.question);
        let mut assessment =
            Assessment::new(question.trim(), &evidence.found, &self.embedder, &self.options)?;
        evidence.seconds += started.elapsed().as_secs_f64();
        evidence.steps.append(&mut assessment.steps);
        let coverage = assessment.coverage();
        evidence.steps.push(Step::new("covered", format!("{coverage:.2}")));

        // A sign in the picture answers a question that names nothing else, and adds to one that does.
        let seen = evidence.found.rules.iter().find(|rule| rule.is_seen).cloned();
        let is_vague =
            topic == Topic::Both && query::named_words(&evidence.query.question, config) == 0;
        let mut answering = assessment.answering(config);
        if let Some(seen) = &seen {
            answering.retain(|rule| !is_vague && !rule.is_seen);
            answering.truncate(1);
            answering.insert(0, seen);
        }

        let is_worth_asking = !evidence.found.rules.is_empty()
            && (topic == Topic::Both || coverage >= config.thresholds.worth_asking);
        let (mut answer, cited) = if self.writes() && is_worth_asking {
            self.write(prompt, topic, evidence, &answering, options)?
        } else {
            let mut answer = Answer::new(quote("", &answering));
            answer.status = Status::Quoted;
            (answer, answering.into_iter().cloned().collect())
        };
        if cited.is_empty() {
            let (status, message) = match is_vague {
                true => (Status::CannotTell, &config.messages.cannot_tell),
                false => (Status::NotCovered, &config.messages.not_covered),
            };
            (answer.status, answer.text) = (status, message.clone());
            answer.finish = vlm_api::Finish::Complete;
            answer.logprobs.clear();
        }
        answer.sources = evidence.sources_citing(&cited.iter().collect::<Vec<_>>());
        Ok(answer)
    }

    /// The model's checked answer and the rules that it rests on, which are none if there is no answer.
    /// `answering` stand in for what fails.
    fn write(
        &self,
        prompt: &Prompt,
        topic: Topic,
        evidence: &mut Evidence,
        answering: &[&Rule],
        options: &GenerateOptions,
    ) -> Result<(Answer, Vec<Rule>), Error> {
        let config = &self.options.search.config;
        let mut answer = evidence
            .ask(prompt, prompt::Layout::Numbered, |prompt| self.reply(prompt, options, None))?;
        evidence.steps.push(Step::new("reply", &answer.text));
        let checker = Checker {
            rules: prompt::within(&evidence.found.rules, evidence.options.budget),
            question: &evidence.query.question,
            is_covered: !answering.is_empty(),
            has_picture: topic == Topic::Both,
            config,
        };

        let (mut kept, mut cited, mut has_failed) = (Vec::new(), Vec::<&Rule>::new(), false);
        for sentence in checker.check(&answer.text) {
            if cited.is_empty() && config.words.declines.occur_in(&Tokens::new(&sentence.text)) {
                return Ok((answer, Vec::new()));
            }
            let verdict = sentence
                .backing
                .as_ref()
                .map_or_else(|fault| format!("fails: {fault}"), |_| "passes".into());
            if !sentence.text.trim().is_empty() {
                evidence
                    .steps
                    .push(Step::new("check", format!("{} — {verdict}", sentence.text.trim())));
            }
            match sentence.backing {
                Ok(backing) => {
                    kept.push((sentence.text, !backing.is_empty()));
                    extend_once(&mut cited, backing.into_iter().map(|rule| &checker.rules[rule]));
                }
                Err(_) => has_failed = true,
            }
        }
        // A bare "Yes." falls with the reasons that were given for it.
        kept.retain(|&(_, states_fact)| states_fact || !has_failed);
        let kept: String = kept.into_iter().map(|(text, _)| text).collect();

        let mut quoted = Vec::new();
        if has_failed || cited.is_empty() {
            if answering.is_empty() {
                return Ok((answer, Vec::new()));
            }
            quoted.extend(answering);
        } else {
            quoted.extend(cited.iter().filter(|rule| checker.loses_exception(&kept, rule)));
        }
        let text = quote(kept.trim(), &quoted);
        if text != answer.text {
            answer.logprobs.clear();
        }
        answer.text = text;
        answer.status = if quoted.is_empty() { Status::Answered } else { Status::Quoted };
        extend_once(&mut cited, quoted);
        Ok((answer, cited.into_iter().cloned().collect()))
    }
}

/// `written`, and then a paragraph for each rule. What two rules share, such as a lead-in, is said once.
fn quote(written: &str, rules: &[&Rule]) -> String {
    let mut paragraphs = Vec::from_iter((!written.is_empty()).then(|| written.to_owned()));
    let mut previous: Option<&Rule> = None;
    for &rule in rules {
        let shared =
            previous.filter(|previous| previous.heading() == rule.heading()).map(|previous| {
                previous.text.lines().zip(rule.text.lines()).take_while(|(a, b)| a == b).count()
            });
        let rest = rule.text.lines().skip(shared.unwrap_or(0)).collect::<Vec<_>>().join("\n");
        match paragraphs.last_mut() {
            Some(last)
                if rest.starts_with("- ")
                    && last.lines().last().is_some_and(|line| line.starts_with("- ")) =>
            {
                last.extend(["\n", &rest]);
            }
            _ => paragraphs.push(rule.text.clone()),
        }
        previous = Some(rule);
    }
    paragraphs.join("\n\n")
}

fn extend_once<'a>(rules: &mut Vec<&'a Rule>, more: impl IntoIterator<Item = &'a Rule>) {
    for rule in more {
        if rules.iter().all(|known| known.text != rule.text) {
            rules.push(rule);
        }
    }
}
