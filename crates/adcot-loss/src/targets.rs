use std::iter::{self, Sum};

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;

/// A teacher's distribution over the student's vocabulary: one row for each token of its answer.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Teacher<B: Backend> {
    /// Log-probabilities of every token: `[rows, vocabulary]`, with −∞ for an impossible one. No gradient flows to it.
    Dense(Tensor<B, 2>),
    /// Some tokens with their log-probabilities, as a server gives them. Rows may differ in length.
    ///
    /// All other tokens form one bucket, which has the rest of the mass, for the teacher and the student alike.
    TopK(Vec<Vec<(u32, f32)>>),
}

impl<B: Backend> Teacher<B> {
    /// A teacher that is sure of each token: for when only its answer is known.
    pub fn one_hot(tokens: impl IntoIterator<Item = u32>) -> Self {
        Self::TopK(tokens.into_iter().map(|token| vec![(token, 0.0)]).collect())
    }

    pub(crate) fn rows(&self) -> usize {
        match self {
            Self::Dense(log_probabilities) => log_probabilities.dims()[0],
            Self::TopK(rows) => rows.len(),
        }
    }
}

/// What the student should predict at each position. For a batch, lay its sequences end to end.
#[derive(Debug, Clone)]
pub struct Targets<B: Backend> {
    pub(crate) labels: Vec<Option<u32>>,
    pub(crate) teacher: Option<Teacher<B>>,
    /// The position at which each row of the teacher is scored.
    pub(crate) places: Vec<Option<usize>>,
}

impl<B: Backend> Targets<B> {
    /// The token that should follow each position, or `None` for a position with no hard loss.
    pub fn new(labels: impl IntoIterator<Item = Option<u32>>) -> Self {
        Self { labels: labels.into_iter().collect(), teacher: None, places: Vec::new() }
    }

    /// Scores the teacher's rows at the labelled positions, in order, until either runs out.
    ///
    /// This is the paper's KL over the first min(L, L′) positions of one sequence. Once the two answers differ, it
    /// compares distributions that follow different prefixes; [`with_teacher_at`](Self::with_teacher_at) avoids that.
    #[must_use]
    pub fn with_teacher(self, teacher: Teacher<B>) -> Self {
        let labelled = (0..self.labels.len()).filter(|&position| self.labels[position].is_some());
        let places: Vec<_> =
            labelled.map(Some).chain(iter::repeat(None)).take(teacher.rows()).collect();
        self.with_teacher_at(teacher, places)
    }

    /// Scores each row of the teacher at the position given for it, and skips a row whose position is `None`.
    ///
    /// The positions need no labels. Use this to score the student along the teacher's own answer, or for a batch.
    #[must_use]
    pub fn with_teacher_at(
        self,
        teacher: Teacher<B>,
        positions: impl IntoIterator<Item = Option<usize>>,
    ) -> Self {
        Self { teacher: Some(teacher), places: positions.into_iter().collect(), ..self }
    }

    /// How many positions each loss covers.
    pub fn counts(&self) -> Counts {
        Counts {
            hard: self.labels.iter().flatten().count(),
            soft: self.places.iter().flatten().count(),
        }
    }
}

/// Numbers of supervised positions. Those of micro-batches [`sum`](Iterator::sum) to those of their step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    /// Positions with a label.
    pub hard: usize,
    /// Positions with a row of the teacher.
    pub soft: usize,
}

impl Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            hard: sum.hard + part.hard,
            soft: sum.soft + part.soft,
        })
    }
}
