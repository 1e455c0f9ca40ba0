//! The passes over one position's logits for one chunk of the vocabulary.

use std::ops::Range;

use burn::backend::flex::FlexTensor;
use ndarray::{Array1, ArrayView1, ArrayViewMut1, s};
use tensor_backend::cpu::{exp_and_sum, max};
use tensor_backend::flex;

use crate::backend::{EMPTY, Logits, column};

pub(super) struct Position<'a> {
    tokens: &'a Range<usize>,
    listed: ArrayView1<'a, Option<u32>>,
    /// A dense teacher's log-probabilities for these tokens.
    teacher: Option<Array1<f32>>,
}

impl<'a> Position<'a> {
    pub(super) fn new(
        inputs: &'a Logits<FlexTensor>,
        index: usize,
        tokens: &'a Range<usize>,
    ) -> Self {
        let teacher =
            inputs.teacher.as_ref().zip(inputs.teacher_rows[index]).map(|(teacher, row)| {
                flex::read(teacher, s![row, tokens.clone()]).as_standard_layout().into_owned()
            });
        Self { tokens, listed: inputs.listed.row(index), teacher }
    }

    pub(super) fn add_to_summary(
        self,
        mut logits: ArrayViewMut1<f32>,
        mut summary: ArrayViewMut1<f32>,
    ) {
        let listed = self.listed.len();
        if let Some(log_p) = &self.teacher {
            let mut p = log_p.clone();
            summary[listed + column::MASS] += exponentiate(p.view_mut(), 0.0);
            // The floor turns 0 · −∞ into zero.
            let differences = log_p.mapv(|log_p| log_p.max(EMPTY)) - &logits;
            summary[listed + column::CROSS] += p.dot(&differences);
        }
        for (bucket, token) in self.listed_here() {
            summary[bucket] = std::mem::replace(&mut logits[token], EMPTY);
        }

        let rest = &mut summary[listed + column::REST];
        let shift = max(logits.as_slice().expect("rows are contiguous")).max(*rest);
        *rest = shift + (exponentiate(logits, shift) + (*rest - shift).exp()).ln();
    }

    pub(super) fn replace_with_gradient(
        self,
        mut logits: ArrayViewMut1<f32>,
        summary: ArrayView1<f32>,
        gradient: ArrayView1<f32>,
    ) {
        let listed = self.listed.len();
        exponentiate(logits.view_mut(), summary[listed + column::REST]);
        logits *= gradient[listed + column::REST];
        for (bucket, token) in self.listed_here() {
            logits[token] = gradient[bucket];
        }
        if let Some(mut p) = self.teacher {
            exponentiate(p.view_mut(), 0.0);
            logits.scaled_add(-gradient[listed + column::CROSS], &p);
        }
    }

    /// The buckets whose tokens lie in this chunk, each with its token's place there.
    fn listed_here(&self) -> impl Iterator<Item = (usize, usize)> {
        self.listed.iter().enumerate().filter_map(|(bucket, token)| {
            let token = (*token)? as usize;
            self.tokens.contains(&token).then(|| (bucket, token - self.tokens.start))
        })
    }
}

fn exponentiate(values: ArrayViewMut1<f32>, shift: f32) -> f32 {
    exp_and_sum(values.into_slice().expect("rows are contiguous"), shift)
}
