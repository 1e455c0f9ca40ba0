//! What the kernels are told of a model's layers.

use std::path::PathBuf;

use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, activation};

/// The number format of weights and products.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The fastest that keeps a model's accuracy: [`Int8`](Self::Int8) on a CPU with vector
    /// instructions for it, [`Bf16`](Self::Bf16) on a GPU, and otherwise [`F32`](Self::F32).
    #[default]
    Auto,
    /// Exact weights and f32 products. On a CPU, weights that come as bf16 stay so, and are widened in registers.
    F32,
    /// Weights and the attention cache in bf16, or in f16 on a GPU that lacks it. Sums and the residual stream stay in f32.
    Bf16,
    /// Weights of 8.5 bits. A CPU multiplies them as integers, and a GPU in half precision.
    Int8,
    /// As [`Int8`](Self::Int8), with weights of 4.5 bits in all but the sensitive layers. For the CPU only.
    Int4,
}

/// What [`load_layer`](crate::Kernels::load_layer) is told of a layer.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LayerInfo {
    /// `[outputs, inputs]`.
    pub shape: [usize; 2],
    /// Whether it keeps 8 bits where others get 4.
    pub is_sensitive: bool,
    /// Whether it always gets a hundred rows or more at once, as an encoder's layers do. It may then round otherwise.
    pub has_many_rows: bool,
    /// The mean square of each input, by which rounding to 4 bits weighs its errors. If empty, all count alike.
    pub importance: Vec<f32>,
    /// A path, less its extension, at which rounded weights are kept. It must change when the weights or their importance do.
    pub cache: Option<PathBuf>,
}

/// How a `qkv` row divides: all the query heads, then the key heads, then the value heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// The number of query heads, a multiple of `key_value`.
    pub query: usize,
    /// The number of key heads, and of value heads.
    pub key_value: usize,
    /// The width of one head.
    pub width: usize,
}

impl Heads {
    /// The length of a `qkv` row.
    pub fn qkv_width(self) -> usize {
        (self.query + 2 * self.key_value) * self.width
    }

    /// The queries, the keys and the values, each with a row for every head of every token.
    pub fn split<B: Backend>(self, qkv: Tensor<B, 2>) -> [Tensor<B, 2>; 3] {
        let (Self { query, key_value, width }, [tokens, _]) = (self, qkv.dims());
        [(0, query), (query, key_value), (query + key_value, key_value)].map(|(first, count)| {
            qkv.clone().narrow(1, first * width, count * width).reshape([tokens * count, width])
        })
    }

    /// Undoes [`split`](Self::split).
    pub fn join<B: Backend>(self, parts: [Tensor<B, 2>; 3]) -> Tensor<B, 2> {
        let tokens = parts[0].dims()[0] / self.query;
        Tensor::cat(parts.map(|part| part.reshape([tokens as i32, -1])).into(), 1)
    }

    /// How many query heads share a key head.
    pub(crate) fn group(self) -> usize {
        self.query / self.key_value
    }
}

/// A function applied to each value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// GELU with the error function.
    Gelu,
    /// GELU approximated with tanh.
    GeluTanh,
    /// `x · sigmoid(x)`.
    Silu,
    /// `max(x, 0)`.
    Relu,
}

impl Activation {
    /// The function, in plain burn operations.
    pub fn apply<B: Backend>(self, input: Tensor<B, 2>) -> Tensor<B, 2> {
        match self {
            Self::Gelu => activation::gelu(input),
            Self::GeluTanh => activation::gelu_approximate(input),
            Self::Silu => activation::silu(input),
            Self::Relu => activation::relu(input),
        }
    }

