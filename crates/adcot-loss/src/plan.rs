//! Checks the targets, and lays them out over the few buckets of the vocabulary that each position needs.
//!
//! A position has a bucket for each token that its label or its teacher names, and one for all other tokens.

use std::collections::HashSet;

use burn::tensor::backend::Backend;
use ndarray::{Array1, Array2, ArrayView1, s};

use crate::backend::{EMPTY, column};
use crate::{Error, Targets, Teacher};

/// How far from 1 the probabilities may add up to, as they can once their logarithms are rounded to bf16.
pub(crate) const MASS_TOLERANCE: f64 = 0.05;

/// Every array has a row for each supervised position. The last bucket is that of the unlisted tokens.
#[derive(Debug)]
pub struct Plan {
    /// Whether any position has a label, and whether any has a teacher.
    pub(crate) has_terms: [bool; 2],
    /// Which hidden states are supervised.
    pub(crate) positions: Vec<usize>,
    /// The token in each bucket but the last.
    pub(crate) listed: Array2<Option<u32>>,
    /// The position's row of a dense teacher.
    pub(crate) dense_rows: Vec<Option<usize>>,
    /// 1 in the label's bucket.
    pub(crate) label: Array2<f32>,
    /// A top-k teacher's probabilities, in the buckets of the tokens that it names.
    pub(crate) probabilities: Array2<f32>,
    /// Whether a top-k teacher names the bucket's token. The other buckets together are its rest.
    pub(crate) named: Array2<bool>,
    /// The probability that a top-k teacher leaves to its rest.
    pub(crate) rest: Array1<f32>,
    /// Σ p·log p over a top-k teacher's tokens and its rest.
    pub(crate) negative_entropy: Array1<f32>,
}

impl Plan {
    pub(crate) fn new<B: Backend>(
        targets: &Targets<B>,
        positions: usize,
        vocabulary: usize,
    ) -> Result<Self, Error> {
        check_labels(&targets.labels, positions, vocabulary)?;
        let teacher_rows = teacher_row_by_position(targets, vocabulary)?;
        let supervised = (0..positions).filter(|&position| {
            targets.labels[position].is_some() || teacher_rows[position].is_some()
        });
        let most_named = match &targets.teacher {
            Some(Teacher::TopK(rows)) => {
                teacher_rows.iter().flatten().map(|&row| rows[row].len()).max().unwrap_or(0)
            }
            _ => 0,
        };

        let mut plan = Self::empty(supervised.collect(), most_named + 1);
        plan.has_terms = [targets.counts().hard > 0, targets.counts().soft > 0];
        for (index, position) in plan.positions.clone().into_iter().enumerate() {
            match (&targets.teacher, teacher_rows[position]) {
                (Some(Teacher::TopK(rows)), Some(row)) => {
                    check_top_k(row, &rows[row], vocabulary)?;
                    plan.set_top_k(index, &rows[row], vocabulary);
                }
                (_, row) => plan.dense_rows[index] = row,
            }
            if let Some(label) = targets.labels[position] {
                plan.set_label(index, label);
            }
        }
        Ok(plan)
    }

    /// The gradient of `hard · CE + soft · KL` in one position's summary, as autodiff would find it.
    pub(crate) fn slope(
        &self,
        index: usize,
        summary: ArrayView1<f32>,
        [hard, soft]: [f32; 2],
    ) -> Array1<f32> {
        let listed = self.listed.ncols();
        let buckets = summary.slice(s![..=listed + column::REST]);
        let (label, p, rest) =
            (self.label.row(index), self.probabilities.row(index), self.rest[index]);
        let mut unnamed = buckets.to_owned();
        unnamed.zip_mut_with(&self.named.row(index), |logit, &named| {
            *logit = if named { EMPTY } else { *logit }
        });

        let mass = hard * label.sum() + soft * (p.sum() + rest + summary[listed + column::MASS]);
        let targets = &label * hard + (softmax(unnamed.view()) * rest + p) * soft;
        let mut slope = Array1::zeros(summary.len());
        slope.slice_mut(s![..buckets.len()]).assign(&(softmax(buckets) * mass - targets));
        slope[listed + column::CROSS] = soft;
        slope
    }

