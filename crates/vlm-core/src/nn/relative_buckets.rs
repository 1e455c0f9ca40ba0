//! T5's bias on attention by relative position, which MPNet has too.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;

use super::Embedding;

/// Near distances have a bucket each, and far ones share buckets that widen logarithmically.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RelativeBuckets {
    /// Half the buckets are for each direction.
    Bidirectional,
    /// All are for the past, and the future is masked.
    Causal,
}

impl RelativeBuckets {
    pub(crate) const COUNT: usize = 32;
    pub(crate) const MAX_DISTANCE: usize = 128;
    const MASKED: f32 = -1e9;

    /// `[heads, length, length]`, from a table of `[buckets, heads]`.
    pub(crate) fn bias<B: Backend>(
        self,
        table: &Embedding,
        length: usize,
        device: &B::Device,
    ) -> Tensor<B, 3> {
        let buckets: Vec<u32> = (0..length)
            .flat_map(|query| (0..length).map(move |key| self.bucket(query, key) as u32))
            .collect();
        let by_head = table.look_up(&buckets, device).transpose();
        let [heads, _] = by_head.dims();
        let bias = by_head.reshape([heads, length, length]);
        match self {
            Self::Bidirectional => bias,
            Self::Causal => bias + Tensor::full([1, length, length], Self::MASKED, device).triu(1),
        }
    }

    fn bucket(self, query: usize, key: usize) -> usize {
        let (count, first) = match self {
            Self::Bidirectional if key > query => (Self::COUNT / 2, Self::COUNT / 2),
            Self::Bidirectional => (Self::COUNT / 2, 0),
            Self::Causal => (Self::COUNT, 0),
        };
        let (distance, exact) = (query.abs_diff(key), count / 2);
        if distance < exact {
            return first + distance;
        }
        let doublings = |distance: usize| (distance as f64 / exact as f64).log2();
        let far = doublings(distance) / doublings(Self::MAX_DISTANCE) * exact as f64;
        first + (exact + far as usize).min(count - 1)
    }
}
