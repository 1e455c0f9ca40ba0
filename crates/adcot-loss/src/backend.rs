//! What a backend implements: a summary of the logits, from which both losses follow in a few small operations.

use std::ops::Range;
use std::sync::Arc;

use burn::tensor::backend::Backend;
use burn::tensor::ops::FloatTensor;
use ndarray::Array2;

use crate::plan::Plan;
use crate::{Error, HeadLosses, head, reference};

/// The logit of an empty bucket. It acts as −∞, but gives zero instead of NaN when multiplied by zero.
pub(crate) const EMPTY: f32 = -1e30;

/// The columns of a summary that follow the listed tokens' logits, counted from the first of them.
pub(crate) mod column {
    /// The log-sum-exp of the logits of all unlisted tokens. It is summed by itself, since subtracting the listed
    /// tokens from the whole would lose it once the student is confident.
    pub(crate) const REST: usize = 0;
    /// Σ p·(log p − logit) over a dense teacher's probabilities p.
    pub(crate) const CROSS: usize = 1;
    /// Σ p over the same.
    pub(crate) const MASS: usize = 2;
    /// How many such columns there are.
    pub(crate) const COUNT: usize = 3;
}

/// The logits `hidden · headᵀ` and what is wanted of them, in a backend's primitive tensors. All of it is checked.
#[derive(Debug, Clone)]
pub struct Logits<T> {
    /// `[positions, width]`
    pub(crate) hidden: T,
    /// `[vocabulary, width]`
    pub(crate) head: T,
    /// `[positions, listed]`: the tokens whose logits are wanted, each at most once in a row.
    pub(crate) listed: Arc<Array2<Option<u32>>>,
    /// A dense teacher's log-probabilities: `[rows, vocabulary]`.
    pub(crate) teacher: Option<T>,
    /// The row of `teacher` for each position.
    pub(crate) teacher_rows: Arc<[Option<usize>]>,
}

impl<T> Logits<T> {
    pub(crate) fn map<U>(self, convert: impl Fn(T) -> U) -> Logits<U> {
        Logits {
            hidden: convert(self.hidden),
            head: convert(self.head),
            listed: self.listed,
            teacher: self.teacher.map(convert),
            teacher_rows: self.teacher_rows,
        }
    }
}

/// Gives the weights of the hard and the soft loss in the total, up to a factor. On a GPU, calling it would wait.
pub(crate) type Weights<'a> = &'a dyn Fn() -> Option<[f32; 2]>;

/// A summary, and the gradients of the hidden states and the head for the losses at these weights. All are in f32, so
/// that scaling a gradient does not round it twice.
#[derive(Debug)]
pub struct Ahead<T> {
    pub(crate) summary: T,
    pub(crate) weights: [f32; 2],
    pub(crate) gradients: [Option<T>; 2],
}

/// A backend that the loss runs on. Use it as a bound in code that is generic over the backend.
///
/// A new backend starts with an empty `impl`, which computes in plain burn operations and keeps all the logits.
pub trait LossBackend: Backend {
    /// Returns `[positions, listed + 3]` in f32: the listed tokens' logits, and then the columns of `column`.
    #[doc(hidden)]
    fn summarise_logits(logits: Logits<FloatTensor<Self>>) -> FloatTensor<Self> {
        reference::summarise::<Self>(logits)
    }

    /// Both losses, for a caller that may know how it will weigh them.
    #[doc(hidden)]
    fn losses(
        logits: Logits<FloatTensor<Self>>,
        plan: Arc<Plan>,
        _weights: Weights,
    ) -> Result<HeadLosses<Self>, Error> {
        head::from_summary(Self::summarise_logits(logits), &plan)
    }
}

/// The backward pass of [`LossBackend`], which computes the logits a second time instead of keeping them.
pub trait LossGradients: LossBackend {
    /// From a `summary` and its `gradient`, returns those gradients of the hidden states and the head that are `wanted`.
    fn summarise_logits_backward(
        logits: Logits<FloatTensor<Self>>,
        summary: FloatTensor<Self>,
        gradient: FloatTensor<Self>,
        wanted: [bool; 2],
    ) -> [Option<FloatTensor<Self>>; 2];

    /// Both passes at once, which spares the second computing of the logits. `None` where that is not offered.
    #[doc(hidden)]
    fn summarise_ahead(
        _logits: &Logits<FloatTensor<Self>>,
        _plan: &Plan,
        _weights: Weights,
        _wanted: [bool; 2],
    ) -> Option<Ahead<FloatTensor<Self>>> {
        None
    }
}

/// Cuts the vocabulary into chunks of `size` tokens.
pub(crate) fn chunks(vocabulary: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..vocabulary).step_by(size).map(move |start| start..vocabulary.min(start + size))
}
