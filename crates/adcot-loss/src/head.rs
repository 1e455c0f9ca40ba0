//! Cross-entropy and KL divergence from a summary of the logits.

use std::sync::Arc;

use burn::tensor::activation::log_softmax;
use burn::tensor::backend::Backend;
use burn::tensor::ops::FloatTensor;
use burn::tensor::{Bool, DType, Element, Int, Tensor, TensorData};
use ndarray::{ArrayRef, Dimension};
use tensor_backend::{from_primitive, into_primitive};

use crate::backend::{EMPTY, Logits, column};
use crate::plan::{MASS_TOLERANCE, Plan};
use crate::{Error, LossBackend, Targets, Teacher};

/// The two losses, each summed over its positions, as one-element tensors in f32. Divide by [`Targets::counts`] for
/// the means.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HeadLosses<B: Backend> {
    /// Σ −log q(label), where q is the student's distribution.
    pub hard: Tensor<B, 1>,
    /// Σ KL(teacher ‖ q).
    pub soft: Tensor<B, 1>,
}

/// The cross-entropy and the KL divergence of `softmax(hidden · headᵀ)`, without making the logits.
///
/// - `hidden`: `[positions, width]`. Only the supervised positions cost time.
/// - `head`: `[vocabulary, width]`, as embeddings and PyTorch's heads are stored. Transpose the weight of a burn
///   `Linear`, which copies nothing. A head that needs no gradient saves a third of the time.
///
/// With both labels and a teacher, [`AdCotLoss`](crate::AdCotLoss) is quicker on the CPU. It knows the weights of the two
/// losses in advance, and so need not compute the logits again for the backward pass.
pub fn head_losses<B: LossBackend>(
    hidden: Tensor<B, 2>,
    head: Tensor<B, 2>,
    targets: &Targets<B>,
) -> Result<HeadLosses<B>, Error> {
    let compute = |logits, plan: Arc<Plan>| {
        // Any weight of a lone term is right, up to a factor.
        let weights = plan.has_terms.contains(&false).then_some([1.0; 2]);
        B::losses(logits, plan, &|| weights)
    };
    losses_with(compute, hidden, head, targets)
}

pub(crate) fn losses_with<B: Backend>(
    compute: impl FnOnce(Logits<FloatTensor<B>>, Arc<Plan>) -> Result<HeadLosses<B>, Error>,
    hidden: Tensor<B, 2>,
    head: Tensor<B, 2>,
    targets: &Targets<B>,
) -> Result<HeadLosses<B>, Error> {
    let teacher = match &targets.teacher {
        Some(Teacher::Dense(teacher)) if targets.counts().soft > 0 => {
            Some(teacher.clone().detach())
        }
        _ => None,
    };
    check_tensors(&hidden, &head, teacher.as_ref())?;
    let plan = Plan::new(targets, hidden.dims()[0], head.dims()[0])?;
    if plan.positions.is_empty() {
        // A zero that depends on both inputs, so that a backward pass finds their gradients.
        let first = |tensor: Tensor<B, 2>| tensor.slice([0..1, 0..1]).cast(DType::F32).sum();
        let zero = (first(hidden) + first(head)) * 0.0;
        return Ok(HeadLosses { hard: zero.clone(), soft: zero });
    }

    let logits = Logits {
        hidden: into_primitive(select_rows(hidden, &plan.positions)),
        head: into_primitive(head),
        listed: Arc::new(plan.listed.clone()),
        teacher: teacher.map(into_primitive),
        teacher_rows: plan.dense_rows.as_slice().into(),
    };
    compute(logits, Arc::new(plan))
}

pub(crate) fn from_summary<B: Backend>(
    summary: FloatTensor<B>,
    plan: &Plan,
) -> Result<HeadLosses<B>, Error> {
    let summary = from_primitive(summary);
    check_dense_mass(&summary, plan)?;
    Ok(losses_from_summary(summary, plan))
}

/// Refuses a dense teacher that holds logits or probabilities. On a GPU, this waits for the summary.
fn check_dense_mass<B: Backend>(summary: &Tensor<B, 2>, plan: &Plan) -> Result<(), Error> {
    if plan.dense_rows.iter().all(Option::is_none) {
        return Ok(());
    }
    let masses = summary.clone().detach().narrow(1, plan.listed.ncols() + column::MASS, 1);
    for (mass, &row) in masses.into_data().iter::<f64>().zip(&plan.dense_rows) {
        if let Some(row) = row.filter(|_| mass.is_nan() || (mass - 1.0).abs() > MASS_TOLERANCE) {
            return Err(Error::NotLogProbabilities { row, mass });
        }
    }
    Ok(())
}

fn losses_from_summary<B: Backend>(summary: Tensor<B, 2>, plan: &Plan) -> HeadLosses<B> {
    let device = summary.device();
    let constant = |data: TensorData| Tensor::<B, 2>::from_data(data, (&device, DType::F32));
    let listed = plan.listed.ncols();
    let buckets = summary.clone().narrow(1, 0, listed + column::REST + 1);
    let log_q = log_softmax(buckets.clone(), 1);

    let hard = -(log_q.clone() * constant(matrix(&plan.label))).sum_dim(1);

    let named = Tensor::<B, 2, Bool>::from_data(matrix(&plan.named), &device);
    let log_q_rest = log_sum_exp(log_q.clone().mask_fill(named, EMPTY));
    let from_top_k = constant(matrix(&plan.negative_entropy))
        - (log_q * constant(matrix(&plan.probabilities))).sum_dim(1)
        - log_q_rest * constant(matrix(&plan.rest));

    let cross = summary.clone().narrow(1, listed + column::CROSS, 1);
    let mass = summary.narrow(1, listed + column::MASS, 1);
    let from_dense = cross + mass * log_sum_exp(buckets);

    HeadLosses { hard: hard.sum(), soft: (from_top_k + from_dense).sum() }
}

/// `log Σ exp` of each row.
pub(crate) fn log_sum_exp<B: Backend>(rows: Tensor<B, 2>) -> Tensor<B, 2> {
    let max = rows.clone().detach().max_dim(1);
    (rows - max.clone()).exp().sum_dim(1).log() + max
}

/// The array as a matrix with the same number of rows.
pub(crate) fn matrix<E: Element, D: Dimension>(array: &ArrayRef<E, D>) -> TensorData {
    let rows = array.shape()[0];
    TensorData::new(array.iter().copied().collect(), [rows, array.len() / rows])
}

fn select_rows<B: Backend>(tensor: Tensor<B, 2>, rows: &[usize]) -> Tensor<B, 2> {
    if rows.len() == tensor.dims()[0] {
        return tensor;
    }
    let rows = Tensor::<B, 1, Int>::from_data(rows, &tensor.device());
    tensor.select(0, rows)
}

fn check_tensors<B: Backend>(
    hidden: &Tensor<B, 2>,
    head: &Tensor<B, 2>,
    teacher: Option<&Tensor<B, 2>>,
) -> Result<(), Error> {
    let ([positions, width], [vocabulary, head_width]) = (hidden.dims(), head.dims());
    if width != head_width || [positions, width, vocabulary].contains(&0) {
        return Err(Error::Shapes { hidden: hidden.dims(), head: head.dims() });
    }
    let tensors = [("hidden states", hidden), ("head", head)];
    for (name, tensor) in tensors.into_iter().chain(teacher.map(|teacher| ("teacher", teacher))) {
        if !matches!(tensor.dtype(), DType::F32 | DType::BF16 | DType::F16) {
            return Err(Error::UnsupportedType { tensor: name, found: tensor.dtype() });
        }
    }
    Ok(())
}
