//! How many, when and whether, over a whole clip.

use std::collections::BTreeSet;

use phrasebook::{Phrases, Tokens};
use vlm_api::{Cancel, Error, Image, Kind, Observation, Perceiver, Status, Video, fill};

use super::objects::SURE;
use super::{Finding, Inquiry, Value};
use crate::config::Thing;
use crate::question::{Intent, Question};
use crate::scene::{LIGHT, OCCUPANT, RIDERS};
use crate::watch::{Event, EventKind, Sighting, Update, WatchOptions, Watcher};
use crate::{SceneConfig, numbers};

/// How many spans of time an answer lists.
const MOST_SPANS: usize = 6;

/// What was seen of a clip.
pub(crate) struct History {
    pub last_frame: Image,
    tracks: Vec<Sighting>,
    /// The labels of all boxes that could have started a track.
    glimpsed: BTreeSet<String>,
    lights: Vec<Event>,
    is_camera_fixed: bool,
}

impl History {
    pub(crate) fn of(
        clip: &Video,
        detector: &dyn Perceiver,
        config: &SceneConfig,
        cancel: &Cancel,
    ) -> Result<Self, Error> {
        let options = WatchOptions {
            config: config.clone(),
            cancel: cancel.clone(),
            ..WatchOptions::default()
        };
        let (mut tracks, mut lights, mut last_frame) = (Vec::new(), Vec::new(), None);
        let mut glimpsed = BTreeSet::new();
        let summary =
            Watcher::new(detector, options).watch(&clip.clone().into(), &mut |update| {
                match update {
                    Update::Track(track) => tracks.push(Sighting {
                        first: track.first - clip.start(),
                        last: track.last - clip.start(),
                        ..track.clone()
                    }),
                    Update::Event(event) if event.kind == EventKind::Light => lights.push(Event {
                        seconds: event.seconds - clip.start(),
                        frame: None,
                        ..event.clone()
                    }),
                    Update::Look(look) => {
                        let likely = look
                            .detections
                            .iter()
                            .filter(|seen| seen.score >= config.watching.start);
                        glimpsed.extend(likely.map(|seen| seen.label.clone()));
                        last_frame = Some(look.frame.clone());
                    }
                    _ => {}
                }
                Ok(())
            })?;
        tracks.sort_by_key(|track| track.track);
        let last_frame = last_frame
            .filter(|_| !cancel.is_cancelled())
            .ok_or_else(|| Error::other("the clip was not watched to its end"))?;
        Ok(Self { last_frame, tracks, glimpsed, lights, is_camera_fixed: summary.is_camera_fixed })
    }
}

/// Whether tracks bear on the question at all. Watching a clip takes long.
pub(crate) fn wants_tracks(question: &Question, intent: Intent, config: &SceneConfig) -> bool {
    let is_tracked = |thing: &&Thing| {
        !thing.checked
            && thing
                .labels
                .iter()
                .any(|label| config.watching.groups.iter().any(|group| group.contains(label)))
    };
    match intent {
        _ if question.is_negated => false,
        Intent::When | Intent::Light if is_about_a_change(question, config) => true,
        Intent::When | Intent::Count | Intent::Presence => {
            !question.subjects.is_empty() && question.subjects.iter().all(is_tracked)
        }
        _ => false,
    }
}

fn is_about_a_change(question: &Question, config: &SceneConfig) -> bool {
    matches!(question.subjects[..], [thing] if thing.labels == [LIGHT])
        && config.words.changing.occur_in(&question.tokens)
}

