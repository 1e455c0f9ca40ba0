use std::sync::Arc;

/// One metric over a corpus: each item's score, and what it takes to total any set of the items.
///
/// BLEU and Meteor total counts, not scores, so the mean of [`values`](Self::values) is not their
/// corpus score. [`total`](Self::total) is right for every metric.
///
/// ```
/// let correct: vqa_metrics::Series = [1.0, 0.0, 1.0, 1.0].into_iter().collect();
/// assert_eq!(correct.total(), 0.75);
/// assert_eq!(correct.select([0, 1]).total(), 0.5);
/// ```
#[derive(Clone, Debug)]
pub struct Series {
    values: Vec<f64>,
    /// A row of `width` for each item. Rows add up, and `formula` turns a sum into a score.
    counts: Arc<[f64]>,
    width: usize,
    formula: fn(&[f64]) -> f64,
    /// Whether the total is the mean of the values.
    is_mean: bool,
}

impl Series {
    pub(crate) fn from_counts(
        counts: Arc<[f64]>,
        width: usize,
        formula: fn(&[f64]) -> f64,
    ) -> Self {
        Self {
            values: counts.chunks(width).map(formula).collect(),
            counts,
            width,
            formula,
            is_mean: false,
        }
    }

    /// Each item's score, in the corpus's order.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// The score of all the items together; 0 if there are none.
    pub fn total(&self) -> f64 {
        self.total_of(0..self.values.len())
    }

    /// The items at `indices`, such as one category. CIDEr keeps the whole corpus's word weights.
    ///
    /// # Panics
    ///
    /// If an index is out of range.
    pub fn select(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        let counts = indices.into_iter().flat_map(|index| self.row(index)).copied().collect();
        Self { is_mean: self.is_mean, ..Self::from_counts(counts, self.width, self.formula) }
    }

    /// Whether each item is right or wrong, and the total is the share that is right.
    pub(crate) fn is_proportion(&self) -> bool {
        self.is_mean && self.values.iter().all(|&value| value == 0.0 || value == 1.0)
    }

    /// This series' total less the other's, once the two have exchanged the items that `is_swapped` picks.
    pub(crate) fn difference_after_swaps(
        &self,
        other: &Self,
        mut is_swapped: impl FnMut(usize) -> bool,
    ) -> f64 {
        let mut sums = [vec![0.0; self.width], vec![0.0; self.width]];
        for index in 0..self.values.len() {
            let sides = if is_swapped(index) { [other, self] } else { [self, other] };
            for (sums, side) in sums.iter_mut().zip(sides) {
                sums.iter_mut().zip(side.row(index)).for_each(|(sum, count)| *sum += count);
            }
        }
        (self.formula)(&sums[0]) - (self.formula)(&sums[1])
    }

    pub(crate) fn total_of(&self, indices: impl IntoIterator<Item = usize>) -> f64 {
        (self.formula)(&self.sum(indices))
    }

    /// A series with one item for each group of this one's.
    pub(crate) fn merge(&self, groups: &[Vec<usize>]) -> Self {
        let counts = groups.iter().flat_map(|group| self.sum(group.iter().copied())).collect();
        Self::from_counts(counts, self.width, self.formula)
    }

    pub(crate) fn row(&self, index: usize) -> &[f64] {
        &self.counts[index * self.width..][..self.width]
    }

    fn sum(&self, indices: impl IntoIterator<Item = usize>) -> Vec<f64> {
        let mut sums = vec![0.0; self.width];
        for index in indices {
            for (sum, count) in sums.iter_mut().zip(self.row(index)) {
                *sum += count;
            }
        }
        sums
    }
}

/// Scores whose total is their mean.
impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let counts = values.into_iter().flat_map(|value| [value, 1.0]).collect();
        Self { is_mean: true, ..Self::from_counts(counts, 2, |sums| sums[0] / sums[1].max(1.0)) }
    }
}
