//! What one road user does at each line and zone.
//!
//! An offence is reported only where the doubts all speak for the road user: a missed one costs less than one invented.

use inner_loops::patch::size;

use super::EventKind;
use super::geometry::{Point, contains, crossing, distance, dot, length, minus, normal, unit};
use super::tracker::Track;
use super::zones::{Line, Zone};

/// A foot is clearly on one side of a line from this share of its box's size on. Nearer, a box's jitter would cross it.
const CLEAR: f32 = 0.1;
/// How long a light must have been red when a vehicle's box first touches its line.
const GRACE: f64 = 0.3;
/// How long a foot must be in a zone to have entered it.
const ENTERED: f64 = 0.2;
/// How far a vehicle must go against a zone's direction, in its own sizes, and the least cosine with that way.
const WRONG_WAY: (f32, f32) = (0.6, 0.6);

/// What has happened, and when; and across a line, which way.
pub(super) type Happening = (EventKind, f64, Option<&'static str>);

#[derive(Clone, Debug, Default)]
pub(super) struct AtLine {
    /// The side that it was last clearly on, as a sign along the normal.
    side: Option<f32>,
    /// When its foot last went across the segment, and to which side.
    passage: Option<(f64, f32)>,
    /// When it was last seen with its whole box before a stop line.
    was_clear: Option<f64>,
    /// Whether it has been reported going each way.
    has_crossed: [bool; 2],
}

impl AtLine {
    /// `before` is the foot's last place and time. `red_since` is that of the line's light, if an offence can be judged.
    pub(super) fn update(
        &mut self,
        line: &Line,
        track: &Track,
        before: Option<(Point, f64)>,
        seconds: f64,
        red_since: Option<f64>,
    ) -> Vec<Happening> {
        let (segment, foot, bounds) = ([line.from, line.to], track.foot(), track.bounds);
        let (apart, onwards) = (
            distance(segment, foot),
            line.direction.map(|direction| dot(direction, normal(segment)).signum()),
        );
        if let Some((from, then)) = before
            && let Some(share) = crossing(segment, [from, foot])
        {
            self.passage = Some((then + f64::from(share) * (seconds - then), apart.signum()));
        }
        let corners = [
            [bounds.x0, bounds.y0],
            [bounds.x1, bounds.y0],
            [bounds.x0, bounds.y1],
            [bounds.x1, bounds.y1],
        ];
        if onwards.is_some_and(|onwards| {
            corners.iter().all(|&corner| distance(segment, corner) * onwards < 0.0)
        }) {
            self.was_clear = Some(seconds);
        }
        if apart.abs() < CLEAR * size(bounds) {
            return Vec::new();
        }

        let side = apart.signum();
        let (has_changed, passage) = (self.side.replace(side) == Some(-side), self.passage.take());
        let Some((time, _)) = passage.filter(|&(_, to)| has_changed && to == side) else {
            return Vec::new();
        };
        if std::mem::replace(&mut self.has_crossed[usize::from(side > 0.0)], true) {
            return Vec::new();
        }
        let heading = Some(heading(normal(segment).map(|part| part * side)));
        let is_at_red = onwards == Some(side)
            && track.has_moved
            && red_since.zip(self.was_clear).is_some_and(|(red, clear)| red + GRACE <= clear);
        let kinds = [EventKind::Cross].into_iter().chain(is_at_red.then_some(EventKind::RedLight));
        kinds.map(|kind| (kind, time, heading)).collect()
    }
}

fn heading([x, y]: Point) -> &'static str {
    match (x.abs() > y.abs(), x > 0.0, y > 0.0) {
        (true, true, _) => "right",
        (true, false, _) => "left",
        (false, _, true) => "down",
        (false, _, false) => "up",
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct InZone {
    since: Option<f64>,
    /// Its travel where it had gone furthest the right way, and its hits by then.
    furthest: Option<(Point, u32)>,
    reported: Vec<EventKind>,
}

impl InZone {
    /// For a road user that was in the zone when watching began, and so was not seen to enter.
    pub(super) fn already(zone: &Zone, track: &Track) -> Self {
        Self {
            reported: Vec::from_iter(
                contains(&zone.points, track.foot()).then_some(EventKind::Enter),
            ),
            ..Self::default()
        }
    }

    /// Standing is judged only if `is_steady`, and the direction only if the track also `may_offend`.
    pub(super) fn update(
        &mut self,
        zone: &Zone,
        track: &Track,
        seconds: f64,
        is_steady: bool,
        may_offend: bool,
    ) -> Vec<Happening> {
        if !contains(&zone.points, track.foot()) {
            (self.since, self.furthest) = (None, None);
            return Vec::new();
        }
        let since = *self.since.get_or_insert(seconds);
        let stood_until = track.rest.1.max(since) + zone.stand_seconds;
        let goes_against =
            self.goes_against(zone.direction.filter(|_| is_steady && may_offend), track);
        let mut found = vec![
            (EventKind::Enter, since, seconds - since >= ENTERED),
            // A detection after that time shows that the box is not left on the empty road.
            (EventKind::Stand, stood_until, is_steady && track.last >= stood_until),
            (EventKind::WrongWay, seconds, goes_against),
        ];
        found.retain(|(kind, _, holds)| *holds && !self.reported.contains(kind));
        self.reported.extend(found.iter().map(|&(kind, ..)| kind));
        found.into_iter().map(|(kind, time, _)| (kind, time, None)).collect()
    }

    fn goes_against(&mut self, direction: Option<Point>, track: &Track) -> bool {
        let Some(direction) = direction.map(unit) else {
            self.furthest = None;
            return false;
        };
        let (start, hits) = *self.furthest.get_or_insert((track.travel, track.hits));
        let way = minus(track.travel, start);
        let back = -dot(way, direction);
        if back < 0.0 {
            self.furthest = Some((track.travel, track.hits));
        }
        back > WRONG_WAY.0 * size(track.bounds)
            && back > WRONG_WAY.1 * length(way)
            && track.hits > hits
            && track.last >= self.since.unwrap_or(0.0)
    }
}
