//! What to do, and who breaks a rule. A picture can show a reason to stop, but never that there is none. So no answer
//! here gives leave to go: a green light gets its rule, with that rule's conditions.

use phrasebook::Tokens;
use vlm_api::{Error, Kind, Prompt, Status, fill};

use super::conditions::LIKELY;
use super::objects::SURE;
use super::{Finding, Inquiry, Lookup, Value};
use crate::lights::Lamp;
use crate::question::Intent;
use crate::scene::{PEDESTRIAN, bounds_of};

const MAX_RULES: usize = 3;
/// A thing is near if the root of its area is this share of the picture's height.
const NEAR: f32 = 0.06;
/// A doubtful person with this score is reason enough to stop.
const WARY: f32 = 0.5;

/// Something seen that bears on what to do.
struct Hazard {
    what: String,
    rule: Option<Lookup>,
}

impl Inquiry<'_> {
    pub(super) fn conduct(&mut self, intent: Intent) -> Result<Finding, Error> {
        let (messages, words) = (&self.config.messages, &self.config.words);
        let lamps = self.notable_lamps();
        let in_the_way = self.people_in_the_way();
        let is_mixed = lamps.len() > 1 && lamps.contains(&Lamp::Green);
        let is_barred =
            in_the_way.is_some() || (!lamps.is_empty() && !lamps.contains(&Lamp::Green));
        self.must_stop = is_barred || is_mixed;
        let mut hazards: Vec<Hazard> = lamps.iter().map(|&lamp| self.lamp_hazard(lamp)).collect();
        hazards.extend(in_the_way);
        hazards.extend(self.sign());
        let mut conditions = Vec::new();
        if intent == Intent::Conduct && !is_barred {
            hazards.extend(self.road_users());
            conditions = self.bad_conditions()?;
        }

        let what = self.joined(hazards.iter().map(|hazard| hazard.what.clone()).collect());
        let seen = match hazards.len() {
            0 => self.summary(),
            _ => fill(
                if is_mixed { &messages.mixed_lamps } else { &messages.seen },
                &[("what", &what)],
            ),
        };
        // To "Must I wait?" a no would be leave to go.
        let asks_leave = intent != Intent::Conduct
            && !words.halts.occur_in(&self.question.tokens)
            && !self.question.is_negated;
        let is_settled = is_barred
            || (intent == Intent::Conduct && hazards.len() + conditions.len() > 0 && !is_mixed)
            || (intent == Intent::Go && lamps == [Lamp::Green]);
        let verdict = match intent {
            Intent::Go | Intent::Manoeuvre if is_barred && asks_leave => &messages.may_not_go,
            _ if is_barred => &messages.stop,
            _ if is_settled => "",
            Intent::Conduct => &messages.no_advice,
            _ => &messages.no_leave,
        };

        let mut rules: Vec<Lookup> = Vec::new();
        if intent == Intent::Manoeuvre && !is_barred {
            hazards.retain(|hazard| {
                hazard.rule.as_ref().is_some_and(|rule| rule.question.images().count() > 0)
            });
            rules.push(Lookup::new(&self.question.text));
        }
        let (sentences, weather): (Vec<String>, Vec<Lookup>) = conditions.into_iter().unzip();
        rules.splice(
            ..0,
            weather.into_iter().chain(hazards.into_iter().filter_map(|hazard| hazard.rule)),
        );
        rules.truncate(MAX_RULES);
        let text = [verdict.to_owned(), sentences.join(" "), seen]
            .into_iter()
            .filter(|part| !part.is_empty());
        let asks_to_stop = intent != Intent::Manoeuvre
            && words.halts.occur_in(&self.question.tokens)
            && !self.question.is_negated;
        let value = match self.must_stop && self.options_are_yes_and_no() {
            true if asks_to_stop => Value::Truth(SURE),
            true if !self.question.is_negated => Value::Truth(-SURE),
            _ => Value::Unknown,
        };
        let status = if is_settled { Status::Answered } else { Status::CannotTell };
        Ok(Finding { status, rules, ..self.answered(text.collect::<Vec<_>>().join(" "), value) })
    }

    /// Boxes show where road users are, and not what they did or what the markings allow.
    pub(super) fn offence(&mut self) -> Finding {
        let named: Vec<usize> =
            self.question.subjects.iter().flat_map(|thing| self.scene.all(thing)).collect();
        self.scene.cite(&named);
        let text = format!("{} {}", self.config.messages.no_offence, self.summary());
        // "Who breaks the law?" names no rule to look up.
        let deed =
            self.config.words.accuses.removed_from(&Tokens::new(&self.question.rest.join(" ")));
        Finding {
            rules: Vec::from_iter((!deed.0.is_empty()).then(|| Lookup::new(&self.question.text))),
            ..self.cannot_tell(text.trim().to_owned())
        }
    }

    fn lamp_hazard(&mut self, lamp: Lamp) -> Hazard {
        let lit = self.scene.lit(lamp);
        self.scene.cite(&lit);
        // Beside a reason to stop, the rule for green would read as leave.
        let is_wanted = lamp != Lamp::Green || !self.must_stop;
        let rule = Lookup::of_lamp(lamp, self.config);
        Hazard { what: self.listed(&lit), rule: is_wanted.then_some(rule) }
    }

    fn people_in_the_way(&mut self) -> Option<Hazard> {
        let scene = &self.scene;
        let bars = |seen: &vlm_api::Observation| {
            seen.label == PEDESTRIAN && scene.is_in_the_way(bounds_of(seen), self.config)
        };
        let mut people = scene.largest_first(bars);
        if people.is_empty() {
            let doubtful =
                scene.doubtful.iter().find(|seen| seen.score >= WARY && bars(seen))?.clone();
            people.push(scene.seen.len());
            self.scene.seen.push(doubtful);
        }
        self.scene.cite(&people);
        let what = fill(&self.config.messages.in_the_way, &[("what", &self.listed(&people))]);
        Some(Hazard { what, rule: Some(Lookup::new(&self.config.prompts.in_the_way)) })
    }

    fn sign(&mut self) -> Option<Hazard> {
        let place = self.scene.seen.iter().position(|seen| seen.kind == Kind::Sign)?;
        self.scene.cite(&[place]);
        let what = fill(
            &self.config.messages.sign,
            &[("caption", self.scene.seen[place].label.trim_end_matches('.'))],
        );
        let question =
            Prompt::new().image(self.scene.image.clone()).text(&self.config.prompts.sign);
        Some(Hazard { what, rule: Some(Lookup::from(question)) })
    }

    /// The near things that have a rule, the nearest first.
    fn road_users(&mut self) -> Vec<Hazard> {
        let least = (NEAR * self.scene.image.height() as f32).powi(2);
        let mut hazards = Vec::new();
        for (thing, rule) in
            self.config.things.values().filter_map(|thing| Some((thing, thing.rule.as_ref()?)))
        {
            let mut near = self.scene.all(thing);
            near.retain(|&place| self.scene.bounds(place).area() >= least);
            self.scene.cite(&near);
            if let Some(&nearest) = near.first() {
                let hazard = Hazard { what: self.listed(&near), rule: Some(Lookup::new(rule)) };
                hazards.push((self.scene.bounds(nearest).y1, hazard));
            }
        }
        hazards.sort_by(|a, b| b.0.total_cmp(&a.0));
        hazards.into_iter().map(|(_, hazard)| hazard).collect()
    }

    /// For each state that holds and has a rule, what to say and what to ask.
    fn bad_conditions(&mut self) -> Result<Vec<(String, Lookup)>, Error> {
        let mut found = Vec::new();
        for condition in self
            .config
            .conditions
            .values()
            .filter(|condition| condition.states.values().any(|state| state.rule.is_some()))
        {
            if let Some(&(state, LIKELY..)) = self.states(condition)?.first()
                && let Some(rule) = &state.rule
            {
                self.scene.cite(&[self.scene.seen.len() - 1]);
                found.push((state.says.clone(), Lookup::new(rule)));
            }
        }
        Ok(found)
    }
}
