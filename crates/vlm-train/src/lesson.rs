//! What a teacher said of a sample, as a dataset stores it.

use datasets::Sample;
use serde::{Deserialize, Serialize};
use vlm_api::TokenLogprob;

/// The value of a sample's key `teacher`. Only `answer` is needed, so people can write one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lesson {
    #[serde(default)]
    pub(crate) model: String,
    #[serde(default)]
    pub(crate) reasoning: String,
    pub(crate) answer: String,
    /// Whether the answer reached the token limit, and so has no end to learn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) cut_short: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tokens: Vec<Position>,
}

/// A token that the teacher wrote, and the likeliest there with their log-probabilities.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) token: Spelling,
    pub(crate) top: Vec<(Spelling, f32)>,
}

/// A token in any vocabulary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Spelling {
    Text(String),
    /// Part of a character.
    Bytes(Vec<u8>),
}

impl Lesson {
    pub(crate) fn of(sample: &Sample) -> Result<Option<Self>, String> {
        let stored = sample.extra.get(Sample::TEACHER).filter(|stored| !stored.is_null());
        stored
            .map(Self::deserialize)
            .transpose()
            .map_err(|error| format!("its key `teacher` is not as `teach` writes it: {error}"))
    }

    pub(crate) fn added_to(&self, sample: &Sample) -> Sample {
        let mut taught = sample.clone();
        // Through text, which keeps an f32's few digits.
        let json = serde_json::to_string(self).and_then(|json| serde_json::from_str(&json));
        taught.extra.insert(Sample::TEACHER.into(), json.expect("a lesson is JSON"));
        taught
    }
}

impl From<&TokenLogprob> for Position {
    fn from(written: &TokenLogprob) -> Self {
        let others = written.top.iter().filter(|other| other.bytes != written.bytes);
        let top = [written].into_iter().chain(others).filter(|token| token.logprob.is_finite());
        Self {
            token: Spelling::new(&written.bytes),
            top: top.map(|token| (Spelling::new(&token.bytes), token.logprob)).collect(),
        }
    }
}

impl Spelling {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Bytes(bytes.to_vec()), |text| Self::Text(text.to_owned()))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}
