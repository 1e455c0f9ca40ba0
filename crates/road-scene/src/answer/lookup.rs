//! Asks the documents for the rule about something seen.

use phrasebook::Tokens;
use vlm_api::{Answer, Error, GenerateOptions, Passage, Prompt, Status, Step, Vlm};

use crate::SceneConfig;
use crate::lights::Lamp;

pub(crate) struct Lookup {
    pub(super) question: Prompt,
    /// The light that the rule must be about.
    pub(super) lamp: Option<Lamp>,
}

impl Lookup {
    pub(super) fn new(question: &str) -> Self {
        Self { question: Prompt::new().text(question), lamp: None }
    }

    /// Adds one rule to `answer`, with its sources, if the documents have one.
    pub(crate) fn add_to(
        &self,
        answer: &mut Answer,
        rules: &dyn Vlm,
        options: &GenerateOptions,
        config: &SceneConfig,
    ) -> Result<(), Error> {
        let reply = rules.generate(&self.question, options)?;
        answer.steps.push(Step::new("ask", self.question.question()));
        answer.steps.extend(reply.steps);
        answer.seconds.retrieve += reply.seconds.retrieve;
        answer.warnings.extend(reply.warnings);
        let rule = match reply.status {
            // The rules for the three colours are so alike that a search may put another's first.
            Status::Quoted => reply
                .text
                .split("\n\n")
                .filter(|rule| {
                    self.lamp.is_none() || lamps_in(rule, config).first() == self.lamp.as_ref()
                })
                .min_by_key(|rule| {
                    lamps_in(rule, config)
                        .iter()
                        .any(|&lamp| self.lamp.is_some_and(|own| own != lamp))
                }),
            Status::Answered => Some(&reply.text[..]),
            _ => None,
        };
        let Some(rule) = rule.filter(|rule| !answer.text.contains(rule)) else { return Ok(()) };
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
        Ok(())
    }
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
