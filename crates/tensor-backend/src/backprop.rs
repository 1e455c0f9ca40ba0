use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData, s};
use rayon::prelude::*;

use crate::{Activation, Heads, Kernels, Norm, Rows};

/// What training a decoder needs besides [`Kernels`]. The defaults are plain burn operations.
///
/// Each backward pass takes its forward pass's input and the gradient of its result, and gives the gradient of the input.
pub trait Backprop: Kernels {
    /// A matrix that never changes, in the type that multiplies fastest.
    fn load_frozen(&self, matrix: TensorData) -> Rows<Self> {
        Tensor::from_data(matrix.convert::<f32>(), &self.device())
    }

    /// [`load_linear`](Kernels::load_linear) for a weight that is on the device already.
    fn pack(&self, weight: Rows<Self>, bias: Option<Tensor<Self::Backend, 1>>) -> Self::Linear {
        self.load_linear(weight.into_data(), bias.map(Tensor::into_data))
    }

    /// Zeroes this share of the elements, and scales the others up. The seed and an element's place decide its fate.
    fn dropout(&self, rows: Rows<Self>, share: f32, seed: u64) -> Rows<Self> {
        let is_kept = |index: u32| {
            mix(mix(index ^ seed as u32) ^ (seed >> 32) as u32) >= dropout_threshold(share)
        };
        let mask = (0..rows.shape().num_elements() as u32)
            .map(|index| f32::from(is_kept(index)) / (1.0 - share));
        Tensor::from_data(TensorData::new(mask.collect(), rows.shape()), &self.device()) * rows
    }

    /// The length of all these together.
    fn length(&self, matrices: &[Rows<Self>]) -> f32 {
        let squares = matrices.par_iter().map(|matrix| matrix.clone().square().sum());
        Tensor::cat(squares.collect(), 0).into_data().iter::<f64>().sum::<f64>().sqrt() as f32
    }

    /// Updates a parameter, and the running means of its gradient and of that squared.
    fn adamw(
        &self,
        value: &mut Rows<Self>,
        [mean, square]: &mut [Rows<Self>; 2],
        gradient: Rows<Self>,
        step: AdamStep,
    ) {
        let (AdamStep { betas, epsilon, clip, rate, .. }, [first_bias, second_bias]) =
            (step, step.biases());
        mean.inplace(|mean| mean * betas[0] + gradient.clone() * (clip * (1.0 - betas[0])));
        square.inplace(|square| {
            square * betas[1] + gradient.square() * (clip * clip * (1.0 - betas[1]))
        });
        let spread = (square.clone() / second_bias).sqrt() + epsilon;
        let kept = 1.0 - rate * step.weight_decay;
        value.inplace(|value| value * kept - mean.clone() / spread * (rate / first_bias));
    }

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

/// One step of AdamW, as PyTorch has it.
#[derive(Clone, Copy, Debug)]
pub struct AdamStep {
    /// Counted from 1.
    pub number: usize,
    /// The learning rate.
    pub rate: f64,
    /// The share of a parameter that goes, for each unit of the rate.
    pub weight_decay: f64,
    /// What the gradient is multiplied by first.
    pub clip: f64,
    /// What each running mean keeps of itself.
    pub betas: [f64; 2],
    /// What is added to the gradient's spread.
    pub epsilon: f64,
}

impl AdamStep {
    /// How far each running mean has come from its start at zero.
    pub(crate) fn biases(self) -> [f64; 2] {
        self.betas.map(|beta| 1.0 - beta.powf(self.number as f64))
    }
}

/// The multipliers of MurmurHash3's last step.
pub(crate) const MIXERS: [u32; 2] = [0x85eb_ca6b, 0xc2b2_ae35];

fn mix(bits: u32) -> u32 {
    let bits = (bits ^ (bits >> 16)).wrapping_mul(MIXERS[0]);
    let bits = (bits ^ (bits >> 13)).wrapping_mul(MIXERS[1]);
    bits ^ (bits >> 16)
}

/// Elements whose hash is lower are dropped.
pub(crate) fn dropout_threshold(share: f32) -> u32 {
    (f64::from(share) * f64::from(u32::MAX)) as u32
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
