//! Joins detections into tracks.
//!
//! As in ByteTrack (Zhang and others, 2022), sure boxes are matched first, and doubtful ones can only continue a track. But
//! the detector looks seldom, so between its looks each box is [followed](super::patch) and not just extrapolated.

use std::collections::BTreeMap;

use inner_loops::patch::{Luma, Patch, shifted, size};
use vlm_api::{BoundingBox, Kind, Observation};

use super::geometry::{Point, length, minus};
use crate::SceneConfig;
use crate::scene::{LIGHT, OCCUPANT, PERSON, RIDERS, bounds_of, is_own_bonnet, role};

/// Two boxes of a group that overlap by this much are one object.
const SAME_OBJECT: f32 = 0.55;
/// The least overlap of a track with a sure box, and with a doubtful one.
const OVERLAPS: [f32; 2] = [0.25, 0.4];
/// From this likeness on, a patch is the same object.
const ALIKE: f32 = 0.55;
/// How far a box is searched for each second, in its own sizes: before its speed is known, and after.
const REACH: [f32; 2] = [8.0, 3.0];
/// How long a track lasts without a box: one that moves, and one that stands and may be hidden by others.
const PATIENCE: [f64; 2] = [2.5, 30.0];
/// A pause between frames counts for at most this many seconds, so that tracks outlast a lost connection.
const LONGEST_STEP: f64 = 1.0;
/// An object stands while it stays within this share of its size.
const STANDING_ROOM: f32 = 0.2;
/// After so many seconds it has stood.
const STOOD: f64 = 2.0;

#[derive(Debug)]
pub(super) struct Track {
    /// Counts every track, even those that are never confirmed.
    pub serial: u64,
    group: usize,
    /// The sum of the scores for each label.
    votes: BTreeMap<String, f32>,
    pub score: f32,
    pub bounds: BoundingBox,
    /// In pixels a second, once it has been followed.
    velocity: Option<Point>,
    /// Its look at the last detection. Comparing with that, and not with the last frame, lets no error build up.
    patch: Option<Patch>,
    /// Whether it was found in this frame, and not just expected.
    pub is_in_sight: bool,
    /// How many looks found it, and for how many seconds none has.
    pub hits: u32,
    unseen: f64,
    /// How many looks were sure of it, as an object of its own.
    proofs: u32,
    /// Whether it counts. One look can be a mistake.
    pub is_confirmed: bool,
    /// How many looks in a row have missed it.
    misses: u32,
    /// The sum of the moves by which it was followed. A detector's jump to another object adds nothing.
    pub travel: Point,
    /// Its travel when it came to where it is, and the time.
    pub rest: (Point, f64),
    pub first: f64,
    pub last: f64,
    pub has_moved: bool,
    pub has_stood: bool,
}

impl Track {
    pub(super) fn label(&self) -> &str {
        self.votes.iter().max_by(|a, b| a.1.total_cmp(b.1)).map_or("", |(label, _)| label)
    }

    /// A rider is reported as what they ride, and a person in a vehicle not at all.
    pub(super) fn is_road_user(&self) -> bool {
        ![LIGHT, OCCUPANT].contains(&self.label())
            && RIDERS.iter().all(|(_, rider)| *rider != self.label())
    }

    /// Where it meets the road: the middle of its box's lower edge.
    pub(super) fn foot(&self) -> Point {
        [self.bounds.centre()[0], self.bounds.y1]
    }

    fn follow(&mut self, luma: &Luma, seconds: f64, step: f32) {
        let expected =
            shifted(self.bounds, self.velocity.unwrap_or_default().map(|speed| speed * step));
        let reach =
            size(expected) * (REACH[usize::from(self.velocity.is_some())] * step).clamp(0.2, 1.0);
        let found = self
            .patch
            .as_ref()
            .map(|patch| luma.find(patch, expected, reach))
            .filter(|&(_, likeness)| likeness > ALIKE);
        self.is_in_sight = found.is_some();
        self.unseen += f64::from(step);
        let Some((bounds, _)) = found else {
            self.bounds = if self.is_standing(seconds) { self.bounds } else { expected };
            return;
        };
        let moved = minus(bounds.centre(), self.bounds.centre());
        let speed = moved.map(|part| part / step);
        self.velocity = Some(
            self.velocity.map_or(speed, |old| [0, 1].map(|axis| old[axis].midpoint(speed[axis]))),
        );
        (self.bounds, self.travel) =
            (bounds, [self.travel[0] + moved[0], self.travel[1] + moved[1]]);
        if length(minus(self.travel, self.rest.0)) > STANDING_ROOM * size(bounds) {
            self.rest = (self.travel, seconds);
        }
        self.has_moved |= length(self.travel) > 0.5 * size(bounds);
    }

