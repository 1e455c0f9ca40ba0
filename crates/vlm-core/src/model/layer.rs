//! One layer of the decoder, for inference, for int4's calibration and for training.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use tensor_backend::FeedForward;

/// A Llama-style layer whose linear layers are of the type `L`, and whose RMS norms of the type `N`.
///
/// Those are names in a [`DecoderSpec`](super::DecoderSpec), packed weights in inference, and layers with LoRA in training.
#[derive(Clone, Debug)]
pub struct DecoderLayer<L, N> {
    /// Before the attention.
    pub input_norm: N,
    /// Queries, keys and values, as one layer.
    pub qkv: L,
    /// Over each head's queries, and over each head's keys, as in Qwen3.
    pub qk_norm: Option<[N; 2]>,
    /// The attention's output.
    pub out: L,
    /// Before the feed-forward block.
    pub mlp_norm: N,
    /// The gate and up as one layer, and down.
    pub mlp: FeedForward<L>,
}

/// What computes the parts of a [`DecoderLayer`]. It may keep whatever passes through it.
pub trait LayerOps<B: Backend, L, N> {
    /// `layer(norm(input))`.
    fn normed_linear(&mut self, norm: &N, layer: &L, input: Tensor<B, 2>) -> Tensor<B, 2>;

    /// `residual + layer(input)`.
    fn linear_onto(
        &mut self,
        layer: &L,
        input: Tensor<B, 2>,
        residual: Tensor<B, 2>,
    ) -> Tensor<B, 2>;

    /// Normalises and rotates the queries and keys, and lets each token attend to itself and to those before it.
    fn attend(&mut self, qk_norm: Option<&[N; 2]>, qkv: Tensor<B, 2>) -> Tensor<B, 2>;

    /// `input + block(norm(input))`.
    fn feed_forward(
        &mut self,
        norm: &N,
        block: &FeedForward<L>,
        input: Tensor<B, 2>,
    ) -> Tensor<B, 2>;
}

impl<L, N> DecoderLayer<L, N> {
    /// `[tokens, width]` to the same.
    pub fn forward<B: Backend>(
        &self,
        ops: &mut impl LayerOps<B, L, N>,
        input: Tensor<B, 2>,
    ) -> Tensor<B, 2> {
        let qkv = ops.normed_linear(&self.input_norm, &self.qkv, input.clone());
        let attended = ops.attend(self.qk_norm.as_ref(), qkv);
        let hidden = ops.linear_onto(&self.out, attended, input);
        ops.feed_forward(&self.mlp_norm, &self.mlp, hidden)
    }

    /// The same layer with each part converted: first the norms, and then the linear layers.
    pub fn try_map<C: ?Sized, L2, N2, E>(
        &self,
        context: &mut C,
        linear: impl Fn(&mut C, &L) -> Result<L2, E>,
        norm: impl Fn(&mut C, &N) -> Result<N2, E>,
    ) -> Result<DecoderLayer<L2, N2>, E> {
        Ok(DecoderLayer {
            input_norm: norm(context, &self.input_norm)?,
            mlp_norm: norm(context, &self.mlp_norm)?,
            qk_norm: match &self.qk_norm {
                Some([query, key]) => Some([norm(context, query)?, norm(context, key)?]),
                None => None,
            },
            qkv: linear(context, &self.qkv)?,
            out: linear(context, &self.out)?,
            mlp: FeedForward::gated(
                linear(context, &self.mlp.up)?,
                self.mlp.activation,
                linear(context, &self.mlp.down)?,
            ),
        })
    }
}
