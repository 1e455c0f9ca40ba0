use std::path::PathBuf;

use burn::tensor::backend::Backend;
use burn::tensor::{Device, Tensor, TensorData, activation};

use crate::Window;

/// A matrix with one row for each token.
pub type Rows<K> = Tensor<<K as Kernels>::Backend, 2>;

/// The few coarse operations in which a transformer spends its time.
///
/// [`Plain`](crate::Plain) defines what each one computes. Like burn's own operations, they panic
/// on shapes that do not fit.
pub trait Kernels: Clone + Send + Sync + 'static {
    /// The burn backend whose tensors go in and come out.
    type Backend: Backend;
    /// A linear layer, in whatever layout multiplies fastest.
    type Linear: Send + Sync;
    /// The keys and values of one attention layer, for one sequence.
    type Cache: Send + Sync;

    /// Where the tensors live.
    fn device(&self) -> Device<Self::Backend>;

    /// Prepares a layer from its `[outputs, inputs]` weight and `[outputs]` bias, of any float type.
    fn load_linear(&self, weight: TensorData, bias: Option<TensorData>) -> Self::Linear;

    /// [`load_linear`](Self::load_linear) for a layer of a checkpoint, whose `weight` may not need reading.
    fn load_layer<E>(
        &self,
        _layer: &LayerInfo,
        weight: impl FnOnce() -> Result<TensorData, E>,
        bias: Option<TensorData>,
    ) -> Result<Self::Linear, E> {
        Ok(self.load_linear(weight()?, bias))
    }

    /// The precision in use, which is never [`Precision::Auto`].
    fn precision(&self) -> Precision {
        Precision::F32
    }

    /// `activation(input · weightᵀ + bias)`.
    fn linear(
        &self,
        input: Rows<Self>,
        layer: &Self::Linear,
        activation: Option<Activation>,
    ) -> Rows<Self>;

    /// `residual + input · weightᵀ + bias`.
    fn linear_onto(
        &self,
        input: Rows<Self>,
        layer: &Self::Linear,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        residual + self.linear(input, layer, None)
    }

    /// `activation(residual + convolution(input))`, where each row is a pixel.
    ///
    /// The layer's inputs are the window's pixels row by row, each with all its channels.
    fn convolve(
        &self,
        input: Rows<Self>,
        window: Window,
        layer: &Self::Linear,
        residual: Option<Rows<Self>>,
        activation: Option<Activation>,
    ) -> Rows<Self> {
        let mut output = self.linear(window.unfold(input, 0.0).flatten(1, 2), layer, None);
        if let Some(residual) = residual {
            output = output + residual;
        }
        match activation {
            Some(activation) => activation.apply(output),
            None => output,
        }
    }

    /// Each channel's greatest value in each place of the window, where each row is a pixel.
    fn max_pool(&self, input: Rows<Self>, window: Window) -> Rows<Self> {
        window.unfold(input, f32::NEG_INFINITY).max_dim(1).squeeze_dim(1)
    }

    /// `residual + block(input)`.
    fn feed_forward(
        &self,
        input: Rows<Self>,
        block: &FeedForward<Self::Linear>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        let hidden = if block.gated {
            self.gate(self.linear(input, &block.up, None), block.activation)
        } else {
            self.linear(input, &block.up, Some(block.activation))
        };
        self.linear_onto(hidden, &block.down, residual)
    }

    /// The activation of each row's first half, times its second half.
    fn gate(&self, both: Rows<Self>, activation: Activation) -> Rows<Self> {
        let half = both.dims()[1] / 2;
        activation.apply(both.clone().narrow(1, 0, half)) * both.narrow(1, half, half)
    }

    /// Normalises each row.
    fn norm(&self, input: Rows<Self>, norm: &Norm<Self::Backend>) -> Rows<Self> {
        let centred = if norm.centre { input.clone() - input.mean_dim(1) } else { input };
        let deviation = (centred.clone().square().mean_dim(1) + norm.epsilon).sqrt();
        let scaled = centred / deviation * norm.weight.clone().unsqueeze();
        match &norm.bias {
            Some(bias) => scaled + bias.clone().unsqueeze(),
            None => scaled,
        }
    }

    /// Rotates the queries and keys in `qkv`, pairing each head's first half with its second.
    /// With fewer angles than that takes, only the start of each head is halved and turned.
    fn rotate(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        rotation: &Rotation<Self::Backend>,
    ) -> Rows<Self> {
        let [tokens, _] = qkv.dims();
        let (turned, half) = (heads.query + heads.key_value, rotation.cos.dims()[1]);
        let values = qkv.clone().narrow(1, turned * heads.width, heads.key_value * heads.width);
        let pairs = qkv.narrow(1, 0, turned * heads.width).reshape([tokens, turned, heads.width]);
        let (first, second) =
            (pairs.clone().narrow(2, 0, half), pairs.clone().narrow(2, half, half));
        let [cos, sin] =
            [&rotation.cos, &rotation.sin].map(|table| table.clone().unsqueeze_dim::<3>(1));
        let mut halves = vec![
            first.clone() * cos.clone() - second.clone() * sin.clone(),
            second * cos + first * sin,
        ];
        if 2 * half < heads.width {
            halves.push(pairs.narrow(2, 2 * half, heads.width - 2 * half));
        }
        Tensor::cat(vec![Tensor::cat(halves, 2).flatten(1, 2), values], 1)
    }

    /// Attention in both directions, within each of several sequences whose rows follow one another.
    ///
    /// The top left corner of `bias`, `[query heads, longest, longest]`, is added to each
    /// sequence's scaled scores. The result is `[tokens, query heads × width]`.
    fn attend(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        lengths: &[usize],
        bias: Option<&Tensor<Self::Backend, 3>>,
    ) -> Rows<Self>;

    /// An empty cache with room for `capacity` tokens.
    fn cache(&self, heads: Heads, capacity: usize) -> Self::Cache;

    /// Adds the keys and values to the cache, and lets each token attend to itself and all before it.
    fn attend_causal(&self, qkv: Rows<Self>, cache: &mut Self::Cache) -> Rows<Self>;

    /// A new cache with room for `capacity` tokens, which holds the first `length` of this one.
    fn copy_cache(&self, cache: &Self::Cache, length: usize, capacity: usize) -> Self::Cache;

    /// Forgets all but the cache's first `length` tokens.
    fn truncate(&self, cache: &mut Self::Cache, length: usize);
}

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
    /// Weights and the attention cache in bf16, or in f16 on a GPU that lacks it. Sums stay in f32.
    Bf16,
    /// Weights of 8.5 bits, and integer products. For the CPU only.
    Int8,
    /// As [`Int8`](Self::Int8), with weights of 4.5 bits in all but the sensitive layers.
    Int4,
}

/// What [`Kernels::load_layer`] is told of a layer.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LayerInfo {
    /// `[outputs, inputs]`.
    pub shape: [usize; 2],
    /// Whether it keeps 8 bits where others get 4.
    pub is_sensitive: bool,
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
