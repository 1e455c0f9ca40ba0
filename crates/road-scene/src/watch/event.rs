//! What watching reports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use vlm_api::{BoundingBox, Image, Observation, Passage, Status, Value};

/// What happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A road user is first seen.
    #[default]
    Appear,
    /// One crosses a line.
    Cross,
    /// One enters a zone.
    Enter,
    /// One has stood in a zone for that zone's time.
    Stand,
    /// One goes against a zone's direction.
    WrongWay,
    /// One crosses a stop line whose light was red before it got there.
    RedLight,
    /// A light changes its colour.
    Light,
    /// The model has answered a question.
    Answer,
    /// A live stream broke off.
    Lost,
    /// Its frames come again.
    Resumed,
}

/// Something that happened. In JSON, what does not apply is left out.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// What it was.
    #[serde(rename = "event")]
    pub kind: EventKind,
    /// When, from the start of the file or of the stream. It is reported once it is certain, which can be a little later.
    #[serde(serialize_with = "hundredths")]
    pub seconds: f64,
    /// The same in UTC, of a live stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock: Option<String>,
    /// In words.
    pub text: String,
    /// The road user's number, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub track: Option<u64>,
    /// Its class, as judged so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Its box, or the light's, in the [`frame`](Self::frame).
    #[serde(rename = "box", skip_serializing_if = "Option::is_none")]
    pub bounds: Option<BoundingBox>,
    /// The name of the line, the zone or the light.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// Across a line: `left`, `right`, `up` or `down` in the picture.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heading: Option<&'static str>,
    /// `red`, `amber` or `green`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub colour: Option<String>,
    /// What the model was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// The count, or the yes or no, of its answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    /// That answer's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// The documents' rule for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Where that rule, or the answer, comes from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passages: Vec<Passage>,
    /// The frame that showed it.
    #[serde(skip)]
    pub frame: Option<Image>,
}

/// One road user, from its first sight to its last.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Sighting {
    /// Its number, from 1.
    pub track: u64,
    /// The class that it was taken for most.
    pub label: String,
    /// The detector's highest score for it.
    pub score: f32,
    /// When the detector first saw it, in seconds.
    pub first: f64,
    /// When it last did.
    pub last: f64,
    /// Whether it moved in the picture by over half its size.
    pub has_moved: bool,
    /// Whether it stood still there for two seconds.
    pub has_stood: bool,
}

/// One look of the detector's.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Look {
    /// Its time.
    #[serde(serialize_with = "hundredths")]
    pub seconds: f64,
    /// The boxes that the tracker was given.
    pub detections: Vec<Observation>,
    /// The road users in sight, by their numbers.
    pub tracks: BTreeMap<u64, Observation>,
    /// What it looked at.
    #[serde(skip)]
    pub frame: Image,
}

/// The totals of a whole watch.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(tag = "event", rename = "end")]
#[non_exhaustive]
pub struct Summary {
    /// The time of the last frame.
    #[serde(serialize_with = "hundredths")]
    pub seconds: f64,
    /// The tracks of each class.
    pub counts: BTreeMap<String, u64>,
    /// For each line and each heading, the crossings of each class.
    pub crossings: BTreeMap<String, BTreeMap<&'static str, BTreeMap<String, u64>>>,
    /// The frames in which tracks were followed.
    pub frames: u64,
    /// Those that the detector looked at.
    pub looks: u64,
    /// The frames of a live stream that came too fast.
    pub dropped: u64,
    /// The questions about a live stream that the model had no time for.
    pub unasked: u64,
    /// How often the stream came back.
    pub reconnections: u64,
    /// Whether the view stood still for most of the time.
    pub is_camera_fixed: bool,
}

fn hundredths<S: Serializer>(seconds: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64((seconds * 100.0).round() / 100.0)
}
