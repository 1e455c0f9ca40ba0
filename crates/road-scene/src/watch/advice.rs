//! What the language model and the documents add to events.

use std::collections::HashMap;

use vlm_api::{Answer, Error, GenerateOptions, Image, Passage, Prompt, Status, Vlm, fill};

use super::{Event, EventKind, Zones};
use crate::SceneConfig;
use crate::answer::Lookup;
use crate::lights::Lamp;

/// Finds each event's rule. The documents are asked once for each question.
pub(super) struct Rulebook<'a> {
    documents: &'a dyn Vlm,
    config: &'a SceneConfig,
    zones: &'a Zones,
    known: HashMap<Topic, Option<(String, Vec<Passage>)>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Topic {
    Lamp(usize),
    Question(String),
}

impl<'a> Rulebook<'a> {
    pub(super) fn new(documents: &'a dyn Vlm, config: &'a SceneConfig, zones: &'a Zones) -> Self {
        Self { documents, config, zones, known: HashMap::new() }
    }

    /// Looks up all that could be needed, so that a live stream never waits for a search.
    pub(super) fn prepare(&mut self) -> Result<(), Error> {
        let of_lines = self.zones.lines.iter().map(|line| (EventKind::Cross, &line.name));
        let of_zones = self.zones.zones.iter().flat_map(|zone| {
            let kinds = [EventKind::Enter, EventKind::Stand]
                .into_iter()
                .chain(zone.direction.map(|_| EventKind::WrongWay));
            kinds.map(|kind| (kind, &zone.name))
        });
        let topics = Vec::from_iter(
            of_lines.chain(of_zones).filter_map(|(kind, place)| self.question(kind, place)),
        );
        topics
            .into_iter()
            .chain((0..Lamp::ALL.len()).map(Topic::Lamp))
            .try_for_each(|topic| self.look_up(topic).map(drop))
    }

    pub(super) fn add_to(&mut self, event: &mut Event) -> Result<(), Error> {
        let topic = match (event.kind, &event.place) {
            (EventKind::RedLight, _) => Some(Topic::Lamp(Lamp::Red as usize)),
            (EventKind::Light, _) => Lamp::ALL
                .iter()
                .position(|lamp| Some(lamp.label()) == event.colour.as_deref())
                .map(Topic::Lamp),
            (EventKind::Answer, _) | (_, None) => None,
            (kind, Some(place)) => self.question(kind, place),
        };
        if let Some((rule, passages)) =
            topic.map(|topic| self.look_up(topic)).transpose()?.flatten()
        {
            (event.rule, event.passages) = (Some(rule), passages);
        }
        Ok(())
    }

    /// A place's own question is for crossing it, entering it and standing in it. Going the wrong way is another matter.
    fn question(&self, kind: EventKind, place: &str) -> Option<Topic> {
        let lines = self.zones.lines.iter().map(|line| (&line.name, &line.rule));
        let mut places = lines.chain(self.zones.zones.iter().map(|zone| (&zone.name, &zone.rule)));
        let own = places
            .find(|(name, _)| *name == place)
            .and_then(|(_, rule)| rule.clone())
            .filter(|_| kind != EventKind::WrongWay);
        own.or_else(|| Some(fill(self.config.watching.rules.get(&kind)?, &[("place", place)])))
            .map(Topic::Question)
    }

    fn look_up(&mut self, topic: Topic) -> Result<Option<(String, Vec<Passage>)>, Error> {
        if !self.known.contains_key(&topic) {
            let (mut answer, lookup) = (
                Answer::default(),
                match &topic {
                    Topic::Lamp(lamp) => Lookup::of_lamp(Lamp::ALL[*lamp], self.config),
                    Topic::Question(question) => Lookup::new(question),
                },
            );
            let rule = lookup.add_to(
                &mut answer,
                self.documents,
                &GenerateOptions::default(),
                self.config,
            )?;
            self.known.insert(topic.clone(), rule.map(|rule| (rule, answer.sources.passages)));
        }
        Ok(self.known[&topic].clone())
    }
}

/// The question of an event's place about its road user, as an answer that is still to be filled in.
pub(super) fn question_about(event: &Event, zones: &Zones) -> Option<Event> {
    let lines = zones.lines.iter().map(|line| (&line.name, &line.question, EventKind::Cross));
    let mut places =
        lines.chain(zones.zones.iter().map(|zone| (&zone.name, &zone.question, EventKind::Enter)));
    let (_, question, _) = places
        .find(|(name, _, kind)| Some(*name) == event.place.as_ref() && *kind == event.kind)?;
    let Event { seconds, track, label, bounds, place, frame, .. } = event.clone();
    Some(Event {
        kind: EventKind::Answer,
        question: Some(question.clone()?),
        seconds,
        track,
        label,
        bounds,
        place,
        frame,
        ..Event::default()
    })
}

/// Has the model answer an event's question, about its road user or else its whole frame.
pub(super) fn answer(
    model: &dyn Vlm,
    mut event: Event,
    config: &SceneConfig,
    options: &GenerateOptions,
) -> Result<Event, Error> {
    let question = event.question.as_deref().unwrap_or_default();
    let closer = |frame: &Image| {
        event.bounds.map_or(frame.clone(), |bounds| {
            frame.crop(bounds.grown(0.15 * bounds.width().max(bounds.height())))
        })
    };
    let reply = model.generate(
        &event.frame.iter().map(closer).fold(Prompt::new(), Prompt::image).text(question),
        options,
    )?;
    event.value = reply.value.or_else(|| {
        config.value_of(question, &reply.text).filter(|_| reply.status == Status::Answered)
    });
    event.passages = reply.sources.passages.into_iter().filter(|passage| passage.cited).collect();
    (event.text, event.status) = (reply.text.trim().to_owned(), Some(reply.status));
    Ok(event)
}
