//! From frames to events: the tracker, the lights and the places together. No model but the detector runs here.

use std::collections::BTreeMap;

use inner_loops::patch::{Luma, Patch};
use vlm_api::{BoundingBox, Error, Image, Kind, Observation, Perceiver, fill};

use super::geometry::Point;
use super::places::{AtLine, Happening, InZone};
use super::signals::Signal;
use super::tracker::{Track, Tracker, candidates};
use super::{Event, EventKind, Look, Sighting, Summary, Zones};
use crate::SceneConfig;
use crate::scene::LIGHT;

/// A road user that was out of sight for longer than this may have gone any way meanwhile.
const LONGEST_BLINDNESS: f64 = 2.5;
/// The view is compared between looks in this many columns and rows. It stands still if this share of those with
/// corners keep this likeness.
const GRID: [usize; 2] = [16, 12];
const STEADY: (f32, f32) = (0.2, 0.9);
/// A light is hidden if a road user's box covers this share of it. A red bus is no red light.
const HIDDEN: f32 = 0.25;
/// In pixels. The box of a narrower light, which the detector draws loosely, takes the colour of what passes behind it.
const NARROWEST_LIGHT: f32 = 10.0;

/// What is kept of a track besides its box.
struct Course {
    /// Given once it is confirmed.
    number: Option<u64>,
    /// Its events until then.
    held: Vec<Event>,
    foot: Option<(Point, f64)>,
    lines: Vec<AtLine>,
    zones: Vec<InZone>,
    /// If it is a traffic light.
    signal: Signal,
}

/// What one frame showed.
#[derive(Default)]
pub(super) struct Seen {
    pub events: Vec<Event>,
    pub ended: Vec<Sighting>,
    pub look: Option<Look>,
}

pub(super) struct Monitor<'a> {
    config: &'a SceneConfig,
    /// In the pixels of `whole`.
    pub zones: Zones,
    pub whole: BoundingBox,
    /// The usual seconds between frames.
    step: f64,
    tracker: Tracker,
    courses: BTreeMap<u64, Course>,
    signals: Vec<Signal>,
    numbers: u64,
    view: Vec<Option<Patch>>,
    is_steady: bool,
    steady_looks: u64,
    pub summary: Summary,
}

impl<'a> Monitor<'a> {
    pub(super) fn new(
        config: &'a SceneConfig,
        zones: &Zones,
        whole: BoundingBox,
        step: f64,
    ) -> Result<Self, Error> {
        let zones = zones
            .fitted(whole, &Vec::from_iter(config.watching.groups.iter().flatten()))
            .map_err(Error::other)?;
        Ok(Self {
            config,
            whole,
            step,
            signals: zones.lights.iter().map(|_| Signal::default()).collect(),
            zones,
            tracker: Tracker::default(),
            courses: BTreeMap::new(),
            numbers: 0,
            view: Vec::new(),
            is_steady: true,
            steady_looks: 0,
            summary: Summary::default(),
        })
    }

    /// Takes the next frame, which is of the size `whole`. With a `detector`, that looks at it.
    pub(super) fn see(
        &mut self,
        seconds: f64,
        frame: &Image,
        detector: Option<&dyn Perceiver>,
    ) -> Result<Seen, Error> {
        let (luma, mut seen, mut detections) = (Luma::new(frame), Seen::default(), None);
        let is_after_gap = self.summary.frames == 0
            || seconds - self.summary.seconds > LONGEST_BLINDNESS.max(1.5 * self.step);
        (self.summary.seconds, self.summary.frames) = (seconds, self.summary.frames + 1);
        self.tracker.follow(&luma, seconds);
        if let Some(detector) = detector {
            let found = candidates(detector.glance(frame)?, self.whole, self.config);
            let ended = self.tracker.correct(&found, &luma, self.whole, self.config);
            seen.ended = ended.iter().filter_map(|track| self.retire(track)).collect();
            self.compare_view(&luma);
            detections = Some(found.into_iter().map(|(_, seen)| seen).collect());
        }

        let tracks = std::mem::take(&mut self.tracker.tracks);
        seen.events = self.read_lights(&tracks, frame, seconds);
        for track in &tracks {
            seen.events.extend(self.advance(track, frame, seconds, is_after_gap));
        }
        seen.events.iter_mut().for_each(|event| self.tell(event));
        seen.events.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let in_sight = |track: &Track| {
            let observation = Observation::new(Kind::Object, track.label(), track.score)
                .at(rounded(track.bounds.intersection(self.whole)));
            Some((self.courses[&track.serial].number.filter(|_| track.is_in_sight)?, observation))
        };
        seen.look = detections.map(|detections| Look {
            seconds,
            detections,
            tracks: tracks.iter().filter_map(in_sight).collect(),
            frame: frame.clone(),
        });
        self.tracker.tracks = tracks;
        Ok(seen)
    }