    /// The function's derivative, in plain burn operations.
    pub fn slope<B: Backend>(self, x: Tensor<B, 2>) -> Tensor<B, 2> {
        use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
        const ROOT_TWO_OVER_PI: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        // The derivative of x · sigmoid(u), given x · u′.
        let through_sigmoid = |u: Tensor<B, 2>, growth: Tensor<B, 2>| {
            let sigmoid = activation::sigmoid(u);
            sigmoid.clone() * (growth * (1.0 - sigmoid) + 1.0)
        };
        match self {
            Self::Relu => activation::relu(x).sign(),
            Self::Silu => through_sigmoid(x.clone(), x),
            Self::GeluTanh => {
                let cubic = x.clone() * x.clone().square() * 0.044715;
                let [u, growth] = [x.clone() + cubic.clone(), x + cubic * 3.0]
                    .map(|sum| sum * (2.0 * ROOT_TWO_OVER_PI));
                through_sigmoid(u, growth)
            }
            Self::Gelu => {
                let bell = (x.clone().square() * -0.5).exp() * ROOT_TWO_OVER_PI;
                ((x.clone() * FRAC_1_SQRT_2).erf() + 1.0 + x * bell) * 0.5
            }
        }
    }
}

/// Two linear layers with an activation between them.
#[derive(Clone, Debug)]
pub struct FeedForward<Linear> {
    /// The first layer. In a gated block, its outputs are the gate's and then up's.
    pub up: Linear,
    /// What stands between the layers.
    pub activation: Activation,
    pub(crate) gated: bool,
    /// The second layer.
    pub down: Linear,
}

impl<Linear> FeedForward<Linear> {
    /// `down(activation(up(x)))`.
    pub fn new(up: Linear, activation: Activation, down: Linear) -> Self {
        Self { up, activation, gated: false, down }
    }

    /// `down(activation(gate(x)) · up(x))`, where the outputs of `gate_up` are the gate's and then up's.
    pub fn gated(gate_up: Linear, activation: Activation, down: Linear) -> Self {
        Self { up: gate_up, activation, gated: true, down }
    }
}

/// The parameters of a LayerNorm or an RMSNorm.
#[derive(Clone, Debug)]
pub struct Norm<B: Backend> {
    pub(crate) weight: Tensor<B, 1>,
    pub(crate) bias: Option<Tensor<B, 1>>,
    pub(crate) epsilon: f32,
    pub(crate) centre: bool,
}

impl<B: Backend> Norm<B> {
    /// Subtracts the mean, divides by the deviation, scales and shifts.
    pub fn layer(weight: Tensor<B, 1>, bias: Tensor<B, 1>, epsilon: f32) -> Self {
        Self { weight, bias: Some(bias), epsilon, centre: true }
    }

    /// Divides by the root mean square, and scales.
    pub fn rms(weight: Tensor<B, 1>, epsilon: f32) -> Self {
        Self { weight, bias: None, epsilon, centre: false }
    }
}

/// Rotary positions: the angle by which each token turns each pair of a head.
#[derive(Clone, Debug)]
pub struct Rotation<B: Backend> {
    pub(crate) cos: Tensor<B, 2>,
    pub(crate) sin: Tensor<B, 2>,
}

impl<B: Backend> Rotation<B> {
    /// From `[tokens, pairs]` angles in radians.
    pub fn new(angles: Tensor<B, 2>) -> Self {
        Self { cos: angles.clone().cos(), sin: angles.sin() }
    }

    /// The rotation that takes this one's gradient back.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { cos: self.cos, sin: -self.sin }
    }

    /// A rotation that also lengthens each pair.
    #[must_use]
    pub fn scaled(self, factor: f32) -> Self {
        Self { cos: self.cos * factor, sin: self.sin * factor }
    }
}

/// What a decoder's attention is told of several sequences' further tokens, whose rows follow one another.
#[derive(Clone, Copy, Debug)]
pub struct Runs<'a, B: Backend> {
    /// How a row divides.
    pub heads: Heads,
    /// The rows of each sequence.
    pub lengths: &'a [usize],
    /// RMS norms with one epsilon, over each head's queries and over each head's keys. They come before the rotation.
    pub qk_norm: Option<&'a [Norm<B>; 2]>,
    /// Each row's position.
    pub rotation: &'a Rotation<B>,
}