    /// Whether a box of this look is likely this object again. A detector also boxes part of a vehicle, or two together.
    fn covers(&self, group: usize, bounds: BoundingBox) -> bool {
        let (shared, areas) =
            (self.bounds.intersection(bounds).area(), [self.bounds.area(), bounds.area()]);
        self.group == group
            && self.unseen == 0.0
            && shared > 0.65 * areas[0].min(areas[1])
            && shared > 0.25 * areas[0].max(areas[1])
    }

    fn is_standing(&self, seconds: f64) -> bool {
        self.last.min(seconds) - self.rest.1 >= STOOD / 2.0
    }

    fn take(&mut self, seen: &Observation, luma: &Luma, seconds: f64) {
        let bounds = bounds_of(seen);
        if !self.is_in_sight
            && length(minus(bounds.centre(), self.bounds.centre())) > STANDING_ROOM * size(bounds)
        {
            (self.rest.1, self.velocity) = (seconds, None);
        }
        *self.votes.entry(seen.label.clone()).or_default() += seen.score;
        (self.bounds, self.patch, self.score) =
            (bounds, luma.patch(bounds), self.score.max(seen.score));
        (self.hits, self.unseen, self.last, self.is_in_sight) = (self.hits + 1, 0.0, seconds, true);
        self.has_stood |= seconds - self.rest.1 >= STOOD;
    }
}

#[derive(Default)]
pub(super) struct Tracker {
    pub tracks: Vec<Track>,
    serials: u64,
    seconds: Option<f64>,
}

/// The boxes worth tracking, the surest first, each with its group. Traffic lights are a group after the configuration's.
pub(super) fn candidates(
    mut found: Vec<Observation>,
    whole: BoundingBox,
    config: &SceneConfig,
) -> Vec<(usize, Observation)> {
    let watching = &config.watching;
    found.retain(|seen| seen.kind == Kind::Object && seen.score >= watching.resume);
    found.sort_by(|a, b| b.score.total_cmp(&a.score));
    let sure: Vec<Observation> =
        found.iter().filter(|seen| starts_a_track(seen, config)).cloned().collect();
    let mut kept: Vec<(usize, Observation)> = Vec::new();
    for mut seen in found {
        seen.bounds = seen.bounds.map(|bounds| bounds.intersection(whole));
        if seen.label == PERSON {
            seen.label = role(bounds_of(&seen), &sure).into();
        }
        let group = watching.groups.iter().position(|group| group.contains(&seen.label));
        let Some(group) = group.or((seen.label == LIGHT).then_some(watching.groups.len())) else {
            continue;
        };
        let repeats = |(other, known): &(usize, Observation)| {
            *other == group && bounds_of(known).iou(bounds_of(&seen)) > SAME_OBJECT
        };
        if bounds_of(&seen).area() > 0.0
            && !is_own_bonnet(&seen, whole)
            && !kept.iter().any(repeats)
        {
            kept.push((group, seen));
        }
    }
    kept
}

fn starts_a_track(seen: &Observation, config: &SceneConfig) -> bool {
    seen.score >= config.watching.start.min(config.scores_of(&seen.label).seen)
}

impl Tracker {
    /// Moves every track on to this frame.
    pub(super) fn follow(&mut self, luma: &Luma, seconds: f64) {
        let step =
            self.seconds.replace(seconds).map_or(0.0, |last| (seconds - last).min(LONGEST_STEP));
        self.tracks.iter_mut().for_each(|track| track.follow(luma, seconds, step.max(1e-3) as f32));
    }

