//! Asks the documents for the rule about something seen.

use phrasebook::Tokens;
use vlm_api::{Answer, Error, GenerateOptions, Passage, Prompt, Status, Step, Vlm};

use crate::SceneConfig;
use crate::lights::Lamp;

pub(crate) struct Lookup {
    pub(super) question: Prompt,
    /// The light that the rule must be about.
    lamp: Option<Lamp>,
}

impl From<Prompt> for Lookup {
    fn from(question: Prompt) -> Self {
        Self { question, lamp: None }
    }
}

impl Lookup {
    pub(crate) fn new(question: &str) -> Self {
        Prompt::new().text(question).into()
    }

    pub(crate) fn of_lamp(lamp: Lamp, config: &SceneConfig) -> Self {
        Self { lamp: Some(lamp), ..Self::new(&config.lamp(lamp).rule) }
    }

    /// Adds one rule to `answer`, with its sources, if the documents have one; and gives its words.
    pub(crate) fn add_to(
        &self,
        answer: &mut Answer,
        rules: &dyn Vlm,
        options: &GenerateOptions,
        config: &SceneConfig,
    ) -> Result<Option<String>, Error> {
        let reply = rules.generate(&self.question, options)?;
        answer.steps.push(Step::new("ask", self.question.question()));
        answer.steps.extend(reply.steps);
        answer.seconds.retrieve += reply.seconds.retrieve;
        answer.warnings.extend(reply.warnings);
        let rule = match (reply.status, self.lamp) {
            (Status::Quoted, Some(lamp)) => rule_for(lamp, &reply.text, config),
            (Status::Quoted, None) => reply.text.split("\n\n").next(),
            (Status::Answered, _) => Some(&reply.text[..]),
            _ => None,
        };
        let Some(rule) = rule.filter(|rule| !answer.text.contains(rule)) else { return Ok(None) };
        answer.text += &format!("\n\n{}", vlm_api::fill(&config.messages.rule, &[("rule", rule)]));
        if answer.status == Status::Answered {
            answer.status = reply.status;
        }

        let mut cited: Vec<Passage> =
            reply.sources.passages.into_iter().filter(|passage| passage.cited).collect();
        let is_quoted = |passage: &Passage| {
            passage.prose.lines().any(|line| !line.trim().is_empty() && rule.contains(line))
        };
        if cited.iter().any(is_quoted) {
            cited.retain(is_quoted);
        }
        cited.retain(|passage| {
            answer.sources.passages.iter().all(|known| known.text != passage.text)
        });
        answer.sources.passages.extend(cited);
        answer.sources.figures.extend(
            reply.sources.figures.into_iter().filter(|figure| rule.contains(&figure.caption)),
        );
        Ok(Some(rule.to_owned()))
    }
}

/// The rules for the three colours are so alike that a search may put another's first. So this takes a quoted rule
/// that names `lamp` first, and if it can, one that names no other.
fn rule_for<'a>(lamp: Lamp, quoted: &'a str, config: &SceneConfig) -> Option<&'a str> {
    let rules = quoted.split("\n\n").map(|rule| (rule, lamps_in(rule, config)));
    rules
        .filter(|(_, named)| named.first() == Some(&lamp))
        .min_by_key(|(_, named)| named.iter().any(|&other| other != lamp))
        .map(|(rule, _)| rule)
}

/// The colours that a text names, in order.
fn lamps_in(text: &str, config: &SceneConfig) -> Vec<Lamp> {
    let Tokens(tokens) = Tokens::new(text);
    let at = |start: usize| {
        Lamp::ALL
            .into_iter()
            .find(|&lamp| config.lamp(lamp).words.length_at_start(&tokens[start..]).is_some())
    };
    (0..tokens.len()).filter_map(at).collect()
}
