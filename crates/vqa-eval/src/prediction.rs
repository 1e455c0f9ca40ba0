use datasets::Sample;
use serde::{Deserialize, Serialize};
use vlm_api::{Figure, Finish, Observation, Passage, Seconds, Status, Step, Tokens};
use vqa_metrics::Item;

use crate::dataset::{file_digest, picture_file_bytes};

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
    /// A hash of the content of the sample's pictures and clip, which shows when others have taken their files' names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) media: Option<String>,
    /// What the first release recorded instead: the size of the pictures' files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) picture_bytes: Option<u64>,
}

impl Prediction {
    pub(crate) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// What a metric reads. For a choice, that is the letters.
    pub(crate) fn item(&self, sample: &Sample) -> Item {
        let mut item = if sample.options.is_empty() {
            let answer = &self.answer[..self.answer.floor_char_boundary(Item::MAX_TEXT_BYTES)];
            Item::new(sample.id.as_str(), answer, &sample.answers)
        } else {
            Item::new(
                sample.id.as_str(),
                String::from_iter(&self.choices),
                [sample.answers.concat()],
            )
        };
        (item.question, item.scene) = (Some(sample.full_question()), sample.scene.clone());
        item
    }

    /// Whether it answers other pictures, or another clip, than those that the sample's files now hold.
    pub(crate) fn is_stale(&self, sample: &Sample) -> bool {
        match (&self.media, self.picture_bytes) {
            _ if self.has_failed() => false,
            (Some(then), _) => file_digest(sample).is_some_and(|now| now != *then),
            (None, Some(then)) => picture_file_bytes(sample).is_some_and(|now| now != then),
            (None, None) => false,
        }
    }
}
