//! Compares a question's options with what was found.

use phrasebook::{Phrases, Tokens};
use vlm_api::{OptionScores, Status};

use super::objects::SURE;
use super::{Inquiry, Value};
use crate::config::Thing;
use crate::numbers;
use crate::question::Question;
use crate::scene::Side;

/// The logit of an option that the finding rules out.
const RULED_OUT: f32 = -14.0;

impl<'a> Inquiry<'a> {
    /// The options' probabilities, if the finding settles a single choice.
    pub(crate) fn scores(&self) -> Option<OptionScores> {
        let finding = self.finding.as_ref().filter(|_| !self.prompt.multiple)?;
        let mut scores = OptionScores::from_logits(finding.logits.as_ref()?);
        scores.status = finding.status;
        Some(scores)
    }

    /// Takes from the model's own scores any option to go on where one must stop.
    pub(crate) fn restrain(&self, scores: &mut OptionScores) {
        let words = &self.config.words;
        let goes_on = |option: Tokens| {
            words.goes_on.occur_in(&option)
                && !words.halts.occur_in(&option)
                && !words.negations.occur_in(&option)
        };
        let logit = |(option, probability): (Tokens, &f32)| {
            probability.ln().max(RULED_OUT) + if goes_on(option) { 2.0 * RULED_OUT } else { 0.0 }
        };
        if self.must_stop {
            let logits: Vec<f32> = self.options().zip(&scores.probabilities).map(logit).collect();
            scores.probabilities = OptionScores::from_logits(&logits).probabilities;
        } else if self.finding.as_ref().is_some_and(|finding| finding.status == Status::CannotTell)
            && scores.sources.passages.is_empty()
        {
            scores.status = Status::CannotTell;
        }
    }

    fn options(&self) -> impl Iterator<Item = Tokens> {
        self.prompt.options.iter().map(|option| Tokens::new(option))
    }

    /// Whether an option affirms or denies. `None` for one that says neither, or "cannot tell".
    fn polarity(&self, option: &Tokens) -> Option<bool> {
        let words = &self.config.words;
        match option {
            _ if words.unsure.occur_in(option) => None,
            _ if words.yes.start(option) => Some(true),
            _ if words.no.start(option) || words.negations.occur_in(option) => Some(false),
            _ => None,
        }
    }

    pub(super) fn options_are_yes_and_no(&self) -> bool {
        [true, false].iter().all(|&wanted| {
            self.options().filter(|option| self.polarity(option) == Some(wanted)).count() == 1
        })
    }

    pub(super) fn options_are_sides(&self) -> bool {
        let sides = self.prompt.options.iter().map(|option| Question::new(option, self.config));
        let sides: Vec<Side> = sides
            .filter(|option| !option.is_qualified())
            .filter_map(|option| option.side())
            .collect();
        sides.contains(&Side::Left) && sides.contains(&Side::Right)
    }

    pub(super) fn options_are_counts(&self) -> bool {
        let is_count = |option: &String| {
            numbers::range(option, &self.config.words).is_some()
                && !Question::new(option, self.config).is_qualified()
        };
        self.prompt.options.len() > 2 && self.prompt.options.iter().all(is_count)
    }

    /// The one thing that an option names, with nothing said of it.
    pub(super) fn thing_in(&self, option: &str) -> Option<&'a Thing> {
        let option = Question::new(option, self.config);
        let is_plain = !option.is_qualified()
            && option.colours.is_empty()
            && option.sides.is_empty()
            && !option.is_negated;
        option.subjects.first().copied().filter(|_| is_plain)
    }

    pub(super) fn options_name_things(&self) -> bool {
        let named =
            self.prompt.options.iter().filter(|option| self.thing_in(option).is_some()).count();
        let is_plain = self.question.sides.is_empty()
            && !self.question.wants_nearest
            && !self.question.is_qualified();
        is_plain && named > 1 && named + 1 >= self.prompt.options.len()
    }

    /// If just one option says "no" or "none", logits that choose it.
    pub(super) fn logits_of_none(&self) -> Option<Vec<f32>> {
        self.logits_of_only(|option| self.polarity(option) == Some(false))
    }

    fn logits_of_only(&self, is_it: impl Fn(&Tokens) -> bool) -> Option<Vec<f32>> {
        let verdicts: Vec<bool> = self.options().map(|option| is_it(&option)).collect();
        let is_only = verdicts.iter().filter(|&&verdict| verdict).count() == 1;
        is_only.then(|| verdicts.iter().map(|&verdict| if verdict { SURE } else { 0.0 }).collect())
    }

    /// `None` if the options are not of the value's kind.
    pub(super) fn logits(&self, value: &Value) -> Option<Vec<f32>> {
        let words = &self.config.words;
        match value {
            Value::Truth(odds) => {
                let denials =
                    self.options().filter(|option| self.polarity(option) == Some(false)).count();
                let affirms = |option: &Tokens| {
                    self.polarity(option) != Some(false) && !words.unsure.occur_in(option)
                };
                let logit = |option: Tokens| match self.polarity(&option) {
                    Some(false) => 0.0,
                    _ if affirms(&option) => *odds,
                    _ => RULED_OUT,
                };
                (denials == 1 && self.options().filter(affirms).count() == 1)
                    .then(|| self.options().map(logit).collect())
            }
            Value::Count(count) => {
                let ranges: Vec<_> = self
                    .prompt
                    .options
                    .iter()
                    .map(|option| numbers::range(option, words))
                    .collect();
                let logit = |range: &Option<std::ops::RangeInclusive<usize>>| {
                    let miss = |range: &std::ops::RangeInclusive<usize>| {
                        range.start().saturating_sub(*count).max(count.saturating_sub(*range.end()))
                    };
                    range.as_ref().map_or(RULED_OUT, |range| {
                        -3.0 * miss(range) as f32 / (1.0 + 0.2 * *count as f32)
                    })
                };
                (ranges.iter().flatten().count() > 1).then(|| ranges.iter().map(logit).collect())
            }
            Value::Shares(shares) => {
                let share = |option: Tokens| {
                    let is_named = |(words, _): &&(&Phrases, f32)| words.occur_in(&option);
                    let named: Vec<f32> =
                        shares.iter().filter(is_named).map(|&(_, share)| share).collect();
                    let is_no_answer =
                        words.unsure.occur_in(&option) || words.negations.occur_in(&option);
                    match named.len() {
                        0 => is_no_answer.then_some(0.0),
                        // "Red and amber" is no likelier than its rarer part.
                        _ => named.into_iter().reduce(f32::min),
                    }
                };
                let shares: Vec<f32> = self.options().map(share).collect::<Option<_>>()?;
                let total: f32 = shares.iter().sum();
                (total > 0.0).then(|| {
                    shares.iter().map(|share| (share / total).ln().max(RULED_OUT)).collect()
                })
            }
            Value::Unknown => self.logits_of_only(|option| words.unsure.occur_in(option)),
        }
    }
}
