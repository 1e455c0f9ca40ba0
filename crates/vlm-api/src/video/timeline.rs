//! When a file's frames are shown, and the even ticks that a [`Video`](super::Video) counts in.

/// How far a frame may be from its place at an even rate, in seconds, and still count as on it.
const JITTER: f64 = 0.1;
/// Frames are stored out of order by less than this many seconds. A greater step back is a new recording.
const REORDERING: f64 = 2.0;

/// What the container says of one stored picture.
pub(super) struct Packet {
    pub time: Option<f64>,
    pub is_key: bool,
    /// Decoded for the sake of others, and never shown.
    pub is_hidden: bool,
}

pub(super) struct Timeline {
    /// Ticks a second.
    pub rate: f64,
    pub ticks: usize,
    /// Each frame's timestamp, rising. Empty if the file has none that can be trusted.
    pub times: Vec<f64>,
    /// Whether each tick is a frame.
    is_even: bool,
}

impl Timeline {
    /// `None` if no frame can be shown.
    pub(super) fn new(packets: &[Packet], stated_rate: f64) -> Option<Self> {
        // What comes before the first key frame cannot be decoded.
        let packets = &packets[packets.iter().position(|packet| packet.is_key).unwrap_or(0)..];
        let first = packets.first()?.time;
        let is_shown = |packet: &&Packet| {
            let leads = packet.time.zip(first).is_some_and(|(time, first)| time < first);
            !packet.is_hidden && !leads
        };
        let times: Option<Vec<f64>> = packets.iter().map(|packet| packet.time).collect();
        if times.is_none_or(|times| times.windows(2).any(|pair| pair[1] < pair[0] - REORDERING)) {
            let ticks = packets.iter().filter(|packet| !packet.is_hidden).count();
            let counted = Self { rate: stated_rate, ticks, times: Vec::new(), is_even: true };
            return (ticks > 0).then_some(counted);
        }

        let mut times: Vec<f64> =
            packets.iter().filter(is_shown).filter_map(|packet| packet.time).collect();
        times.sort_by(f64::total_cmp);
        let mut gaps: Vec<f64> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.retain(|&gap| gap > 0.0);
        gaps.sort_by(f64::total_cmp);
        let usual_gap = gaps.get(gaps.len() / 2).copied().unwrap_or(1.0 / stated_rate);
        // VP8 stores a reference that is never shown as a packet, a moment from a real one.
        times.dedup_by(|later, earlier| *later - *earlier < (usual_gap / 4.0).min(0.002));

        let (start, span) = (*times.first()?, times.last()? - times.first()?);
        let fits = |rate: &f64| {
            let is_in_place = |(index, time): (usize, &f64)| {
                (time - start - index as f64 / rate).abs() <= JITTER.max(0.5 / rate)
            };
            times.iter().enumerate().all(is_in_place)
        };
        Some(match [stated_rate, (times.len() - 1) as f64 / span].into_iter().find(fits) {
            Some(rate) => Self { rate, ticks: times.len(), times, is_even: true },
            None => {
                // A file may slow down for most of its frames, and its quick part still counts.
                let gap = gaps.get(gaps.len() / 10).map_or(usual_gap, |&gap| gap.max(1.0 / 120.0));
                let ticks = ((span / gap).round() as usize).saturating_add(1);
                Self { rate: 1.0 / gap, ticks, times, is_even: false }
            }
        })
    }

    /// The frame that is on the screen at `tick`.
    pub(super) fn frame_at(&self, tick: usize) -> usize {
        if self.is_even {
            return tick;
        }
        let time = self.times[0] + (tick as f64 + 0.5) / self.rate;
        self.times.partition_point(|&shown| shown <= time) - 1
    }

    /// The tick, with its fraction, at which the frame that is on the screen at `tick` appeared.
    pub(super) fn first_shown(&self, tick: usize) -> f64 {
        if self.is_even {
            return tick as f64;
        }
        (self.times[self.frame_at(tick)] - self.times[0]) * self.rate
    }

    /// A time after the frame before this one, and not after this one.
    pub(super) fn just_before(&self, frame: usize) -> f64 {
        let earlier = frame.checked_sub(1).map_or(self.times[0] - 0.01, |at| self.times[at]);
        earlier.midpoint(self.times[frame])
    }
}