    fn empty(positions: Vec<usize>, listed: usize) -> Self {
        let rows = positions.len();
        Self {
            has_terms: [false; 2],
            positions,
            listed: Array2::default((rows, listed)),
            dense_rows: vec![None; rows],
            label: Array2::zeros((rows, listed + 1)),
            probabilities: Array2::zeros((rows, listed + 1)),
            named: Array2::default((rows, listed + 1)),
            rest: Array1::zeros(rows),
            negative_entropy: Array1::zeros(rows),
        }
    }

    fn set_top_k(&mut self, index: usize, tokens: &[(u32, f32)], vocabulary: usize) {
        for (bucket, &(token, log_probability)) in tokens.iter().enumerate() {
            self.listed[[index, bucket]] = Some(token);
            self.named[[index, bucket]] = true;
            self.probabilities[[index, bucket]] = log_probability.exp();
        }
        // With every token named, what is missing from 1 is rounding, which the student has no token to match.
        let rest = if tokens.len() == vocabulary { 0.0 } else { (1.0 - mass(tokens)).max(0.0) };
        self.rest[index] = rest as f32;
        let probabilities = probabilities(tokens).chain([rest]).filter(|&p| p > 0.0);
        self.negative_entropy[index] = probabilities.map(|p| p * p.ln()).sum::<f64>() as f32;
    }

    /// Puts the label in the teacher's bucket for that token, or else in the spare one after the teacher's.
    fn set_label(&mut self, index: usize, label: u32) {
        let mut listed = self.listed.row_mut(index);
        let spare = listed.len() - 1;
        let bucket = listed.iter().position(|&token| token == Some(label)).unwrap_or(spare);
        listed[bucket] = Some(label);
        self.label[[index, bucket]] = 1.0;
    }
}

fn softmax(logits: ArrayView1<f32>) -> Array1<f32> {
    let greatest = logits.fold(EMPTY, |greatest, &logit| greatest.max(logit));
    let odds = logits.mapv(|logit| (logit - greatest).exp());
    &odds / odds.sum()
}

fn probabilities(tokens: &[(u32, f32)]) -> impl Iterator<Item = f64> {
    tokens.iter().map(|&(_, log_probability)| f64::from(log_probability).exp())
}

fn mass(tokens: &[(u32, f32)]) -> f64 {
    probabilities(tokens).sum()
}

fn check_labels(labels: &[Option<u32>], positions: usize, vocabulary: usize) -> Result<(), Error> {
    if labels.len() != positions {
        return Err(Error::LabelCount { labels: labels.len(), positions });
    }
    for (position, &label) in labels.iter().enumerate() {
        if let Some(label) = label.filter(|&label| label as usize >= vocabulary) {
            return Err(Error::LabelOutOfRange { position, label, vocabulary });
        }
    }
    Ok(())
}

fn teacher_row_by_position<B: Backend>(
    targets: &Targets<B>,
    vocabulary: usize,
) -> Result<Vec<Option<usize>>, Error> {
    let positions = targets.labels.len();
    let mut by_position = vec![None; positions];
    let Some(teacher) = &targets.teacher else {
        return Ok(by_position);
    };
    if teacher.rows() != targets.places.len() {
        return Err(Error::TeacherLength { rows: teacher.rows(), places: targets.places.len() });
    }
    if let Teacher::Dense(dense) = teacher
        && dense.dims()[1] != vocabulary
    {
        return Err(Error::TeacherVocabulary { teacher: dense.dims()[1], vocabulary });
    }

    for (row, &place) in targets.places.iter().enumerate() {
        let Some(position) = place else { continue };
        let out_of_range = Error::PositionOutOfRange { row, position, positions };
        if let Some(earlier) = by_position.get_mut(position).ok_or(out_of_range)?.replace(row) {
            return Err(Error::SharedPosition { rows: [earlier, row], position });
        }
    }
    Ok(by_position)
}

fn check_top_k(row: usize, tokens: &[(u32, f32)], vocabulary: usize) -> Result<(), Error> {
    let mut seen = HashSet::with_capacity(tokens.len());
    for &(token, _) in tokens {
        if token as usize >= vocabulary {
            return Err(Error::TokenOutOfRange { row, token, vocabulary });
        }
        if !seen.insert(token) {
            return Err(Error::RepeatedToken { row, token });
        }
    }
    let mass = mass(tokens);
    if mass.is_nan() || mass > 1.0 + MASS_TOLERANCE {
        return Err(Error::NotLogProbabilities { row, mass });
    }
    Ok(())
}
