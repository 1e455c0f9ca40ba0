//! What a store holds, as callers and the page see it.

use std::collections::BTreeMap;

use datasets::Region;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Draft;

/// Where an item is in review. The first three are RoadSceneVQA's stages A, B and C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stage {
    /// One of the model's candidates is picked.
    Pick,
    /// The question and its answer are put right.
    Revise,
    /// A panel votes.
    Vote,
    /// A majority approved.
    Admitted,
    /// Someone found it of no use.
    Discarded,
}

/// A picture, a clip or a passage under review.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Item {
    /// Its number in the store.
    pub id: i64,
    /// Grows with each change of the stage.
    pub version: i64,
    /// Where it is in review.
    pub stage: Stage,
    /// The sample's id.
    pub name: String,
    /// How many pictures it has.
    pub pictures: usize,
    /// Whether it has a clip.
    pub has_clip: bool,
    /// The passage or the hint that the question rests on.
    pub context: Option<String>,
    /// What the model proposed, best first.
    pub candidates: Vec<Candidate>,
    /// The question as it stands.
    pub draft: Draft,
    /// What the judge and the panel have said against it. Those of a vote that is still open are held back.
    pub comments: Vec<Comment>,
}

/// One of a model's proposals.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The question and its answer.
    pub draft: Draft,
    /// The judge model's estimate, from 0 to 1, of what it adds to reasoning about the scene.
    pub score: f32,
    /// What the rules and the judge made of it.
    pub checks: Value,
}

/// A remark on an item.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Comment {
    /// A person, or the judge model.
    pub by: String,
    /// What they said.
    pub text: String,
}

/// What a person does to an item.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Takes a candidate on to revision.
    Pick {
        /// Counted from 0.
        candidate: usize,
    },
    /// Sends a question to the panel.
    Revise {
        /// The question, put right.
        draft: Draft,
    },
    /// A majority of the panel admits the item. Once none is possible, it goes back to revision.
    Vote {
        /// For or against.
        approve: bool,
        /// For whoever revises it.
        #[serde(default)]
        comment: String,
    },
    /// Gives an item up, at picking or at revision.
    Discard,
}

/// How far review has come.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Progress {
    /// The items at each stage that has any.
    pub stages: BTreeMap<Stage, usize>,
    /// The size of the panel.
    pub panel: usize,
    /// The votes that were cast.
    pub votes: usize,
    /// The share of the pairs of votes on one question that are alike.
    pub agreement: Option<f64>,
    /// That share beyond chance, as in Fleiss' kappa: 0 is chance, and 1 is full agreement.
    pub kappa: Option<f64>,
    /// Each person's number of actions.
    pub people: BTreeMap<String, usize>,
}

/// The parts of a sample that review leaves alone, besides its media.
#[derive(Serialize, Deserialize)]
pub(super) struct Fixed {
    pub(super) id: String,
    pub(super) hint: Option<String>,
    pub(super) scene: Option<String>,
    pub(super) regions: Vec<Region>,
    pub(super) extra: Map<String, Value>,
    /// A hash of the content that the media had when the item was added. The first release did not record it.
    pub(super) media: Option<String>,
}
