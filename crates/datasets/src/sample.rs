use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One question, with its pictures and its right answers.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// The sample's name. A record without one is named by its position, counted from 1.
    pub id: String,
    /// The question, without its options.
    pub question: String,
    /// Context that the question depends on. See [`full_question`](Self::full_question).
    pub hint: Option<String>,
    /// The pictures, in order.
    pub images: Vec<Picture>,
    /// A video file, ready to open.
    pub video: Option<PathBuf>,
    /// Boxes on the first picture that the question refers to. See [`Region::outline`].
    pub regions: Vec<Region>,
    /// The options, at most 26, lettered from A. An open question has none.
    pub options: Vec<String>,
    /// With options, the right ones as capital letters in order, one an item. Otherwise the
    /// reference texts, repeats included. Empty where the answers are withheld.
    pub answers: Vec<String>,
    /// The broad group of questions, such as `perception`.
    pub task: Option<String>,
    /// The narrow group of questions, such as `signs`.
    pub category: Option<String>,
    /// Groups samples that must not be split between training and test.
    pub scene: Option<String>,
    /// The record's other keys, which are written back as they came.
    pub extra: Map<String, Value>,
}

/// How a question is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// By one option.
    SingleChoice,
    /// By several options, all of which must be picked.
    MultipleChoice,
    /// In free text.
    Open,
}

/// A picture that has not been decoded. Cloning shares the bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Picture {
    /// A path that is ready to open: the dataset's folder has been put in front of it.
    File(PathBuf),
    /// The bytes of a picture file that was stored inside the dataset.
    Embedded(Arc<[u8]>),
}

/// A box in pixels from the picture's top left corner, stored as `[x, y, width, height]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f64; 4]", into = "[f64; 4]")]
pub struct Region {
    /// The left edge.
    pub x: f64,
    /// The top edge.
    pub y: f64,
    /// The distance to the right edge.
    pub width: f64,
    /// The distance to the bottom edge.
    pub height: f64,
}

impl Sample {
    /// An open question with no pictures and no answers.
    pub fn new(id: impl Into<String>, question: impl Into<String>) -> Self {
        Self { id: id.into(), question: question.into(), ..Self::default() }
    }

    /// How the question is answered. Options with withheld answers count as a single choice.
    pub fn kind(&self) -> Kind {
        match (self.options.len(), self.answers.len()) {
            (0, _) => Kind::Open,
            (_, 0 | 1) => Kind::SingleChoice,
            _ => Kind::MultipleChoice,
        }
    }

    /// The positions of the right options, counted from 0.
    pub fn right_options(&self) -> Vec<usize> {
        let offered = letters().take(self.options.len()).enumerate();
        offered
            .filter(|&(_, letter)| self.answers.iter().any(|answer| answer.chars().eq([letter])))
            .map(|(position, _)| position)
            .collect()
    }

    /// The text to ask a model: any hint on a line of its own, then the question.
    pub fn full_question(&self) -> String {
        match &self.hint {
            Some(hint) => format!("Hint: {hint}\n{}", self.question),
            None => self.question.clone(),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::SingleChoice => "single choice",
            Self::MultipleChoice => "multiple choice",
            Self::Open => "open",
        })
    }
}

impl fmt::Debug for Picture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(formatter, "File({path:?})"),
            Self::Embedded(bytes) => write!(formatter, "Embedded({} bytes)", bytes.len()),
        }
    }
}

impl Region {
    /// Draws the box as CODA-LM shows it to a model: red, two pixels wide, inside its edges.
    ///
    /// `rgb` holds rows of `picture_width` pixels, three bytes each. What falls outside is left out.
    pub fn outline(&self, rgb: &mut [u8], picture_width: u32) {
        const RED: [u8; 3] = [255, 0, 0];
        const THICKNESS: f64 = 2.0;
        let (left, right) = (self.x.floor(), (self.x + self.width).floor());
        let (top, bottom) = (self.y.floor(), (self.y + self.height).floor());

        let rows = rgb.chunks_exact_mut(picture_width.max(1) as usize * 3);
        for (y, row) in rows.enumerate() {
            for (x, pixel) in row.chunks_exact_mut(3).enumerate() {
                let (x, y) = (x as f64, y as f64);
                let depth = (x - left).min(right - x).min(y - top).min(bottom - y);
                if (0.0..THICKNESS).contains(&depth) {
                    pixel.copy_from_slice(&RED);
                }
            }
        }
    }
}

impl From<[f64; 4]> for Region {
    fn from([x, y, width, height]: [f64; 4]) -> Self {
        Self { x, y, width, height }
    }
}

impl From<Region> for [f64; 4] {
    fn from(region: Region) -> Self {
        [region.x, region.y, region.width, region.height]
    }
}

/// The letters that options go by.
pub(crate) fn letters() -> impl Iterator<Item = char> {
    'A'..='Z'
}