    /// Takes in a look at the frame that was last followed, and gives the tracks that end.
    pub(super) fn correct(
        &mut self,
        found: &[(usize, Observation)],
        luma: &Luma,
        whole: BoundingBox,
        config: &SceneConfig,
    ) -> Vec<Track> {
        let seconds = self.seconds.unwrap_or_default();
        let mut pairs = Vec::new();
        for (index, (group, seen)) in found.iter().enumerate() {
            let (bounds, is_sure) = (bounds_of(seen), starts_a_track(seen, config));
            let patch = luma.patch(bounds);
            for (place, track) in
                self.tracks.iter().enumerate().filter(|(_, track)| track.group == *group)
            {
                pairs.extend(
                    affinity(track, (bounds, patch.as_ref()), whole, is_sure)
                        .map(|worth| (worth, place, index)),
                );
            }
        }
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (mut is_matched, mut is_taken) =
            (vec![false; self.tracks.len()], vec![false; found.len()]);
        let mut sure = Vec::new();
        for (_, place, index) in pairs {
            if !is_matched[place] && !is_taken[index] {
                (is_matched[place], is_taken[index]) = (true, true);
                self.tracks[place].take(&found[index].1, luma, seconds);
                if starts_a_track(&found[index].1, config) {
                    sure.push(place);
                }
            }
        }
        for place in sure {
            let Track { group, bounds, .. } = self.tracks[place];
            // Of two that cover each other, the older is the object.
            let is_covered = self.tracks[..place].iter().any(|older| older.covers(group, bounds));
            let track = &mut self.tracks[place];
            track.proofs += u32::from(!is_covered);
            track.is_confirmed |= track.proofs >= 2 && track.score >= config.watching.confirm;
        }

        let mut is_matched = is_matched.into_iter();
        let has_ended = |track: &mut Track| {
            let has_left = track.bounds.intersection(whole).area() < 0.3 * track.bounds.area();
            let patience = PATIENCE[usize::from(track.is_standing(seconds))];
            track.misses = if is_matched.next() == Some(true) { 0 } else { track.misses + 1 };
            let is_doubted = !track.is_confirmed && track.misses > u32::from(track.is_in_sight);
            track.misses > 0 && (has_left || is_doubted || track.unseen > patience)
        };
        let ended = self.tracks.extract_if(.., has_ended).collect();
        for ((group, seen), _) in found
            .iter()
            .zip(is_taken)
            .filter(|((_, seen), is_taken)| !is_taken && starts_a_track(seen, config))
        {
            self.start(*group, seen, luma, seconds);
        }
        ended
    }

    fn start(&mut self, group: usize, seen: &Observation, luma: &Luma, seconds: f64) {
        let bounds = bounds_of(seen);
        if self.tracks.iter().any(|track| track.covers(group, bounds)) {
            return;
        }
        self.serials += 1;
        let track = self.tracks.push_mut(Track {
            serial: self.serials,
            group,
            votes: BTreeMap::new(),
            score: 0.0,
            bounds,
            velocity: None,
            patch: None,
            is_in_sight: true,
            hits: 0,
            proofs: 1,
            is_confirmed: false,
            misses: 0,
            unseen: 0.0,
            travel: [0.0; 2],
            rest: ([0.0; 2], seconds),
            first: seconds,
            last: seconds,
            has_moved: false,
            has_stood: false,
        });
        track.take(seen, luma, seconds);
    }
}

/// How well a box continues a track, if it can. Overlaps with sure boxes rank first, then those with doubtful ones, and
/// last the likeness of a lost track to a sure box nearby.
fn affinity(
    track: &Track,
    (bounds, patch): (BoundingBox, Option<&Patch>),
    whole: BoundingBox,
    is_sure: bool,
) -> Option<f32> {
    let overlap = track.bounds.intersection(whole).iou(bounds);
    let likeness = track.patch.as_ref().zip(patch).map(|(own, seen)| own.likeness(seen));
    // Another vehicle may be passing in front of one that has long been hidden.
    let may_be_another = !track.is_in_sight
        && track.unseen > PATIENCE[0]
        && likeness.is_some_and(|likeness| likeness < ALIKE / 2.0);
    if overlap > OVERLAPS[usize::from(!is_sure)] && !may_be_another {
        return Some(overlap + if is_sure { 2.0 } else { 1.0 });
    }
    let (apart, growth) = (
        length(minus(bounds.centre(), track.bounds.centre())) / size(bounds),
        size(bounds) / size(track.bounds),
    );
    let is_near = apart < 2.0 && (0.6..1.6).contains(&growth);
    likeness.filter(|&likeness| is_sure && !track.is_in_sight && is_near && likeness > ALIKE)
}
