//! The loss on CUDA and wgpu, one chunk of the vocabulary at a time.

mod chunk;
mod kernels;

use burn::tensor::ops::FloatTensor;
use burn::tensor::{DType, TensorMetadata};
use burn_cubecl::kernel::cast;
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{BoolElement, CubeBackend, CubeRuntime, FloatElement, IntElement};
use burn_fusion::{Fusion, FusionBackend};
use tensor_backend::gpu::{Addend, Matrices, enter_fusion, leave_fusion, product};

use self::chunk::Inputs;
use crate::backend::{Logits, LossBackend, LossGradients, column};

impl<R: CubeRuntime, F: FloatElement, I: IntElement, BT: BoolElement> LossBackend
    for CubeBackend<R, F, I, BT>
{
    fn summarise_logits(logits: Logits<CubeTensor<R>>) -> CubeTensor<R> {
        let (positions, listed) = logits.listed.dim();
        let inputs = Inputs::new(logits);
        let summary = inputs.hidden.allocate([positions, listed + column::COUNT], DType::F32);
        inputs.for_each_chunk(|chunk| chunk.add_to_summary(&summary));
        summary.into_tensor()
    }
}

impl<R: CubeRuntime, F: FloatElement, I: IntElement, BT: BoolElement> LossGradients
    for CubeBackend<R, F, I, BT>
{
    fn summarise_logits_backward(
        logits: Logits<CubeTensor<R>>,
        summary: CubeTensor<R>,
        gradient: CubeTensor<R>,
        [hidden_wanted, head_wanted]: [bool; 2],
    ) -> [Option<CubeTensor<R>>; 2] {
        let [summary, gradient] = [summary, gradient].map(Matrices::new);
        let of_hidden = hidden_wanted.then(|| summary.allocate(logits.hidden.shape(), DType::F32));
        let of_head = head_wanted.then(|| summary.allocate(logits.head.shape(), logits.head.dtype));

        let inputs = Inputs::new(logits);
        inputs.for_each_chunk(|chunk| {
            let tokens = chunk.tokens.clone();
            let of_logits = chunk.into_gradient(&summary, &gradient);
            if let Some(of_hidden) = &of_hidden {
                let addend = if tokens.start == 0 { Addend::Zero } else { Addend::Output };
                product(
                    inputs.cores,
                    &of_logits,
                    &inputs.head.rows(tokens.clone()),
                    addend,
                    of_hidden,
                );
            }
            if let Some(of_head) = &of_head {
                product(
                    inputs.cores,
                    &of_logits.t(),
                    &inputs.hidden,
                    Addend::Zero,
                    &of_head.rows(tokens),
                );
            }
        });
        let of_hidden = of_hidden.map(|sum| cast(sum.into_tensor(), inputs.hidden.dtype()));
        [of_hidden, of_head.map(Matrices::into_tensor)]
    }
}

impl<B: FusionBackend + LossBackend> LossBackend for Fusion<B> {
    fn summarise_logits(logits: Logits<FloatTensor<Self>>) -> FloatTensor<Self> {
        enter_fusion::<B>(B::summarise_logits(logits.map(leave_fusion::<B>)))
    }
}

impl<B: FusionBackend + LossGradients> LossGradients for Fusion<B> {
    fn summarise_logits_backward(
        logits: Logits<FloatTensor<Self>>,
        summary: FloatTensor<Self>,
        gradient: FloatTensor<Self>,
        wanted: [bool; 2],
    ) -> [Option<FloatTensor<Self>>; 2] {
        let [summary, gradient] = [summary, gradient].map(leave_fusion::<B>);
        B::summarise_logits_backward(logits.map(leave_fusion::<B>), summary, gradient, wanted)
            .map(|result| result.map(enter_fusion::<B>))
    }
}