    /// Ends all tracks.
    pub(super) fn finish(&mut self) -> Vec<Sighting> {
        std::mem::take(&mut self.tracker.tracks)
            .iter()
            .filter_map(|track| self.retire(track))
            .collect()
    }

    fn retire(&mut self, track: &Track) -> Option<Sighting> {
        let number = self.courses.remove(&track.serial)?.number.filter(|_| track.is_road_user())?;
        *self.summary.counts.entry(track.label().to_owned()).or_default() += 1;
        let &Track { score, first, last, has_moved, has_stood, .. } = track;
        Some(Sighting {
            track: number,
            label: track.label().to_owned(),
            score,
            first,
            last,
            has_moved,
            has_stood,
        })
    }

    /// Notes whether the camera has moved since the last look.
    fn compare_view(&mut self, luma: &Luma) {
        let (width, height) = (self.whole.x1 / GRID[0] as f32, self.whole.y1 / GRID[1] as f32);
        let cell = |index: usize| {
            let (x, y) = ((index % GRID[0]) as f32 * width, (index / GRID[0]) as f32 * height);
            luma.patch([x, y, x + width, y + height].into())?.corners()
        };
        let before = std::mem::replace(&mut self.view, (0..GRID[0] * GRID[1]).map(cell).collect());
        let likenesses: Vec<f32> = before
            .iter()
            .zip(&self.view)
            .filter_map(|(a, b)| Some(a.as_ref()?.likeness(b.as_ref()?)))
            .collect();
        let kept = likenesses.iter().filter(|&&likeness| likeness > STEADY.1).count();
        // On a blank background, only the road users have anything to compare.
        self.is_steady = 8 * likenesses.len() < self.view.len()
            || kept as f32 >= STEADY.0 * likenesses.len() as f32;
        (self.summary.looks, self.steady_looks) =
            (self.summary.looks + 1, self.steady_looks + u64::from(self.is_steady));
        self.summary.is_camera_fixed = 4 * self.steady_looks >= 3 * self.summary.looks;
    }

    /// Those of the zones' file; or if that has none, those that the detector finds.
    fn read_lights(&mut self, tracks: &[Track], frame: &Image, seconds: f64) -> Vec<Event> {
        let (step, mut events) = (self.step, Vec::new());
        let mut read = |signal: &mut Signal, name: &str, bounds: BoundingBox, is_in_sight: bool| {
            let hides = |track: &Track| {
                track.is_road_user()
                    && track.bounds.intersection(bounds).area() > HIDDEN * bounds.area()
            };
            let is_shown = is_in_sight && !tracks.iter().any(hides);
            events.extend(signal.read(frame, is_shown.then_some(bounds), seconds, step).map(
                |(lamp, seconds)| Event {
                    kind: EventKind::Light,
                    seconds,
                    place: Some(name.to_owned()),
                    colour: Some(lamp.label().to_owned()),
                    bounds: Some(rounded(bounds)),
                    frame: Some(frame.clone()),
                    ..Event::default()
                },
            ));
        };
        for (light, signal) in self.zones.lights.iter().zip(&mut self.signals) {
            read(signal, &light.name, light.bounds, true);
        }
        for track in tracks.iter().filter(|track| {
            self.zones.lights.is_empty() && track.label() == LIGHT && track.is_confirmed
        }) {
            // A change of colour changes its look too, so a light that has stayed put is read where it was.
            if let Some(course) = self.courses.get_mut(&track.serial) {
                read(
                    &mut course.signal,
                    LIGHT,
                    track.bounds,
                    (track.is_in_sight || !track.has_moved)
                        && track.bounds.width() >= NARROWEST_LIGHT,
                );
            }
        }
        events
    }

