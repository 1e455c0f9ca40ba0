use serde::{Deserialize, Serialize};

/// Receives [`Event`]s as they happen.
pub type OnEvent<'a> = &'a mut dyn FnMut(Event);

/// Something to show during teaching or training.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Work that goes sample by sample has got this far.
    Progress {
        /// What is being done.
        step: &'static str,
        /// The samples that are done.
        done: usize,
        /// All that there are to do.
        total: usize,
    },
    /// A sample is left out, and the rest go on.
    Skipped {
        /// The sample's id.
        id: &'a str,
        /// Why.
        reason: &'a str,
    },
    /// An earlier run's work is kept: so many steps, or taught samples.
    Resumed {
        /// How many.
        kept: usize,
    },
    /// The teacher's tokens were matched with the student's.
    Aligned {
        /// The share of the positions in the teacher's answers at which both have the same token boundaries.
        share: f64,
    },
    /// A step of training is done.
    Step {
        /// What it measured.
        record: &'a Record,
        /// The steps in the whole run.
        total: usize,
    },
}

/// What one step of training measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// Counted from 1.
    pub step: usize,
    /// What is minimised. With a teacher it is the weighted sum, which can be negative.
    pub loss: f32,
    /// The cross-entropy of the ground truth.
    pub hard: f32,
    /// The KL divergence from the teacher.
    pub soft: f32,
    /// The σ of the hard and of the soft loss. Without a teacher, both stay 1.
    pub sigma: [f32; 2],
    /// The root mean square of a gated fusion layer's gate, which starts at 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<f32>,
    /// The step's learning rate.
    pub learning_rate: f64,
    /// The gradient's length, before clipping.
    pub gradient_norm: f32,
    /// The cross-entropy on the validation samples, without any reasoning, after the last step of an epoch.
    pub validation: Option<f32>,
}
