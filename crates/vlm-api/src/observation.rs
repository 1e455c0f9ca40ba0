use serde::{Deserialize, Serialize};

use crate::{Error, Identity, Image};

/// Turns a picture into observations. A detector is one.
///
/// ```
/// use vlm_api::{Error, Image, Kind, Observation, Perceiver};
///
/// struct Cones;
///
/// impl Perceiver for Cones {
///     fn name(&self) -> &str {
///         "cones"
///     }
///
///     fn perceive(&self, image: &Image) -> Result<Vec<Observation>, Error> {
///         let is_orange = image.rgb().starts_with(&[255, 128, 0]);
///         Ok(Vec::from_iter(is_orange.then(|| Observation::new(Kind::Object, "cone", 0.9).at(image.bounds()))))
///     }
/// }
///
/// assert_eq!(Cones.perceive(&Image::from_rgb(1, 1, vec![255, 128, 0])?)?[0].label, "cone");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Perceiver: Send + Sync {
    /// What people call it.
    fn name(&self) -> &str;

    /// What decides its observations. The default is the name alone.
    fn identity(&self) -> Identity {
        Identity::named(self.name())
    }

    /// The kinds of object that it looks for. Where it finds none of a kind, there is taken to be none.
    fn labels(&self) -> &[String] {
        &[]
    }

    /// What the picture shows, the surest first. Doubtful ones may be among them, with low scores.
    fn perceive(&self, image: &Image) -> Result<Vec<Observation>, Error>;

    /// The same for one of a video's many frames, where a quicker and coarser look is better.
    fn glance(&self, image: &Image) -> Result<Vec<Observation>, Error> {
        self.perceive(image)
    }
}

impl std::fmt::Debug for dyn Perceiver {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Perceiver").field(&self.name()).finish()
    }
}

/// Something seen in a picture.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Observation {
    /// What sort of thing the label names.
    pub kind: Kind,
    /// Such as `bus`, `red`, or a sign's caption.
    pub label: String,
    /// How sure the perceiver is, from 0 to 1.
    pub score: f32,
    /// Where it is. A condition of the whole scene has no box.
    #[serde(rename = "box", default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<BoundingBox>,
    /// Which of the prompt's pictures it is in, from 0.
    #[serde(default)]
    pub image: usize,
    /// Whether the answer rests on it.
    #[serde(default)]
    pub cited: bool,
}

impl Observation {
    /// An observation with no box.
    pub fn new(kind: Kind, label: impl Into<String>, score: f32) -> Self {
        Self { kind, label: label.into(), score, bounds: None, image: 0, cited: false }
    }

    /// The same, in this box.
    #[must_use]
    pub fn at(self, bounds: BoundingBox) -> Self {
        Self { bounds: Some(bounds), ..self }
    }
}

/// What an observation's label names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A road user or another thing.
    Object,
    /// The colour of a traffic light.
    Light,
    /// A sign, by the caption of its figure in the documents.
    Sign,
    /// The weather, the daylight or the road's state.
    Condition,
}

/// A rectangle in a picture's pixels, from its top left corner. In JSON it is `[x0, y0, x1, y1]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f32; 4]", into = "[f32; 4]")]
pub struct BoundingBox {
    /// The left edge.
    pub x0: f32,
    /// The top edge.
    pub y0: f32,
    /// The right edge.
    pub x1: f32,
    /// The bottom edge.
    pub y1: f32,
}

impl BoundingBox {
    /// Zero if the edges cross.
    pub fn width(self) -> f32 {
        (self.x1 - self.x0).max(0.0)
    }

    /// Zero if the edges cross.
    pub fn height(self) -> f32 {
        (self.y1 - self.y0).max(0.0)
    }

    /// In square pixels.
    pub fn area(self) -> f32 {
        self.width() * self.height()
    }

    /// `[x, y]`.
    pub fn centre(self) -> [f32; 2] {
        [self.x0.midpoint(self.x1), self.y0.midpoint(self.y1)]
    }

    /// Whether it is to the left of a picture's middle, in it or to its right. A wide box is in the middle for longer.
    #[doc(hidden)]
    pub fn side(self, picture_width: f32) -> std::cmp::Ordering {
        const MIDDLE: f32 = 0.07;
        let reach = (0.3 * self.width() / picture_width).max(MIDDLE);
        let offset = self.centre()[0] / picture_width - 0.5;
        (offset > reach).cmp(&(offset < -reach))
    }

    /// The part that is in both.
    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        Self {
            x0: self.x0.max(other.x0),
            y0: self.y0.max(other.y0),
            x1: self.x1.min(other.x1),
            y1: self.y1.min(other.y1),
        }
    }

    /// The area of their intersection over that of their union.
    pub fn iou(self, other: Self) -> f32 {
        let shared = self.intersection(other).area();
        shared / (self.area() + other.area() - shared).max(f32::MIN_POSITIVE)
    }

    /// Wider and higher by `margin` on every side.
    #[must_use]
    pub fn grown(self, margin: f32) -> Self {
        Self {
            x0: self.x0 - margin,
            y0: self.y0 - margin,
            x1: self.x1 + margin,
            y1: self.y1 + margin,
        }
    }
}

impl From<[f32; 4]> for BoundingBox {
    fn from([x0, y0, x1, y1]: [f32; 4]) -> Self {
        Self { x0, y0, x1, y1 }
    }
}

impl From<BoundingBox> for [f32; 4] {
    fn from(BoundingBox { x0, y0, x1, y1 }: BoundingBox) -> Self {
        [x0, y0, x1, y1]
    }
}
