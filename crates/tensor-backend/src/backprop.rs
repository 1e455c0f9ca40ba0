use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, s};

use crate::{Activation, Heads, Kernels, Norm, Rows};

/// What training a decoder needs besides [`Kernels`]. The defaults are plain burn operations.
///
/// Each backward pass takes its forward pass's input and the gradient of its result, and gives the gradient of the input.
pub trait Backprop: Kernels {
    /// `lhs · rhs`, where either may be a transposed or narrowed view.
    fn product(&self, lhs: Rows<Self>, rhs: Rows<Self>) -> Rows<Self> {
        lhs.matmul(rhs)
    }

    /// Adds `lhs · rhs` to the columns of `sum` from `first` on.
    fn product_onto(
        &self,
        lhs: Rows<Self>,
        rhs: Rows<Self>,
        sum: Rows<Self>,
        first: usize,
    ) -> Rows<Self> {
        let columns = first..first + rhs.dims()[1];
        let part = sum.clone().slice(s![.., columns.clone()]) + self.product(lhs, rhs);
        sum.slice_assign(s![.., columns], part)
    }

    /// The backward pass of [`gate`](Kernels::gate).
    fn gate_backward(
        &self,
        both: Rows<Self>,
        activation: Activation,
        gradient: Rows<Self>,
    ) -> Rows<Self> {
        plain_gate_backward(both, activation, gradient)
    }

    /// The backward pass of an RMS [`norm`](Kernels::norm).
    fn norm_backward(
        &self,
        input: Rows<Self>,
        norm: &Norm<Self::Backend>,
        gradient: Rows<Self>,
    ) -> Rows<Self> {
        assert!(!norm.centre, "only RMS norms are trained through");
        let deviation = (input.clone().square().mean_dim(1) + norm.epsilon).sqrt();
        let (unit, weighted) =
            (input / deviation.clone(), gradient * norm.weight.clone().unsqueeze());
        (weighted.clone() - unit.clone() * (weighted * unit).mean_dim(1)) / deviation
    }

    /// Causal attention within each of several sequences whose rows follow one another.
    fn attend_each(&self, qkv: Rows<Self>, heads: Heads, lengths: &[usize]) -> Rows<Self> {
        let sequences = qkv.split_with_sizes(lengths.to_vec(), 0).into_iter().zip(lengths);
        let attend = |(qkv, &length)| self.attend_causal(qkv, &mut self.cache(heads, length));
        Tensor::cat(sequences.map(attend).collect(), 0)
    }

    /// The backward pass of [`attend_each`](Self::attend_each).
    fn attend_each_backward(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        lengths: &[usize],
        gradient: Rows<Self>,
    ) -> Rows<Self> {
        let [sequences, gradients] =
            [qkv, gradient].map(|rows| rows.split_with_sizes(lengths.to_vec(), 0));
        let each = sequences.into_iter().zip(gradients);
        Tensor::cat(
            each.map(|(qkv, gradient)| attention_backward(qkv, heads, gradient)).collect(),
            0,
        )
    }
}

pub(crate) fn plain_gate_backward<B: Backend>(
    both: Tensor<B, 2>,
    activation: Activation,
    gradient: Tensor<B, 2>,
) -> Tensor<B, 2> {
    let half = both.dims()[1] / 2;
    let (gates, values) = (both.clone().narrow(1, 0, half), both.narrow(1, half, half));
    let of_gates = gradient.clone() * values * activation.slope(gates.clone());
    Tensor::cat(vec![of_gates, gradient * activation.apply(gates)], 1)
}

fn attention_backward<B: Backend>(
    qkv: Tensor<B, 2>,
    heads: Heads,
    gradient: Tensor<B, 2>,
) -> Tensor<B, 2> {
    let (Heads { query, key_value, width }, [tokens, _]) = (heads, qkv.dims());
    // The query heads that share a key head are stacked as rows.
    let by_head = |rows: Tensor<B, 2>| {
        let count = rows.dims()[1] / width;
        rows.reshape([tokens, count, width]).swap_dims(0, 1).reshape([
            key_value,
            count / key_value * tokens,
            width,
        ])
    };
    let by_token = |heads: Tensor<B, 3>| {
        let count = key_value * heads.dims()[1] / tokens;
        heads.reshape([count, tokens, width]).swap_dims(0, 1).reshape([tokens, count * width])
    };
    let part =
        |first: usize, count: usize| by_head(qkv.clone().narrow(1, first * width, count * width));
    let (queries, keys, values) =
        (part(0, query), part(query, key_value), part(query + key_value, key_value));
    let (gradient, scale) = (by_head(gradient), (width as f32).sqrt().recip());

    let future = Tensor::<B, 2>::ones([tokens, tokens], &qkv.device()).triu(1) * f32::MIN;
    let future = future.repeat_dim(0, heads.group()).unsqueeze();
    let weights = softmax(queries.clone().matmul(keys.clone().transpose()) * scale + future, 2);
    let of_weights = gradient.clone().matmul(values.transpose());
    let mean = (of_weights.clone() * weights.clone()).sum_dim(2);
    let of_scores = weights.clone() * (of_weights - mean) * scale;
    let parts = [
        of_scores.clone().matmul(keys),
        of_scores.transpose().matmul(queries),
        weights.transpose().matmul(gradient),
    ];
    Tensor::cat(parts.map(by_token).into(), 1)
}