    /// A track's new events, once it is confirmed.
    fn advance(
        &mut self,
        track: &Track,
        frame: &Image,
        seconds: f64,
        is_after_gap: bool,
    ) -> Vec<Event> {
        let Self { config, zones, whole, signals, is_steady, .. } = self;
        let event = |(kind, seconds, heading): Happening, place: Option<&String>| Event {
            kind,
            seconds,
            heading,
            place: place.cloned(),
            bounds: Some(rounded(track.bounds.intersection(*whole))),
            frame: Some(frame.clone()),
            ..Event::default()
        };
        let course =
            self.courses.entry(track.serial).or_insert_with(|| Course {
                number: None,
                held: vec![event((EventKind::Appear, seconds, None), None)],
                foot: None,
                lines: vec![AtLine::default(); zones.lines.len()],
                zones: zones
                    .zones
                    .iter()
                    .map(|zone| {
                        if is_after_gap { InZone::already(zone, track) } else { InZone::default() }
                    })
                    .collect(),
                signal: Signal::default(),
            });
        if !track.is_road_user() {
            course.held.retain(|event| event.kind == EventKind::Appear);
            return Vec::new();
        }
        if track.is_in_sight {
            let label = track.label().to_owned();
            let concerns = |classes: &Option<Vec<String>>| {
                classes.as_ref().is_none_or(|classes| classes.contains(&label))
            };
            let may_offend = |classes: &Option<Vec<String>>| {
                *is_steady && (classes.is_some() || config.watching.offenders.contains(&label))
            };
            let before = course
                .foot
                .replace((track.foot(), seconds))
                .filter(|(_, then)| seconds - then <= LONGEST_BLINDNESS.max(1.5 * self.step));
            for (line, state) in zones
                .lines
                .iter()
                .zip(&mut course.lines)
                .filter(|(line, _)| concerns(&line.classes))
            {
                let light =
                    zones.lights.iter().position(|light| Some(&light.name) == line.light.as_ref());
                let red_since = light
                    .filter(|_| may_offend(&line.classes))
                    .and_then(|light| signals[light].red_since(seconds));
                course.held.extend(
                    state
                        .update(line, track, before, seconds, red_since)
                        .into_iter()
                        .map(|it| event(it, Some(&line.name))),
                );
            }
            for (zone, state) in zones
                .zones
                .iter()
                .zip(&mut course.zones)
                .filter(|(zone, _)| concerns(&zone.classes))
            {
                let found =
                    state.update(zone, track, seconds, *is_steady, may_offend(&zone.classes));
                course.held.extend(found.into_iter().map(|it| event(it, Some(&zone.name))));
            }
        }
        if !track.is_confirmed {
            return Vec::new();
        }
        let number = *course.number.get_or_insert_with(|| {
            self.numbers += 1;
            self.numbers
        });
        course
            .held
            .drain(..)
            .map(|event| Event {
                track: Some(number),
                label: Some(track.label().to_owned()),
                ..event
            })
            .collect()
    }

    /// Puts an event into words, and counts it.
    fn tell(&mut self, event: &mut Event) {
        let [label, place, colour] = [&event.label, &event.place, &event.colour]
            .map(|text| text.as_deref().unwrap_or_default());
        let (who, heading) =
            (format!("{label} {}", event.track.unwrap_or(0)), event.heading.unwrap_or_default());
        let says = self.config.watching.says.get(&event.kind).map_or("", String::as_str);
        event.text = fill(
            says,
            &[("who", &who), ("heading", heading), ("colour", colour), ("place", place)],
        );
        if event.kind == EventKind::Cross {
            let by_class = self
                .summary
                .crossings
                .entry(place.to_owned())
                .or_default()
                .entry(heading)
                .or_default();
            *by_class.entry(label.to_owned()).or_default() += 1;
        }
    }
}

fn rounded(bounds: BoundingBox) -> BoundingBox {
    <[f32; 4]>::from(bounds).map(f32::round).into()
}
