use burn::tensor::DType;

use crate::Counts;

/// Why tensors, targets or settings were refused.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The hidden states and the head do not fit together, or one is empty.
    #[error(
        "the hidden states have shape {hidden:?} and the head {head:?}, \
         but they must be [positions, width] and [vocabulary, width], and not empty"
    )]
    Shapes {
        /// The shape of the hidden states.
        hidden: [usize; 2],
        /// The shape of the head.
        head: [usize; 2],
    },
    /// A tensor's element type is not one that the kernels take.
    #[error("the type of the {tensor} is {}: cast to f32, bf16 or f16", found.name())]
    UnsupportedType {
        /// Which tensor.
        tensor: &'static str,
        /// Its element type.
        found: DType,
    },
    /// There is not one label for each position.
    #[error(
        "there are {labels} labels for {positions} positions: give None for a position to ignore"
    )]
    LabelCount {
        /// The number of labels.
        labels: usize,
        /// The number of hidden states.
        positions: usize,
    },
    /// A label is not a token of the vocabulary.
    #[error(
        "the label at position {position} is {label}, but the vocabulary has {vocabulary} tokens"
    )]
    LabelOutOfRange {
        /// Where the label stands.
        position: usize,
        /// The label.
        label: u32,
        /// The number of rows of the head.
        vocabulary: usize,
    },
    /// A dense teacher has another vocabulary than the head.
    #[error("the teacher has {teacher} tokens in its vocabulary, and the head has {vocabulary}")]
    TeacherVocabulary {
        /// The number of columns of the teacher.
        teacher: usize,
        /// The number of rows of the head.
        vocabulary: usize,
    },
    /// There is not one position for each row of the teacher.
    #[error(
        "the teacher has {rows} rows and {places} positions to score them at: give None for a row to skip"
    )]
    TeacherLength {
        /// The number of rows.
        rows: usize,
        /// The number of positions given.
        places: usize,
    },
    /// A row of the teacher is to be scored at a position that does not exist.
    #[error(
        "row {row} of the teacher is placed at position {position}, but there are {positions} positions"
    )]
    PositionOutOfRange {
        /// The teacher's row.
        row: usize,
        /// Where it was placed.
        position: usize,
        /// The number of hidden states.
        positions: usize,
    },
    /// Two rows of the teacher are to be scored at one position.
    #[error("rows {} and {} of the teacher are both placed at position {position}", rows[0], rows[1])]
    SharedPosition {
        /// The teacher's rows.
        rows: [usize; 2],
        /// Where they were placed.
        position: usize,
    },
    /// A teacher names a token that is not in the vocabulary.
    #[error(
        "row {row} of the teacher names token {token}, but the vocabulary has {vocabulary} tokens"
    )]
    TokenOutOfRange {
        /// The teacher's row.
        row: usize,
        /// The token.
        token: u32,
        /// The number of rows of the head.
        vocabulary: usize,
    },
    /// A teacher names a token twice in one row.
    #[error("row {row} of the teacher names token {token} twice: merge the two probabilities")]
    RepeatedToken {
        /// The teacher's row.
        row: usize,
        /// The token.
        token: u32,
    },
    /// A teacher's numbers are not log-probabilities.
    #[error(
        "the probabilities in row {row} of the teacher add up to {mass:.2}: it must hold log-probabilities"
    )]
    NotLogProbabilities {
        /// The teacher's row.
        row: usize,
        /// The sum of the exponentials of its numbers.
        mass: f64,
    },
    /// A micro-batch supervises more positions than the step that it is part of.
    #[error("the micro-batch has {part:?}, which is more than its whole step, {step:?}")]
    PartExceedsStep {
        /// The micro-batch's counts.
        part: Counts,
        /// The step's counts.
        step: Counts,
    },
    /// There is not one loss for each task.
    #[error("there are {losses} losses for {tasks} tasks")]
    TaskCount {
        /// The number of losses.
        losses: usize,
        /// The number of weights.
        tasks: usize,
    },
    /// The weights have no task, or no room to move.
    #[error(
        "uncertainty weights need a task and a limit above 0, but have {tasks} tasks and a limit of {limit}"
    )]
    InvalidWeights {
        /// The number of tasks.
        tasks: usize,
        /// The limit on log σ.
        limit: f64,
    },
}
