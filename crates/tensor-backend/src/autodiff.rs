//! Gives a custom kernel its backward pass.

use std::fmt;

use burn::backend::Autodiff;
use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops};
use burn::tensor::backend::Backend;
use burn::tensor::ops::FloatTensor;

/// Records in burn's autodiff graph that `output` was computed from `inputs`.
///
/// `backward` receives the output's gradient and which of the inputs need theirs, and returns at least those.
pub fn record<B: Backend, C: CheckpointStrategy, const N: usize>(
    inputs: [FloatTensor<Autodiff<B, C>>; N],
    output: FloatTensor<B>,
    backward: impl FnOnce(FloatTensor<B>, [bool; N]) -> [Option<FloatTensor<B>>; N] + Send + 'static,
) -> FloatTensor<Autodiff<B, C>> {
    let nodes = inputs.each_ref().map(|input| input.node.clone());
    Step::<B, N>(Box::new(backward)).prepare::<C>(nodes).compute_bound().stateless(output)
}

type BackwardFn<T, const N: usize> = dyn FnOnce(T, [bool; N]) -> [Option<T>; N] + Send;

struct Step<B: Backend, const N: usize>(Box<BackwardFn<FloatTensor<B>, N>>);

impl<B: Backend, const N: usize> Backward<B, N> for Step<B, N> {
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let wanted = ops.parents.each_ref().map(Option::is_some);
        let results = self.0(gradients.consume::<B>(&ops.node), wanted);
        for (input, gradient) in ops.parents.into_iter().zip(results) {
            if let (Some(input), Some(gradient)) = (input, gradient) {
                gradients.register::<B>(input.id, gradient);
            }
        }
    }
}

impl<B: Backend, const N: usize> fmt::Debug for Step<B, N> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a custom kernel's backward pass")
    }
}
