//! The weather, the daylight and the road.
//!
//! A small model leans to some options whatever the picture shows. So it is asked the configuration's own questions,
//! whose leanings are known, and the user's wording only picks among the results.

use std::collections::BTreeMap;

use phrasebook::Tokens;
use vlm_api::{Error, Kind, Observation, OptionScores, Status, Step};

use super::{Finding, Inquiry, Value};
use crate::config::{Condition, State};

/// A state that is less likely than this is not stated.
pub(super) const LIKELY: f32 = 0.5;

impl<'a> Inquiry<'a> {
    /// The condition of whose states the options name the most, if most of them name one.
    pub(super) fn condition_of_options(&self) -> Option<usize> {
        let options: Vec<Tokens> =
            self.prompt.options.iter().map(|option| Tokens::new(option)).collect();
        let named = |condition: &Condition| {
            condition
                .states
                .values()
                .filter(|state| options.iter().any(|option| state.words.occur_in(option)))
                .count()
        };
        let (number, named) = self
            .config
            .conditions
            .values()
            .map(named)
            .enumerate()
            .max_by_key(|&(_, named)| named)?;
        (named > 1 && 2 * named > options.len()).then_some(number)
    }

    /// Each state with its probability, the likeliest first. The likeliest is added to the scene.
    pub(super) fn states(
        &mut self,
        condition: &'a Condition,
    ) -> Result<Vec<(&'a State, f32)>, Error> {
        let (image, mut answers, mut logits) = (self.scene.overview(), BTreeMap::new(), Vec::new());
        for state in condition.states.values() {
            let mut logit = state.bias;
            for (probe, weight) in &state.probes {
                if !answers.contains_key(probe) {
                    answers.insert(probe, self.log_odds(&image, probe)?);
                }
                logit += weight * answers[probe];
            }
            logits.push(logit);
        }
        let mut states: Vec<_> =
            condition.states.iter().zip(OptionScores::from_logits(&logits).probabilities).collect();
        states.sort_by(|a, b| b.1.total_cmp(&a.1));
        let listed: Vec<_> =
            states.iter().map(|((name, _), share)| format!("{name} {share:.2}")).collect();
        self.steps.push(Step::new("condition", listed.join(", ")));
        self.scene.seen.extend(
            states
                .first()
                .map(|&((name, _), share)| Observation::new(Kind::Condition, name, share)),
        );
        Ok(states.into_iter().map(|((_, state), share)| (state, share)).collect())
    }

    /// `None` if the question asks about a state that the configuration lacks.
    pub(super) fn condition(&mut self, number: usize) -> Result<Option<Finding>, Error> {
        let Some(condition) = self.config.conditions.values().nth(number) else { return Ok(None) };
        let question = self.question;
        let is_named = |state: &State| state.words.occur_in(&question.tokens);
        let is_open = !question.is_polar || self.config.words.or.occur_in(&question.tokens);
        let is_open =
            if self.prompt.options.is_empty() { is_open } else { !self.options_are_yes_and_no() };
        if !is_open && !condition.states.values().any(is_named) {
            return Ok(None);
        }

        let states = self.states(condition)?;
        let Some(&(best, share)) = states.first() else { return Ok(None) };
        self.scene.cite(&[self.scene.seen.len() - 1]);
        if !is_open {
            let named: f32 =
                states.iter().filter(|(state, _)| is_named(state)).map(|(_, share)| share).sum();
            let odds = (named.max(1e-6) / (1.0 - named).max(1e-6)).ln()
                * if question.is_negated { -1.0 } else { 1.0 };
            let text = if share >= LIKELY { best.says.clone() } else { String::new() };
            return Ok(Some(
                self.answered(self.after_yes_or_no(odds > 0.0, text), Value::Truth(odds)),
            ));
        }
        let value =
            Value::Shares(states.iter().map(|&(state, share)| (&state.words, share)).collect());
        let mut finding = self.answered(best.says.clone(), value);
        if share < LIKELY {
            (finding.text, finding.status) =
                (self.config.messages.cannot_tell.clone(), Status::CannotTell);
        }
        if finding.logits.is_none() && !self.prompt.options.is_empty() {
            finding.logits = self.logits_by_meaning(&states)?;
        }
        Ok(Some(finding))
    }

    /// Gives each option the probability of the state that it is nearest to in meaning, if each has one of its own.
    fn logits_by_meaning(&self, states: &[(&State, f32)]) -> Result<Option<Vec<f32>>, Error> {
        let texts = states.iter().map(|(state, _)| &state.says).chain(&self.prompt.options);
        let vectors = self.embedder.embed(&texts.map(String::as_str).collect::<Vec<_>>())?;
        let (of_states, of_options) = vectors.split_at(states.len());
        let nearest = |option: &Vec<f32>| {
            let likeness = |&state: &usize| phrasebook::cosine(&of_states[state], option);
            (0..states.len()).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        };
        let nearest: Vec<usize> = of_options.iter().filter_map(nearest).collect();
        let are_distinct =
            (1..nearest.len()).all(|option| !nearest[..option].contains(&nearest[option]));
        Ok(are_distinct
            .then(|| nearest.iter().map(|&state| states[state].1.max(1e-6).ln()).collect()))
    }
}
