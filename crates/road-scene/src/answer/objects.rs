//! Presence, number and place.

use vlm_api::{Error, Kind, Observation, Status, fill};

use super::{Finding, Inquiry, Value};
use crate::config::Thing;
use crate::numbers;
use crate::scene::{Side, bounds_of};

/// The log-odds of what the detector is sure of.
pub(super) const SURE: f32 = 4.0;
/// Above these log-odds, the model has seen in a box what the detector doubted.
const AGREES: f32 = 2.0;
/// And from these on, in the whole picture what the detector missed.
const GLIMPSED: f32 = 1.8;
/// How many objects the model looks at: doubtful ones; those that may be what is asked about; and those to be counted.
const DOUBTFUL_LOOKS: usize = 2;
const LOOKS: usize = 4;
const COUNTED_LOOKS: usize = 16;
/// From this many on, objects hide each other.
const CROWD: usize = 15;

impl<'a> Inquiry<'a> {
    /// The objects that are `thing`, the largest first. Of those that need a look, at most `looks` get one.
    pub(super) fn instances(&mut self, thing: &Thing, looks: usize) -> Result<Vec<usize>, Error> {
        let mut found = self.scene.all(thing);
        if thing.checked {
            found.truncate(looks);
            return self.keep(found, |inquiry, place| {
                Ok(inquiry.shows(inquiry.scene.bounds(place), thing)? > 0.0)
            });
        }
        for _ in 0..DOUBTFUL_LOOKS {
            let next =
                self.scene.doubtful.iter().position(|seen| thing.labels.contains(&seen.label));
            let Some(next) = next.filter(|_| found.is_empty()) else { break };
            let candidate = self.scene.doubtful[next].clone();
            if self.shows(bounds_of(&candidate), thing)? > AGREES {
                found.push(self.scene.add(candidate));
            }
            self.scene.doubtful.remove(next);
        }
        if found.is_empty() {
            found.extend(self.mistaken(thing)?);
        }
        Ok(found)
    }

    /// The largest lookalike of `thing`, under its right label, if the model sees `thing` in it.
    fn mistaken(&mut self, thing: &Thing) -> Result<Option<usize>, Error> {
        let alike = self
            .scene
            .seen
            .iter()
            .chain(&self.scene.doubtful)
            .filter(|seen| thing.lookalikes.contains(&seen.label));
        let largest = alike.max_by(|a, b| bounds_of(a).area().total_cmp(&bounds_of(b).area()));
        let Some((mut object, label)) = largest.cloned().zip(thing.labels.first()) else {
            return Ok(None);
        };
        if self.shows(bounds_of(&object), thing)? <= AGREES {
            return Ok(None);
        }
        let place = self.scene.seen.iter().position(|seen| *seen == object);
        object.label.clone_from(label);
        Ok(Some(match place {
            Some(place) => {
                self.scene.seen[place] = object;
                place
            }
            None => self.scene.add(object),
        }))
    }

    /// A subject that the detector often misses, without a box, if the model sees it in the whole picture.
    fn glimpse(&mut self) -> Result<Option<usize>, Error> {
        for thing in self.question.subjects.iter().filter(|thing| !thing.checked) {
            let [label] = &thing.labels[..] else { continue };
            if self.config.scores_of(label).often_missed
                && let odds @ GLIMPSED.. = self.shows(self.scene.image.bounds(), thing)?
            {
                return Ok(Some(self.scene.add(Observation::new(
                    Kind::Object,
                    label,
                    1.0 / (1.0 + (-odds).exp()),
                ))));
            }
        }
        Ok(None)
    }

    fn keep(
        &mut self,
        places: Vec<usize>,
        mut passes: impl FnMut(&mut Self, usize) -> Result<bool, Error>,
    ) -> Result<Vec<usize>, Error> {
        let mut kept = Vec::new();
        for place in places {
            kept.extend(passes(self, place)?.then_some(place));
        }
        Ok(kept)
    }

    /// The objects that the question's subjects name.
    fn subjects(&mut self, looks: usize) -> Result<Vec<usize>, Error> {
        let mut found = Vec::new();
        for thing in &self.question.subjects {
            let more = self.instances(thing, looks)?;
            found.extend(
                more.into_iter().filter(|place| !found.contains(place)).collect::<Vec<_>>(),
            );
        }
        Ok(found)
    }

    /// Those on the side and of the colour that the question names.
    fn narrowed(&mut self, mut found: Vec<usize>, looks: usize) -> Result<Vec<usize>, Error> {
        if let Some(side) = self.question.side() {
            found.retain(|&place| self.scene.side(place) == side);
        }
        if self.question.colours.is_empty() {
            return Ok(found);
        }
        found.truncate(looks);
        self.keep(found, Self::has_named_colour)
    }

