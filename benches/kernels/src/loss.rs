use adcot_loss::{AdCotLossConfig, LossBackend, Reduction, Targets, Teacher, reference};
use burn::backend::Autodiff;
use burn::tensor::backend::AutodiffBackend;
use burn::tensor::{DType, Tensor};

use crate::{Implementation, LossCase, random};

/// Hidden states, a head and targets.
#[derive(Debug)]
pub struct LossInputs<B: LossBackend> {
    hidden: Tensor<B, 2>,
    head: Tensor<B, 2>,
    targets: Targets<Autodiff<B>>,
}

impl<B: LossBackend> LossInputs<B>
where
    Autodiff<B>: LossBackend,
{
    /// Random inputs on the default device, with logits of about unit size.
    pub fn new(LossCase { positions, width, vocabulary, top_k }: LossCase, dtype: DType) -> Self {
        let token =
            |position: usize, rank: usize| ((position * 7919 + rank * 1009) % vocabulary) as u32;
        let log_probability = (0.9 / top_k as f32).ln();
        let teacher = (0..positions).map(|position| {
            (0..top_k).map(|rank| (token(position, rank), log_probability)).collect()
        });
        let labels = (0..positions).map(|position| Some(token(position, 0)));
        Self {
            hidden: random([positions, width], 1.0).cast(dtype),
            head: random([vocabulary, width], (width as f64).sqrt().recip()).cast(dtype),
            targets: Targets::new(labels).with_teacher(Teacher::TopK(teacher.collect())),
        }
    }

    /// The forward and the backward pass.
    pub fn step(
        &self,
        implementation: Implementation,
    ) -> <Autodiff<B> as AutodiffBackend>::Gradients {
        let [hidden, head] = [&self.hidden, &self.head]
            .map(|input| Tensor::from_inner(input.clone()).require_grad());
        let total = match implementation {
            Implementation::Kernels => (AdCotLossConfig::new().with_reduction(Reduction::Sum))
                .init(&hidden.device())
                .and_then(|loss| Ok(loss.forward(hidden, head, &self.targets)?.total)),
            Implementation::Burn => reference::head_losses(hidden, head, &self.targets)
                .map(|losses| losses.hard + losses.soft),
        };
        total.expect("the targets fit").backward()
    }
}
