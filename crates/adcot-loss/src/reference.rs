//! The losses in plain burn operations, for any backend. The kernels are tested against it.

use burn::tensor::backend::Backend;
use burn::tensor::ops::FloatTensor;
use burn::tensor::{Bool, DType, IndexingUpdateOp, Int, Tensor};
use ndarray::Array1;
use tensor_backend::{from_primitive, into_primitive};

use crate::backend::{EMPTY, Logits};
use crate::head::{from_summary, log_sum_exp, losses_with, matrix};
use crate::{Error, HeadLosses, Targets};

/// What [`crate::head_losses`] computes, with no custom kernel. It keeps several `positions × vocabulary` arrays.
pub fn head_losses<B: Backend>(
    hidden: Tensor<B, 2>,
    head: Tensor<B, 2>,
    targets: &Targets<B>,
) -> Result<HeadLosses<B>, Error> {
    losses_with(|logits, plan| from_summary(summarise::<B>(logits), &plan), hidden, head, targets)
}

pub(crate) fn summarise<B: Backend>(inputs: Logits<FloatTensor<B>>) -> FloatTensor<B> {
    let Logits { hidden, head, listed, teacher, teacher_rows } =
        inputs.map(|tensor| from_primitive::<B, 2>(tensor).cast(DType::F32));
    let logits = hidden.matmul(head.transpose());
    let device = logits.device();

    let tokens = matrix(&listed.map(|token| token.unwrap_or(0)));
    let tokens = Tensor::<B, 2, Int>::from_data(tokens, &device);
    let unused = Tensor::<B, 2, Bool>::from_data(matrix(&listed.map(Option::is_none)), &device);
    let picked = logits.clone().gather(1, tokens.clone()).mask_fill(unused.clone(), EMPTY);

    let removal = picked.zeros_like().mask_fill(unused.bool_not(), EMPTY);
    let rest = log_sum_exp(logits.clone().scatter(1, tokens, removal, IndexingUpdateOp::Add));

    let dense = match teacher {
        Some(teacher) => dense_columns(logits, teacher, &teacher_rows),
        None => rest.zeros_like().repeat_dim(1, 2),
    };
    into_primitive(Tensor::cat(vec![picked, rest, dense], 1))
}

fn dense_columns<B: Backend>(
    logits: Tensor<B, 2>,
    teacher: Tensor<B, 2>,
    teacher_rows: &[Option<usize>],
) -> Tensor<B, 2> {
    let device = logits.device();
    let rows: Vec<usize> = teacher_rows.iter().map(|row| row.unwrap_or(0)).collect();
    let log_p = teacher.select(0, Tensor::from_data(rows.as_slice(), &device));
    let untaught: Array1<bool> = teacher_rows.iter().map(Option::is_none).collect();
    let untaught = Tensor::<B, 2, Bool>::from_data(matrix(&untaught), &device);
    let log_p = log_p.mask_fill(untaught.expand(logits.shape()), EMPTY).clamp_min(EMPTY);

    let p = log_p.clone().exp();
    Tensor::cat(vec![(p.clone() * (log_p - logits)).sum_dim(1), p.sum_dim(1)], 1)
}
