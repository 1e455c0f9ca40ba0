//! Puts observations into words.

use vlm_api::{Kind, Observation, fill};

use super::Inquiry;
use crate::lights::Lamp;
use crate::scene::{LIGHT, Side};

impl Inquiry<'_> {
    /// "a, b and c".
    pub(super) fn joined(&self, mut parts: Vec<String>) -> String {
        match parts.pop() {
            Some(last) if !parts.is_empty() => {
                format!("{} {} {last}", parts.join(", "), self.config.messages.and)
            }
            last => last.unwrap_or_default(),
        }
    }

    /// The words for one such observation, and for several.
    fn nouns<'a>(&'a self, seen: &'a Observation) -> (&'a str, &'a str) {
        let lamp = Lamp::ALL
            .into_iter()
            .find(|lamp| seen.kind == Kind::Light && lamp.label() == seen.label);
        let thing =
            self.config.things.get(&seen.label).map(|thing| (&thing.one[..], &thing.many[..]));
        let lamp =
            lamp.map(|lamp| self.config.lamp(lamp)).map(|lamp| (&lamp.one[..], &lamp.many[..]));
        lamp.or(thing).unwrap_or((&seen.label, &seen.label))
    }

    /// "2 buses and a car".
    pub(super) fn listed(&self, places: &[usize]) -> String {
        let mut groups: Vec<((&str, &str), usize)> = Vec::new();
        for nouns in places.iter().map(|&place| self.nouns(&self.scene.seen[place])) {
            match groups.iter_mut().find(|(known, _)| *known == nouns) {
                Some((_, count)) => *count += 1,
                None => groups.push((nouns, 1)),
            }
        }
        self.joined(groups.into_iter().map(|((one, many), count)| some(one, many, count)).collect())
    }

    /// By the name that the question has for them.
    pub(super) fn subjects_in_words(&self, places: &[usize]) -> String {
        match self.question.subjects[..] {
            [thing] => some(&thing.one, &thing.many, places.len()),
            _ => self.listed(places),
        }
    }

    /// The same, with "1" in place of an article.
    pub(super) fn subjects_in_figures(&self, places: &[usize]) -> String {
        match (&self.question.subjects[..], places) {
            ([thing], [_]) => format!("1 {}", thing.name),
            _ => self.subjects_in_words(places),
        }
    }

    pub(super) fn unseen(&self) -> String {
        let names = self
            .question
            .subjects
            .iter()
            .map(|thing| fill(&self.config.messages.unseen, &[("what", &thing.name)]));
        names.collect::<Vec<_>>().join(" ")
    }

    /// "I see 2 cars on the left and a car on the right."
    pub(super) fn places(&self, places: &[usize]) -> String {
        let on = |side: Side| {
            let there: Vec<usize> =
                places.iter().copied().filter(|&place| self.scene.side(place) == side).collect();
            (!there.is_empty()).then(|| {
                format!("{} {}", self.subjects_in_words(&there), self.config.side(side).name)
            })
        };
        fill(
            &self.config.messages.seen,
            &[("what", &self.joined(Side::ALL.into_iter().filter_map(on).collect()))],
        )
    }

    /// The lit lights, and the objects that the configuration has words for.
    pub(super) fn road_users_in_words(&self) -> String {
        let is_known = |seen: &Observation| {
            seen.label != LIGHT
                && self.config.things.get(&seen.label).is_some_and(|thing| !thing.is_minor)
        };
        self.listed(&self.scene.largest_first(|seen| {
            seen.kind == Kind::Light || (seen.kind == Kind::Object && is_known(seen))
        }))
    }

    /// Empty if nothing is seen.
    pub(super) fn summary(&self) -> String {
        let what = self.road_users_in_words();
        if what.is_empty() { what } else { fill(&self.config.messages.seen, &[("what", &what)]) }
    }

    /// A yes or a no to a negated question would be read both ways, so that gets the facts alone.
    pub(super) fn after_yes_or_no(&self, holds: bool, facts: String) -> String {
        if self.question.is_negated && !facts.is_empty() {
            return facts;
        }
        format!(
            "{} {facts}",
            if holds { &self.config.messages.yes } else { &self.config.messages.no }
        )
        .trim()
        .to_owned()
    }
}

fn some(one: &str, many: &str, count: usize) -> String {
    if count == 1 { one.to_owned() } else { format!("{count} {many}") }
}