    pub(super) fn presence(&mut self) -> Result<Finding, Error> {
        let (question, messages) = (self.question, &self.config.messages);
        let range = numbers::range(&question.text, &self.config.words)
            .filter(|range| *range != (0..=0) && *range != (1..=1));
        let looks = if range.is_some() { COUNTED_LOOKS } else { LOOKS };
        let mut all = self.subjects(looks)?;
        if all.is_empty() && range.is_none() && question.sides.is_empty() {
            all.extend(self.glimpse()?);
        }
        let mut found = self.narrowed(all.clone(), looks)?;
        if question.is_qualified() && range.is_none() {
            found.truncate(LOOKS);
            found = self.keep(found, Self::fits_question)?;
        }
        self.scene.cite(if found.is_empty() { &all } else { &found });

        let text = match (&found[..], &all[..]) {
            (_, []) => self.unseen(),
            ([], _)
                if question.side().is_some()
                    && question.colours.is_empty()
                    && !question.is_qualified() =>
            {
                self.places(&all)
            }
            ([], _) => fill(&messages.none_fits, &[("what", &self.subjects_in_words(&all))]),
            _ if question.side().is_some() => self.places(&found),
            _ if question.is_qualified() || !question.colours.is_empty() => {
                fill(&messages.fits, &[("what", &self.subjects_in_words(&found))])
            }
            _ => fill(&messages.seen, &[("what", &self.subjects_in_words(&found))]),
        };
        let holds = range
            .as_ref()
            .map_or(found.is_empty() == question.is_negated, |range| range.contains(&found.len()));
        Ok(self.answered(
            self.after_yes_or_no(holds, text),
            Value::Truth(if holds { SURE } else { -SURE }),
        ))
    }

    pub(super) fn presence_of_options(&mut self) -> Result<Finding, Error> {
        let mut logits = Vec::new();
        for option in &self.prompt.options {
            let logit = match self.thing_in(option) {
                Some(thing) => {
                    let found = self.instances(thing, LOOKS)?;
                    self.scene.cite(&found);
                    let score =
                        found.iter().map(|&place| self.scene.seen[place].score).fold(0.0, f32::max);
                    let logit = if found.is_empty() { -SURE } else { SURE + score };
                    if self.question.is_negated { -logit } else { logit }
                }
                None => 0.0,
            };
            logits.push(logit);
        }
        Ok(Finding { logits: Some(logits), ..self.answered(String::new(), Value::Unknown) })
    }

    pub(super) fn count(&mut self) -> Result<Finding, Error> {
        let messages = &self.config.messages;
        let all = self.subjects(COUNTED_LOOKS)?;
        let found = self.narrowed(all.clone(), COUNTED_LOOKS)?;
        self.scene.cite(&found);
        let (template, status) = match found.len() {
            0 if all.is_empty() => return Ok(self.answered(self.unseen(), Value::Count(0))),
            0 => (&messages.none_fits, Status::Answered),
            _ if self.question.is_qualified() => (&messages.in_all, Status::CannotTell),
            _ if !self.question.colours.is_empty() || self.question.side().is_some() => {
                (&messages.fits, Status::Answered)
            }
            CROWD.. => (&messages.crowd, Status::Answered),
            _ => (&messages.seen, Status::Answered),
        };
        let text = fill(
            template,
            &[("what", &self.subjects_in_figures(if found.is_empty() { &all } else { &found }))],
        );
        Ok(Finding { status, ..self.answered(text, Value::Count(found.len())) })
    }

    pub(super) fn place(&mut self) -> Result<Finding, Error> {
        // If options force a choice, a doubtful box is better than none.
        let is_subject = |label: &String| {
            self.question.subjects.iter().any(|thing| thing.labels.contains(label))
        };
        let doubtful = self.scene.doubtful.iter().filter(|seen| is_subject(&seen.label));
        let guesses: Vec<_> = doubtful.map(|seen| (bounds_of(seen), seen.score)).collect();

        let mut found = self.subjects(LOOKS)?;
        if !self.question.colours.is_empty() {
            found.truncate(LOOKS);
            found = self.keep(found, Self::has_named_colour)?;
        }
        found.truncate(if self.question.wants_nearest { 1 } else { usize::MAX });
        self.scene.cite(&found);

        let boxes =
            found.iter().map(|&place| (self.scene.bounds(place), self.scene.seen[place].score));
        let mut shares = [0.0; 3];
        for (bounds, score) in if found.is_empty() { guesses } else { boxes.collect() } {
            let (offset, weight) =
                (self.scene.offset(bounds), score.powi(2) * bounds.area().sqrt());
            let side = if offset < 0.0 { Side::Left } else { Side::Right };
            let aside = (offset.abs() / 0.2).min(1.0);
            shares[side as usize] += weight * aside;
            shares[Side::Middle as usize] += weight * (1.0 - aside);
        }
        let value = Value::Shares(
            Side::ALL.iter().map(|&side| &self.config.side(side).words).zip(shares).collect(),
        );
        if found.is_empty() {
            return Ok(self.missing(value));
        }
        Ok(self.answered(self.places(&found), value))
    }

    /// Says that what the question takes for granted is not there. Otherwise it sets the focus.
    pub(super) fn false_premise(&mut self) -> Result<Option<Finding>, Error> {
        if self.question.subjects.is_empty() {
            return self.missing_stranger();
        }
        let all = self.subjects(LOOKS)?;
        if all.is_empty() {
            return Ok(self.glimpse()?.is_none().then(|| self.missing(Value::Unknown)));
        }
        let found =
            if self.question.is_polar { all.clone() } else { self.narrowed(all.clone(), LOOKS)? };
        let is_on_side = |&&place: &&usize| {
            self.question.side().is_none_or(|side| self.scene.side(place) == side)
        };
        self.focus = found.iter().find(is_on_side).copied();
        self.scene.cite(self.focus.as_slice());
        Ok(self.focus.is_none().then(|| {
            self.cannot_tell(fill(
                &self.config.messages.none_fits,
                &[("what", &self.subjects_in_words(&all))],
            ))
        }))
    }

    /// The subject is not there. An option that says so is right, and otherwise `guess` decides.
    pub(super) fn missing(&self, guess: Value) -> Finding {
        let logits = self.logits_of_none().or_else(|| self.logits(&guess));
        Finding { logits, ..self.cannot_tell(self.unseen()) }
    }
}