impl Inquiry<'_> {
    /// `None` if the tracks leave it to a look at some frames.
    pub(crate) fn over_time(&mut self, intent: Intent, history: &History) -> Option<Finding> {
        let (question, words, messages) =
            (self.question, &self.config.words, &self.config.messages);
        if is_about_a_change(question, self.config) {
            return Some(self.changes(intent, history));
        }
        let all: Vec<&Sighting> =
            history.tracks.iter().filter(|track| self.is_subject(track)).collect();
        let mut labels = question.subjects.iter().flat_map(|thing| &thing.labels);
        if all.is_empty() && labels.any(|label| history.glimpsed.contains(label)) {
            return Some(self.cannot_tell(messages.cannot_tell.clone()));
        }
        let rest = Tokens(question.rest.clone());
        let (passes, stands) = (words.passing.occur_in(&rest), words.standing.occur_in(&rest));
        let unknown = [&words.passing, &words.standing, &words.in_view]
            .iter()
            .fold(rest, |rest, known: &&Phrases| known.removed_from(&rest));
        // From a moving camera, all that is seen goes by, and what stands cannot be told.
        let is_understood = unknown.0.is_empty()
            && question.landmarks.is_empty()
            && question.sides.is_empty()
            && question.colours.is_empty()
            && !(stands && (intent == Intent::When || !history.is_camera_fixed));
        let fits = |track: &&Sighting| {
            if stands {
                track.has_stood
            } else {
                !passes || track.has_moved || !history.is_camera_fixed
            }
        };
        let found: Vec<&Sighting> =
            all.iter().copied().filter(|track| !is_understood || fits(track)).collect();

        let shown = if found.is_empty() { &all } else { &found };
        self.scene.seen = shown
            .iter()
            .map(|track| Observation::new(Kind::Object, &track.label, track.score))
            .collect();
        let places: Vec<usize> = (0..shown.len()).collect();
        self.scene.cite(&places);
        let what = self.subjects_in_figures(&places);
        let seen = match (&all[..], &found[..]) {
            ([], _) => self.unseen(),
            (_, []) => fill(&messages.none_fits, &[("what", &what)]),
            _ if stands || passes => fill(&messages.fits, &[("what", &what)]),
            _ => fill(&messages.over_time, &[("what", &what)]),
        };
        Some(match intent {
            // A frame can show a colour or a side, but not that something stopped there.
            Intent::Presence if !is_understood && !all.is_empty() => {
                return stands.then(|| self.cannot_tell(messages.cannot_tell.clone()));
            }
            Intent::Presence => {
                let range = numbers::range(&question.text, words).filter(|range| *range != (1..=1));
                let holds = range.map_or(!found.is_empty(), |range| range.contains(&found.len()));
                self.answered(
                    self.after_yes_or_no(holds, seen),
                    Value::Truth(if holds { SURE } else { -SURE }),
                )
            }
            Intent::Count if is_understood || all.is_empty() => {
                self.answered(seen, Value::Count(found.len()))
            }
            Intent::Count => Finding {
                status: Status::CannotTell,
                ..self.answered(fill(&messages.in_all, &[("what", &what)]), Value::Count(all.len()))
            },
            _ if found.is_empty() => self.cannot_tell(seen),
            _ if is_understood => self.answered(self.spans(&what, &found), Value::Unknown),
            _ => {
                self.cannot_tell(format!("{} {}", messages.cannot_tell, self.spans(&what, &found)))
            }
        })
    }

    /// A rider is tracked as what they ride, if that moves.
    fn is_subject(&self, track: &Sighting) -> bool {
        let rider = RIDERS
            .iter()
            .find(|(mount, _)| *mount == track.label && track.has_moved)
            .map(|(_, rider)| *rider);
        let mut labels = self.question.subjects.iter().flat_map(|thing| &thing.labels);
        labels.any(|label| {
            (*label == track.label && label != OCCUPANT) || Some(label.as_str()) == rider
        })
    }

    fn spans(&self, what: &str, tracks: &[&Sighting]) -> String {
        let messages = &self.config.messages;
        let span = |track: &&Sighting| {
            fill(
                &messages.span,
                &[
                    ("start", &format!("{:.1}", track.first)),
                    ("end", &format!("{:.1}", track.last)),
                ],
            )
        };
        let mut spans: Vec<String> = tracks.iter().take(MOST_SPANS).map(span).collect();
        spans.extend(
            (tracks.len() > MOST_SPANS).then(|| {
                fill(&messages.more, &[("count", &(tracks.len() - MOST_SPANS).to_string())])
            }),
        );
        fill(&messages.at_times, &[("what", what), ("times", &self.joined(spans))])
    }

    /// When a light turns, to any colour that the question names.
    fn changes(&self, intent: Intent, history: &History) -> Finding {
        let (named, messages) = (self.named_lamps(), &self.config.messages);
        let is_wanted = |event: &&Event| {
            named.last().is_none_or(|lamp| event.colour.as_deref() == Some(lamp.label()))
        };
        let told = history.lights.iter().filter(is_wanted).take(MOST_SPANS).map(|event| {
            fill(
                &messages.turns,
                &[
                    ("colour", event.colour.as_deref().unwrap_or_default()),
                    ("time", &format!("{:.1}", event.seconds)),
                ],
            )
        });
        match told.collect::<Vec<_>>().join(" ") {
            // Small lights are often missed, so none seen is not none there.
            text if text.is_empty() => self.cannot_tell(messages.no_change.clone()),
            text if intent == Intent::When => self.answered(text, Value::Unknown),
            text => self.answered(self.after_yes_or_no(true, text), Value::Truth(SURE)),
        }
    }
}
