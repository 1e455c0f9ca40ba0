use serde::{Deserialize, Serialize};
use vlm_api::{Figure, Finish, Observation, Passage, Seconds, Status, Step, Tokens};

/// What a model made of one sample: a line of `predictions.jsonl`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Prediction {
    /// The sample's id.
    pub id: String,
    /// The reply, or the letter if options were scored. With rotation, to the unrotated question.
    pub answer: String,
    /// The letters of the chosen options. Empty if the reply names none.
    pub choices: Vec<char>,
    /// Why there is no answer. Such a sample scores zero, and a resumed run asks it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Why the reply ended.
    #[serde(default)]
    pub finish: Finish,
    /// Whether the reply answers the question, and in whose words.
    #[serde(default)]
    pub status: Status,
    /// Each option's probability, if options were scored. With rotation, its mean.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probabilities: Vec<f32>,
    /// The choices under each rotation, lettered as in the dataset.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rotations: Vec<Vec<char>>,
    /// What was seen in the pictures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observations: Vec<Observation>,
    /// The passages that were found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passages: Vec<Passage>,
    /// The figures that were found with them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub figures: Vec<Figure>,
    /// The lengths of the prompt and the reply, summed over rotations.
    #[serde(default)]
    pub tokens: Tokens,
    /// Where the time went, summed over rotations.
    #[serde(default)]
    pub seconds: Seconds,
    /// What was left out of the prompt to fit the model's context.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// How the answer came about, if the model explains itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// Lets a resumed run notice that other pictures have taken these files' names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) picture_bytes: Option<u64>,
}

impl Prediction {
    pub(crate) fn has_failed(&self) -> bool {
        self.error.is_some()
    }
}
