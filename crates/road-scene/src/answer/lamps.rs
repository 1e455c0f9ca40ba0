//! The colour of the traffic lights.

use phrasebook::Tokens;
use vlm_api::{Error, Kind, Observation, Status, fill};

use super::objects::SURE;
use super::{Finding, Inquiry, Value};
use crate::lights::Lamp;
use crate::scene::{LIGHT, bounds_of};

/// A colour with this share of the lights' weight could be the one that is meant.
const NOTABLE: f32 = 0.25;
/// A picture that is this much higher than wide may be of one light.
const CLOSE_UP: f32 = 1.4;

impl Inquiry<'_> {
    pub(super) fn named_lamps(&self) -> Vec<Lamp> {
        Lamp::ALL
            .into_iter()
            .filter(|&lamp| self.config.lamp(lamp).words.occur_in(&self.question.tokens))
            .collect()
    }

    pub(super) fn options_are_lamps(&self) -> bool {
        let is_lamp = |option: &&String| {
            Lamp::ALL
                .iter()
                .any(|&lamp| self.config.lamp(lamp).words.occur_in(&Tokens::new(option)))
        };
        self.prompt.options.iter().filter(is_lamp).count() > 1
    }

    /// The share of each colour. A light counts for more the nearer and the more central it is.
    pub(super) fn lamp_shares(&self) -> [f32; 3] {
        let is_meant =
            |place: &usize| self.question.side().is_none_or(|side| self.scene.side(*place) == side);
        let weight = |place: usize| {
            let bounds = self.scene.bounds(place);
            self.scene.seen[place].score
                * bounds.area()
                * (1.0 - self.scene.offset(bounds).abs()).powi(2)
        };
        let is_narrowed = self.question.subjects.iter().any(|thing| thing.labels == [LIGHT]);
        let weights = Lamp::ALL.map(|lamp| {
            self.scene
                .lit(lamp)
                .into_iter()
                .filter(|place| !is_narrowed || is_meant(place))
                .map(weight)
                .sum::<f32>()
        });
        weights.map(|weight| weight / weights.iter().sum::<f32>().max(f32::MIN_POSITIVE))
    }

    /// The colours that could be the one that is meant, red first.
    pub(super) fn notable_lamps(&self) -> Vec<Lamp> {
        let shares = self.lamp_shares();
        Lamp::ALL.into_iter().filter(|&lamp| shares[lamp as usize] >= NOTABLE).collect()
    }

    pub(super) fn light(&mut self) -> Result<Finding, Error> {
        let config = self.config;
        let guesses: Vec<_> =
            self.scene.doubtful.iter().filter_map(|light| self.scene.lamp(light)).collect();
        let thing = config.things.values().find(|thing| thing.labels == [LIGHT]);
        let Some(thing) = thing else {
            return Ok(self.cannot_tell(config.messages.cannot_tell.clone()));
        };
        let (mut lights, whole) = (self.instances(thing, 0)?, self.scene.image.bounds());
        // A detector misses a light that fills the picture.
        if lights.is_empty()
            && whole.height() > CLOSE_UP * whole.width()
            && self.shows(whole, thing)? > 0.0
        {
            lights.push(self.scene.add(Observation::new(Kind::Object, LIGHT, 0.5).at(whole)));
        }
        let (mut shares, notable, named) =
            (self.lamp_shares(), self.notable_lamps(), self.named_lamps());
        if notable.is_empty() {
            // If options force a choice, a doubtful light is better than none.
            let weight = |lamp: Lamp| guesses.iter().filter(move |seen| seen.label == lamp.label());
            shares = Lamp::ALL.map(|lamp| {
                weight(lamp).map(|seen| seen.score * bounds_of(seen).area().sqrt()).sum()
            });
        }
        let asked = if let [lamp] = named[..] { Some(lamp) } else { None };
        let holds = asked.map(|lamp| notable.contains(&lamp) != self.question.is_negated);
        let value = match holds {
            Some(holds) if !self.options_are_lamps() => {
                Value::Truth(if holds { SURE } else { -SURE })
            }
            _ => Value::Shares(
                Lamp::ALL.iter().map(|&lamp| &config.lamp(lamp).words).zip(shares).collect(),
            ),
        };

        let lit: Vec<usize> = notable.iter().flat_map(|&lamp| self.scene.lit(lamp)).collect();
        self.scene.cite(if lit.is_empty() { &lights } else { &lit });
        let text = match notable[..] {
            [] if lights.is_empty() => {
                return Ok(Finding {
                    text: fill(&config.messages.unseen, &[("what", &thing.name)]),
                    ..self.missing(value)
                });
            }
            [] => fill(&config.messages.unlit, &[("what", &self.listed(&lights))]),
            [lamp] => {
                let text = fill(&config.messages.lamp, &[("colour", &config.lamp(lamp).name)]);
                return Ok(self.answered(
                    holds.map_or(text.clone(), |holds| self.after_yes_or_no(holds, text)),
                    value,
                ));
            }
            _ => fill(&config.messages.mixed_lamps, &[("what", &self.listed(&lit))]),
        };
        Ok(Finding { status: Status::CannotTell, ..self.answered(text, value) })
    }
}
